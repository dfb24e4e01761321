"""The defaults of a language model. docs/method.md gives the reasons, and times are shares of the run."""

from dataclasses import replace

from gmooar.language.settings import AdaptersSettings, LanguageSettings
from gmooar.language.strategy_settings import PerTextSettings
from gmooar.methods.defaults import VECTORS, scale_per_objective
from gmooar.presets import choose_preset_defaults
from gmooar.schema.defaults import DataFacts, Defaults, ObjectiveFacts, choose_training, with_changes
from gmooar.schema.run import RunSpec
from gmooar.schema.strategies import SparseMoves


def choose_defaults(run: RunSpec, facts: DataFacts) -> Defaults:
    """Return the defaults for a `run` that tunes a language model, given the `facts` about its data."""
    training = choose_training(
        facts.rows,
        steps=100,
        batches_an_epoch=1000,
        batch_size=(4, 8),
        epochs=(1, 5),
        learning_rate=0.003,
        vector_learning_rate=0.03,
    )
    preset = choose_preset_defaults(run.preset, training)
    return replace(
        preset.with_spec(solutions=5 if facts.objectives == 2 else 10, start="even", conditioning="low-rank", rank=8),
        problem=LanguageSettings(),
        conditioner=AdaptersSettings(gain=4, most_shared_gain=2),
        method=_choose_strategy,
        optimiser=with_changes(preset.optimiser, max_grad_norm=1),
        scoring=with_changes(
            preset.scoring, snapshots=(4, 40), sample_rows=(2, 64), curve_points=0, epochs_a_validation=4
        ),
    )


def _choose_strategy(facts: ObjectiveFacts) -> PerTextSettings:
    return PerTextSettings(
        vectors=with_changes(VECTORS, still_until=0),
        per_objective=scale_per_objective(facts, smallest_range=1e-3),
        corner_repeats=2,
        moves=SparseMoves(count=(2, 24), steps_a_moved_vector=20, first=0.3, over=0.5),
        reference_at=2,
    )

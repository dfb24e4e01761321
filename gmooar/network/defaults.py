"""The defaults of a user's network. docs/method.md gives the reasons, and times are shares of the run."""

from dataclasses import replace
from functools import partial

from gmooar.conditioners.settings import LowRankSettings
from gmooar.methods.defaults import VECTORS, choose_round_robin_strategy, scale_per_objective
from gmooar.methods.spec import GmooarSpec
from gmooar.network.settings import NetworkSettings
from gmooar.network.strategy_settings import (
    BalancedSum,
    FrozenBatchNorm,
    GradientNormalization,
    PerBatchSettings,
    ProbedRanges,
    Scouting,
)
from gmooar.presets import FILM, choose_preset_defaults
from gmooar.schema.base import Training
from gmooar.schema.defaults import DataFacts, Defaults, ObjectiveFacts, RateBySize, with_changes
from gmooar.schema.run import RunSpec
from gmooar.schema.strategies import SparseMoves, Tchebycheff

_TRAINING = Training(epochs=10, learning_rate=0.003, vector_learning_rate=0.03)
_FILM = with_changes(FILM, generator_width=32, layers_at_full_gain=4)
_LOW_RANK = LowRankSettings(gain=4)


def choose_defaults(run: RunSpec, facts: DataFacts) -> Defaults:
    """Return the defaults for the `run` of a user's network, given the `facts` about its data."""
    preset = choose_preset_defaults(run.preset, _TRAINING)
    defaults = replace(
        preset.with_spec(start="even", concentration=[1] * facts.objectives, conditioning="film", rank=8),
        problem=NetworkSettings(trains_losses=True, film_in_weights=True),
        conditioner=_LOW_RANK if run.conditioning == "low-rank" else _FILM,
        method=choose_round_robin_strategy,
        scoring=with_changes(
            preset.scoring, snapshots=(20, 80), sample_rows=(128, 4096), curve_points=11, epochs_a_validation=10
        ),
    )
    if run.preset == "paper" or not isinstance(run.method, GmooarSpec):
        return defaults
    return replace(
        defaults.with_spec(conditioning="low-rank", training=with_changes(_TRAINING, learning_rate=None)),
        learning_rate_by_size=RateBySize(most=0.008, up_to_weights=20_000, least=0.003),
        method=partial(_choose_strategy, tchebycheff=run.method.scalariser == "tchebycheff"),
        scoring=with_changes(defaults.scoring, snapshots=(12, 80)),
    )


def _choose_strategy(facts: ObjectiveFacts, tchebycheff: bool) -> PerBatchSettings:
    scalarizer: Tchebycheff | BalancedSum
    if tchebycheff:
        scalarizer = Tchebycheff(
            smoothing=0.1, smoothing_decay=0.3, utopia=0.1, augmentation=0.01, objectives_at_full_weight=3
        )
        scouting = Scouting(steps=100, most_of_run=0.25, counts_until=0.2)
        ranges = ProbedRanges(
            until=0.5, weight=0.2, growing_reference=2, steps_a_probe=8, range_of_progress=0.1, scouting=scouting
        )
        smallest_range = 0.1
    else:
        scalarizer = BalancedSum(only_rises_until=0.15, until=0.6, steps_a_probe=24, weight=0.5)
        # Here only the reference vectors use the ranges. So those can be narrow, and need not freeze before the vectors
        # stop moving.
        ranges = ProbedRanges(
            until=0.75, weight=0.3, growing_reference=2, steps_a_probe=24, range_of_progress=0.01, fewest_probes=10
        )
        smallest_range = 1e-3
    return PerBatchSettings(
        vectors=with_changes(VECTORS, still_until=0),
        per_objective=scale_per_objective(facts, smallest_range, weight_floor=0.02 / len(facts.loss_scales)),
        random_vectors=15,
        corner_share=0.7,  # the ends are the hardest to learn
        moves=SparseMoves(count=(4, 24), steps_a_moved_vector=16, first=0.2, over=0.55),
        scalarizer=scalarizer,
        ranges=ranges,
        gradient_normalization=GradientNormalization(weight=0.1, most_boost=6, longest=4),
        frozen_batch_norm=FrozenBatchNorm(start=0.7, rate=0.3),
    )

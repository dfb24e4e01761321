"""The defaults of problems with no data. docs/method.md gives the reasons, and times are shares of the run."""

from dataclasses import replace
from functools import partial

from gmooar.function.settings import ExpertsConditionerSettings, FunctionSettings, Ranking
from gmooar.function.strategy_settings import AnnealedRanges, ExpertsSettings, VolumeReseeding
from gmooar.methods.defaults import TCHEBYCHEFF, VECTORS, scale_per_objective
from gmooar.methods.spec import GmooarHvSpec
from gmooar.presets import FILM, choose_preset_defaults
from gmooar.schema.base import Training
from gmooar.schema.defaults import DataFacts, Defaults, ObjectiveFacts, with_changes
from gmooar.schema.mlp import MlpShape
from gmooar.schema.run import RunSpec
from gmooar.schema.strategies import CrowdingReseeding

_TRAINING = Training(steps=2000, learning_rate=0.015, vector_learning_rate=0.01)
_PAPER_TRAINING = Training(steps=5000, learning_rate=0.01, vector_learning_rate=0.005)


def choose_function_defaults(run: RunSpec, facts: DataFacts) -> Defaults:
    """Return the defaults for the `run` of a user's function, given the `facts` about its objectives."""
    defaults = replace(
        choose_preset_defaults(run.preset, _TRAINING).with_spec(penalty=5, bandwidth=0.02),
        problem=FunctionSettings(widths=[64, 64], activation="silu", largest_logit=15, inward_slope=1e-3, penalty=2),
        conditioner=ExpertsConditionerSettings(
            count=16,
            width=32,
            generator_width=64,
            input_scale=2,
            ranking=Ranking(smoothing=1e-3, utopia=0.1, augmentation=0.01),
        ),
        cheap_to_score=True,
    )
    if run.preset == "paper":
        return defaults
    by_volume = isinstance(run.method, GmooarHvSpec) and facts.objectives < 4
    return replace(defaults, method=partial(_choose_experts_strategy, by_volume=by_volume))


def _choose_experts_strategy(facts: ObjectiveFacts, by_volume: bool) -> ExpertsSettings:
    return ExpertsSettings(
        vectors=VECTORS,
        per_objective=scale_per_objective(facts),
        random_vectors=16,
        scalarizer=TCHEBYCHEFF,
        ranges=AnnealedRanges(wide_until=0.3, until=0.5, least_weight=0.05, narrowing=0.01, growing_reference=2),
        reseeding=(
            VolumeReseeding(during=(0.15, 0.95), every=25, candidates=200, swaps=2)
            if by_volume
            else CrowdingReseeding(during=(0.15, 0.95), every=25, candidates=96, crowded=0.5)
        ),
        restarts=[0.1, 0.2, 0.3],
    )


def choose_test_function_defaults(run: RunSpec, facts: DataFacts) -> Defaults:
    """Return the defaults for the `run` of one of the paper's test functions, given the `facts` about it."""
    defaults = choose_preset_defaults(run.preset, _PAPER_TRAINING if run.preset == "paper" else _TRAINING)
    defaults = defaults.with_spec(reference_point=[2] * facts.objectives, penalty=5, bandwidth=0.02)
    if facts.objectives == 3:
        defaults = defaults.with_spec(solutions=36)
    defaults = replace(defaults, precision="float64", cheap_to_score=True)
    if run.preset == "paper":
        # On a constant input, a linear generator on the first layer is the paper's network: the vector as input.
        return replace(
            defaults,
            problem=MlpShape(widths=[20, 20], activation="relu"),
            conditioner=with_changes(FILM, generator_width=0, starts_as_plain=False),
            conditioned_layers=(None, 1),
        )
    return replace(
        defaults,
        problem=MlpShape(widths=[64, 64], activation="silu"),
        conditioner=with_changes(FILM, generator_width=64, starts_as_plain=False),
    )

"""Resolves a new run's recipe, once: its defaults, with the facts that only the built problem can give."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, cast

import torch

from gmooar.core.capabilities import TunesPretrainedModels, list_layers, list_target_weights
from gmooar.core.conditioner import Conditioner, build_conditioner
from gmooar.core.problem import BaseProblem, Source
from gmooar.registry import CONDITIONERS, DEFAULT_METHOD, METHODS
from gmooar.schema.defaults import Defaults, ObjectiveFacts, with_changes
from gmooar.schema.recipe import Recipe
from gmooar.schema.run import RunSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table


def resolve_recipe(spec: RunSpec, source: Source, table: "Table | None") -> tuple[BaseProblem, Recipe]:
    """Build a new run's problem, and the recipe that the run stores.

    Every field of the recipe is explicit, so that no later change to a default can change the run or its model.

    Args:
        spec: A validated spec.
        source: The problem's data.
        table: The user's table, if the problem has one.

    Raises:
        InputError: If the problem's losses are such that no method could train on them.
    """
    rows = source.rows.get("train", 0)
    defaults = spec.choose_defaults(table, rows)
    problem = source.configure(defaults.problem.model_dump(mode="json"))

    def build_default_conditioner() -> Conditioner:
        # Loss scales are measured on the default method's conditioner, so that they are the same for every method.
        default_spec = spec.model_copy(update={"method": METHODS[DEFAULT_METHOD]()})
        config = _configure_conditioner(default_spec.choose_defaults(table, rows), spec, problem, loss_scales=None)
        return build_conditioner(problem.build_network, config)

    facts = ObjectiveFacts(problem.measure_loss_scales(build_default_conditioner), problem.ideal_is_zero)
    optimiser = defaults.optimiser
    if defaults.pilot is not None:
        optimiser = with_changes(optimiser, weight_decay=defaults.pilot.choose_weight_decay(problem))
    learning_rate = None
    if spec.training.learning_rate is None and defaults.learning_rate_by_size is not None:
        learning_rate = defaults.learning_rate_by_size.compute(_count_weights(problem))
    return problem, Recipe(
        problem=problem.settings.model_dump(mode="json"),
        conditioner=_configure_conditioner(defaults, spec, problem, facts.loss_scales),
        method=defaults.method(facts).model_dump(mode="json") if defaults.method else {},
        optimiser=optimiser,
        schedule=defaults.schedule,
        scoring=defaults.scoring,
        learning_rate=learning_rate,
        precision=defaults.precision,
        cheap_to_score=defaults.cheap_to_score,
    )


def _count_weights(problem: BaseProblem) -> int:
    with torch.random.fork_rng([]):
        return sum(weight.numel() for weight in problem.build_network().parameters())


def _configure_conditioner(
    defaults: Defaults, spec: RunSpec, problem: BaseProblem, loss_scales: list[float] | None
) -> dict[str, Any]:
    """Return a recipe's `conditioner`: the chosen settings, and each fact that its `Config` has a field for."""
    facts: dict[str, Callable[[], Any]] = {
        "objectives": lambda: problem.objectives,
        "solutions": lambda: spec.solutions,
        "rank": lambda: spec.rank,
        "layers": lambda: list_layers(problem)[slice(*defaults.conditioned_layers)],
        "weights": lambda: list_target_weights(problem),
        "tunable": lambda: cast(TunesPretrainedModels, problem).describe_tunable_weights(),
        "loss_scales": lambda: loss_scales,
    }
    kind = defaults.conditioner.kind
    config = CONDITIONERS[kind].Config
    values = defaults.conditioner.model_dump()
    values |= {name: get_fact() for name, get_fact in facts.items() if name in config.model_fields}
    return {"kind": kind} | config.model_validate(values).model_dump(mode="json")

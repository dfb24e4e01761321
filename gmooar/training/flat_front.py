"""Explains a front that is nearly a point: either the objectives barely conflict, or training stopped short.

Training a copy on each objective alone tells which.
"""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.conditioner import Conditioner
from gmooar.core.problem import BaseProblem
from gmooar.core.weights import copy_modules
from gmooar.runtime.devices import eval_mode, fork_seeded_rng
from gmooar.schema.description import format_significant
from gmooar.schema.run import RunSpec

_SHARE_OF_RUN = 0.2
_MIN_STEPS = 20  # for each objective: fewer would show nothing
_MAX_STEPS = 200
_SCORED_ROWS = 4_096
_RATE_FACTOR = 0.3  # on the run's learning rate, before the warm-up and the decay to 0
_CLEAR_IMPROVEMENT = 0.05


def _train_on_one_objective(
    problem: BaseProblem, conditioned: ConditionedModel, spec: RunSpec, corner: Tensor, steps: int
) -> Conditioner:
    """Return a copy of the trained network after `steps` more steps on the one objective that `corner` weights."""
    training_dtype = None if conditioned.precision is None else torch.float32
    network = copy_modules(conditioned.network).to(training_dtype)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, eps=1e-12)
    batches = problem.iterate_batches(spec.training.batch_size, spec.seed + 1, corner.device, 0)
    with torch.enable_grad(), eval_mode(network):
        for step, batch in enumerate(itertools.islice(batches, steps)):
            rate = _RATE_FACTOR * (spec.training.learning_rate or 0)
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / (0.1 * steps), 1 - step / steps)
            optimiser.zero_grad()
            (problem.compute_losses(network, corner[None], batch) @ corner).sum().backward(inputs=weights)
            optimiser.step()
    return network.to(conditioned.precision)


def explain_flat_front(
    problem: BaseProblem,
    conditioned: ConditionedModel,
    build_untrained: Callable[[], Conditioner],
    spec: RunSpec,
    steps_taken: int,
) -> str:
    """Find out why a front is nearly a point, by training a copy of the network on each objective alone.

    Args:
        problem: The problem as it was during training, before it was finalized.
        conditioned: The trained network.
        build_untrained: Builds the network as it was before training.
        spec: The run's spec, with its defaults filled in.
        steps_taken: The number of steps that the run took. The check takes at most a fifth as many.

    Returns:
        A note for the model's summary.
    """
    steps = min(int(_SHARE_OF_RUN * steps_taken / problem.objectives), _MAX_STEPS)
    if steps < _MIN_STEPS:
        return (
            "The front is nearly a point. The run is too short to check whether one model is the best at all "
            "objectives, or training has not yet drawn them apart."
        )
    corners = conditioned.vectors(torch.eye(problem.objectives).tolist())

    def measure_best_losses(network: Conditioner) -> list[float]:
        network = network.to(corners.device, conditioned.precision).eval()
        return problem.evaluate(network, corners, "validation", _SCORED_ROWS).objectives.amin(dim=0).tolist()

    ends = measure_best_losses(conditioned.network)
    starts = measure_best_losses(build_untrained())
    for index, (objective, end) in enumerate(zip(problem.description.objectives, ends, strict=True)):
        # A network that has collapsed does not recover in a few steps, and so would pass the check below.
        if end > starts[index] - _CLEAR_IMPROVEMENT * abs(starts[index]) and not problem.ideal_is_zero[index]:
            return (
                f"The front is nearly a point, and no better at {objective.name} than the untrained network. "
                "Training may have failed: try a lower `learning_rate`, or more steps."
            )
        with fork_seeded_rng(spec.seed, corners.device):
            network = _train_on_one_objective(problem, conditioned, spec, corners[index].float(), steps)
        scores = problem.evaluate(network, corners[index, None], "validation", _SCORED_ROWS)
        reached = scores.objectives[0, index].item()
        if reached < end - _CLEAR_IMPROVEMENT * abs(end):
            return (
                f"The front is nearly a point, but it stops short: {steps} more steps on {objective.name} alone take "
                f"its loss from {format_significant(end)} to {format_significant(reached)}. Train for longer."
            )
    return (
        f"These objectives barely conflict: the front is nearly a point, and {steps} more steps on any one of them "
        f"alone do not improve it by {_CLEAR_IMPROVEMENT:.0%}."
    )

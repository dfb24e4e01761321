"""A front that is nearly a point may have no more to it, or may not have opened. Training for one end tells which."""

import itertools
from collections.abc import Callable

import torch
from torch import Tensor

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.conditioner import Conditioner
from gmooar.core.problem import BaseProblem
from gmooar.core.weights import copied
from gmooar.runtime.devices import eval_mode, seeded
from gmooar.schema.description import significant
from gmooar.schema.run import RunSpec

_SHARE_OF_RUN = 0.2
_STEPS = (20, 200)
"""For each objective: the fewest that show anything, and the most."""
_ROWS = 4_096
_RATE = 0.3  # of the run's, falling to 0
_BETTER = 0.05


def _alone(problem: BaseProblem, family: ConditionedModel, spec: RunSpec, corner: Tensor, steps: int) -> Conditioner:
    """A copy that went on learning one objective, and no other."""
    network = copied(family.network).to(family.precision and torch.float32)
    weights = [weight for weight in network.parameters() if weight.requires_grad]
    optimiser = torch.optim.Adam(weights, eps=1e-12)
    batches = problem.iterate_batches(spec.training.batch_size, spec.seed + 1, corner.device, 0)
    with torch.enable_grad(), eval_mode(network):
        for step, batch in enumerate(itertools.islice(batches, steps)):
            rate = _RATE * (spec.training.learning_rate or 0)
            optimiser.param_groups[0]["lr"] = rate * min((step + 1) / (0.1 * steps), 1 - step / steps)
            optimiser.zero_grad()
            (problem.compute_losses(network, corner[None], batch) @ corner).sum().backward(inputs=weights)
            optimiser.step()
    return network.to(family.precision)


def flat_front_note(
    problem: BaseProblem,
    family: ConditionedModel,
    untrained: Callable[[], Conditioner],
    spec: RunSpec,
    steps_taken: int,
) -> str:
    """`problem` is as training had it."""
    steps = min(int(_SHARE_OF_RUN * steps_taken / problem.objectives), _STEPS[1])
    if steps < _STEPS[0]:
        return (
            "The front is nearly a point. The run is too short to check whether one model is the best at all "
            "objectives, or training has not yet drawn them apart."
        )
    corners = family.vectors(torch.eye(problem.objectives).tolist())

    def best(network: Conditioner) -> list[float]:
        network = network.to(corners.device, family.precision).eval()
        return problem.evaluate(network, corners, "validation", _ROWS).objectives.amin(dim=0).tolist()

    ends, starts = best(family.network), best(untrained())
    for index, (objective, end) in enumerate(zip(problem.description.objectives, ends, strict=True)):
        # A network that has collapsed does not recover in a few steps, and so would pass the check below.
        if end > starts[index] - _BETTER * abs(starts[index]) and not problem.ideal_is_zero[index]:
            return (
                f"The front is nearly a point, and no better at {objective.name} than the untrained network. "
                "Training may have failed: try a lower `learning_rate`, or more steps."
            )
        with seeded(spec.seed, corners.device):
            network = _alone(problem, family, spec, corners[index].float(), steps)
        reached = problem.evaluate(network, corners[index, None], "validation", _ROWS).objectives[0, index].item()
        if reached < end - _BETTER * abs(end):
            return (
                f"The front is nearly a point, but it stops short: {steps} more steps on {objective.name} alone take "
                f"its loss from {significant(end)} to {significant(reached)}. Train for longer."
            )
    return (
        f"These objectives barely conflict: the front is nearly a point, and {steps} more steps on any one of them "
        f"alone do not improve it by {_BETTER:.0%}."
    )

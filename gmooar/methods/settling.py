"""What makes the network that is kept behave as the one that trained."""

import copy

from gmooar.core.conditioner import Conditioner
from gmooar.schema.base import Spec


class WeightAverage(Spec):
    """A moving average takes out the noise of single batches. It looks back over the shorter of two spans."""

    over: float
    over_steps_so_far: float

    def start(self, network: Conditioner) -> Conditioner:
        return copy.deepcopy(network).requires_grad_(False)

    def update(self, average: Conditioner, network: Conditioner, step: int, steps: int) -> None:
        share = 1 / (1 + min(self.over_steps_so_far * step, self.over * steps))
        for averaged, weight in zip(average.parameters(), network.parameters(), strict=True):
            averaged.lerp_(weight.detach(), share)


class FrozenStatistics(Spec):
    """A batch's own statistics undo part of its vector's effect. From `start`, batch norm trains as it is used."""

    start: float
    rate: float
    """The factor on the learning rates from then, since a frozen batch norm does not absorb a large step."""

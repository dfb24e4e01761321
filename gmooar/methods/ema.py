"""An exponential moving average (EMA) of a network's weights, which takes out the noise of single batches."""

import copy
from typing import Generic, TypeVar

from gmooar.core.conditioner import Conditioner
from gmooar.schema.strategies import EmaSettings

C = TypeVar("C", bound=Conditioner)


class Ema(Generic[C]):
    """An exponential moving average of a network's weights.

    Args:
        trained: The network that is being trained.
        settings: How far the average looks back.
        steps: The number of steps in the run.

    Attributes:
        network: A copy of the network that holds the averaged weights.
    """

    def __init__(self, trained: C, settings: EmaSettings, steps: int) -> None:
        self._settings, self._steps = settings, steps
        self.network = copy.deepcopy(trained).requires_grad_(False)
        self._pairs = list(zip(self.network.parameters(), trained.parameters(), strict=True))

    def update(self, step: int) -> None:
        """Move the average towards the trained network's weights, after `step`."""
        span = min(self._settings.over_steps_so_far * step, self._settings.over * self._steps)
        for average, weight in self._pairs:
            average.lerp_(weight.detach(), 1 / (1 + span))

"""A frozen solution in the form that a problem takes."""

from contextlib import nullcontext

from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner, Solution
from gmooar.core.weights import copy_modules, get_trainable_matrices


class OneSolution(Conditioner):
    """A plain module as a conditioner that ignores its vector, so that a problem can train it and score it.

    Args:
        base_model: The module, which is not copied.
    """

    def __init__(self, base_model: nn.Module) -> None:
        super().__init__()
        self.base_model = base_model

    def solution(self, vector: Tensor) -> Solution:
        """Return a function that gives an empty context, whatever the `vector`."""
        return nullcontext

    def frozen(self, vector: Tensor) -> nn.Module:
        """Copy the module, whatever the `vector`."""
        return copy_modules(self.base_model)

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return the module's trainable matrices."""
        return get_trainable_matrices(self.base_model)

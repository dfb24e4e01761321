"""Measures batch norm's statistics anew along the front, once training has ended.

Each solution sees only its share of the batches, so its running statistics lag far behind the weights that all share.
"""

import math
from collections import deque
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules.batchnorm import _BatchNorm
from torch.utils._pytree import tree_map_only

from gmooar.conditioners.offsets import Offsets
from gmooar.network.batches import named_tensors
from gmooar.network.calls import Call
from gmooar.pareto.simplex import build_even_vectors
from gmooar.runtime.devices import fork_seeded_rng

_MOST_BATCHES = 16
_STEPS_PER_BATCH = 8  # so that measuring costs less than a short run
_MOST_POSITIONS = 32
_MOST_KEPT_BYTES = 128 << 20


def count_batches(steps: int) -> int:
    """Choose how many batches the statistics are measured on, after so many `steps` of training."""
    return min(math.ceil(steps / _STEPS_PER_BATCH), _MOST_BATCHES)


class RecentCalls:
    """The inputs of the last training steps of a user's own loop. A copy or a pickle of it holds none.

    Args:
        norms: The norms that have running statistics, by name.

    Attributes:
        calls: The inputs, the latest last.
        training_norms: The names of the norms that were in training mode in the last step.
    """

    def __init__(self, norms: dict[str, nn.Module]) -> None:
        self._norms = norms
        self._inputs: Any = None
        self.calls: deque[Call] = deque(maxlen=_MOST_BATCHES)
        self.training_norms: list[str] = []

    def __reduce__(self) -> tuple[Any, ...]:
        return RecentCalls, (self._norms,)

    def note_call(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        """Copy the `args` and `kwargs` of a call, which the module or the loop may write to afterwards."""
        if torch.is_grad_enabled():
            self._inputs = tree_map_only(Tensor, torch.clone, (args, kwargs))

    def end_step(self) -> None:
        """Keep the last call, as that of a training step."""
        if self._inputs is None:
            return
        call = Call(*self._inputs).map_tensors(lambda tensor: tensor.detach().requires_grad_(tensor.requires_grad))
        self._inputs = None
        self.training_norms = [name for name, norm in self._norms.items() if norm.training]
        size = sum(tensor.numel() * tensor.element_size() for _, tensor in named_tensors(call))
        while self.calls and (len(self.calls) + 1) * size > _MOST_KEPT_BYTES:
            self.calls.popleft()
        self.calls.append(call)


def _measure_statistics(
    solution: nn.Module, names: Sequence[str], run: Callable[[nn.Module], object]
) -> dict[str, Any]:
    """Run a throwaway `solution` with only the norms of these `names` in training mode, and return those it reached."""
    norms: dict[str, Any] = {name: solution.eval().get_submodule(name) for name in names}
    for norm in norms.values():
        norm.reset_running_stats()
        norm.train().momentum = None  # a plain mean over the batches
        if isinstance(norm, nn.SyncBatchNorm):  # it would wait for the other processes
            norm.forward = partial(_BatchNorm.forward, norm)  # type: ignore[method-assign]
    run(solution)
    return {
        name: norm for name, norm in norms.items() if norm.num_batches_tracked and norm.running_var.isfinite().all()
    }


def recompute_statistics(conditioner: Offsets, names: Sequence[str], run: Callable[[nn.Module], object]) -> None:
    """Replace some batch norms' running statistics with those of the present weights, all along the front.

    Args:
        conditioner: Its statistics are changed in place.
        names: The norms to measure. Any that is no batch norm, or that `run` does not reach, stays as it is.
        run: Passes some training batches through the plain module that it is given.
    """
    base_model, slider = conditioner.base_model, conditioner.slider
    names = [name for name in names if isinstance(base_model.get_submodule(name), _BatchNorm)]
    if not names:
        return
    device = conditioner.norms[names[0]].mean.device
    count = min(len(conditioner.norms[names[0]].mean) + 2, _MOST_POSITIONS)
    positions = build_even_vectors(count, len(slider.ranges)).to(device)
    measured = []
    for position in positions:
        with fork_seeded_rng(0, device):
            measured.append(_measure_statistics(conditioner.frozen(position), names, run))
    coefficients = conditioner.compute_coefficients(positions)
    for name in names:
        if all(name in norms for norms in measured):
            means = torch.stack([norms[name].running_mean for norms in measured])
            variances = torch.stack([norms[name].running_var for norms in measured])
            conditioner.norms[name].fit(base_model.get_submodule(name), coefficients, means, variances)

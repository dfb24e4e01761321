"""Gives batch norm the whole batch's statistics when processes share its rows.

Torch's `SyncBatchNorm` needs GPUs and replaces the caller's layers, which loses what their subclasses do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gmooar.errors import TrainingError
from gmooar.runtime.processes import Processes

_END_OF_PASS = -1


class SharedBatchNorm(TorchFunctionMode):
    """Inside, the given layers normalise by the mean and variance of all processes' rows."""

    def __init__(self, norms: Sequence[nn.Module], processes: Processes) -> None:
        super().__init__()
        self._processes = processes
        self._means: list[Any] = [norm.running_mean for norm in norms]
        self._most_channels = max(map(len, self._means))
        self._normalise_eagerly = torch.compiler.disable(self._normalise)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and kwargs["training"]:
            return self._normalise_eagerly(*args, **kwargs)
        return func(*args, **kwargs or {})

    def end_pass(self) -> None:
        """Raises TrainingError if another process is still waiting at a layer that this one never reached."""
        self._exchange(_END_OF_PASS, 0, self._means[0].new_zeros(0, dtype=torch.float64))

    def _exchange(self, layer: int, count: int, sums: Tensor) -> tuple[float, Tensor]:
        """Adds up counts and sums. All messages have one size and name their layer, so a mismatch cannot hang."""
        header = sums.new_tensor([layer, layer**2, count])
        message = functional.pad(torch.cat([header, sums]), (0, 2 * self._most_channels - len(sums)))
        totals = self._processes.total_for_each(message)
        layers, squares, whole_count = totals[: len(header)].tolist()
        if layers**2 != squares * self._processes.count:  # equal only if all named the same layer
            raise TrainingError(
                "The processes reached different batch norm layers, so they cannot share the batch's statistics. "
                "Run every such layer on every batch, or train with `processes=1`."
            )
        return whole_count, totals[len(header) : len(header) + len(sums)]

    def _normalise(self, inputs: Tensor, running_mean: Any, running_var: Any, **options: Any) -> Tensor:
        layer = next((index for index, mean in enumerate(self._means) if mean is running_mean), None)
        if layer is None:
            return functional.batch_norm(inputs, running_mean, running_var, **options)
        values = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        axes, own_count = [0, *range(2, values.ndim)], values.numel() // values.shape[1]
        if own_count:
            own_variance, own_mean = (part.double() for part in torch.var_mean(values, axes, correction=0))
        else:
            own_variance = own_mean = values.sum(axes).double()
        count, sums = self._exchange(layer, own_count, own_count * torch.cat([own_mean, own_variance + own_mean**2]))
        mean, mean_square = (sums / max(count, 1)).chunk(2)
        variance = (mean_square - mean**2).clamp(min=0)
        if count > 1:
            with torch.no_grad():
                running_mean.lerp_(mean.to(running_mean.dtype), options["momentum"])
                running_var.lerp_((variance * count / (count - 1)).to(running_var.dtype), options["momentum"])
        scale = (variance + options["eps"]).rsqrt()
        if options["weight"] is not None:
            scale = scale * options["weight"]
        shift = -mean * scale if options["bias"] is None else options["bias"] - mean * scale
        shape = [-1, *[1] * (values.ndim - 2)]
        return torch.addcmul(shift.to(values.dtype).view(shape), values, scale.to(values.dtype).view(shape)).to(
            inputs.dtype
        )

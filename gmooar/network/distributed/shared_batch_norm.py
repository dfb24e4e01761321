"""Gives batch norm the whole batch's statistics when processes share its rows.

Torch's `SyncBatchNorm` needs GPUs and replaces the user's layers, which loses what their subclasses do.
"""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional
from torch.overrides import TorchFunctionMode

from gmooar.errors import TrainingError
from gmooar.runtime.processes import Processes

_END_OF_PASS = -1


class SharedBatchNorm(TorchFunctionMode):
    """A mode in which batch norm layers normalize by the mean and variance of all processes' rows.

    Args:
        norms: The layers, in the same order in every process. Each must track running statistics.
        processes: The processes that share the batch.
    """

    def __init__(self, norms: Sequence[Any], processes: Processes) -> None:
        super().__init__()
        self._processes = processes
        self._norms = norms
        self._max_channels = max(len(norm.running_mean) for norm in self._norms)
        self._normalize_eagerly = torch.compiler.disable(self._normalize)

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is functional.batch_norm and kwargs["training"]:
            return self._normalize_eagerly(*args, **kwargs)
        return func(*args, **kwargs or {})

    def end_pass(self) -> None:
        """Raise TrainingError if another process is still waiting at a layer that this one never reached."""
        self._exchange(_END_OF_PASS, 0, self._norms[0].running_mean.new_zeros(0, dtype=torch.float64))

    def _exchange(self, layer: int, count: int, sums: Tensor) -> tuple[float, Tensor]:
        """Add up the processes' counts and sums.

        All messages have one size and name their layer, so a mismatch raises TrainingError and cannot hang.
        """
        header = sums.new_tensor([layer, layer**2, count])
        message = functional.pad(torch.cat([header, sums]), (0, 2 * self._max_channels - len(sums)))
        totals = self._processes.all_reduce_with_gradient(message)
        layer_sum, square_sum, whole_count = totals[: len(header)].tolist()
        if layer_sum**2 != square_sum * self._processes.count:  # equal only if all named the same layer
            raise TrainingError(
                "The processes reached different batch norm layers, so they cannot share the batch's statistics. "
                "Run every such layer on every batch, or train with `processes=1`."
            )
        return whole_count, totals[len(header) : len(header) + len(sums)]

    def _normalize(self, inputs: Tensor, running_mean: Any, running_var: Any, **options: Any) -> Tensor:
        layer = next((index for index, norm in enumerate(self._norms) if norm.running_mean is running_mean), None)
        if layer is None:
            return functional.batch_norm(inputs, running_mean, running_var, **options)
        values = inputs.to(torch.promote_types(inputs.dtype, torch.float32))
        axes, own_count = [0, *range(2, values.ndim)], values.numel() // values.shape[1]
        if own_count:
            own_variance, own_mean = (part.double() for part in torch.var_mean(values, axes, correction=0))
        else:
            own_variance = own_mean = values.sum(axes).double()
        own_sums = own_count * torch.cat([own_mean, own_variance + own_mean**2])  # of the values and their squares
        count, sums = self._exchange(layer, own_count, own_sums)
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
        channel_shape = [-1] + [1] * (values.ndim - 2)
        shift, scale = shift.to(values.dtype).view(channel_shape), scale.to(values.dtype).view(channel_shape)
        return torch.addcmul(shift, values, scale).to(inputs.dtype)

"""Computes in float32 with weights that are stored in bfloat16.

The KL divergence and the DPO margin are small differences between two passes, which bfloat16's rounding would drown.
"""

from collections.abc import Callable
from typing import Any, Literal

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

InFloat32 = Literal["nothing", "logits", "everything"]
"""What a pass of a model in bfloat16 computes in float32."""


def _widen(value: Any) -> Any:
    if type(value) in (list, tuple):
        return type(value)(map(_widen, value))
    if isinstance(value, Tensor) and value.dtype == torch.bfloat16:
        return value.float()
    return torch.float32 if value is torch.bfloat16 else value


class Float32Mode(TorchFunctionMode):
    """A context in which this thread's operations take float32 in place of bfloat16.

    A weight is converted for one operation at a time, so without gradients no copy of the model is held.
    """

    def __torch_function__(
        self, function: Callable[..., Any], types: Any, args: Any = (), kwargs: dict[str, Any] | None = None
    ) -> Any:
        kwargs = kwargs or {}
        if getattr(function, "__name__", "") == "__get__":  # a property, such as a weight's shape, needs no copy
            return function(*args, **kwargs)
        return function(*_widen(args), **{name: _widen(value) for name, value in kwargs.items()})

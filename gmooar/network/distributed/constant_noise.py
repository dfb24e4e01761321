"""Replaces torch's random draws by constants, so that a row meets the same noise wherever it is in a batch."""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode

_DRAW = 0.6  # for a standard normal or uniform number


class ConstantNoise(TorchFunctionMode):
    """A mode that turns dropout off, and makes constant the draws that are made row by row.

    Others, such as a permutation of the rows, stay random.
    """

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        name, kwargs = getattr(func, "__name__", ""), kwargs or {}
        if name in ("dropout", "dropout1d", "dropout2d", "dropout3d"):
            return args[0]
        result = func(*args, **kwargs)
        with torch.no_grad():
            if name in ("rand", "rand_like", "randn", "randn_like", "normal_", "exponential_"):
                result.fill_(_DRAW)
            elif name in ("bernoulli", "bernoulli_"):
                result.fill_(1)
            elif name == "uniform_":
                low = args[1] if len(args) > 1 else kwargs.get("from", 0)
                high = args[2] if len(args) > 2 else kwargs.get("to", 1)
                result.fill_(low + _DRAW * (high - low))
            elif name == "normal":
                mean = args[0] if args else kwargs.get("mean", 0)
                deviation = args[1] if len(args) > 1 else kwargs.get("std", 1)
                result.copy_(mean + _DRAW * deviation)
            elif name in ("randint", "randint_like"):
                # The highest, so that row numbers drawn up to the batch's size still show that they depend on it.
                bounds = [value for value in args if isinstance(value, int | Tensor)]
                result.fill_(int(kwargs["high"] if "high" in kwargs else bounds[-1]) - 1)
        return result

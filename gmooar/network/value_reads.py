"""Finds where a network's Python code reads a value that depends on its input. A trace would freeze that value."""

import sys
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gmooar.core.onnx_capture import SourceLine

_READS = {"__bool__", "__int__", "__float__", "__index__", "__contains__", "item", "tolist", "numpy", "is_nonzero"}


class _ValueReads(TorchFunctionMode):
    """A mode that follows the tensors computed from `inputs`, and records the lines that read one as a Python value."""

    def __init__(self, inputs: Sequence[Tensor]) -> None:
        super().__init__()
        self.lines: set[SourceLine] = set()
        self._derived = {id(tensor): tensor for tensor in inputs}  # held, so that no id is used again

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if any(id(leaf) in self._derived for leaf in tree_leaves((args, kwargs))):
            self._derived |= {id(leaf): leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)}
            if getattr(func, "__name__", "") in _READS:
                frame = sys._getframe(1)
                self.lines.add(SourceLine(frame.f_code.co_filename, frame.f_lineno))
        return result


@torch.no_grad()
def find_value_reads(module: nn.Module, inputs: Sequence[Tensor]) -> set[SourceLine]:
    """Run `module` on `inputs`, and return the lines that turn a tensor computed from them into a Python value.

    An `assert` is left out, since it has no effect on the output.
    """
    with _ValueReads(inputs) as reads:
        module(*inputs)
    return {line for line in reads.lines if not line.text.startswith("assert ")}

"""Refuses, before training, a loss that could not be trained on or would give a false figure."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gmooar.errors import InputError
from gmooar.problems.own.measures import Measure
from gmooar.problems.own.measuring import Measurer

if TYPE_CHECKING:
    from gmooar.conditioners.base import Conditioner

_THE_WAY = "take the network as a third argument, as in `loss(output, batch, network)`"


class _Watching(TorchFunctionMode):
    def __init__(self) -> None:
        super().__init__()
        self.used: set[nn.Parameter] = set()
        self.differentiated: set[nn.Parameter] = set()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if tensors := [leaf for leaf in tree_leaves(result) if isinstance(leaf, Tensor)]:
            weights = {w for w in tree_leaves((args, kwargs)) if isinstance(w, nn.Parameter) and w.requires_grad}
            self.used |= weights
            self.differentiated |= weights if any(tensor.requires_grad for tensor in tensors) else set()
        return result


class Inspector:
    def __init__(self, measurer: Measurer, network: "Conditioner", original: nn.Module) -> None:
        """`original` is the caller's network, of which `network` holds a copy."""
        self._measurer, self._plain, self._original = measurer, network.plain, set(original.parameters())
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]
        self.cautions: list[str] = []

    def _watched(self, measure: Measure, output: Any, batch: Any, *loc: str) -> tuple[Any, bool]:
        """Its value, and whether it has weights that look as if they should train, and will not."""
        with _Watching() as watch:
            value = measure(self._plain, output, batch)
        if watch.used & self._original:
            cause = f"it uses the network that `model` gave, and only a copy of that trains: {_THE_WAY}"
            raise InputError(("objectives", *loc), cause)
        return value, bool(watch.differentiated - set(self._weights))

    def steepness(self, name: str, output: Any, batch: Any) -> float:
        """The size of an objective's gradient."""
        (loss, has_others), loc = self._watched(self._measurer.losses[name], output, batch, name), ("objectives", name)
        if not isinstance(loss, Tensor):
            raise InputError(loc, f"its loss must be a tensor, and is a {type(loss).__name__}: leave out `.item()`")
        if loss.numel() != 1:
            raise InputError(loc, f"its loss must be one number, and has shape {list(loss.shape)}: take the mean")
        if not loss.isfinite():
            raise InputError(loc, f"its loss is {loss.item()} on the first validation batch")
        weights = self._weights
        found = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True) if loss.requires_grad else []
        if not (gradients := [gradient.float() for gradient in found if gradient is not None]):
            if has_others:
                raise InputError(loc, f"its loss has no gradient but in weights that do not train: {_THE_WAY}")
            raise InputError(loc, "its loss has no gradient: make a count such as accuracy a metric of an `Objective`")
        if has_others:
            self.cautions.append(
                f"The loss of {name} uses parameters that do not train. If they are meant to be the network's, "
                f"{_THE_WAY}. If they are its own, pass it as an `nn.Module`. If they are fixed, freeze them."
            )
        for key, metric in self._measurer.metrics[name].items():
            if torch.as_tensor(self._watched(metric, output, batch, name, "metrics", key)[0]).numel() != 1:
                raise InputError((*loc, "metrics", key), "it must be one number: take the mean")
        return float(nn.utils.get_total_norm(gradients))

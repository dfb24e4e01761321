"""Refuses, before training, a loss that could not be trained on or would give a false figure."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gmooar.errors import InputError
from gmooar.network.batches import detached, in_new_containers, named_tensors
from gmooar.network.measures import Measure
from gmooar.network.measuring import Measurer

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

_THE_WAY = "take the network as a third argument, as in `loss(output, batch, network)`"


class _Watching(TorchFunctionMode):
    """Notes the tensors in use that an optimiser could train."""

    def __init__(self) -> None:
        super().__init__()
        self.used: set[Tensor] = set()
        self.coordinates: set[Tensor] = set()
        """Those that the code itself differentiates by, as a differential equation does by its grid."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            tensors = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
            trainable = {tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf}
            self.used |= trainable
            if func is torch.autograd.grad:
                self.coordinates |= {tensor for tensor in trainable if not isinstance(tensor, nn.Parameter)}
        return result


class Inspector:
    def __init__(
        self, measurer: Measurer, network: "Conditioner", original: nn.Module, learning: Iterable[nn.Module]
    ) -> None:
        """`original` and `learning` are the caller's network and losses, of which `network` holds copies."""
        self._measurer, self._plain = measurer, network.base_model
        self._original = set(original.parameters())
        self._original_losses = {weight for module in learning for weight in module.parameters()}
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]

    def _refuse_originals(self, watch: _Watching, loc: tuple[str, ...]) -> None:
        if watch.used & self._original:
            raise InputError(loc, f"it uses the network that `model` gave, and only a copy of that trains: {_THE_WAY}")
        if watch.used & self._original_losses:
            raise InputError(
                loc, "it uses a loss's parameters, and only a copy of those trains: make it a method of that loss"
            )

    def _watch(self, measure: Measure, output: Any, batch: Any) -> tuple[Any, _Watching]:
        output, batch = in_new_containers((output, batch))
        with _Watching() as watch:
            return measure(self._plain, output, batch), watch

    def _find_untrained(self, measure: Measure, output: Any, batch: Any, watch: _Watching) -> list[Tensor]:
        """Lists the trainable tensors that a loss holds, which no optimiser of ours would see."""
        known = {*self._weights, *measure.fixed_parameters, *(tensor for _, tensor in named_tensors((output, batch)))}
        others = watch.used - watch.coordinates - known
        if others:  # those that it makes anew in each call, as an attack does, are not held
            others &= self._watch(measure, output, batch)[1].used
        # One whose `grad` the loss has filled is an input that it moves by itself.
        return [tensor for tensor in others if isinstance(tensor, nn.Parameter) or tensor.grad is None]

    def steepness(self, name: str, output: Any, batch: Any) -> float:
        """The size of an objective's gradient."""
        measure, loc = self._measurer.losses[name], ("objectives", name)
        loss, watch = self._watch(measure, output, batch)
        self._refuse_originals(watch, loc)
        if not isinstance(loss, Tensor):
            raise InputError(loc, f"its loss must be a tensor, and is a {type(loss).__name__}: leave out `.item()`")
        if loss.numel() != 1:
            raise InputError(loc, f"its loss must be one number, and has shape {list(loss.shape)}: take the mean")
        if not loss.isfinite():
            raise InputError(loc, f"its loss is {loss.item()} on the first validation batch")
        if untrained := _gradients(loss, self._find_untrained(measure, output, batch, watch)):
            raise InputError(
                loc,
                f"its loss closes over {sum(each.numel() for each in untrained):,} trainable parameters, which would "
                f"never train. If they are the network's, {_THE_WAY}. If they are its own, make the loss an "
                "`nn.Module` that holds them. If they are fixed, call `requires_grad_(False)` on them",
            )
        if not (gradients := _gradients(loss, self._weights)):
            raise InputError(
                loc,
                "its loss has no gradient in a weight that trains: unfreeze what it depends on, or make a count such "
                "as accuracy a metric of an `Objective`",
            )
        for key, metric in self._measurer.metric_calls(name).items():
            with _Watching() as watch, suppress(Exception):  # it need not be defined on so few rows
                metric(self._plain, *detached((output, batch)))
            self._refuse_originals(watch, (*loc, "metrics", key))
        return float(nn.utils.get_total_norm(gradients))


def _gradients(loss: Tensor, weights: list[Any]) -> list[Tensor]:
    """Those that exist."""
    if not (loss.requires_grad and weights):
        return []
    found = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
    return [gradient.float() for gradient in found if gradient is not None]

"""Refuses, before training, a loss that could not be trained on or would give a false figure."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gmooar.errors import InputError
from gmooar.network.batches import copy_containers, detach_tensors, named_tensors
from gmooar.network.measures import Measure
from gmooar.network.measuring import Measurer

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

_TAKE_THE_NETWORK = "take the network as a third argument, as in `loss(output, batch, network)`"


class _TrainableTensorTracker(TorchFunctionMode):
    """A mode that records the leaf tensors in use that require a gradient, and so could be trained."""

    def __init__(self) -> None:
        super().__init__()
        self.used: set[Tensor] = set()
        self.coordinates: set[Tensor] = set()
        """The used tensors that the code itself differentiates by, as a differential equation does by its grid."""

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if any(isinstance(leaf, Tensor) for leaf in tree_leaves(result)):
            tensors = (leaf for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
            trainable = {tensor for tensor in tensors if tensor.requires_grad and tensor.is_leaf}
            self.used |= trainable
            if func is torch.autograd.grad:
                self.coordinates |= {tensor for tensor in trainable if not isinstance(tensor, nn.Parameter)}
        return result


class LossChecker:
    """The checks that each loss must pass before training.

    Args:
        measurer: Holds the losses and metrics.
        network: The conditioned network, which holds copies of `original` and `trainable_losses`.
        original: The user's own network, which does not train.
        trainable_losses: The user's own loss modules, which do not train either.
    """

    def __init__(
        self, measurer: Measurer, network: "Conditioner", original: nn.Module, trainable_losses: Iterable[nn.Module]
    ) -> None:
        self._measurer, self._base_model = measurer, network.base_model
        self._original_weights = set(original.parameters())
        self._original_loss_weights = {weight for module in trainable_losses for weight in module.parameters()}
        self._weights = [weight for weight in network.parameters() if weight.requires_grad]

    def _refuse_originals(self, tracker: _TrainableTensorTracker, loc: tuple[str, ...]) -> None:
        """Raise InputError if the tracked code used the user's own weights, and not the copies that train."""
        if tracker.used & self._original_weights:
            raise InputError(
                loc, f"it uses the network that `model` gave, and only a copy of that trains: {_TAKE_THE_NETWORK}"
            )
        if tracker.used & self._original_loss_weights:
            raise InputError(
                loc, "it uses a loss's parameters, and only a copy of those trains: make it a method of that loss"
            )

    def _call_and_track(self, measure: Measure, output: Any, batch: Any) -> tuple[Any, _TrainableTensorTracker]:
        output, batch = copy_containers((output, batch))
        with _TrainableTensorTracker() as tracker:
            return measure(self._base_model, output, batch), tracker

    def _find_untrained(
        self, measure: Measure, output: Any, batch: Any, tracker: _TrainableTensorTracker
    ) -> list[Tensor]:
        """List the trainable tensors that a loss holds, but that no optimiser of the run would update."""
        arguments = [tensor for _, tensor in named_tensors((output, batch))]
        known = {*self._weights, *measure.fixed_parameters, *arguments}
        others = tracker.used - tracker.coordinates - known
        if others:  # a second call rules out those that the loss makes anew each time, as an adversarial attack does
            _, second_tracker = self._call_and_track(measure, output, batch)
            others &= second_tracker.used
        # A tensor whose `grad` the loss has filled is an input that the loss updates by itself.
        return [tensor for tensor in others if isinstance(tensor, nn.Parameter) or tensor.grad is None]

    def measure_gradient_norm(self, name: str, output: Any, batch: Any) -> float:
        """Check one objective's loss and metrics, and return the norm of the loss's gradient in the trainable weights.

        Args:
            name: The objective's name.
            output: The network's output on `batch`, with its graph.
            batch: The first validation batch.

        Raises:
            InputError: If the loss is not one finite number with a gradient, or holds parameters that would never
                train, or if it or a metric uses the user's original weights.
        """
        measure, loc = self._measurer.losses[name], ("objectives", name)
        loss, tracker = self._call_and_track(measure, output, batch)
        self._refuse_originals(tracker, loc)
        if not isinstance(loss, Tensor):
            raise InputError(loc, f"its loss must be a tensor, and is a {type(loss).__name__}: leave out `.item()`")
        if loss.numel() != 1:
            raise InputError(loc, f"its loss must be one number, and has shape {list(loss.shape)}: take the mean")
        if not loss.isfinite():
            raise InputError(loc, f"its loss is {loss.item()} on the first validation batch")
        untrained = _compute_gradients(loss, self._find_untrained(measure, output, batch, tracker))
        if untrained:
            raise InputError(
                loc,
                f"its loss closes over {sum(each.numel() for each in untrained):,} trainable parameters, which would "
                f"never train. If they are the network's, {_TAKE_THE_NETWORK}. If they are its own, make the loss an "
                "`nn.Module` that holds them. If they are fixed, call `requires_grad_(False)` on them",
            )
        gradients = _compute_gradients(loss, self._weights)
        if not gradients:
            raise InputError(
                loc,
                "its loss has no gradient in a weight that trains: unfreeze what it depends on, or make a count such "
                "as accuracy a metric of an `Objective`",
            )
        for key, metric in self._measurer.get_metric_functions(name).items():
            with _TrainableTensorTracker() as tracker, suppress(Exception):  # it need not be defined on so few rows
                metric(self._base_model, *detach_tensors((output, batch)))
            self._refuse_originals(tracker, (*loc, "metrics", key))
        return float(nn.utils.get_total_norm(gradients))


def _compute_gradients(loss: Tensor, weights: list[Any]) -> list[Tensor]:
    """Return the loss's gradients in float32, for those of the weights that it depends on."""
    if not (loss.requires_grad and weights):
        return []
    found = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True)
    return [gradient.float() for gradient in found if gradient is not None]

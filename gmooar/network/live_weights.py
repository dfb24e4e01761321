"""Makes a user's layers give the present solution's weights whenever their code reads them.

As under `torch.nn.utils.parametrize`, each such layer gets a subclass in which the weight is a property, so it is
right whether it is read in `forward`, in a loss, or again by gradient checkpointing. The parameters themselves stay
where they were, under their own names.
"""

from collections.abc import Iterator
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from gmooar.conditioners.offsets import Offsets
from gmooar.core.weights import find_owner
from gmooar.errors import InputError

ATTACHMENT = "gmooar"
"""The name of the child in which a module holds its own offsets, when another library's trainer runs it."""
_LINK = "_gmooar_link"
_MERGED = "gmooar"  # marks a merged weight's node with the number of steps begun
_BYPASSED = (
    "one reads only the part of {!r} that all solutions share. Read it as its layer's attribute, or call "
    "`parameters()` on the conditioned module itself, after the forward pass of the same step"
)
_SAMPLED_LATE = "the losses are those of an earlier preference. Call it before the forward pass"


def _can_share_graph() -> bool:
    """Say whether a tensor that is computed here may stand for one that is computed elsewhere in the step.

    Gradient checkpointing must find the same operations when it runs its part again, and a tensor from within a
    transform of `torch.func` must not outlive it.
    """
    if torch._C._are_functorch_transforms_active():
        return False
    try:  # checkpointing is built on these hooks, and they cannot be disabled while in use
        with torch.autograd.graph.disable_saved_tensors_hooks(""):
            return True
    except RuntimeError:
        return False


class LiveWeights:
    """The present solution of a conditioner, which its base model's layers follow from now on.

    Between the first read of a weight in a training step and the step's loss, `parameters()` gives the solution's
    weights, so that a penalty on them is right. At all other times it gives what an optimizer trains.

    Args:
        conditioner: Its base model is changed in place.

    Attributes:
        mix: The offsets' coefficients at the present position.
        in_losses: Whether a training step's losses are being computed.
        is_checked: Whether a loss has been found to read only the solution's weights.
    """

    def __init__(self, conditioner: Offsets) -> None:
        self.conditioner = conditioner
        self.mix = conditioner.build_mix(torch.empty(1))
        self.in_losses = self.is_checked = self._in_step = False
        self._steps = self._first_node = 0
        self._first_reads: list[tuple[Any, Tensor, Tensor]] = []
        # A recurrent cell or a penalty reads a matrix many times in a step, which should cost one merge.
        self._merged: dict[tuple[Any, ...], Tensor] = {}
        base_model = conditioner.base_model
        links = {layer: _Link(self) for layer in base_model.modules() if next(layer.parameters(), None) is not None}
        for offsets, names in conditioner.targets:
            for name in names:
                layer, key = find_owner(base_model, name)
                links[layer].offsets[key] = offsets
        for name, statistics in conditioner.norms.items():
            links.setdefault(base_model.get_submodule(name), _Link(self)).statistics = statistics
        for layer, link in links.items():
            if not isinstance(layer, torch.jit.ScriptModule):
                vars(layer)[_LINK] = link
                layer_class: Any = type(layer)
                layer.__class__ = _subclass(layer_class, tuple(link.offsets), link.statistics is not None)

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_merged": {}}  # a tensor with a graph cannot be copied

    def move_to(self, coefficients: Tensor) -> None:
        """Make the solution that of `coefficients`, which are on the CPU."""
        offsets: Any = next(iter(self.conditioner.targets[0][0]._parameters.values()))
        self.mix = self.conditioner.build_mix(coefficients.to(offsets.device, non_blocking=True))
        self._merged = {}

    def begin_step(self) -> None:
        """Note that a training step has begun."""
        self._in_step, self.in_losses, self._first_reads = True, False, []
        if not self.is_checked:
            self._steps += 1
            self._first_node = torch.autograd._get_sequence_nr()  # type: ignore[attr-defined]

    def end_losses(self, *_: object) -> None:
        """Note that the step's losses are complete."""
        self._in_step = self.in_losses = False
        self._first_reads, self._merged = [], {}

    def _forget_merged(self, *_: object) -> None:
        self._merged = {}

    def merge(self, offsets: Any, weight: Tensor) -> Tensor:
        """Return `weight` with its `offsets` at the present position."""
        if torch.compiler.is_compiling():
            return offsets.merge(weight, self.mix)
        may_share = self._in_step and weight.ndim > 1 and torch.is_grad_enabled() and _can_share_graph()
        sources = (weight, weight._version, *offsets._parameters.values())  # `functional_call` puts others in place
        if may_share and sources in self._merged:
            return self._merged[sources]
        merged = offsets.merge(weight, self.mix)
        if not self.is_checked and self._in_step:
            self._first_reads.append((offsets, merged.detach(), merged.detach().sum()))
        if merged.requires_grad:
            if not self.is_checked:
                merged.grad_fn.metadata[_MERGED] = self._steps
            if self._in_step and not self.in_losses:
                self.in_losses = True
                merged.register_hook(self.end_losses)  # for a loop that never calls `scalarize`
            if may_share:
                self._merged[sources] = merged
                merged.register_hook(self._forget_merged)  # a backward pass frees its graph, and an update may follow
        return merged

    def name_solution_weights(self, module: nn.Module, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Tensor]]:
        """Yield what `named_parameters(*args, **kwargs)` would for a part `module` of the solution."""
        by_weight = {weight: offsets for offsets, _, weight in self.conditioner.iterate_targets()}
        attached = set(self.conditioner.offsets.parameters()) if ATTACHMENT in module._modules else set()
        for name, weight in nn.Module.named_parameters(module, *args, **kwargs):
            if weight not in attached:
                yield name, self.merge(by_weight[weight], weight) if weight in by_weight else weight

    def _require_no_writes(self) -> None:
        names = {offsets: names[0] for offsets, names in self.conditioner.targets}
        for offsets, merged, total in self._first_reads:
            if total.isfinite() and merged.sum() != total:
                raise InputError(
                    "module",
                    f"it writes to {names[offsets]!r}, which is now computed for each preference, so the write would "
                    "be lost. Before `condition`, call `requires_grad_(False)` on that weight, or leave its layer out "
                    "of `layers`",
                )

    def check_loss(self, loss: Tensor) -> None:
        """Make sure that `loss` reads only the weights of this step's solution, and that the step wrote to none.

        Raises:
            InputError: If it reads a weight's shared part without its offsets, or read one before the step began, or
                if the step wrote to a weight in place.
        """
        self._require_no_writes()
        shared = {weight: names[0] for _, names, weight in self.conditioner.iterate_targets()}
        pending: list[Any] = [loss.grad_fn] if loss.grad_fn else []
        visited = set(pending)
        while pending:
            node = pending.pop()
            if _MERGED in node.metadata:
                if node.metadata[_MERGED] != self._steps:
                    raise InputError("sample_preference", _SAMPLED_LATE)
                continue
            # A compiled graph, or another function with a backward pass of its own, cannot be looked into.
            is_trusted = isinstance(node, torch.autograd.function.BackwardCFunction)
            for child, _ in node.next_functions:
                if getattr(child, "variable", None) in shared:
                    if not is_trusted:
                        raise InputError("losses", _BYPASSED.format(shared[child.variable]))
                    if node._sequence_nr() < self._first_node:
                        raise InputError("sample_preference", _SAMPLED_LATE)
                if child is not None and child not in visited:
                    visited.add(child)
                    pending.append(child)
        self.is_checked = True


class _Link:
    """What one layer needs in order to follow the solution."""

    def __init__(self, live: LiveWeights) -> None:
        self.live = live
        self.offsets: dict[str, nn.Module] = {}
        self.statistics: Any = None


def _build_property(key: str) -> property:
    def read(layer: Any) -> Any:
        weight = layer._parameters.get(key)
        if weight is None:
            raise AttributeError(key)
        if hasattr(weight, "device_mesh"):  # outside its layer's pass, FSDP expects to find the shard itself
            return weight
        link = layer._gmooar_link
        return link.live.merge(link.offsets[key], weight)

    return property(read)


def _create_layer(original: type, keys: tuple[str, ...], has_statistics: bool) -> nn.Module:
    layer: nn.Module = object.__new__(_subclass(original, keys, has_statistics))
    return layer


@cache
def _subclass(original: Any, keys: tuple[str, ...], has_statistics: bool) -> type[nn.Module]:
    """Derive a class from `original` in which the parameters named `keys`, and any statistics, are the solution's."""

    def named_parameters(self: Any, *args: Any, **kwargs: Any) -> Any:
        live = self._gmooar_link.live
        if live.in_losses and torch.is_grad_enabled():
            return live.name_solution_weights(self, *args, **kwargs)
        return original.named_parameters(self, *args, **kwargs)

    def forward(self: Any, *args: Any, **kwargs: Any) -> Any:
        link = self._gmooar_link
        with link.statistics.use(self, link.live.mix):
            return original.forward(self, *args, **kwargs)

    def reduce(self: Any, _protocol: int) -> tuple[Any, ...]:
        state = self.__getstate__()
        if isinstance(self, nn.RNNBase):  # it keeps the last weights that it read, with their graph
            state = state | {"_flat_weights": [self._parameters.get(name) for name in self._flat_weights_names]}
        return _create_layer, (original, keys, has_statistics), state

    members: dict[str, Any] = {key: _build_property(key) for key in keys}
    members |= {"named_parameters": named_parameters, "__reduce_ex__": reduce, "_gmooar_original": original}
    members |= {"__module__": original.__module__, "__qualname__": original.__qualname__}
    if has_statistics:
        members["forward"] = forward
    return type(original)(original.__name__, (original,), members)


def is_live(module: nn.Module) -> bool:
    """Say whether any layer of `module` follows a solution already."""
    return any(_LINK in vars(layer) for layer in module.modules())


def release_layers(module: nn.Module) -> None:
    """Give the layers of `module` their own classes back, so that they read their parameters alone."""
    if is_live(module):
        module._modules.pop(ATTACHMENT, None)
    for layer in module.modules():
        if vars(layer).pop(_LINK, None) is not None:
            layer.__class__ = type(layer)._gmooar_original  # type: ignore[attr-defined]

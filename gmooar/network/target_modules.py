"""Finds the layers or weights of a user's network that the preference may change."""

from collections.abc import Callable, Sequence
from functools import cached_property, partial

import torch
from torch import nn

from gmooar.core.layers import Layer, find_layers
from gmooar.core.weights import disable_nested_tensors, find_self_updating_weights, find_target_weights
from gmooar.errors import InputError
from gmooar.network.measures import NetworkWithLosses, unwrap_network


class TargetFinder:
    """The search for a network's target modules, which runs on throwaway copies of it.

    Args:
        copy_model: Returns a copy of the base model to experiment on.
        run: Passes a batch through such a copy.
        names: The modules that the user named in `layers`, or None for all that train.
    """

    def __init__(
        self, copy_model: Callable[[], nn.Module], run: Callable[[nn.Module], None], names: Sequence[str] | None
    ) -> None:
        self._copy_model, self._run, self._names = copy_model, run, names or []

    def _resolve_names(self, base_model: nn.Module) -> list[str] | None:
        """Return the user's names as paths in `base_model`, which may wrap their network, or None if there are none."""
        known = dict(unwrap_network(base_model).named_modules())
        unknown = [name for name in self._names if name not in known]
        if unknown:
            raise InputError("layers", f"the network has no {unknown[0]!r}; see its `named_modules()`")
        prefix = "network." if isinstance(base_model, NetworkWithLosses) else ""
        return [f"{prefix}{name}".rstrip(".") for name in self._names] or None

    def _find_self_updated_weights(self, base_model: nn.Module) -> set[str]:
        """Name the weights that a forward pass writes to. This spoils `base_model`."""
        with torch.random.fork_rng([]):
            return find_self_updating_weights(base_model, partial(self._run, base_model))

    def find_layers(self, in_weights: bool) -> list[Layer]:
        """Find the layers that FiLM may modulate.

        Args:
            in_weights: Whether FiLM changes a layer's weight and bias where it can. Such a layer is left out if the
                forward pass writes to its weights, unless that would leave no layer.

        Raises:
            InputError: If the user named a module that the network lacks, or that cannot be modulated.
        """
        base_model = self._copy_model().eval()
        disable_nested_tensors(base_model)
        layers = find_layers(base_model, partial(self._run, base_model), self._resolve_names(base_model), in_weights)
        overwritten = self._find_self_updated_weights(base_model) if in_weights else set()
        overwritten_layers = {name.rpartition(".")[0] for name in overwritten}
        return [layer for layer in layers if not (layer.in_weights and layer.name in overwritten_layers)] or layers

    @cached_property
    def weights(self) -> list[str]:
        """The names of the weights that may differ between solutions, without those that a forward pass writes to.

        Raises:
            InputError: If there are none.
        """
        base_model = self._copy_model()
        candidates = find_target_weights(base_model, self._resolve_names(base_model))
        overwritten = self._find_self_updated_weights(base_model)
        names = [name for name in candidates if name not in overwritten]
        if names:
            return names
        if self._names:
            raise InputError("layers", 'they have no weights to update: name others, or use `conditioning="film"`')
        raise InputError("model", "it has no weights that may change")

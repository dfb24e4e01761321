"""Gathers the tensors that a checkpoint holds of a run, and puts them back."""

import torch
from torch import Tensor

from gmooar.core.method import Method
from gmooar.runtime import devices
from gmooar.storage.checkpoint import (
    BrokenCheckpointError,
    Checkpoint,
    FrozenWeightReference,
    add_prefix,
    select_prefix,
)
from gmooar.training import checkpoints
from gmooar.training.best_state import BestState
from gmooar.training.frozen_weights import FrozenWeights


class CheckpointState:
    """A run's changing tensors: the method's state, the best state, and the random generators.

    Args:
        method: The run's method, still untrained, so that its frozen weights are as the problem's code made them.
        best: The run's best state.
    """

    def __init__(self, method: Method, best: BestState) -> None:
        self._method, self._best, self._device = method, best, method.device
        self._frozen = FrozenWeights(method.network)

    def collect(self) -> tuple[dict[str, Tensor], dict[str, FrozenWeightReference]]:
        """Return the tensors to store, and references to the frozen weights that need not be stored, both by name."""
        tensors = add_prefix("method", checkpoints.collect_tensors(self._method.named_state()))
        tensors |= add_prefix("best", self._best.weights)
        tensors |= {"best vectors": self._best.vectors, "random": torch.get_rng_state()}
        if self._device != devices.CPU:
            tensors[f"random on {self._device.type}"] = devices.get_random_state(self._device)
        frozen = self._frozen.find_references(tensors)
        return {name: tensor for name, tensor in tensors.items() if name not in frozen}, frozen

    def restore(self, saved: Checkpoint) -> None:
        """Put the tensors of the `saved` checkpoint in place.

        Raises:
            BrokenCheckpointError: If the network, or one of its frozen weights, is not what it was.
        """
        frozen = saved.record.frozen
        for reference in frozen.values():
            if not self._frozen.matches(reference):
                raise BrokenCheckpointError("checkpoint", f"the frozen weight {reference.weight!r} is not what it was")
        tensors = saved.tensors | {name: self._frozen.copy_weight(reference) for name, reference in frozen.items()}
        with checkpoints.explain_network_mismatch(saved):
            checkpoints.restore(self._method.named_state(), select_prefix("method", tensors))
        self._best.weights, self._best.vectors = select_prefix("best", tensors), tensors["best vectors"]
        torch.set_rng_state(tensors["random"])
        device_random_state = tensors.get(f"random on {self._device.type}")
        if device_random_state is not None:
            devices.set_random_state(self._device, device_random_state)

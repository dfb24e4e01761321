"""Tries sharing on the first validation batch, since a caller's loss need not be a mean over rows."""

import math

import numpy as np
import torch
from torch import nn

from gmooar.machine.devices import CPU, seeded
from gmooar.machine.processes import Processes
from gmooar.problems.own.batches import moved, rows_in
from gmooar.problems.own.feeds import Feed
from gmooar.problems.own.measuring import Measurer
from gmooar.spec.description import significant
from gmooar.spec.wording import listed

_ROUNDINGS = 100
_LOOSEST = 0.02
_ON_A_GPU = 1e-3  # whose kernels depend on the batch's size


def _tolerance(plain: nn.Module, device: torch.device) -> float:
    rounding = max(torch.finfo(w.dtype).eps for w in (torch.ones(()), *plain.parameters()) if w.is_floating_point())
    return min(max(_ROUNDINGS * rounding, _ON_A_GPU * (device != CPU)), _LOOSEST)


def _differences(
    feed: Feed, processes: Processes, measurer: Measurer, plain: nn.Module, device: torch.device
) -> dict[str, tuple[float, float]] | None:
    """By objective, the shares' mean loss and the whole's, where they differ. None if a share cannot be run."""

    def losses(batch: object, seed: int = 0) -> list[float]:
        with seeded(seed, device):
            return [loss.item() for loss in measurer.measured(plain, feed, moved(batch, device), metrics=False)]

    validation = feed.loaders["validation"]
    share = validation.shared_by(processes).example
    try:
        own = [rows_in(share), *losses(share)]
    except Exception:  # the caller's code, given what it was not written for
        own = None
    on_whole = [losses(validation.example, seed) for seed in (0, 1)] if processes.leads else None
    every = processes.gathered([own, on_whole])
    if any(found is None for found, _ in every):
        return None
    shares, (_, (wholes, again)) = np.array([found for found, _ in every]), every[0]
    means, tolerance = np.average(shares[:, 1:], axis=0, weights=shares[:, 0]), _tolerance(plain, device)
    return {
        name: (mean, whole)
        for name, mean, whole, other in zip(feed.objectives, means, wholes, again, strict=True)
        if whole == other and not math.isclose(mean, whole, rel_tol=tolerance)  # a random loss tells nothing
    }


def shared_feed(
    feed: Feed, processes: Processes, measurer: Measurer, plain: nn.Module, device: torch.device
) -> tuple[Feed, list[str]]:
    """The feed that this process trains on, and what its caller must be told."""
    train, differences = feed.loaders["train"], _differences(feed, processes, measurer, plain, device)
    # Only a DataLoader says what a row is. Elsewhere, a loss that changes may mean that the first axis is time.
    if differences is None or not (train.is_indexed or (train.can_be_cut and not differences)):
        cause = "its code fails on part of a batch" if differences is None else "it cannot tell what a row is"
        advice = "" if train.is_indexed else " Give it a DataLoader over a dataset with an index."
        whose = listed(feed.objectives, 5)
        return feed, [f"Every process runs the whole of each batch for {whose}, which gains no speed: {cause}.{advice}"]
    return feed._replace(loaders=feed.loaders | {"train": train.shared_by(processes)}), [
        f"The loss of {name} is no mean over rows. On the first validation batch it is {significant(whole)}, and its "
        f"mean over {processes.count} processes' shares is {significant(mean)}. Training follows that mean, as with a "
        "smaller batch. The figures are those of whole batches."
        for name, (mean, whole) in differences.items()
    ]

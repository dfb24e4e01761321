"""Tests whether a user's losses are means over rows. Only those stay the same when processes share a batch."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from gmooar.network.batches import get_batch_size, move_to_device
from gmooar.network.distributed import sharing
from gmooar.network.distributed.constant_noise import ConstantNoise
from gmooar.network.feeds import Feed
from gmooar.network.loaders import Loader
from gmooar.network.measuring import Measurer
from gmooar.runtime.devices import CPU, fork_seeded_rng

_TRIAL_BATCHES = 3
_TRIAL_ROWS = 32  # or a shard's, if that is more: a whole batch may not fit on one device
_TOLERANCE_IN_EPSILONS = 100
_MAX_TOLERANCE = 0.02
_MIN_GPU_TOLERANCE = 1e-3  # since a GPU's kernels depend on the batch's size
_NOISE_SCALE = 0.3  # of a weight's size
_ZERO_WEIGHT_SIZE = 0.1


class Sample(NamedTuple):
    """Some rows of a training batch, together and in two parts.

    Attributes:
        whole: The rows as one batch.
        parts: The same rows as two batches.
        rows: The number of rows in each part.
    """

    whole: Any
    parts: list[Any]
    rows: list[int]


class Comparison(NamedTuple):
    """One objective's loss on a sample as a whole, and on its parts.

    Attributes:
        objective: The objective's name.
        on_whole: The loss on all the rows together.
        on_parts: The mean of the parts' losses, weighted by their rows.
        scale: The largest magnitude among the three losses.
    """

    objective: str
    on_whole: float
    on_parts: float
    scale: float

    def differs(self, tolerance: float) -> bool:
        """Return whether the two losses differ by over `tolerance` times the scale, or only one of them is finite."""
        if not (math.isfinite(self.on_whole) and math.isfinite(self.on_parts)):
            return math.isfinite(self.on_whole) or math.isfinite(self.on_parts)
        return abs(self.on_whole - self.on_parts) > tolerance * self.scale


def compute_rounding_tolerance(base_model: nn.Module, device: torch.device) -> float:
    """Return the relative difference in a loss that rounding could explain, for `base_model` on `device`."""
    tensors = [torch.ones(()), *base_model.parameters()]  # the first has the default dtype
    epsilon = max(torch.finfo(tensor.dtype).eps for tensor in tensors if tensor.is_floating_point())
    least = 0 if device == CPU else _MIN_GPU_TOLERANCE
    return min(max(_TOLERANCE_IN_EPSILONS * epsilon, least), _MAX_TOLERANCE)


@torch.no_grad()
def perturb_weights(base_model: nn.Module) -> nn.Module:
    """Add noise to the trainable weights of `base_model` in place, and return it.

    A trial needs this since, with a last layer of zeros, every gap between groups would be 0.
    """
    for weight in base_model.parameters():
        if weight.requires_grad and weight.is_floating_point():
            size = float(weight.square().mean().sqrt()) or _ZERO_WEIGHT_SIZE
            weight.add_(torch.randn_like(weight), alpha=_NOISE_SCALE * size)
    return base_model


def _choose_rows(rows: int, processes: int) -> list[list[int]]:
    """Return the positions in a batch of the whole sample's rows, and of each part's, which are uneven and shuffled."""
    count = min(rows, max(_TRIAL_ROWS, rows // processes))
    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(0), device=CPU).tolist()
    first = max(count // 3, sharing.MIN_SHARD_ROWS)
    return [list(range(count)), shuffled[:first], shuffled[first:]]


def _skip_collation(rows: Any) -> Any:
    return rows


def _collate_samples(loader: Any, processes: int) -> Iterator[Sample]:
    """Yield samples of a DataLoader. Each part is collated by itself, as a shard will be, from rows augmented once."""
    for order in map(list, itertools.islice(loader.batch_sampler, _TRIAL_BATCHES)):
        if len(order) < 2 * sharing.MIN_SHARD_ROWS:
            continue
        groups = _choose_rows(len(order), processes)
        indices = [[order[position] for position in group] for group in groups]
        uncollated = sharing.with_batch_sampler(loader, indices, collate_fn=_skip_collation, persistent_workers=False)
        fetched = list(uncollated)
        if isinstance(fetched[0], list) and len(fetched[0]) == len(groups[0]):  # or the dataset batches them itself
            fetched = [[fetched[0][position] for position in group] for group in groups]
        with ConstantNoise():
            whole, *parts = map(loader.collate_fn, fetched)
        yield Sample(whole, parts, [len(group) for group in groups[1:]])


def take_samples(train: Loader, processes: int) -> list[Sample]:
    """Take a sample from each of the first training batches.

    Args:
        train: The training loader, with whole batches.
        processes: The number of processes.

    Returns:
        The samples. There is none of a batch that is too small, or that cannot be sharded.
    """
    if train.is_indexed:
        return list(train.iterate_with_seed(lambda loader: _collate_samples(loader, processes), 0))
    samples = []
    for batch in itertools.islice(train.read(), _TRIAL_BATCHES):
        if sharing.can_be_sharded(batch) and get_batch_size(batch) >= 2 * sharing.MIN_SHARD_ROWS:
            groups = _choose_rows(get_batch_size(batch), processes)
            whole, *parts = (sharing.take_rows(batch, group) for group in groups)
            samples.append(Sample(whole, parts, [get_batch_size(part) for part in parts]))
    return samples


def compare_losses(
    measurer: Measurer, base_model: nn.Module, feed: Feed, sample: Sample, device: torch.device
) -> list[Comparison]:
    """Compute each of a feed's losses on a sample's rows together, and on its two parts.

    Args:
        measurer: Runs the network and the losses.
        base_model: The base model, which must be in eval mode.
        feed: The feed that the sample is from.
        sample: The rows.
        device: Where the base model is.
    """

    def compute_losses(batch: Any) -> list[float]:
        with fork_seeded_rng(0, device), ConstantNoise():
            losses = measurer.compute_feed_losses(base_model, feed, move_to_device(batch, device))
            return [loss.item() for loss in losses]

    first_share = sample.rows[0] / sum(sample.rows)
    on_whole = compute_losses(sample.whole)
    on_first, on_second = (compute_losses(part) for part in sample.parts)
    comparisons = []
    for name, whole, first, second in zip(feed.objectives, on_whole, on_first, on_second, strict=True):
        on_parts = first_share * first + (1 - first_share) * second
        comparisons.append(Comparison(name, whole, on_parts, scale=max(abs(whole), abs(first), abs(second))))
    return comparisons

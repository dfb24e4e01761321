"""Tests whether a caller's losses are means over rows, which alone stay the same when processes share a batch."""

import itertools
import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import torch
from torch import nn

from gmooar.network.batches import moved, rows_in
from gmooar.network.distributed import sharing
from gmooar.network.distributed.constant_noise import ConstantNoise
from gmooar.network.feeds import Feed
from gmooar.network.loaders import Loader
from gmooar.network.measuring import Measurer
from gmooar.runtime.devices import CPU, seeded

_BATCHES = 3
_ROWS = 32  # or a share's, if that is more: a whole batch may not fit on one device
_ROUNDINGS = 100
_LOOSEST = 0.02
_ON_A_GPU = 1e-3  # whose kernels depend on the batch's size
_DISTURBANCE = 0.3  # of a weight's size
_LEAST_WEIGHT_SIZE = 0.1


class Sample(NamedTuple):
    """Some rows of a training batch, together and in two parts."""

    whole: Any
    parts: list[Any]
    rows: list[int]
    """In each part."""


class Comparison(NamedTuple):
    objective: str
    on_whole: float
    on_parts: float
    """The mean of the parts' losses, weighted by their rows."""
    scale: float
    """The largest of the three losses."""

    def differs(self, tolerance: float) -> bool:
        if not (math.isfinite(self.on_whole) and math.isfinite(self.on_parts)):
            return math.isfinite(self.on_whole) or math.isfinite(self.on_parts)
        return abs(self.on_whole - self.on_parts) > tolerance * self.scale


def rounding_tolerance(plain: nn.Module, device: torch.device) -> float:
    rounding = max(torch.finfo(w.dtype).eps for w in (torch.ones(()), *plain.parameters()) if w.is_floating_point())
    return min(max(_ROUNDINGS * rounding, 0 if device == CPU else _ON_A_GPU), _LOOSEST)


@torch.no_grad()
def disturb(plain: nn.Module) -> nn.Module:
    """Adds noise to the weights that train, in place. With a last layer of zeros, every gap would be 0."""
    for weight in plain.parameters():
        if weight.requires_grad and weight.is_floating_point():
            size = float(weight.square().mean().sqrt()) or _LEAST_WEIGHT_SIZE
            weight.add_(torch.randn_like(weight), alpha=_DISTURBANCE * size)
    return plain


def _choose_rows(rows: int, processes: int) -> list[list[int]]:
    """Gives the places of the whole's rows, and of each part's. The parts are uneven, and in no order."""
    count = min(rows, max(_ROWS, rows // processes))
    shuffled = torch.randperm(count, generator=torch.Generator().manual_seed(0), device=CPU).tolist()
    first = max(count // 3, sharing.FEWEST_ROWS)
    return [list(range(count)), shuffled[:first], shuffled[first:]]


def _uncollated(rows: Any) -> Any:
    return rows


def _collate_samples(loader: Any, processes: int) -> Iterator[Sample]:
    """Each part is collated by itself, as a share will be, but from rows that were augmented only once."""
    for order in map(list, itertools.islice(loader.batch_sampler, _BATCHES)):
        if len(order) < 2 * sharing.FEWEST_ROWS:
            continue
        places = _choose_rows(len(order), processes)
        indices = [[order[place] for place in each] for each in places]
        fetched = list(sharing.with_batch_sampler(loader, indices, collate_fn=_uncollated, persistent_workers=False))
        if isinstance(fetched[0], list) and len(fetched[0]) == len(places[0]):  # or the dataset batches them itself
            fetched = [[fetched[0][place] for place in each] for each in places]
        with ConstantNoise():
            whole, *parts = map(loader.collate_fn, fetched)
        yield Sample(whole, parts, [len(each) for each in places[1:]])


def take_samples(train: Loader, processes: int) -> list[Sample]:
    """Takes them from the first training batches. There are none if those are too small, or cannot be cut."""
    if train.is_indexed:
        return list(train.isolate(lambda loader: _collate_samples(loader, processes), 0))
    samples = []
    for batch in itertools.islice(train.read(), _BATCHES):
        if sharing.can_be_cut(batch) and rows_in(batch) >= 2 * sharing.FEWEST_ROWS:
            whole, *parts = (sharing.take_rows(batch, each) for each in _choose_rows(rows_in(batch), processes))
            samples.append(Sample(whole, parts, [rows_in(part) for part in parts]))
    return samples


def compare(measurer: Measurer, plain: nn.Module, feed: Feed, sample: Sample, device: torch.device) -> list[Comparison]:
    """Takes each of the feed's losses on a sample's rows together, and on its parts. `plain` must be in eval mode."""

    def losses(batch: Any) -> list[float]:
        with seeded(0, device), ConstantNoise():
            return [loss.item() for loss in measurer.losses_on(plain, feed, moved(batch, device))]

    share = sample.rows[0] / sum(sample.rows)
    return [
        Comparison(name, whole, share * first + (1 - share) * second, max(map(abs, (whole, first, second))))
        for name, whole, first, second in zip(
            feed.objectives, losses(sample.whole), *map(losses, sample.parts), strict=True
        )
    ]

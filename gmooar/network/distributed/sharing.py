"""One process's share of a caller's batches. A batch that is too small is run whole by all, which comes to the same."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.distributed import DistributedSampler

from gmooar.network.batches import mapped, named_tensors, parts_of, rows_in
from gmooar.runtime.processes import Processes

FEWEST_ROWS = 2  # code that calls `squeeze()` fails on one


def share_of(rows: int, processes: Processes) -> slice:
    return processes.share(rows) if rows >= FEWEST_ROWS * processes.count else slice(None)


class SharedIndices:
    """A batch sampler that gives this process's share of the batches in `order`, which is set before each pass."""

    def __init__(self, whole: Any, processes: Processes) -> None:
        self._whole, self._processes = whole, processes
        self.order: Iterable[Any] = ()

    def __len__(self) -> int:
        return len(self._whole)

    def __iter__(self) -> Iterator[list[Any]]:
        for rows in map(list, self.order):
            yield rows[share_of(len(rows), self._processes)]


def draw_order(loader: Any) -> Iterator[Any]:
    """Starts a pass over a DataLoader's row numbers, drawing the random numbers that a pass over it would."""
    order = iter(loader.batch_sampler)
    if not loader.persistent_workers:  # the workers' seed, which persistent ones take only once
        torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
    return order


def is_indexed(batches: Iterable[Any]) -> bool:
    """Whether it collates rows that it fetches by their numbers, so that a process need load only its own."""
    if not isinstance(batches, DataLoader) or isinstance(batches.dataset, IterableDataset):
        return False
    return batches.batch_sampler is not None


def samplers_of(batches: Iterable[Any]) -> list[Any]:
    """None in place of one that it lacks."""
    return [getattr(holder, "sampler", None) for holder in (batches, getattr(batches, "batch_sampler", None))]


def shares_itself(batches: Iterable[Any]) -> bool:
    return any(isinstance(sampler, DistributedSampler) for sampler in samplers_of(batches))


def with_batch_sampler(loader: Any, batch_sampler: Iterable[Any], **changes: Any) -> Iterable[Any]:
    own = copy.copy(loader)
    # A DataLoader refuses a new sampler once it is made.
    vars(own).update(batch_sampler=batch_sampler, _iterator=None, **changes)
    return own


def can_be_cut(batch: Any) -> bool:
    """Whether it is all tensors with the same rows, and single values."""

    def fits(value: Any) -> bool:
        if isinstance(value, Tensor):
            return value.ndim == 0 or len(value) == rows_in(batch)
        if isinstance(value, list | tuple) and value and not any(named_tensors(value)):
            return False  # such as a name for each row
        if parts := parts_of(value):
            return all(fits(part) for _, part in parts)
        return isinstance(value, str | Mapping) or not (isinstance(value, Sized) or hasattr(value, "to"))

    return fits(batch)


def take_rows(batch: Any, rows: slice | Sequence[int]) -> Any:
    return mapped(lambda part: part[rows].contiguous() if isinstance(part, Tensor) and part.ndim else part, batch)


def cut(batch: Any, processes: Processes) -> Any:
    return take_rows(batch, share_of(rows_in(batch), processes) if can_be_cut(batch) else slice(None))

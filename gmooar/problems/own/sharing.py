"""One process's share of a caller's batches. A batch that is too small is run whole by all, which comes to the same."""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sized
from typing import Any

from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.distributed import DistributedSampler

from gmooar.machine.processes import Processes
from gmooar.problems.own.batches import mapped, named_tensors, parts_of, rows_in

_FEWEST_ROWS = 2  # batch norm fails on one


def share_of(rows: int, processes: Processes) -> slice:
    return processes.share(rows) if rows >= _FEWEST_ROWS * processes.count else slice(None)


class _SharedIndices:
    def __init__(self, batches: Any, processes: Processes) -> None:
        self._batches, self._processes = batches, processes

    def __len__(self) -> int:
        return len(self._batches)

    def __iter__(self) -> Iterator[list[Any]]:
        return (rows[share_of(len(rows), self._processes)] for rows in map(list, self._batches))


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


def with_own_rows(loader: Any, processes: Processes) -> Iterable[Any]:
    own = copy.copy(loader)
    # A DataLoader refuses a new sampler once it is made.
    vars(own).update(batch_sampler=_SharedIndices(loader.batch_sampler, processes), _iterator=None)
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


def cut(batch: Any, processes: Processes) -> Any:
    own = share_of(rows_in(batch), processes) if can_be_cut(batch) else slice(None)
    return mapped(lambda part: part[own].contiguous() if isinstance(part, Tensor) and part.ndim else part, batch)

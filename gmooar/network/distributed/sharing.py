"""Takes one process's shard of a user's batches.

A batch that is too small to shard is run whole by every process, which gives the same losses.
"""

import copy
from collections.abc import Iterable, Iterator, Mapping, Sequence, Sized
from typing import Any

import torch
from torch import Tensor
from torch.utils.data import DataLoader, IterableDataset
from torch.utils.data.distributed import DistributedSampler

from gmooar.network.batches import get_batch_size, list_fields, map_tensors, named_tensors
from gmooar.runtime.processes import Processes

MIN_SHARD_ROWS = 2  # code that calls `squeeze()` fails on one


def get_shard_rows(rows: int, processes: Processes) -> slice:
    """Return this process's slice of a batch of `rows` rows, or all of them if they are too few for the `processes`."""
    return processes.get_shard(rows) if rows >= MIN_SHARD_ROWS * processes.count else slice(None)


class ShardedBatchSampler:
    """A batch sampler that yields this process's shard of each batch's row indices.

    Args:
        whole: The user's batch sampler, of which only the length is used.
        processes: The processes that share the batches.

    Attributes:
        order: The row indices of each whole batch. It must be set before each pass.
    """

    def __init__(self, whole: Any, processes: Processes) -> None:
        self._whole, self._processes = whole, processes
        self.order: Iterable[Any] = ()

    def __len__(self) -> int:
        return len(self._whole)

    def __iter__(self) -> Iterator[list[Any]]:
        for rows in map(list, self.order):
            yield rows[get_shard_rows(len(rows), self._processes)]


def draw_order(loader: Any) -> Iterator[Any]:
    """Start a pass over the batch sampler of the DataLoader `loader`, drawing the random numbers that it would."""
    order = iter(loader.batch_sampler)
    if not loader.persistent_workers:  # the workers' seed, which persistent ones take only once
        torch.empty((), dtype=torch.int64).random_(generator=loader.generator)
    return order


def is_indexed(batches: Iterable[Any]) -> bool:
    """Return whether `batches` is a DataLoader that collates rows fetched by index, so a process can load its own."""
    if not isinstance(batches, DataLoader) or isinstance(batches.dataset, IterableDataset):
        return False
    return batches.batch_sampler is not None


def list_samplers(batches: Iterable[Any]) -> list[Any]:
    """Return the sampler of `batches` and that of its batch sampler, with None in place of one that it lacks."""
    return [getattr(holder, "sampler", None) for holder in (batches, getattr(batches, "batch_sampler", None))]


def has_distributed_sampler(batches: Iterable[Any]) -> bool:
    """Return whether `batches` already divides its rows among processes with a `DistributedSampler`."""
    return any(isinstance(sampler, DistributedSampler) for sampler in list_samplers(batches))


def with_batch_sampler(loader: Any, batch_sampler: Iterable[Any], **changes: Any) -> Iterable[Any]:
    """Return a shallow copy of the DataLoader `loader` with another `batch_sampler`, and the attribute `changes`."""
    duplicate = copy.copy(loader)
    # A DataLoader refuses a new sampler once it is made.
    vars(duplicate).update(batch_sampler=batch_sampler, _iterator=None, **changes)
    return duplicate


def can_be_sharded(batch: Any) -> bool:
    """Return whether `batch` holds only single values, and tensors that all have the same number of rows."""

    def fits(value: Any) -> bool:
        if isinstance(value, Tensor):
            return value.ndim == 0 or len(value) == get_batch_size(batch)
        if isinstance(value, list | tuple) and value and not any(named_tensors(value)):
            return False  # such as a name for each row
        fields = list_fields(value)
        if fields:
            return all(fits(field) for _, field in fields)
        return isinstance(value, str | Mapping) or not (isinstance(value, Sized) or hasattr(value, "to"))

    return fits(batch)


def take_rows(batch: Any, rows: slice | Sequence[int]) -> Any:
    """Return `batch` with only the given `rows` of each tensor that has an axis."""
    return map_tensors(lambda part: part[rows].contiguous() if isinstance(part, Tensor) and part.ndim else part, batch)


def shard_batch(batch: Any, processes: Processes) -> Any:
    """Return this process's shard of a collated `batch` among `processes`, or all of it if it cannot be sharded."""
    rows = get_shard_rows(get_batch_size(batch), processes) if can_be_sharded(batch) else slice(None)
    return take_rows(batch, rows)

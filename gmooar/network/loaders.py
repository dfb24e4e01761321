"""Reads a user's loader so that a seed fixes its order and whatever else it draws at random."""

import copy
import functools
import itertools
import random
from collections.abc import Callable, Iterable, Iterator, Sized
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np
import torch

from gmooar import limits
from gmooar.errors import InputError
from gmooar.network.batches import get_batch_size, move_to_device
from gmooar.network.distributed import sharing
from gmooar.runtime.devices import CPU
from gmooar.runtime.processes import SINGLE_PROCESS, Processes

_BATCHES_COUNTED_EAGERLY = 200
_RANK_SEED_STRIDE = 2_654_435_761  # between processes, so that none meets the seed of another's later epoch
_END = object()


class Size(NamedTuple):
    """The number of batches, and of rows, in one pass over a loader."""

    batches: int
    rows: int


class _RandomSource(NamedTuple):
    """A random number generator, as the functions that read its state, write it, and make the state of a seed."""

    get_state: Callable[[], Any]
    set_state: Callable[[Any], Any]
    make_seeded_state: Callable[[int], Any]


def _wrap_generator(generator: torch.Generator, offset: int = 0) -> _RandomSource:
    def make_seeded_state(seed: int) -> torch.Tensor:
        return torch.Generator(generator.device).manual_seed((seed + offset) % 2**64).get_state()

    return _RandomSource(generator.get_state, generator.set_state, make_seeded_state)


_GLOBAL_SOURCES = [
    _wrap_generator(torch.default_generator),
    _RandomSource(
        np.random.get_state, np.random.set_state, lambda seed: np.random.RandomState(seed % 2**32).get_state()
    ),
    _RandomSource(random.getstate, random.setstate, lambda seed: random.Random(seed).getstate()),
]


def _find_generators(batches: Iterable[Any]) -> list[torch.Generator]:
    """List the distinct torch generators that a loader and its samplers hold."""
    holders = [batches, *sharing.list_samplers(batches)]
    distinct = dict.fromkeys(getattr(holder, "generator", None) for holder in holders)
    return [generator for generator in distinct if isinstance(generator, torch.Generator)]


class Loader:
    """A user's batches for one split, with passes that can be replayed from a seed.

    Only a training loader may be endless, so a long one without a length is not read through until `measure_size`.

    Args:
        batches: A DataLoader, a list of batches, or any other iterable that can be read many times.
        loc: The argument's path for error messages, which ends in the split's name.

    Attributes:
        size: The size of one pass, or None while its end has not been seen.

    Raises:
        InputError: If `batches` is an iterator, is empty, or is a held-out split that seems endless.
    """

    def __init__(self, batches: Iterable[Any], loc: tuple[str, ...]) -> None:
        if isinstance(batches, Iterator):
            raise InputError(loc, "an iterator can be read only once: pass a DataLoader or a list of batches")
        self._batches, self._loc, self._counted = batches, loc, False
        self._generators, self._processes = _find_generators(batches), SINGLE_PROCESS
        self._shard_loader: Any = None
        """Where processes share an indexed DataLoader, a copy that loads only this one's rows."""
        self.size = self._read_stated_size() or self._count_size(_BATCHES_COUNTED_EAGERLY)
        if loc[-1] != "train" and not self.measure_size():
            raise InputError(loc, f"it has no length, and does not end within {limits.UNSIZED_BATCHES:,} batches")
        if self.size and not self.size.batches:
            raise InputError(loc, "it has no batch")

    def get_length(self) -> int | None:
        """Return the number of batches that the loader states, if it states one."""
        with suppress(TypeError):  # raised by a DataLoader over a stream that has no length
            return len(self._batches) if isinstance(self._batches, Sized) else None
        return None

    def _read_stated_size(self) -> Size | None:
        """Return the size of a list of batches, or of a DataLoader over a sized dataset, and otherwise None."""
        dataset, sampler = getattr(self._batches, "dataset", None), getattr(self._batches, "sampler", None)
        if isinstance(dataset, Sized) and isinstance(sampler, Sized):
            length = self.get_length()
            if length is not None:
                return Size(length, len(sampler))
        return self._count_size(len(self._batches)) if isinstance(self._batches, list | tuple) else None

    def _count_size(self, max_batches: int) -> Size | None:
        """Count the batches and rows by reading them, or return None if there are over `max_batches`."""
        sizes = [get_batch_size(batch) for batch in itertools.islice(self.read(), max_batches + 1)]
        return Size(len(sizes), sum(sizes)) if len(sizes) <= max_batches else None

    def measure_size(self) -> Size | None:
        """Return the size of one pass, reading it through once if need be, or None if it seems endless.

        A stream's stated length is only an estimate, so it is not taken as the size.
        """
        if self.size is None and not self._counted:
            self.size = self._count_size(max(limits.UNSIZED_BATCHES, 2 * (self.get_length() or 0)))
            self._counted = True
        return self.size

    @functools.cached_property
    def example(self) -> Any:
        """The first batch under seed 0, on the CPU."""
        return move_to_device(next(self.read()), CPU)

    def require_no_distributed_sampler(self) -> None:
        """Raise InputError if the loader has a `DistributedSampler`, since training shards the batches itself."""
        if sharing.has_distributed_sampler(self._batches):
            raise InputError(self._loc, "`fit` shares each batch itself: leave out the `DistributedSampler`")

    @property
    def is_indexed(self) -> bool:
        """Whether it is a DataLoader that fetches rows by index, so that a process can load only its own."""
        return sharing.is_indexed(self._batches)

    def shard(self, processes: Processes) -> "Loader":
        """Return a copy that yields this process's shard of each batch, among `processes`."""
        shared = copy.copy(self)
        vars(shared).pop("example", None)
        shared._processes = processes
        if self.is_indexed:
            loader: Any = self._batches
            batch_sampler = sharing.ShardedBatchSampler(loader.batch_sampler, processes)
            shared._shard_loader = sharing.with_batch_sampler(loader, batch_sampler)
        return shared

    def read(self, seed: int = 0) -> Iterator[Any]:
        """Iterate over one pass, with random numbers that depend on `seed` alone, so that the pass can be replayed."""
        if self._shard_loader is not None:
            # All processes draw the rows in the order that one would. Each augments its own from a seed of its own.
            self._shard_loader.batch_sampler.order = self.iterate_with_seed(sharing.draw_order, seed)
            rank_seed = seed + _RANK_SEED_STRIDE * self._processes.rank
            return self.iterate_with_seed(lambda _: iter(self._shard_loader), rank_seed)
        batches = iter(self._batches) if isinstance(self._batches, list | tuple) else self.iterate_with_seed(iter, seed)
        if self._processes.count == 1:
            return batches
        return (sharing.shard_batch(batch, self._processes) for batch in batches)

    def iterate_with_seed(self, start: Callable[[Any], Iterator[Any]], seed: int) -> Iterator[Any]:
        """Iterate under random states of the iteration's own, and leave the caller's random states untouched.

        Args:
            start: Takes the user's loader and returns the iterator. It also runs under those states.
            seed: Fixes the states of torch, NumPy, `random` and the loader's own generators.
        """
        # The generators' seeds are read now, since inside another such pass they would be that one's.
        sources = _GLOBAL_SOURCES + [
            _wrap_generator(generator, generator.initial_seed()) for generator in self._generators
        ]
        return _iterate_isolated(functools.partial(start, self._batches), sources, seed)

    def iterate_endlessly(self, seed: int, start: int) -> Iterator[Any]:
        """Iterate over epoch after epoch, without end.

        Args:
            seed: Fixes every epoch's random numbers.
            start: The number of batches to skip. Those in the epoch where it starts are read again, and dropped.

        Raises:
            InputError: On reaching an epoch that has no batch.
        """
        if getattr(self._batches, "persistent_workers", False):
            next(self.read())  # starting the workers draws a random number, which would shift only their first pass
        first_epoch, skipped = divmod(start, self.size.batches) if self.size else (0, start)
        return itertools.islice(self._iterate_epochs(seed, first_epoch), skipped, None)

    def _iterate_epochs(self, seed: int, first_epoch: int) -> Iterator[Any]:
        for epoch in itertools.count(first_epoch):
            batch = _END
            for batch in self.read(seed * 100_003 + epoch):
                yield batch
            if batch is _END:
                raise InputError(self._loc, f"it has no batch in epoch {epoch + 1}")


def _iterate_isolated(start: Callable[[], Iterator[Any]], sources: list[_RandomSource], seed: int) -> Iterator[Any]:
    """Yield the items of `start()`, with the iteration's own random states swapped in only while it makes one."""
    states = [source.make_seeded_state(seed) for source in sources]
    iterator: Iterator[Any] | None = None
    while True:
        outer_states = _swap_states(sources, states)
        try:
            if iterator is None:
                iterator = start()
            item = next(iterator, _END)
        finally:
            states = _swap_states(sources, outer_states)
        if item is _END:
            return
        yield item


def _swap_states(sources: list[_RandomSource], states: list[Any]) -> list[Any]:
    """Set the sources' states, and return those that they had."""
    before = [source.get_state() for source in sources]
    for source, state in zip(sources, states, strict=True):
        source.set_state(state)
    return before

"""A caller's loader, read so that a seed fixes its order and whatever it draws at random."""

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
from gmooar.network.batches import moved, rows_in
from gmooar.network.distributed import sharing
from gmooar.runtime.devices import CPU
from gmooar.runtime.processes import ALONE, Processes

_COUNTED_AT_ONCE = 200
_SEEDS_APART = 2_654_435_761  # between processes, so that none meets the seed of another's later epoch
_END = object()


class Size(NamedTuple):
    batches: int
    rows: int


class _Source(NamedTuple):
    """Of random numbers."""

    get: Callable[[], Any]
    set: Callable[[Any], Any]
    seeded: Callable[[int], Any]


def _of_torch(generator: torch.Generator, offset: int = 0) -> _Source:
    def seeded(seed: int) -> torch.Tensor:
        return torch.Generator(generator.device).manual_seed((seed + offset) % 2**64).get_state()

    return _Source(generator.get_state, generator.set_state, seeded)


_GLOBAL = [
    _of_torch(torch.default_generator),
    _Source(np.random.get_state, np.random.set_state, lambda seed: np.random.RandomState(seed % 2**32).get_state()),
    _Source(random.getstate, random.setstate, lambda seed: random.Random(seed).getstate()),
]


def _generators_of(batches: Iterable[Any]) -> list[torch.Generator]:
    own = dict.fromkeys(getattr(holder, "generator", None) for holder in (batches, *sharing.samplers_of(batches)))
    return [generator for generator in own if isinstance(generator, torch.Generator)]


class Loader:
    def __init__(self, batches: Iterable[Any], loc: tuple[str, ...]) -> None:
        """`loc` ends in the split. Only training's may be endless, so a long stream of it is not read through yet."""
        if isinstance(batches, Iterator):
            raise InputError(loc, "an iterator can be read only once: pass a DataLoader or a list of batches")
        self._batches, self._loc, self._counted = batches, loc, False
        self._generators, self._processes = _generators_of(batches), ALONE
        self._own_rows: Any = None
        """Where processes share an indexed DataLoader, a copy that loads only this one's rows."""
        self.size = self._stated_size() or self._size_within(_COUNTED_AT_ONCE)
        """None while its end has not been seen."""
        if loc[-1] != "train" and not self.counted():
            raise InputError(loc, f"it has no length, and does not end within {limits.UNSIZED_BATCHES:,} batches")
        if self.size and not self.size.batches:
            raise InputError(loc, "it has no batch")

    def _length(self) -> int | None:
        with suppress(TypeError):  # as a DataLoader over a stream says that it has none
            return len(self._batches) if isinstance(self._batches, Sized) else None
        return None

    def _stated_size(self) -> Size | None:
        dataset, sampler = (getattr(self._batches, name, None) for name in ("dataset", "sampler"))
        if isinstance(dataset, Sized) and isinstance(sampler, Sized) and (length := self._length()) is not None:
            return Size(length, len(sampler))
        return self._size_within(len(self._batches)) if isinstance(self._batches, list | tuple) else None

    def _size_within(self, most: int) -> Size | None:
        sizes = [rows_in(batch) for batch in itertools.islice(self.read(), most + 1)]
        return Size(len(sizes), sum(sizes)) if len(sizes) <= most else None

    def counted(self) -> Size | None:
        """None if it seems endless. A stream's stated length is only an estimate."""
        if self.size is None and not self._counted:
            self.size = self._size_within(max(limits.UNSIZED_BATCHES, 2 * (self._length() or 0)))
            self._counted = True
        return self.size

    @functools.cached_property
    def example(self) -> Any:
        return moved(next(self.read()), CPU)

    def require_whole(self) -> None:
        if sharing.shares_itself(self._batches):
            raise InputError(self._loc, "`fit` shares each batch itself: leave out the `DistributedSampler`")

    @property
    def is_indexed(self) -> bool:
        return sharing.is_indexed(self._batches)

    def shared_by(self, processes: Processes) -> "Loader":
        """It gives this process's share of each batch."""
        shared = copy.copy(self)
        vars(shared).pop("example", None)
        shared._processes = processes
        if self.is_indexed:
            loader: Any = self._batches
            shared._own_rows = sharing.with_batch_sampler(
                loader, sharing.SharedIndices(loader.batch_sampler, processes)
            )
        return shared

    def read(self, seed: int = 0) -> Iterator[Any]:
        """One pass. It has random numbers of its own, so that no step changes them and a pass can be replayed."""
        if self._own_rows is not None:
            # All processes draw the rows in the order that one would. Each augments its own from a seed of its own.
            self._own_rows.batch_sampler.order = self.isolate(sharing.draw_order, seed)
            return self.isolate(lambda _: iter(self._own_rows), seed + _SEEDS_APART * self._processes.rank)
        batches = iter(self._batches) if isinstance(self._batches, list | tuple) else self.isolate(iter, seed)
        if self._processes.count == 1:
            return batches
        return (sharing.cut(batch, self._processes) for batch in batches)

    def isolate(self, start: Callable[[Any], Iterator[Any]], seed: int) -> Iterator[Any]:
        """Runs `start` on the caller's loader and iterates the result, all under random states that `seed` fixes."""
        # The generators' seeds are read now, since inside another such pass they would be that one's.
        sources = _GLOBAL + [_of_torch(generator, generator.initial_seed()) for generator in self._generators]
        return _iterate_apart(functools.partial(start, self._batches), sources, seed)

    def repeated(self, seed: int, start: int) -> Iterator[Any]:
        """Pass after pass, from batch `start`. Those before it in its pass are read again, and dropped."""
        if getattr(self._batches, "persistent_workers", False):
            next(self.read())  # starting them takes a random number, which only their first pass would lack
        first, done = divmod(start, self.size.batches) if self.size else (0, start)
        return itertools.islice(self._passes(seed, first), done, None)

    def _passes(self, seed: int, first: int) -> Iterator[Any]:
        for epoch in itertools.count(first):
            batch = _END
            for batch in self.read(seed * 100_003 + epoch):
                yield batch
            if batch is _END:
                raise InputError(self._loc, f"it has no batch in epoch {epoch + 1}")


def _iterate_apart(start: Callable[[], Iterator[Any]], sources: list[_Source], seed: int) -> Iterator[Any]:
    states, remaining = [source.seeded(seed) for source in sources], None
    while True:
        outside = _exchanged(sources, states)
        try:
            remaining = start() if remaining is None else remaining
            item = next(remaining, _END)
        finally:
            states = _exchanged(sources, outside)
        if item is _END:
            return
        yield item


def _exchanged(sources: list[_Source], states: list[Any]) -> list[Any]:
    before = [source.get() for source in sources]
    for source, state in zip(sources, states, strict=True):
        source.set(state)
    return before

"""Thread-safe caches: a value is computed once, and only the threads that need that value wait for it."""

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable, Iterator
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Generic, Self, TypeVar, overload
from weakref import WeakValueDictionary

from gmooar.runtime.cancellation import stop_if_caller_left

K = TypeVar("K", bound=Hashable)
V = TypeVar("V")

_POLL_SECONDS = 0.1


class KeyedLock:
    """A lock for each key, which exists while a thread holds it or waits for it."""

    def __init__(self) -> None:
        self._locks: WeakValueDictionary[Hashable, Any] = WeakValueDictionary()
        self._guard = threading.Lock()

    @contextmanager
    def hold(self, key: Hashable) -> Iterator[None]:
        """Hold the lock for `key`, which is reentrant.

        Raises:
            CallerLeftError: If this thread's caller leaves while the thread waits for the lock.
        """
        with self._guard:
            lock = self._locks.setdefault(key, threading.RLock())
        while not lock.acquire(timeout=_POLL_SECONDS):
            stop_if_caller_left()
        try:
            yield
        finally:
            lock.release()


class SharedCache(Generic[K, V]):
    """A cache of the most recently used values.

    Unlike with `functools.lru_cache`, threads that miss together share one computation. If it fails or is cancelled,
    the next of them takes over.

    Args:
        size: How many values to keep.
    """

    def __init__(self, size: int) -> None:
        self._size = size
        self._values: OrderedDict[K, V] = OrderedDict()
        self._guard = threading.Lock()
        self._computing = KeyedLock()

    def get(self, key: K, compute: Callable[[], V]) -> V:
        """Return the value for `key`, and call `compute` for it if it is not cached."""
        with self._computing.hold(key):
            with self._guard:
                if key in self._values:
                    self._values.move_to_end(key)
                    return self._values[key]
            value = compute()
            with self._guard:
                self._values[key] = value
                if len(self._values) > self._size:
                    self._values.popitem(last=False)
            return value

    def cached_keys(self) -> list[K]:
        """List the cached keys, from the least to the most recently used."""
        with self._guard:
            return list(self._values)

    def discard(self, is_unwanted: Callable[[K], bool]) -> None:
        """Drop the values for whose keys `is_unwanted` returns True."""
        with self._guard:
            for key in list(filter(is_unwanted, self._values)):
                del self._values[key]


_properties = KeyedLock()


class shared_property(cached_property[V]):
    """A `cached_property` that is computed once for each instance.

    Python 3.11's has one lock for all instances, so one model would wait for another. Later versions have no lock.
    """

    @overload
    def __get__(self, instance: None, owner: Any = None) -> Self: ...

    @overload
    def __get__(self, instance: object, owner: Any = None) -> V: ...

    def __get__(self, instance: Any, owner: Any = None) -> Any:
        if instance is None:
            return self
        with _properties.hold((id(instance), self.attrname)):
            if self.attrname not in vars(instance):
                vars(instance)[self.attrname] = self.func(instance)
            return vars(instance)[self.attrname]

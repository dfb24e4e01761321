"""The few networks' processes that a server keeps running."""

import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from gmooar_backend.networks.process import Allowance, NetworkProcess

_WAIT_SECONDS = 2
_IDLE_SECONDS = 600


class BusyError(Exception):
    """No process is free for a network. The caller should ask again shortly."""


@dataclass
class _Place:
    process: NetworkProcess | None = None
    is_busy: bool = True
    used_at: float = 0


class ProcessPool:
    """At most one process for each network, so that one which hangs holds up no other.

    Args:
        size: The most processes at once. The one that has been idle longest makes room for a new one.
        allowance: The limits of each.
    """

    def __init__(self, size: int, allowance: Allowance) -> None:
        self._size = size
        self._allowance = allowance
        self._places: dict[str, _Place] = {}
        self._changed = threading.Condition()

    @contextmanager
    def borrow(self, key: str, read_file: Callable[[], bytes]) -> Iterator[NetworkProcess]:
        """Hold a network's process inside the block. It is started if there is none, or it has died.

        Args:
            key: Names the network. One key must always stand for the same file.
            read_file: Returns its ONNX file.

        Raises:
            BusyError: If its process, or room for one, is not free soon. A long wait would hold a server's thread.
            NetworkError: If the file cannot be opened.
        """
        with self._changed:
            place = self._changed.wait_for(lambda: self._try_to_take(key), _WAIT_SECONDS)
        if place is None:
            raise BusyError("the network is busy with another request")
        try:
            if place.process is not None and not place.process.ping():
                place.process.close()
                place.process = None
            if place.process is None:
                place.process = NetworkProcess(read_file(), self._allowance)
            yield place.process
        finally:
            with self._changed:
                place.is_busy, place.used_at = False, time.monotonic()
                if self._places.get(key) is not place and place.process is not None:  # it was dropped meanwhile
                    place.process.close()
                self._changed.notify_all()

    def _try_to_take(self, key: str) -> _Place | None:
        if key in self._places:
            place = self._places[key]
            if place.is_busy:
                return None
            place.is_busy = True
            return place
        if len(self._places) >= self._size:
            idle = [name for name, place in self._places.items() if not place.is_busy]
            if not idle:
                return None
            self._drop(min(idle, key=lambda name: self._places[name].used_at))
        self._places[key] = _Place()
        return self._places[key]

    def _drop(self, key: str) -> None:
        place = self._places.pop(key)
        if place.process is None:
            return
        if place.is_busy:
            place.process.kill()  # its borrower closes the pipes
        else:
            place.process.close()

    def list_keys(self) -> list[str]:
        """Return the keys of the networks that may have a process."""
        with self._changed:
            return list(self._places)

    def discard(self, is_unwanted: Callable[[str], bool]) -> None:
        """End the processes for whose keys `is_unwanted` returns True, even in the middle of a pass."""
        with self._changed:
            for key in list(filter(is_unwanted, self._places)):
                self._drop(key)
            self._changed.notify_all()

    def close_idle(self) -> None:
        """End the processes that nobody has used for ten minutes."""
        long_ago = time.monotonic() - _IDLE_SECONDS
        self.discard(lambda key: not self._places[key].is_busy and self._places[key].used_at < long_ago)

"""One exported network in a process of its own, under limits on time and memory."""

import os
import subprocess
import sys
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import psutil
from numpy.typing import NDArray
from pydantic import BaseModel

from gmooar import limits
from gmooar.storage.slider_files import Arrays
from gmooar_backend.networks.messages import receive_message, send_message

_WATCH_SECONDS = 0.1
_STARTING_SECONDS = 40
"""Added to the limit on time while a process starts and opens its file."""
_INHERITED = ("PYTHON", "PATH", "HOME", "SYSTEMROOT", "APPDATA", "LD_LIBRARY_PATH", "DYLD_")
"""How the names of the variables that Python needs begin. The server's secrets are in others."""


class NetworkError(Exception):
    """A network was refused, passed a limit, or failed. The message is a clause about it, such as "it needs..."."""


@dataclass(frozen=True)
class Allowance:
    """What one network may take.

    Attributes:
        seconds: The time of one pass.
        memory_bytes: The memory of its process.
    """

    seconds: float
    memory_bytes: int

    def explain_time(self) -> str:
        """Say that a network has passed the limit on time."""
        return f"it takes over {self.seconds:g} s, which is the limit (GMOOAR_NETWORK_SECONDS)"

    def explain_memory(self) -> str:
        """Say that a network has passed the limit on memory."""
        most = self.memory_bytes // 2**20
        return f"it needs over {most:,} MiB of memory, which is the limit (GMOOAR_NETWORK_MEMORY_MIB)"


class GraphInput(BaseModel):
    """An input of an ONNX graph. In its `shape`, None stands for any size."""

    name: str
    dtype: str
    shape: list[int | None]


def _are_same(array: NDArray[Any], other: NDArray[Any] | None) -> bool:
    return other is not None and array.dtype == other.dtype and np.array_equal(array, other)


class NetworkProcess:
    """A process that has checked and opened an ONNX file. One thread at a time may call `run`.

    Args:
        content: The file.
        allowance: Its limits. A process that passes one is killed.

    Attributes:
        inputs: The graph's inputs.

    Raises:
        NetworkError: If the file is refused, or cannot be opened within the limits.
    """

    def __init__(self, content: bytes, allowance: Allowance) -> None:
        self._allowance = allowance
        self._deadline: float | None = None
        self._sent: Arrays = {}
        self._cause = "its process ended before it answered"
        environment = {name: value for name, value in os.environ.items() if name.upper().startswith(_INHERITED)}
        threads = os.environ.get("OMP_NUM_THREADS", "")
        environment |= {"OMP_NUM_THREADS": threads if threads.isdecimal() else "1", "OPENBLAS_NUM_THREADS": "1"}
        self._process = subprocess.Popen(
            [sys.executable, "-P", "-m", "gmooar_backend.networks.runner", str(allowance.memory_bytes)],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,  # an error may quote a sample, and a log is never deleted
            env=environment,
        )
        threading.Thread(target=self._watch, daemon=True).start()
        try:
            reply, _ = self._ask({"file": np.frombuffer(content, np.uint8)}, allowance.seconds + _STARTING_SECONDS)
        except NetworkError:
            self.close()
            raise
        self.inputs = [GraphInput.model_validate(entry) for entry in reply["inputs"]]

    @property
    def is_alive(self) -> bool:
        """Whether the process still runs."""
        return self._process.poll() is None

    def ping(self) -> bool:
        """Return whether the process answers. One that was just killed can still seem alive to the system."""
        try:
            self._ask({}, self._allowance.seconds, is_ping=True)
        except NetworkError:
            return False
        return True

    def run(self, inputs: Arrays, started: float | None = None) -> Arrays:
        """Run the graph once, and return its outputs.

        Args:
            inputs: All the graph's inputs, which must not be changed in place afterwards.
            started: The monotonic time from which the limit counts, if several passes share it.

        Raises:
            NetworkError: If it cannot take them, passes a limit, or dies.
        """
        started = time.monotonic() if started is None else started
        # While a slider moves, only the preference changes.
        changed = {name: each for name, each in inputs.items() if not _are_same(each, self._sent.get(name))}
        seconds = started + self._allowance.seconds - time.monotonic()
        if seconds <= 0:
            raise NetworkError(self._allowance.explain_time())
        self._sent |= changed
        return self._ask(changed, seconds)[1]

    def kill(self) -> None:
        """End the process. Any thread may call this, and a `run` in another then fails."""
        self._process.kill()
        self._process.wait()

    def close(self) -> None:
        """End the process, and close its pipes."""
        self.kill()
        for pipe in (self._process.stdin, self._process.stdout):
            assert pipe is not None
            with suppress(OSError):  # what was not written yet
                pipe.close()

    def _ask(self, arrays: Arrays, seconds: float, is_ping: bool = False) -> tuple[dict[str, Any], Arrays]:
        assert self._process.stdin is not None and self._process.stdout is not None
        self._deadline = time.monotonic() + seconds
        try:
            send_message(self._process.stdin, {"seconds": seconds, "is_ping": is_ping}, arrays)
            reply, outputs = receive_message(self._process.stdout, limits.NETWORK_OUTPUT_BYTES)
        except (EOFError, OSError, ValueError, TypeError):
            self.close()
            raise NetworkError(self._cause) from None
        finally:
            self._deadline = None
        if "error" in reply:
            raise NetworkError(reply["error"] or self._allowance.explain_memory())
        return reply, outputs

    def _watch(self) -> None:
        """Kill the process if it passes a limit, which also ends a read or a write that waits for it."""
        with suppress(psutil.Error):
            watched = psutil.Process(self._process.pid)
            while self.is_alive:
                deadline = self._deadline
                cause = None if deadline is None else self._find_excess(deadline, watched.memory_info().rss)
                if cause is not None:
                    self._cause = cause
                    self.kill()
                time.sleep(_WATCH_SECONDS)

    def _find_excess(self, deadline: float, memory_bytes: int) -> str | None:
        allowance = self._allowance
        if time.monotonic() > deadline:
            return allowance.explain_time()
        if memory_bytes > allowance.memory_bytes:
            return allowance.explain_memory()
        return None

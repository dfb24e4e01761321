"""The supervisor's handle on a training process."""

import contextlib
import json
import queue
import subprocess
import sys
import threading
from typing import Any

Event = dict[str, Any]


class TrainingProcess:
    """A fresh process for each run: CUDA does not survive a fork, and the run's memory comes back when it ends."""

    def __init__(self) -> None:
        # -P keeps the working folder off the import path; its own session keeps a terminal's Ctrl-C away from it.
        command = [sys.executable, "-P", "-m", "gmooar_worker.trainer"]
        self._process = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, start_new_session=True)
        self._events: queue.SimpleQueue[Event] = queue.SimpleQueue()
        threading.Thread(target=self._listen, daemon=True).start()

    def _listen(self) -> None:
        assert self._process.stdout is not None
        with self._process.stdout as lines:
            for line in lines:
                if line.endswith(b"\n"):  # else it died while writing
                    self._events.put(json.loads(line))
        self._events.put({"exited": self._process.wait()})

    @property
    def alive(self) -> bool:
        return self._process.poll() is None

    def give(self, job: dict[str, Any]) -> None:
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):  # its death arrives as an event
            self._process.stdin.write(json.dumps(job).encode() + b"\n")
            self._process.stdin.flush()

    def events(self) -> list[Event]:
        """Those that have come since the last call. `exited` is the last of all."""
        return [self._events.get() for _ in range(self._events.qsize())]

    def kill(self) -> None:
        self._process.kill()
        self._process.wait()
        assert self._process.stdin is not None
        with contextlib.suppress(BrokenPipeError):
            self._process.stdin.close()

"""The supervisor's handle on a training process.

Each run gets a fresh one, so that its memory comes back. They are forked from a server that has imported torch and
never touched CUDA, which would not survive a fork. So a run starts in milliseconds.
"""

import contextlib
import json
import multiprocessing
import os
import signal
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

Event = dict[str, Any]

_FORKS = multiprocessing.get_context("forkserver")


def prepare() -> None:
    """Call it before the first process."""
    os.environ["PYTHONSAFEPATH"] = "1"  # keeps the working folder off the server's import path
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or asking whether there is a GPU would start CUDA
    # Torch's optimisers import its compiler on first use, which takes a second.
    _FORKS.set_forkserver_preload(["gmooar_worker.trainer", "torch._dynamo"])


def _enter(pipe: Connection, job: dict[str, Any]) -> None:
    from gmooar_worker.trainer import main

    main(pipe, job)


class TrainingProcess:
    def __init__(self, job: dict[str, Any]) -> None:
        self._pipe, theirs = _FORKS.Pipe()
        self._process = _FORKS.Process(target=_enter, args=(theirs, job))
        self._process.start()
        theirs.close()

    def events(self, seconds: float | None) -> list[Event]:
        """Those that have come since the last call, waiting so long for the first. `exited` is the last of all."""
        wait([self._pipe, self._process.sentinel], seconds)
        ended, events = not self._process.is_alive(), []
        with contextlib.suppress(EOFError, OSError):
            while self._pipe.poll():
                events.append(json.loads(self._pipe.recv_bytes()))
        return [*events, {"exited": self._process.exitcode}] if ended else events

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):  # its death arrives as an event
            self._pipe.send_bytes(b"stop")

    def kill(self) -> None:
        """With its own children, such as a DataLoader's."""
        assert self._process.pid
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._pipe.close()


@contextlib.contextmanager
def training_process(job: dict[str, Any]) -> Iterator[TrainingProcess]:
    process = TrainingProcess(job)
    try:
        yield process
    finally:
        process.kill()


def gpu_names() -> list[str]:
    with training_process({}) as process:
        while not (events := process.events(None)):
            pass
    if "gpus" not in events[0]:
        raise OSError(f"a training process cannot start: {events[0]}")
    return events[0]["gpus"]

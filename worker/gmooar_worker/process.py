"""The supervisor's handle on a training process.

Each run gets a fresh one, so that its memory comes back. They are forked from a server that has imported torch and
never touched CUDA, which would not survive a fork. So a run starts in milliseconds. Windows cannot fork, and Apple's
frameworks do not survive it either, so there each process is spawned, and imports torch anew.
"""

import contextlib
import json
import multiprocessing
import os
import sys
from collections.abc import Iterator
from multiprocessing.connection import Connection, wait
from typing import Any

from gmooar_worker.systems import ignore_stop_signals, kill_group, lead_group

Event = dict[str, Any]

_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods() and sys.platform != "darwin"
_CONTEXT = multiprocessing.get_context("forkserver") if _CAN_FORK else multiprocessing.get_context("spawn")


def prepare() -> None:
    """Call it before the first process."""
    os.environ["PYTHONSAFEPATH"] = "1"  # keeps the working folder off their import path
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or asking whether there is a GPU would start CUDA
    if _CAN_FORK:
        _CONTEXT.set_forkserver_preload(["gmooar_worker.fork_server"])


def _enter(pipe: Connection, job: dict[str, Any]) -> None:
    lead_group()
    ignore_stop_signals()
    from gmooar_worker.trainer import main

    main(pipe, job)


class TrainingProcess:
    def __init__(self, job: dict[str, Any]) -> None:
        self._pipe, theirs = _CONTEXT.Pipe()
        self._process = _CONTEXT.Process(target=_enter, args=(theirs, job))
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
        kill_group(self._process.pid)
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


def look_at_gpu(index: int | None) -> Event:
    """`{"gpu": name}`, with None if it is not there, or `{"error": why it cannot be used}`. None asks for no GPU.

    It is a training process that looks, since a broken driver may crash it.
    """
    events: list[Event] = []
    with training_process({"gpu": index}) as process:
        while all("ready" in event for event in events):
            events += process.events(None)
    if "ready" not in events[0]:
        raise OSError(f"a training process cannot start: {events[0]}")
    if "exited" in events[1]:
        return {"error": f"The GPU cannot be used: starting it crashed, with exit code {events[1]['exited']}."}
    return events[1]

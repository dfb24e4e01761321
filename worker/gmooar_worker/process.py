"""The supervisor's handle on a run's training processes.

Each run gets fresh ones, so that their memory comes back. They are forked from a server that has imported torch and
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
from pathlib import Path
from typing import Any

from gmooar_worker.scratch import EMBEDDINGS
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
    from gmooar.tabular.encoders.embedding_cache import CACHE_VARIABLE
    from gmooar_worker.trainer import main

    if "folder" in job:  # the supervisor fills it from the file store, and stores what is added
        os.environ[CACHE_VARIABLE] = str(Path(job["folder"], EMBEDDINGS))
    main(pipe, job)


class _Process:
    def __init__(self, job: dict[str, Any]) -> None:
        self.pipe, theirs = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_enter, args=(theirs, job))
        self.process.start()
        theirs.close()

    def said(self) -> list[Event]:
        events = []
        with contextlib.suppress(EOFError, OSError):
            while self.pipe.poll():
                events.append(json.loads(self.pipe.recv_bytes()))
        return events

    def kill(self) -> None:
        """With its own children, such as a DataLoader's."""
        assert self.process.pid
        kill_group(self.process.pid)
        self.process.kill()
        self.process.join()
        self.pipe.close()


class TrainingProcesses:
    """One for each of a run's devices. The first reports, and the others speak only of an error."""

    def __init__(self, members: list[_Process]) -> None:
        self._members = members

    def events(self, seconds: float | None) -> list[Event]:
        """Those that have come since the last call, waiting so long for the first. `exited` is the last of all."""
        wait([each for member in self._members for each in (member.pipe, member.process.sentinel)], seconds)
        codes = [member.process.exitcode for member in self._members if not member.process.is_alive()]
        events = [event for member in self._members for event in member.said()]
        return events + [{"exited": code} for code in codes[:1]]

    def ask_to_stop(self) -> None:
        with contextlib.suppress(OSError):  # its death arrives as an event
            self._members[0].pipe.send_bytes(b"stop")


@contextlib.contextmanager
def training_processes(job: dict[str, Any], count: int = 1) -> Iterator[TrainingProcesses]:
    """All end with the block."""
    with contextlib.ExitStack() as stack:
        members = []
        for rank in range(count):
            members.append(member := _Process(job | {"rank": rank}))
            stack.callback(member.kill)
        del job  # which may hold a large upload
        yield TrainingProcesses(members)


def look_at_gpu(index: int | None) -> Event:
    """`{"gpu": name}`, with None if it is not there, or `{"error": why it cannot be used}`. None asks for no GPU.

    It is a training process that looks, since a broken driver may crash it.
    """
    events: list[Event] = []
    with training_processes({"gpu": index}) as process:
        while all("ready" in event for event in events):
            events += process.events(None)
    if "ready" not in events[0]:
        raise OSError(f"a training process cannot start: {events[0]}")
    if "exited" in events[1]:
        return {"error": f"The GPU cannot be used: starting it crashed, with exit code {events[1]['exited']}."}
    return events[1]

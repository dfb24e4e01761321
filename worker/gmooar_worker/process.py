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
from gmooar_worker.systems import ignore_stop_signals, kill_group, start_process_group

Event = dict[str, Any]

_CAN_FORK = "forkserver" in multiprocessing.get_all_start_methods() and sys.platform != "darwin"
_CONTEXT = multiprocessing.get_context("forkserver") if _CAN_FORK else multiprocessing.get_context("spawn")


def prepare() -> None:
    """Set up the environment and the fork server's imports. Call this before starting any training process."""
    os.environ["PYTHONSAFEPATH"] = "1"  # keeps the working folder off their import path
    os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"  # or asking whether there is a GPU would start CUDA
    if _CAN_FORK:
        _CONTEXT.set_forkserver_preload(["gmooar_worker.fork_server"])


def _run_job(pipe: Connection, job: dict[str, Any]) -> None:
    """Run a job. This is the entry point of a training process."""
    start_process_group()
    ignore_stop_signals()
    from gmooar.tabular.encoders.embedding_cache import CACHE_VARIABLE
    from gmooar_worker.trainer import main

    if "folder" in job:  # the supervisor fills it from the file store, and stores what is added
        os.environ[CACHE_VARIABLE] = str(Path(job["folder"], EMBEDDINGS))
    main(pipe, job)


class _Process:
    """One training process, and the pipe to it."""

    def __init__(self, job: dict[str, Any]) -> None:
        self.pipe, child_pipe = _CONTEXT.Pipe()
        self.process = _CONTEXT.Process(target=_run_job, args=(child_pipe, job))
        self.process.start()
        child_pipe.close()

    def read_events(self) -> list[Event]:
        """Return the events that the process has sent since the last call, without waiting."""
        events = []
        with contextlib.suppress(EOFError, OSError):
            while self.pipe.poll():
                events.append(json.loads(self.pipe.recv_bytes()))
        return events

    def kill(self) -> None:
        """Kill the process and its own children, such as a DataLoader's."""
        assert self.process.pid
        kill_group(self.process.pid)
        self.process.kill()
        self.process.join()
        self.pipe.close()


class TrainingProcesses:
    """A run's processes, one for each device. The first reports progress, and the others only errors.

    Args:
        members: The started processes, by rank.
    """

    def __init__(self, members: list[_Process]) -> None:
        self._members = members

    def wait_for_events(self, seconds: float | None) -> list[Event]:
        """Return the events that have come since the last call.

        Args:
            seconds: How long to wait for the first event, or None for no limit.

        Returns:
            The events, followed by `{"exited": code}` if a process has ended.
        """
        wait([handle for member in self._members for handle in (member.pipe, member.process.sentinel)], seconds)
        exit_codes = [member.process.exitcode for member in self._members if not member.process.is_alive()]
        events = [event for member in self._members for event in member.read_events()]
        if exit_codes:
            events.append({"exited": exit_codes[0]})
        return events

    def ask_to_stop(self) -> None:
        """Ask the processes, through the first, to write a checkpoint and stop."""
        with contextlib.suppress(OSError):  # its death arrives as an event
            self._members[0].pipe.send_bytes(b"stop")


@contextlib.contextmanager
def start_training_processes(job: dict[str, Any], count: int = 1) -> Iterator[TrainingProcesses]:
    """Start training processes, and kill them all when the block ends.

    Args:
        job: What each process gets, with its `rank` added.
        count: How many to start.
    """
    with contextlib.ExitStack() as stack:
        members = []
        for rank in range(count):
            member = _Process(job | {"rank": rank})
            members.append(member)
            stack.callback(member.kill)
        del job  # which may hold a large upload
        yield TrainingProcesses(members)


def probe_gpu(index: int | None) -> Event:
    """Find out whether a GPU can be used. This runs in a training process, since a broken driver may crash it.

    Args:
        index: The GPU's number, or None to check only that a training process starts.

    Returns:
        `{"gpu": name}`, where the name is None if there is no such GPU, or `{"error": message}` if it cannot be used.

    Raises:
        OSError: If a training process cannot start.
    """
    events: list[Event] = []
    with start_training_processes({"gpu": index}) as process:
        while all("ready" in event for event in events):
            events += process.wait_for_events(None)
    if "ready" not in events[0]:
        raise OSError(f"a training process cannot start: {events[0]}")
    if "exited" in events[1]:
        return {"error": f"The GPU cannot be used: starting it crashed, with exit code {events[1]['exited']}."}
    return events[1]

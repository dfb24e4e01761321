"""Signals and process groups, which differ between Linux, macOS and Windows."""

import os
import signal
from contextlib import suppress

import psutil

HANGUP = getattr(signal, "SIGHUP", None)
_UNDER_NOHUP = HANGUP is not None and signal.getsignal(HANGUP) == signal.SIG_IGN


def stop_on_hangup() -> None:
    """Make a closing terminal act like SIGTERM, unless the process was started under `nohup`."""
    if HANGUP is None:
        return
    if _UNDER_NOHUP:
        signal.signal(HANGUP, signal.SIG_IGN)
    else:
        signal.signal(HANGUP, lambda *_: signal.raise_signal(signal.SIGTERM))


def ignore_stop_signals() -> None:
    """Ignore SIGINT, SIGTERM and SIGHUP in a worker's child.

    A signal that is sent to all processes must act on the worker alone, which then asks for a checkpoint.
    """
    for number in filter(None, (signal.SIGINT, signal.SIGTERM, HANGUP)):
        signal.signal(number, signal.SIG_IGN)


def start_process_group() -> None:
    """Make this process the leader of a new process group, where the system has such groups."""
    if hasattr(os, "setsid"):
        os.setsid()


def kill_group(leader: int) -> None:
    """Kill the process with the id `leader` and its group or, on Windows, its descendants."""
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter if only zombies are left
            os.killpg(leader, signal.SIGKILL)
        return
    with suppress(psutil.NoSuchProcess):
        for process in (*psutil.Process(leader).children(recursive=True), psutil.Process(leader)):
            with suppress(psutil.NoSuchProcess):
                process.kill()

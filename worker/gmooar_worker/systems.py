"""Signals and process groups, which differ between Linux, macOS and Windows."""

import os
import signal
from contextlib import suppress

import psutil

HANGUP = getattr(signal, "SIGHUP", None)
_UNDER_NOHUP = HANGUP is not None and signal.getsignal(HANGUP) == signal.SIG_IGN


def stop_on_hangup() -> None:
    """A terminal that closes then does what SIGTERM does."""
    if HANGUP is not None:
        signal.signal(HANGUP, signal.SIG_IGN if _UNDER_NOHUP else lambda *_: signal.raise_signal(signal.SIGTERM))


def ignore_stop_signals() -> None:
    """For a worker's children. A signal to all must reach the worker alone, which then asks for a checkpoint."""
    for number in filter(None, (signal.SIGINT, signal.SIGTERM, HANGUP)):
        signal.signal(number, signal.SIG_IGN)


def lead_group() -> None:
    if hasattr(os, "setsid"):
        os.setsid()


def kill_group(leader: int) -> None:
    if hasattr(os, "killpg"):
        with suppress(ProcessLookupError, PermissionError):  # macOS raises the latter if only zombies are left
            os.killpg(leader, signal.SIGKILL)
        return
    with suppress(psutil.NoSuchProcess):
        for process in (*psutil.Process(leader).children(recursive=True), psutil.Process(leader)):
            with suppress(psutil.NoSuchProcess):
                process.kill()

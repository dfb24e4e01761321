"""Ties a process to its parent through the pipe on its standard input."""

import os
import signal
import threading
from pathlib import Path


def hold_lifeline() -> None:
    """Watch standard input from a thread: a byte raises SIGTERM here, and the pipe's closing ends this process."""
    # Move the pipe off standard input, where a blocked read would hang children and, on Windows, library loading.
    pipe = os.dup(0)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)

    def listen() -> None:
        while os.read(pipe, 1):
            signal.raise_signal(signal.SIGTERM)  # Windows cannot send it from outside
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()

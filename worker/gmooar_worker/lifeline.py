"""Ties a process to its parent by the pipe on standard input. A byte asks it to stop, and it ends with the pipe."""

import os
import signal
import threading
from pathlib import Path


def hold_lifeline() -> None:
    # Moved off standard input, where a waiting read would hang children and, on Windows, the loading of libraries.
    pipe = os.dup(0)
    with Path(os.devnull).open() as nothing:
        os.dup2(nothing.fileno(), 0)

    def listen() -> None:
        while os.read(pipe, 1):
            signal.raise_signal(signal.SIGTERM)  # Windows cannot send it from outside
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()

"""Ends a process together with its parent, even one that is killed, by way of the pipe on standard input."""

import os
import queue
import threading


def hold_lifeline() -> "queue.SimpleQueue[bytes]":
    """Exits at once when the pipe closes. Until then, each line that comes through it is put on the queue."""
    lines: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        pending = b""
        while chunk := os.read(0, 65_536):  # not sys.stdin, whose lock would hang a forked child
            *complete, pending = (pending + chunk).split(b"\n")
            for line in complete:
                lines.put(line)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    return lines

"""Ends a process together with its parent, even one that is killed, by way of the pipe on standard input."""

import os
import threading


def hold_lifeline() -> None:
    def listen() -> None:
        os.read(0, 1)  # not sys.stdin, whose lock would hang a forked child
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()

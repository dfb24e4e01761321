"""The workers that `gmooar serve` starts for itself."""

import logging
import os
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from gmooar_worker.supervisor import STOP_SECONDS
from gmooar_worker.systems import kill_group

logger = logging.getLogger(__name__)

_SHUTDOWN_SECONDS = STOP_SECONDS + 5


def _start(slot: int) -> "subprocess.Popen[bytes]":
    # The worker ends when this pipe closes. It gets its own session, so that Ctrl-C reaches it only once, through us.
    command = [sys.executable, "-P", "-m", "gmooar_cli", "worker", "--embedded", str(slot)]
    return subprocess.Popen(command, stdin=subprocess.PIPE, start_new_session=True)


@contextmanager
def run_embedded_workers(count: int) -> Iterator[None]:
    """Keep `count` workers running inside the block, restarting any that ends. Afterwards they requeue their runs."""
    workers = [_start(slot) for slot in range(count)]
    stop = threading.Event()

    def restart_dead_workers() -> None:
        while not stop.wait(2):
            for index, worker in enumerate(workers):
                if worker.poll() is not None:
                    logger.warning("A worker ended with exit code %d; starting another.", worker.returncode)
                    worker.communicate()
                    workers[index] = _start(index)

    watcher = threading.Thread(target=restart_dead_workers, daemon=True)
    watcher.start()
    try:
        yield
    finally:
        stop.set()
        watcher.join()
        for worker in workers:
            assert worker.stdin
            with suppress(OSError):  # it has ended already
                os.write(worker.stdin.fileno(), b"!")
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.wait(_SHUTDOWN_SECONDS)
            kill_group(worker.pid)  # its fork server too
            worker.communicate()

"""A default Adult run through a real server beside the same run in this process, and how soon a cancel takes hold."""

import statistics
import tempfile
import time

from benchmarks.common import parser, print_head, print_row, train
from tests.support.server import ENDLESS, QUICK, Server, alive, until

ADULT = {"problem": {"kind": "adult"}}


def main() -> None:
    tries = range(parser(__doc__).parse_args().seeds)
    train(QUICK)
    served, direct, cancels = [], [], []
    with tempfile.TemporaryDirectory() as home, Server(home) as server:
        server.client.submit(QUICK).wait()
        for _ in tries:
            started = time.perf_counter()
            train(ADULT)  # meanwhile the worker readies its next process
            direct.append(time.perf_counter() - started)
            started = time.perf_counter()
            server.client.submit(ADULT).wait()
            served.append(time.perf_counter() - started)

            run = server.started(ENDLESS)
            training, started = server.trainers(), time.perf_counter()
            server.client.cancel(run.id)
            until(lambda training=training: not alive(training))
            cancels.append(time.perf_counter() - started)
    print_head("Work", "Median (slowest)")
    for name, seconds in (
        ("Adult, submit to done", served),
        ("Adult, in a warm process", direct),
        ("Cancel, to the training process's end", cancels),
    ):
        print_row([name, f"{statistics.median(seconds):.3g} s ({max(seconds):.3g} s)"])
    print_row(["Server over warm process", f"{statistics.median(served) / statistics.median(direct):.2f}"])


if __name__ == "__main__":
    main()

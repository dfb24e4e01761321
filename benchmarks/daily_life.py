"""The embedded server on loopback: its health during many evaluations, and its idle cost after many runs."""

import collections
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil

from benchmarks.common import print_head, print_row
from tests.support import tables
from tests.support.server import Server, alive, until

EVALUATIONS, ROWS, RUNS, IDLE_SECONDS = 48, 500_000, 2_000, 60


def health_seconds(server: Server) -> float:
    return server.http.get("/health").raise_for_status().elapsed.total_seconds()


def busy(server: Server) -> None:
    dataset = server.client.upload("loans", tables.loans(ROWS))
    problem = tables.problem(dataset=dataset.id, split={"validation": 0.01, "test": 0.6})
    run = server.client.submit({"problem": problem, "solutions": 2, "training": {"steps": 20}}).wait()
    server.client.evaluate(run.id, [1, 1], rows=2)
    quiet = statistics.median(health_seconds(server) for _ in range(50))
    with ThreadPoolExecutor(EVALUATIONS) as pool:
        bodies = [{"preference": [k + 1, EVALUATIONS], "split": "test"} for k in range(EVALUATIONS)]
        started, waits = time.monotonic(), []
        answers = [pool.submit(server.http.post, f"/runs/{run.id}/evaluate", json=body) for body in bodies]
        while not waits or not all(answer.done() for answer in answers):
            waits.append(health_seconds(server))
            time.sleep(0.1)
    statuses = collections.Counter(answer.result().status_code for answer in answers)
    print_head("Evaluations", "All took, s", "Health: quiet, ms", "Meanwhile: median, ms", "Worst, ms")
    milliseconds = (f"{1000 * seconds:.0f}" for seconds in (quiet, statistics.median(waits), max(waits)))
    answered = ", ".join(f"{count} x {status}" for status, count in statuses.items())
    print_row([answered, f"{time.monotonic() - started:.0f}", *milliseconds])


def share_of_a_core(server: Server) -> float:
    """Of the server, its worker and their children together."""
    processes = alive([psutil.Process(server.process.pid), *server.descendants()])
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    time.sleep(IDLE_SECONDS)
    return (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / IDLE_SECONDS


def idle(server: Server) -> None:
    until(lambda: server.client.health().workers)
    new = share_of_a_core(server)
    spec = {"problem": {"kind": "dtlz2"}, "solutions": 2, "training": {"steps": 1}}
    for first in range(0, RUNS, 500):
        last = server.client.sweep({"spec": spec, "seeds": list(range(first, min(first + 500, RUNS)))}).runs[-1]
    server.client.run(last.id).wait()
    until(lambda: server.client.runs("succeeded", limit=1).total == RUNS)
    time.sleep(IDLE_SECONDS / 4)
    used = share_of_a_core(server)
    print_head("Share of a core, new", f"After {RUNS:,} runs", "Broker, MB")
    print_row([f"{new:.1%}", f"{used:.1%}", f"{(server.home / 'broker.db').stat().st_size / 1e6:.3g}"])


def main() -> None:
    for part in (busy, idle):
        with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server:
            part(server)


if __name__ == "__main__":
    main()

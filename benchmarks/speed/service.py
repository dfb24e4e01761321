"""What a real server adds to a run, a prediction and a cancel."""

import statistics
import tempfile
import time
from collections.abc import Iterator

from benchmarks.common import train
from benchmarks.speed.ratios import Ratio, at_most, duration, in_turn
from tests.support.server import ENDLESS, QUICK, Server, alive, until

ADULT = {"problem": {"kind": "adult"}}


def _cancel_seconds(server: Server) -> float:
    run = server.started(ENDLESS)
    training, started = server.trainers(), time.perf_counter()
    server.client.cancel(run.id)
    until(lambda: not alive(training))
    return time.perf_counter() - started


def measure(tries: int) -> Iterator[Ratio]:
    train(ADULT | {"training": {"steps": 1}})
    with tempfile.TemporaryDirectory() as home, Server(home) as server:
        client = server.client
        client.submit(QUICK).wait()
        run = client.submit(ADULT).wait()
        times = in_turn(min(tries, 3), lambda: client.submit(ADULT).wait(), lambda: train(ADULT))
        yield at_most(1.15, "Adult, submit to done", "the same run in a warm process", *times)

        row = client.evidence(run.id, [1, 1], "test", 1).examples[0].cells
        body = {"preference": [0.7, 0.3], "inputs": [row]}
        times = in_turn(
            100 * tries,
            lambda: server.http.post(f"/runs/{run.id}/predict", json=body).raise_for_status(),
            lambda: server.http.get(f"/runs/{run.id}").raise_for_status(),
        )
        yield at_most(3, "A one-row `predict`", "`GET /runs/{id}`", *times)

        seconds = statistics.median(_cancel_seconds(server) for _ in range(tries))
        yield Ratio("Cancel, to the training process's end", "", duration(seconds), "at most 2 s", seconds <= 2)

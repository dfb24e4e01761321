"""What one slide over a published network costs the server, beyond the network's own time."""

import json
import tempfile
import time
from collections.abc import Callable, Iterator

import numpy as np
import onnxruntime
import psutil

import gmooar
from benchmarks.speed.ratios import Ratio, at_most
from gmooar.network.codec.pictures import cut_held_out, load_photographs
from gmooar.network.codec.problem import build_problem
from tests.support.server import Server

SIDES = (32, 512)
_REQUESTS = 100


def measure_server_seconds(server: Server, request: Callable[[], object]) -> float:
    """Return the processor time that one request costs the server and the network's process together."""
    processes = [psutil.Process(server.process.pid), *server.descendants()]
    before = sum(sum(process.cpu_times()[:2]) for process in processes)
    for _ in range(_REQUESTS):
        request()
    return (sum(sum(process.cpu_times()[:2]) for process in processes) - before) / _REQUESTS


def measure_network_seconds(slider: bytes, samples: np.ndarray) -> float:
    """Return the processor time of one pass in a plain session of ONNX Runtime."""
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(slider, options)
    feeds = {"original": samples, "preference": np.array([0.4, 0.6], np.float32)}
    session.run(None, feeds)
    before = time.process_time()
    for _ in range(_REQUESTS):
        session.run(None, feeds)
    return (time.process_time() - before) / _REQUESTS


def measure(tries: int) -> Iterator[Ratio]:
    # The demo's codec, as a user's own problem: the server has no code for it. Its weights do not change its cost.
    model = gmooar.fit(build_problem(), steps=20, progress=False)
    slider, pictures = model.export(slider=True), cut_held_out(load_photographs(), "validation").numpy()
    with tempfile.TemporaryDirectory() as home, Server(home, "--workers", "0") as server:
        for side in SIDES:
            samples = np.ascontiguousarray(np.tile(pictures, (1, 1, 4, 4))[:, :, :side, :side])
            run = server.client.publish(model, samples=samples, slider=slider)
            shown = samples[: server.client.preview_layout(run.id).page_size]
            # This is the page's only request for a slide, as tests/dashboard/test_network_outputs.py checks.
            body = json.dumps({"preference": [0.4, 0.6], "first": 0, "views": {}, "with_inputs": False})

            def slide(run_id: str = run.id, body: str = body) -> None:
                headers = {"Content-Type": "application/json"}
                server.http.post(f"/runs/{run_id}/preview", content=body, headers=headers).raise_for_status()

            def read(run_id: str = run.id) -> None:
                server.http.get(f"/runs/{run_id}").raise_for_status()

            rounds = [
                (
                    measure_server_seconds(server, slide) - measure_network_seconds(slider, shown),
                    measure_server_seconds(server, read),
                )
                for _ in range(min(tries, 3))
            ]
            work = f"A slide over a page of {side} x {side} images, less the network's own time"
            yield at_most(5, work, "`GET /runs/{id}`, both in the server's processor time", *np.median(rounds, axis=0))

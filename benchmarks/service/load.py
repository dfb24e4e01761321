"""The embedded server on loopback: with 50 sliding clients, after 200 different models, and with 10,000 stored runs."""

import collections
import random
import shutil
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
from sqlalchemy import select

from benchmarks.common import print_head, print_row
from gmooar_backend.settings import Settings
from gmooar_backend.store.database import Database
from gmooar_backend.store.tables import RunRow, new_id
from tests.support.server import ENDLESS, Server

CLIENTS, MOVES, MODELS, STORED, TRIES = 50, 10, 200, 10_000, 100
SPEC = {"problem": {"kind": "adult"}, "training": {"steps": 80}}


def copy_run(server: Server, run_id: str, count: int, with_files: bool = False) -> list[str]:
    ids, table = [new_id() for _ in range(count)], RunRow.__table__
    with Database(Settings(home=server.home, **server.settings).database_url).write() as session:
        row = dict(session.execute(select(table).where(table.c.id == run_id)).mappings().one())
        rows = [row | {"id": i, "created_at": time.time(), "hypervolume": random.random()} for i in ids]
        for copy in rows if with_files else []:
            copy["model_path"] = row["model_path"].replace(run_id, copy["id"])
            shutil.copytree(server.home / "files" / row["model_path"], server.home / "files" / copy["model_path"])
        session.execute(table.insert(), rows)
    return ids


def measure_sliding(server: Server, run_id: str) -> list[str]:
    """Return the statuses that sliding clients get while a run trains, and the waits for `/health` meanwhile."""

    def slide(client: int) -> list[int]:
        weights = [random.Random(MOVES * client + move).random() for move in range(MOVES)]
        bodies = [{"preference": [weight, 1 - weight]} for weight in weights]
        return [server.http.post(f"/runs/{run_id}/evaluate", json=body).status_code for body in bodies]

    server.client.evaluate(run_id, [1, 1])  # which loads torch and the model
    training, waits = server.started(ENDLESS), []
    with ThreadPoolExecutor(CLIENTS) as pool:
        clients = [pool.submit(slide, client) for client in range(CLIENTS)]
        while not waits or not all(client.done() for client in clients):
            waits.append(1000 * server.http.get("/health").raise_for_status().elapsed.total_seconds())
            time.sleep(0.1)
    assert server.client.cancel(training.id).attempt == 1
    statuses = collections.Counter(status for client in clients for status in client.result())
    answers = ", ".join(f"{count:,} x {status}" for status, count in statuses.items())
    return [answers, f"{statistics.median(waits):.0f} ({max(waits):.0f})"]


def measure_memory(server: Server, run_id: str) -> str:
    """Return the API's MiB after it has answered for a tenth of the models, and for all of them."""
    resident = []
    for copy in copy_run(server, run_id, MODELS, with_files=True):
        server.client.evaluate(copy, [0.31, 0.69])
        resident.append(psutil.Process(server.process.pid).memory_info().rss >> 20)
    return f"{resident[MODELS // 10 - 1]} and {resident[-1]}"


def measure_listing(server: Server, run_id: str, stored: int) -> float:
    """Fill the database up to `stored` runs, and return the API's processor time for a page of their list."""
    copy_run(server, run_id, stored - server.client.runs().total)
    process = psutil.Process(server.process.pid)
    before = sum(process.cpu_times()[:2])
    for _ in range(TRIES):
        server.http.get("/runs").raise_for_status()
    return 1000 * (sum(process.cpu_times()[:2]) - before) / TRIES


def main() -> None:
    print_head(
        f"Statuses for {CLIENTS} clients",
        "`/health`, ms: median (worst)",
        f"MiB after {MODELS // 10} and {MODELS} models",
        f"Listing {STORED // 40:,} and {STORED:,} runs, ms",
    )
    with tempfile.TemporaryDirectory() as home, Server(Path(home)) as server:
        run_id = server.client.submit(SPEC).wait().id
        cells = [*measure_sliding(server, run_id), measure_memory(server, run_id)]
        few, many = (measure_listing(server, run_id, stored) for stored in (STORED // 40, STORED))
        print_row([*cells, f"{few:.1f} and {many:.1f}"])


if __name__ == "__main__":
    main()

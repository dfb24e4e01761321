"""The API on loopback with 50 sliding clients, with 10,000 stored runs, and after 200 different models."""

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
from tests.support.programs import Postgres
from tests.support.server import ENDLESS, Server

CLIENTS, MODELS, STORED, TRIES = 50, 200, 10_000, 100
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


def sliding(server: Server, run_id: str) -> list[object]:
    def slide(client: int) -> list[int]:
        weights = [random.Random(20 * client + move).random() for move in range(20)]
        bodies = [{"preference": [weight, 1 - weight]} for weight in weights]
        return [server.http.post(f"/runs/{run_id}/evaluate", json=body).status_code for body in bodies]

    training = server.started(ENDLESS)
    with ThreadPoolExecutor(CLIENTS) as pool:
        statuses = collections.Counter(status for answers in pool.map(slide, range(CLIENTS)) for status in answers)
    assert server.client.cancel(training.id).attempt == 1
    return [", ".join(f"{count:,} x {status}" for status, count in statuses.items())]


def memory(server: Server, run_id: str) -> list[object]:
    resident = []
    for copy in copy_run(server, run_id, MODELS, with_files=True):
        server.client.evaluate(copy, [0.31, 0.69])
        resident.append(psutil.Process(server.process.pid).memory_info().rss >> 20)
    return [f"{resident[MODELS // 10 - 1]}, {resident[MODELS // 2 - 1]}, {resident[-1]}"]


def listing(few: Server, many: Server, run_ids: list[str]) -> list[object]:
    """The two servers are asked in turn. A run's page makes the last two requests."""
    for server, run_id, count in zip((few, many), run_ids, (100, STORED), strict=True):
        copy_run(server, run_id, count - server.client.runs().total)
    ratios = []
    for path in ("/runs", "/runs/{}", "/runs/{}/snapshots"):
        times: tuple[list[float], ...] = ([], [])
        for _ in range(TRIES):
            for server, run_id, own in zip((few, many), run_ids, times, strict=True):
                own.append(server.http.get(path.format(run_id)).raise_for_status().elapsed.total_seconds())
        ratios.append(f"{statistics.median(times[1]) / statistics.median(times[0]):.2f}")
    return [*ratios]


def main() -> None:
    print_head(
        "Database",
        f"Answers to {CLIENTS} clients",
        f"MiB after {MODELS // 10}, {MODELS // 2}, {MODELS} models",
        f"List, {STORED:,} over 100",
        "Run",
        "Snapshots",
    )
    with Postgres() as postgres, tempfile.TemporaryDirectory() as folder:
        for name, url in (("SQLite", str), ("PostgreSQL", postgres.new_database)):
            with (
                Server(Path(folder, name, "few"), database_url=url()) as few,
                Server(Path(folder, name, "many"), database_url=url()) as many,
            ):
                ids = [server.client.submit(SPEC).wait().id for server in (few, many)]
                print_row([name, *sliding(many, ids[1]), *memory(many, ids[1]), *listing(few, many, ids)])


if __name__ == "__main__":
    main()

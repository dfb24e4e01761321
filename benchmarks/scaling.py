"""Time and peak memory of an upload and of a default run, at 50,000 rows and at ten times as many.

The rows are Adult's, drawn again with a fresh `fnlwgt`. Each measurement has its own process, and counts only what
is added after the imports.
"""

import multiprocessing
import tempfile
import threading
import time
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import psutil

from benchmarks.common import print_head, print_row, train
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.table import Table
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import load_built_in_design

SIZES = (50_000, 500_000)


def upload(folder: Path) -> None:
    (folder / "table.parquet").write_bytes(read_table((folder / "table.csv").read_bytes(), ReadOptions()).to_parquet())


def training(folder: Path, **overrides: int) -> None:
    table = Table.from_parquet((folder / "table.parquet").read_bytes())
    train({"problem": AdultSpec().as_table(), "training": overrides}, table)[0].save(folder / "model")


def measured(work: Callable[[Path], None], folder: Path) -> tuple[float, float]:
    train({"problem": {"kind": "dtlz2"}, "training": {"steps": 1}})  # torch's late imports
    process, done = psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.01):
            resident.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    started = time.perf_counter()
    work(folder)
    done.set()
    return time.perf_counter() - started, (max(resident) - resident[0]) / 2**20


def main(**overrides: int) -> None:
    people, random = load_built_in_design(AdultSpec()).table.frame, np.random.default_rng(0)
    figures: dict[str, list[tuple[float, float]]] = {"upload": [], "training": []}
    fresh = ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), max_tasks_per_child=1)
    with fresh, tempfile.TemporaryDirectory() as name:
        for size in SIZES:
            rows = people.sample(size, replace=True, random_state=0).assign(fnlwgt=random.integers(10**7, size=size))
            rows.to_csv(Path(name) / "table.csv", index=False)
            for work_name, work in {"upload": upload, "training": partial(training, **overrides)}.items():
                figures[work_name].append(fresh.submit(measured, work, Path(name)).result())
    print_head("Work", *(f"{size:,} rows" for size in SIZES), "Ratio")
    for work_name, (small, large) in figures.items():
        for index, (what, unit) in enumerate((("time", "s"), ("peak memory", "MiB"))):
            pair = (f"{size[index]:.3g} {unit}" for size in (small, large))
            print_row([f"{work_name}, {what}", *pair, f"{large[index] / small[index]:.1f}"])


if __name__ == "__main__":
    main()

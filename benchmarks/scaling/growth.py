"""Processor time and peak memory of a run at one size and at ten times that size.

A table's rows are Adult's, drawn again with a fresh `fnlwgt`. Each measurement has its own process, and counts only
the memory that is added after the imports.
"""

import argparse
import multiprocessing
import tempfile
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import psutil

from benchmarks.common import measure_cpu, print_head, print_row, train
from benchmarks.fashion import LABEL, SHIRTS, fashion_zip
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import load_built_in_design


class Case(NamedTuple):
    """The smaller of two sizes, what makes the file of a size, and the work on that file, size and step count."""

    size: int
    make_file: Callable[[int], bytes] | None
    work: Callable[[Path, int, int | None], object]


def make_csv(rows: int) -> bytes:
    people = load_built_in_design(AdultSpec()).table.frame.sample(rows, replace=True, random_state=0)
    return people.assign(fnlwgt=np.random.default_rng(0).integers(10**7, size=rows)).to_csv(index=False).encode()


def _train_on_file(problem: object, file: Path, size: int, steps: int | None) -> None:
    model, _ = train({"problem": problem, "training": {"steps": steps}}, read_table(file.read_bytes(), ReadOptions()))
    model.save(file.with_name("model"))


def _train_solutions(file: Path, size: int, steps: int | None) -> None:
    train({"problem": {"kind": "adult"}, "solutions": size, "training": {"steps": steps}})


def _train_objectives(file: Path, size: int, steps: int | None) -> None:
    train({"problem": {"kind": "dtlz2", "objectives": size}, "training": {"steps": steps}})


_IMAGES = {"kind": "table", "dataset": "file", "objectives": [LABEL, SHIRTS]}
CASES = {
    "rows": Case(50_000, make_csv, partial(_train_on_file, AdultSpec().as_table())),
    "images": Case(500, fashion_zip, partial(_train_on_file, _IMAGES)),
    "solutions": Case(10, None, _train_solutions),
    "objectives": Case(4, None, _train_objectives),
}


def _measure_work(work: Callable[[], object]) -> tuple[float, float]:
    """Return the processor's seconds and the most MiB that are added meanwhile."""
    train({"problem": {"kind": "dtlz2"}, "training": {"steps": 1}})  # torch's late imports
    process, done = psutil.Process(), threading.Event()
    resident = [process.memory_info().rss]

    def watch() -> None:
        while not done.wait(0.02):
            resident.append(process.memory_info().rss)

    threading.Thread(target=watch, daemon=True).start()
    _, seconds = measure_cpu(work)
    done.set()
    return seconds, (max(resident) - resident[0]) / 2**20


def measure_case(case: Case, size: int, steps: int | None) -> tuple[float, float]:
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(["benchmarks.common", "sklearn.ensemble", "timm"])
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, context) as pool:
        file = Path(folder, "file")
        if case.make_file:
            file.write_bytes(case.make_file(size))
        return pool.submit(_measure_work, partial(case.work, file, size, steps)).result()


def main(cases: list[str], steps: int | None) -> None:
    print_head("What grows", "Sizes", "Seconds", "Peak memory, MiB")
    for name in cases:
        sizes = CASES[name].size, 10 * CASES[name].size
        seconds, peaks = zip(*(measure_case(CASES[name], size, steps) for size in sizes), strict=True)
        cells = "{:,} and {:,}".format(*sizes), "{:.1f} and {:.1f}".format(*seconds), "{:.0f} and {:.0f}".format(*peaks)
        print_row([name, *cells])


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--cases", nargs="+", choices=CASES, default=list(CASES))
    options.add_argument("--steps", type=int)
    main(**vars(options.parse_args()))

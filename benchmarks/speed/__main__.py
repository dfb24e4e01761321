"""Prints the table of speed ratios as Markdown, on one thread. Keep the machine idle meanwhile.

The exit status is 1 if a part could not be measured. A missed target is marked in the table, and is no failure.
"""

import argparse
import importlib
import os
import sys
import traceback
from contextlib import AbstractContextManager, nullcontext, redirect_stdout

import torch

from benchmarks.common import print_head, print_row
from benchmarks.speed.ratios import Ratio
from tests.support.packages import list_missing

USUAL = ["fairlearn_grid", "steps", "service", "slides", "frames", "processes"]
GPU_CHECK = ["kinds", "gpu"]
"""These run in whichever interpreter has the GPU, and are skipped if it lacks a package."""
ON_REQUEST = ["conditioning", "multi_mnist", *GPU_CHECK]


def measure_part(part: str, tries: int) -> list[Ratio]:
    try:
        module = importlib.import_module(f"benchmarks.speed.{part}")
    except ModuleNotFoundError as error:
        if part not in GPU_CHECK or (error.name or "").startswith(("gmooar", "benchmarks", "tests")):
            raise
        print(f"Skipped {part}: needs {error.name}", file=sys.stderr)
        return []
    with limit_to_one_thread(), redirect_stdout(sys.stderr):
        return list(module.measure(tries))


def limit_to_one_thread() -> AbstractContextManager[object]:
    if list_missing(["threadpoolctl"]):
        torch.set_num_threads(1)
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1)


def main(parts: list[str], tries: int) -> list[str]:
    """Print the rows of each part, and return the parts that failed. The other parts are measured all the same."""
    os.environ["OMP_NUM_THREADS"] = "1"  # for the server
    print_head("Work", "Beside", "Measured", "Target", "Met")
    failed = []
    for part in parts:
        try:
            ratios = measure_part(part, tries)
        except Exception:
            traceback.print_exc()
            failed.append(part)
            continue
        for *cells, met in ratios:
            print_row([*cells, {True: "yes", False: "**no**", None: ""}[met]])
    return failed


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--parts", nargs="+", choices=USUAL + ON_REQUEST, default=USUAL)
    options.add_argument("--tries", type=int, default=5)
    failures = main(**vars(options.parse_args()))
    sys.exit(f"These parts failed: {', '.join(failures)}" if failures else 0)

"""Prints the table of speed ratios, on one thread. Keep the machine idle meanwhile."""

import argparse
import importlib
import os
import sys
from contextlib import AbstractContextManager, nullcontext
from types import ModuleType

import torch

from benchmarks.common import print_head, print_row
from tests.support.packages import list_missing

USUAL = ["fairlearn_grid", "steps", "service", "slides", "frames", "growth", "processes"]
ON_REQUEST = ["conditioning", "multi_mnist", "kinds", "gpu"]


def import_parts(parts: list[str]) -> list[ModuleType]:
    """Leave out, and name, each part that needs a package which this interpreter lacks."""
    modules = []
    for part in parts:
        try:
            modules.append(importlib.import_module(f"benchmarks.speed.{part}"))
        except ModuleNotFoundError as error:
            if (error.name or "").startswith(("gmooar", "benchmarks", "tests")):
                raise
            print(f"Skipped {part}: needs {error.name}", file=sys.stderr)
    return modules


def limit_to_one_thread() -> AbstractContextManager[object]:
    if list_missing(["threadpoolctl"]):
        torch.set_num_threads(1)
        return nullcontext()
    from threadpoolctl import threadpool_limits

    return threadpool_limits(1)


def main(parts: list[str], tries: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # for the server
    modules = import_parts(parts)
    print_head("Work", "Beside", "Measured", "Target", "Met")
    with limit_to_one_thread():
        for module in modules:
            for *cells, met in module.measure(tries):
                print_row([*cells, {True: "yes", False: "**no**", None: ""}[met]])


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--parts", nargs="+", choices=USUAL + ON_REQUEST, default=USUAL)
    options.add_argument("--tries", type=int, default=5)
    main(**vars(options.parse_args()))

"""Prints the table of speed ratios, on one thread. Keep the machine idle meanwhile."""

import argparse
import importlib
import os

from threadpoolctl import threadpool_limits

from benchmarks.common import print_head, print_row

USUAL = ["fairlearn_grid", "steps", "service", "frames", "growth", "processes"]
ON_REQUEST = ["multi_mnist", "kinds", "gpu"]


def main(parts: list[str], tries: int) -> None:
    os.environ["OMP_NUM_THREADS"] = "1"  # for the server
    modules = [importlib.import_module(f"benchmarks.speed.{part}") for part in parts]
    print_head("Work", "Beside", "Measured", "Target", "Met")
    with threadpool_limits(1):
        for module in modules:
            for *cells, met in module.measure(tries):
                print_row([*cells, {True: "yes", False: "**no**", None: ""}[met]])


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--parts", nargs="+", choices=USUAL + ON_REQUEST, default=USUAL)
    options.add_argument("--tries", type=int, default=5)
    main(**vars(options.parse_args()))

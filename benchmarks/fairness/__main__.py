"""Uploads some rows of a large table, and judges on all the others. One thread each."""

import argparse
from pathlib import Path
from typing import get_args

from threadpoolctl import threadpool_limits

from benchmarks.fairness import parts
from benchmarks.fairness.populations import Draw, population
from gmooar.tabular.objective_specs.fairness import Criterion

_DRAWS = {"fronts": 10, "vectors": 5}
_TABLES = ("Adult", "census", "mortgages", "census, five groups")


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("part", choices=_DRAWS)
    options.add_argument(
        "data", type=Path, help="holds acs/public-coverage.parquet and hmda/hmda_train_preprocessed.zip"
    )
    options.add_argument("--tables", nargs="+", choices=_TABLES, default=_TABLES[:3])
    options.add_argument("--criteria", nargs="+", choices=get_args(Criterion), default=["demographic_parity"])
    options.add_argument("--draws", type=int, help=f"by default {_DRAWS}")
    options.add_argument("--first-seed", type=int, default=0, help="the defaults were tuned on seeds from 100")
    options.add_argument("--rows", type=int, default=20_000)
    given = options.parse_args()
    seeds = range(given.first_seed, given.first_seed + (given.draws or _DRAWS[given.part]))
    populations = {name: population(name, given.data) for name in given.tables}
    draws: parts.Draws = {name: [Draw(own, seed, given.rows) for seed in seeds] for name, own in populations.items()}
    with threadpool_limits(1):
        if given.part == "fronts":
            parts.fronts(draws, given.criteria)
        else:
            getattr(parts, given.part)(draws)


if __name__ == "__main__":
    main()

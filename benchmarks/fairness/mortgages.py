"""A lender's policy: three gaps at once, while 85% of the loans are approved."""

from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch
from threadpoolctl import threadpool_limits

from benchmarks.common import measure_cpu, print_head, print_row
from benchmarks.fairness.draws import (
    average_by_group,
    build_parser,
    draw_rows,
    fit_table,
    format_range,
    list_curve,
    list_seeds,
    make_gap,
    predict_all,
)

ROWS = 30_000
_LOAN_INPUTS = ["term_360", "conforming", "debt_to_income_ratio_missing"]


def main(data: Path, seeds: range, use: str = "estimated") -> None:
    raw = pd.read_csv(data / "hmda/hmda_train_preprocessed.zip")
    loans = raw[["high_priced", "hispanic", "female", *_LOAN_INPUTS, *raw.filter(like="_std")]]
    loans = loans.assign(race=pd.Series("Black", raw.index).where(raw["black"] == 1).mask(raw["white"] == 1, "white"))
    groups = ["race", "hispanic", "female"]
    task = {"name": "y", "type": "classification", "column": "high_priced", "favourable": 0, "selection_rate": 0.85}
    columns = ["Approved", "Best lowest ratio", "Answers at 0.9", "Their lowest ratio", "Their high-priced share"]
    print_head("`group_use`", *columns, "Most accurate's", "Seconds")
    volumes, best, answers, accurate, seconds = [], [], [], [], []
    for seed in seeds:
        uploaded, others = draw_rows(loans, ROWS, seed)
        model, spent = measure_cpu(partial(fit_table, uploaded, [task, *map(make_gap, groups)], seed, group_use=use))
        at_least = {f"{name}.ratio": 0.9 for name in groups}
        chosen = model.select(maximize="y.accuracy", at_least=at_least, confidence=0)
        approved = predict_all(model, [*list_curve(model), chosen.point.preference], others) == 0
        rates = [average_by_group(approved, others[name]) for name in groups]
        lowest = np.min([own.min(axis=0) / own.max(axis=0) for own in rates], axis=0)
        priced = [100 * others["high_priced"][approved[index]].mean() for index in (0, -1)]
        volumes.extend(100 * approved.mean(axis=1))
        best.append(lowest.max())
        accurate.append(priced[0])
        seconds.append(spent)
        if chosen.feasible:
            answers.append((lowest[-1], priced[1]))
    chosen_ratios, chosen_shares = np.reshape(answers, (-1, 2)).T
    cells = [f"{np.min(volumes):.1f} to {np.max(volumes):.1f}%", format_range(best, 3), len(answers)]
    cells += [format_range(chosen_ratios, 3), format_range(chosen_shares, 2), f"{np.mean(accurate):.2f}"]
    print_row([f"`{use}`", *cells, f"{np.median(seconds):.1f}"])


if __name__ == "__main__":
    options = build_parser(__doc__, 10, "hmda/hmda_train_preprocessed.zip")
    options.add_argument("--group-use", choices=["estimated", "none"], default="estimated")
    given = options.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        main(given.data, list_seeds(given), given.group_use)

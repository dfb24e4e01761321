"""How often a limit that is certified with default settings holds on the rows that were not uploaded."""

from pathlib import Path
from typing import NamedTuple, get_args

import numpy as np
import pandas as pd
from threadpoolctl import threadpool_limits

from benchmarks.common import print_head, print_row, train
from benchmarks.fairness.draws import build_parser, list_seeds, load_adult, predict_all
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.writing import to_parquet
from gmooar.tabular.spec import GroupUse

_JUDGED_ROWS = 40_000


class Case(NamedTuple):
    """A population with the columns `good`, its groups and its inputs, and the limit on each gap."""

    people: pd.DataFrame
    limits: dict[str, float]
    group_use: str = "estimated"


class Outcome(NamedTuple):
    """One draw's answer, judged on other rows."""

    answered: bool
    broken: bool
    accuracy: float


def load_case(name: str, data: Path) -> Case:
    if name.startswith("Adult"):
        frame = load_adult()
        people = frame.drop(columns="income").assign(good=(frame["income"] == ">50K").astype(int))
        if name == "Adult":
            return Case(people, {"sex": 0.05})
        race, older = people["race"].astype(str), np.where(people["age"] >= 40, "yes", "no")
        people = people.drop(columns="age").assign(race=race.where(race.isin(["White", "Black"])), older=older)
        return Case(people, {"sex": 0.1, "race": 0.1, "older": 0.1})
    frame = pd.read_parquet(data / "acs/public-coverage.parquet")
    people = frame[frame["RAC1P"].isin([0, 1])].rename(columns={"PUBCOV": "good", "RAC1P": "race"})
    return Case(people, {"race": 0.05})


def run_draw(case: Case, rows: int, seed: int) -> list[Outcome]:
    """Train on one draw, and judge the most accurate model within the limits: by default, and as measured."""
    order = np.random.default_rng(seed).permutation(len(case.people))
    uploaded, others = case.people.iloc[order[:rows]], case.people.iloc[order[rows:][:_JUDGED_ROWS]]
    objectives = [{"name": "y", "type": "classification", "column": "good", "favourable": 1}]
    objectives += [{"name": name, "type": "fairness", "of": "y", "groups": [name]} for name in case.limits]
    problem = {"kind": "table", "dataset": "upload", "objectives": objectives, "group_use": case.group_use}
    model, _ = train({"problem": problem, "seed": seed}, read_table(to_parquet(uploaded), ReadOptions()))

    at_most = {f"{name}.gap": limit for name, limit in case.limits.items()}
    selections = [model.select(maximize="y.accuracy", at_most=at_most, confidence=level) for level in (None, 0)]
    decisions = predict_all(model, [selection.point.preference for selection in selections], others)
    outcomes = []
    for selection, decided in zip(selections, decisions, strict=True):
        selected = pd.Series(decided, others.index)
        gaps = {name: np.ptp(selected.groupby(others[name], observed=True).mean()) for name in case.limits}
        broken = any(gaps[name] > limit for name, limit in case.limits.items())
        outcomes.append(Outcome(selection.feasible, broken, (selected == others["good"]).mean()))
    return outcomes


def _summarize(outcomes: list[Outcome]) -> list[object]:
    answers = [outcome for outcome in outcomes if outcome.answered]
    accuracy = f"{100 * np.mean([answer.accuracy for answer in answers]):.2f}" if answers else "none"
    return [len(answers), sum(answer.broken for answer in answers), accuracy]


def main(cases: dict[str, Case], rows: int, seeds: range) -> None:
    columns = ["Answered", "Of which broken", "Accuracy"]
    print_head("Table", "Draws", *columns, *(f"{column}, as measured" for column in columns))
    for name, case in cases.items():
        by_default, as_measured = map(list, zip(*(run_draw(case, rows, seed) for seed in seeds), strict=True))
        print_row([name, len(seeds), *_summarize(by_default), *_summarize(as_measured)])


if __name__ == "__main__":
    names = ("Adult", "census", "Adult, three gaps")
    options = build_parser(__doc__, 40, "acs/public-coverage.parquet")
    options.add_argument("--tables", nargs="+", choices=names, default=names)
    options.add_argument("--group-use", choices=get_args(GroupUse), default="estimated")
    options.add_argument("--rows", type=int, default=2_000)
    given = options.parse_args()
    loaded = {name: load_case(name, given.data)._replace(group_use=given.group_use) for name in given.tables}
    with threadpool_limits(1):
        main(loaded, given.rows, list_seeds(given))

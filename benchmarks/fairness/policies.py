"""Default settings under a real policy: several gaps at a fixed volume, an existing score, and regressions.

A draw uploads some rows of a table, and the others judge. The part `score` needs `pip install lightgbm oxonfair`.
"""

import argparse
import importlib
import math
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import torch
from scipy import stats
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

import gmooar
from benchmarks.common import measure_cpu, print_head, print_row
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.writing import to_parquet
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import load_built_in_design
from gmooar.tabular.preprocessing.design import build_design

GAPS = (0.01, 0.03, 0.05, 0.1, 1)
MORTGAGE_ROWS, SCORE_ROWS = 30_000, 12_000
_LOAN_INPUTS = ["term_360", "conforming", "debt_to_income_ratio_missing"]


def _load_adult() -> pd.DataFrame:
    return load_built_in_design(AdultSpec()).table.frame.reset_index(drop=True)


def _draw(people: pd.DataFrame, rows: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    shuffled = people.iloc[np.random.default_rng(seed).permutation(len(people))].reset_index(drop=True)
    return shuffled[:rows], shuffled[rows:]


def _make_gap(column: str, **more: Any) -> dict[str, Any]:
    return {"name": column, "type": "fairness", "of": "y", "groups": [column], **more}


def _fit(rows: pd.DataFrame, objectives: list[dict[str, Any]], seed: int, **problem: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return gmooar.fit(gmooar.TableProblem(rows, objectives, **problem), seed=seed, progress=False)


def _run(model: Any, preferences: Sequence[Sequence[float]], rows: pd.DataFrame) -> np.ndarray:
    """Each solution's class or number for each row. `predict` would read the rows anew for each."""
    table, conditioned = model.problem, model.conditioned
    task, vectors = table.tasks[0], conditioned.vectors(preferences)
    parts = []
    for inputs in table.encode(rows).split(8_192):
        outputs = table.outputs(conditioned.network, vectors, inputs)
        parts.append(task.decisions(outputs).byte() if task.decides else task.scores(outputs)[..., 0])
    return torch.cat(parts, dim=1).numpy()


def _average_by_group(values: np.ndarray, groups: pd.Series) -> np.ndarray:
    """Turn `values`, shape (solutions, rows), into means of shape (groups, solutions). Blank groups are left out."""
    return np.stack([values[:, (groups == name).to_numpy()].mean(axis=1) for name in groups.dropna().unique()])


def _list_curve(model: Any) -> list[list[float]]:
    return [point.preference for point in model.summary.curve]


def measure_mortgages(data: Path, seeds: range, use: str = "estimated") -> None:
    raw = pd.read_csv(data / "hmda/hmda_train_preprocessed.zip")
    loans = raw[["high_priced", "hispanic", "female", *_LOAN_INPUTS, *raw.filter(like="_std")]]
    loans = loans.assign(race=pd.Series("Black", raw.index).where(raw["black"] == 1).mask(raw["white"] == 1, "white"))
    groups = ["race", "hispanic", "female"]
    task = {"name": "y", "type": "classification", "column": "high_priced", "favourable": 0, "selection_rate": 0.85}
    columns = ["Approved", "Best lowest ratio", "Answers at 0.9", "Their lowest ratio", "Their high-priced share"]
    print_head("`group_use`", *columns, "Most accurate's", "Seconds")
    volumes, best, answers, accurate, seconds = [], [], [], [], []
    for seed in seeds:
        uploaded, others = _draw(loans, MORTGAGE_ROWS, seed)
        model, spent = measure_cpu(partial(_fit, uploaded, [task, *map(_make_gap, groups)], seed, group_use=use))
        at_least = {f"{name}.ratio": 0.9 for name in groups}
        chosen = model.select(maximize="y.accuracy", at_least=at_least, confidence=0)
        approved = _run(model, [*_list_curve(model), chosen.point.preference], others) == 0
        rates = [_average_by_group(approved, others[name]) for name in groups]
        lowest = np.min([own.min(axis=0) / own.max(axis=0) for own in rates], axis=0)
        priced = [100 * others["high_priced"][approved[index]].mean() for index in (0, -1)]
        volumes.extend(100 * approved.mean(axis=1))
        best.append(lowest.max())
        accurate.append(priced[0])
        seconds.append(spent)
        if chosen.feasible:
            answers.append((lowest[-1], priced[1]))
    chosen_ratios, chosen_shares = np.reshape(answers, (-1, 2)).T
    cells = [f"{np.min(volumes):.1f} to {np.max(volumes):.1f}%", _summarize(best, 3), len(answers)]
    cells += [_summarize(chosen_ratios, 3), _summarize(chosen_shares, 2), f"{np.mean(accurate):.2f}"]
    print_row([f"`{use}`", *cells, f"{np.median(seconds):.1f}"])


def _summarize(values: Any, digits: int) -> str:
    if not len(values):
        return "none"
    return f"{np.mean(values):.{digits}f} ({np.min(values):.{digits}f} to {np.max(values):.{digits}f})"


def _find_best_accuracies(selected: np.ndarray, others: pd.DataFrame) -> list[float]:
    accuracies = (selected == others["good"].to_numpy()).mean(axis=1)
    gaps = np.ptp(_average_by_group(selected, others["sex"]), axis=0)
    return [100 * accuracies[gaps <= gap].max() if gaps.min() <= gap else np.nan for gap in GAPS]


class _ScoreColumn:
    """An existing score, as OxonFair wants a model."""

    def predict_proba(self, rows: pd.DataFrame) -> np.ndarray:
        return np.column_stack([1 - rows["score"], rows["score"]])


class _GroupModel:
    """LightGBM's estimate of the group, from the same columns that we get."""

    def __init__(self, trees: Any) -> None:
        self._trees, self._last = trees, (None, np.zeros(0))

    def predict_proba(self, rows: Any) -> np.ndarray:
        if self._last[0] is not rows:  # judging asks once for each point of the front
            self._last = rows, self._trees.predict_proba(rows)
        return self._last[1]


def _fit_oxonfair(rows: pd.DataFrame, use: str, search: bool | str) -> Any:
    """Fit the group's model on half of the rows, and the thresholds on the other half. Known groups get all rows."""
    oxonfair, lightgbm = importlib.import_module("oxonfair"), importlib.import_module("lightgbm")
    inputs, sex = rows.drop(columns=["good", "sex"]), rows["sex"].cat.codes.to_numpy()
    start, options = 0, {}
    if use == "estimated":
        start = len(rows) // 2
        trees = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(inputs[:start], sex[:start])
        options = {"inferred_groups": _GroupModel(trees)}
    validation = oxonfair.DataDict(rows["good"][start:], inputs[start:], sex[start:])
    fair = oxonfair.FairPredictor(_ScoreColumn(), validation, use_fast=search, **options)
    return fair.fit(oxonfair.group_metrics.accuracy, oxonfair.group_metrics.demographic_parity, 0.01)


def _run_oxonfair(fair: Any, rows: pd.DataFrame) -> np.ndarray:
    data = {"data": rows.drop(columns=["good", "sex"]), "groups": rows["sex"].cat.codes.to_numpy(), "target": None}
    selected = []
    for thresholds in np.moveaxis(fair.frontier_thresholds(), -1, 0):
        fair.set_threshold(thresholds)
        selected.append(fair.predict(data))
    return np.stack(selected)


def measure_score(data: Path, seeds: range) -> None:
    """LightGBM learns from 12,000 rows of Adult, and both sides get 12,000 others with its score."""
    lightgbm, adult = importlib.import_module("lightgbm"), _load_adult()
    people = adult.drop(columns="income").assign(good=(adult["income"] == ">50K").astype(int))
    task = {"name": "y", "type": "classification", "column": "good", "favourable": 1, "score_column": "score"}
    searches: dict[str, bool | str] = {"OxonFair": True, "OxonFair, `hybrid`": "hybrid"}
    print_head("Groups", "Method", *(f"Accuracy at {gap}" for gap in GAPS[:-1]), "At any", "Seconds")
    for use in ("estimated", "known"):
        results: dict[str, list[list[float]]] = {}
        for seed in seeds:
            earlier, later = _draw(people, SCORE_ROWS, seed)
            inputs = people.columns.drop(["good", "sex"])
            trees = lightgbm.LGBMClassifier(verbose=-1, n_jobs=1).fit(earlier[inputs], earlier["good"])
            later = later.assign(score=trees.predict_proba(later[inputs])[:, 1])
            uploaded, others = later[:SCORE_ROWS], later[SCORE_ROWS:]
            model, seconds = measure_cpu(partial(_fit, uploaded, [task, _make_gap("sex")], seed, group_use=use))
            selected = _run(model, _list_curve(model), others)
            results.setdefault("gmooar", []).append([*_find_best_accuracies(selected, others), seconds])
            for name, search in searches.items():
                if use == "estimated" or search is True:  # with known groups, the fast search is exact
                    fair, seconds = measure_cpu(partial(_fit_oxonfair, uploaded, use, search))
                    accuracies = _find_best_accuracies(_run_oxonfair(fair, others), others)
                    results.setdefault(name, []).append([*accuracies, seconds])
        for name, draws in results.items():
            *columns, times = np.array(draws).T
            print_row([f"`{use}`", name, *map(_format_reached, columns), f"{np.median(times):.2f}"])


def _format_reached(accuracies: np.ndarray) -> str:
    reached = accuracies[~np.isnan(accuracies)]
    if not len(reached):
        return "none"
    return f"{reached.mean():.2f}" + ("" if len(reached) == len(accuracies) else f" ({len(reached)} draws)")


class _Regression(NamedTuple):
    people: pd.DataFrame
    target: str
    gap: dict[str, Any]
    rows: int
    split: dict[str, float] = {}


def _list_regressions(data: Path) -> dict[str, _Regression]:
    adult = _load_adult()
    credit = pd.read_csv(data / "default/data.csv.gz").drop(columns="ID")
    credit = credit.rename(columns={"X1": "limit", "X2": "sex", "X5": "age"})
    columns = ["sex", "age", "race", "juv_fel_count", "juv_misd_count", "juv_other_count", "priors_count"]
    compas = pd.read_csv(next((data / "compas").glob("*.csv*")))[[*columns, "c_charge_degree", "decile_score"]]
    by_age = _make_gap("age", bands={"age": [25, 60]})
    return {
        "Adult's hours by sex": _Regression(adult, "hours-per-week", _make_gap("sex"), 20_000),
        "Adult's hours by race": _Regression(adult, "hours-per-week", _make_gap("race"), 4_000),
        "Adult's hours by age": _Regression(adult, "hours-per-week", by_age, 3_000, {"validation": 0.3}),
        "COMPAS's score by race": _Regression(compas, "decile_score", _make_gap("race"), 3_000),
        "COMPAS's priors by sex": _Regression(compas, "priors_count", _make_gap("sex"), 3_000, {"validation": 0.2}),
        "Credit limit by age": _Regression(credit, "limit", by_age, 12_000),
        "Credit limit by sex": _Regression(credit, "limit", _make_gap("sex"), 3_000),
    }


def _judge_regression(case: _Regression, seed: int) -> list[float]:
    """Return the RMSE at both ends over the trees', the first gap, the last, and the last one's sampling error."""
    uploaded, others = _draw(case.people, case.rows, seed)
    task = {"name": "y", "type": "regression", "column": case.target}
    model = _fit(uploaded, [task, case.gap], seed, split=case.split)
    predictions = _run(model, [[1, 0], [0, 1]], others)

    column, table = case.gap["name"], read_table(to_parquet(uploaded), ReadOptions())
    splits = build_design(model.spec.problem, table).splits
    rows = np.append(splits["train"], splits["validation"]) if model.problem.is_cross_fitted else splits["train"]
    inputs = pd.concat([uploaded.iloc[rows], others]).drop(columns=[case.target, column])
    inputs = inputs.astype(dict.fromkeys(inputs.select_dtypes(exclude="number"), "category"))
    trees = HistGradientBoostingRegressor(early_stopping=True, random_state=seed)
    rival = trees.fit(inputs[: len(rows)], uploaded[case.target].iloc[rows]).predict(inputs[len(rows) :])
    *ours, theirs = np.sqrt(((np.vstack([predictions, rival]) - others[case.target].to_numpy()) ** 2).mean(axis=1))

    cuts = case.gap.get("bands", {}).get(column)
    groups = others[column] if cuts is None else pd.Series(np.digitize(others[column], cuts))
    means = _average_by_group(predictions, groups)
    # Both the rows that the gap was closed on and those that judge it are samples.
    shares = groups.value_counts(normalize=True)[groups.unique()].to_numpy()[
        [means[:, 1].argmin(), means[:, 1].argmax()]
    ]
    errors = stats.norm.isf(0.025 / math.comb(len(means), 2))  # 95%, over all pairs of groups
    error = errors * predictions[1].std() * np.sqrt((1 / shares).sum() * (1 / len(rows) + 1 / len(others)))
    return [*(np.array(ours) / theirs), *np.ptp(means, axis=0), error]


def measure_regressions(data: Path, seeds: range) -> None:
    columns = ["RMSE over the trees'", "At the fair end", "First gap", "Last gap", "Under a fifth", "Or within error"]
    print_head("Regression", "Rows", *columns)
    for name, case in _list_regressions(data).items():
        accurate, fair, first, last, error = np.array([_judge_regression(case, seed) for seed in seeds]).T
        closed = last < first / 5
        gaps = [f"{np.mean(each):,.{2 if first.mean() < 100 else 0}f}" for each in (first, last)]
        cells = [_summarize(accurate, 3), f"{fair.mean():.3f}", *gaps, closed.sum(), (closed | (last < error)).sum()]
        print_row([name, f"{case.rows:,}", *cells])


def main() -> None:
    parts: dict[str, Callable[[Path, range], None]] = {
        "mortgages": measure_mortgages,
        "mortgages-none": partial(measure_mortgages, use="none"),
        "score": measure_score,
        "regressions": measure_regressions,
    }
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("part", choices=parts)
    options.add_argument("data", type=Path, help="holds hmda/, compas/ and default/")
    options.add_argument("--draws", type=int, default=10)
    options.add_argument("--first-seed", type=int, default=0, help="the defaults were tuned on seeds from 100")
    given = options.parse_args()
    torch.set_num_threads(1)
    with threadpool_limits(1):
        parts[given.part](given.data, range(given.first_seed, given.first_seed + given.draws))


if __name__ == "__main__":
    main()

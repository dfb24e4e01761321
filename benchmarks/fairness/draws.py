"""What the fairness benchmarks share. A draw uploads some rows of a large table, and the other rows judge."""

import argparse
import warnings
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

import gmooar
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import load_built_in_design


def build_parser(description: str | None, draws: int, data: str | None = None) -> argparse.ArgumentParser:
    """Return a parser of the number of `draws`, and of a folder that holds the files named in `data`."""
    options = argparse.ArgumentParser(description=description)
    if data:
        options.add_argument("data", type=Path, help=f"a folder that holds {data}")
    options.add_argument("--draws", type=int, default=draws)
    options.add_argument("--first-seed", type=int, default=0, help="the defaults were tuned on seeds from 100")
    return options


def list_seeds(given: argparse.Namespace) -> range:
    return range(given.first_seed, given.first_seed + given.draws)


def load_adult() -> pd.DataFrame:
    return load_built_in_design(AdultSpec()).table.frame.reset_index(drop=True)


def draw_rows(people: pd.DataFrame, rows: int, seed: int) -> tuple[pd.DataFrame, pd.DataFrame]:
    shuffled = people.iloc[np.random.default_rng(seed).permutation(len(people))].reset_index(drop=True)
    return shuffled[:rows], shuffled[rows:]


def make_gap(column: str, **more: Any) -> dict[str, Any]:
    return {"name": column, "type": "fairness", "of": "y", "groups": [column], **more}


def fit_table(rows: pd.DataFrame, objectives: list[dict[str, Any]], seed: int, **problem: Any) -> Any:
    with warnings.catch_warnings(action="ignore"):
        return gmooar.fit(gmooar.TableProblem(rows, objectives, **problem), seed=seed, progress=False)


def predict_all(model: Any, preferences: Sequence[Sequence[float]], rows: pd.DataFrame) -> np.ndarray:
    """Each solution's class or number for each row. `predict` would read the rows anew for each."""
    table, conditioned = model.problem, model.conditioned
    task, vectors = table.tasks[0], conditioned.vectors(preferences)
    parts = []
    for inputs in table.encode(rows).split(8_192):
        outputs = table.outputs(conditioned.network, vectors, inputs)
        parts.append(task.decisions(outputs).byte() if task.decides else task.scores(outputs)[..., 0])
    return torch.cat(parts, dim=1).numpy()


def average_by_group(values: np.ndarray, groups: pd.Series) -> np.ndarray:
    """Turn `values`, shape (solutions, rows), into means of shape (groups, solutions). Blank groups are left out."""
    return np.stack([values[:, (groups == name).to_numpy()].mean(axis=1) for name in groups.dropna().unique()])


def list_curve(model: Any) -> list[list[float]]:
    return [point.preference for point in model.summary.curve]


def format_range(values: Any, digits: int) -> str:
    """Format the mean, with the least and the most in brackets."""
    if not len(values):
        return "none"
    return f"{np.mean(values):.{digits}f} ({np.min(values):.{digits}f} to {np.max(values):.{digits}f})"

"""Large tables that stand for a population. A draw uploads some of its rows, and the others tell the truth."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.fairness.draws import load_adult
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.io.table import Table
from gmooar.io.writing import to_parquet
from gmooar.tabular.spec import TableSpec

_DEMOGRAPHICS = [
    "asian",
    "white",
    "amind",
    "hipac",
    "hispanic",
    "non_hispanic",
    "male",
    "female",
    "agegte62",
    "agelt62",
]


@dataclass(frozen=True)
class Population:
    inputs: pd.DataFrame
    good: np.ndarray
    """Whether each row has the favourable label."""
    groups: np.ndarray
    """Numbered from 0."""
    threshold: float = 0.5

    def spec(self, criterion: str, **split: Any) -> TableSpec:
        task: dict[str, Any] = {"name": "y", "type": "classification", "column": "good", "favourable": 1}
        if self.threshold != 0.5:  # which, if it were given, would free the volume
            task["threshold"] = self.threshold
        fairness = {"name": "fair", "type": "fairness", "of": "y", "groups": ["group"], "criterion": criterion}
        return TableSpec.model_validate({"dataset": "upload", "objectives": [task, fairness], "split": split})

    @property
    def aim(self) -> str:
        return "y.accuracy" if self.threshold == 0.5 else "y.balanced_accuracy"

    def accuracies(self, selected: np.ndarray, rows: np.ndarray) -> np.ndarray:
        """`selected` has shape (models, rows). Balanced, where the threshold is not a half."""
        good = self.good[rows]
        if self.threshold == 0.5:
            return (selected == good).mean(axis=1)
        return (selected[:, good].mean(axis=1) + 1 - selected[:, ~good].mean(axis=1)) / 2

    def compared(self, criterion: str, rows: np.ndarray) -> list[list[np.ndarray]]:
        """For each rate that the criterion compares, each group's rows."""
        good = self.good[rows]
        among = {"demographic_parity": [True], "equal_opportunity": [good], "equalized_odds": [~good, good]}[criterion]
        return [[(self.groups[rows] == group) & some for group in range(self.groups.max() + 1)] for some in among]

    def gaps(self, selected: np.ndarray, rows: np.ndarray, criterion: str) -> np.ndarray:
        rates = [[selected[:, own].mean(axis=1) for own in rate] for rate in self.compared(criterion, rows)]
        return np.ptp(rates, axis=1).max(axis=0)


@dataclass(frozen=True)
class Draw:
    population: Population
    seed: int
    size: int

    @cached_property
    def _order(self) -> np.ndarray:
        return np.random.default_rng(self.seed).permutation(len(self.population.good))

    @property
    def uploaded(self) -> np.ndarray:
        return self._order[: self.size]

    @property
    def others(self) -> np.ndarray:
        return self._order[self.size :]

    @cached_property
    def table(self) -> Table:
        population = self.population
        frame = population.inputs.assign(good=population.good.astype(int), group=population.groups)
        return read_table(to_parquet(frame.iloc[self.uploaded]), ReadOptions())


def _population(frame: pd.DataFrame, label: str, good: object, group: str, threshold: float = 0.5) -> Population:
    inputs, groups = frame.drop(columns=[label, group]).reset_index(drop=True), pd.factorize(frame[group], sort=True)[0]
    return Population(inputs, (frame[label] == good).to_numpy(), groups, threshold)


def population(name: str, data: Path) -> Population:
    if name == "Adult":
        return _population(load_adult(), "income", ">50K", "sex")
    if name == "mortgages":
        loans = pd.read_csv(data / "hmda/hmda_train_preprocessed.zip").dropna(subset="black")
        return _population(loans.drop(columns=["row_id", *_DEMOGRAPHICS]), "high_priced", 0, "black", threshold=0.9)
    people = pd.read_parquet(data / "acs/public-coverage.parquet")
    codes = {"census": [0, 1], "census, five groups": [0, 1, 5, 7, 8]}[name]
    return _population(people[people["RAC1P"].isin(codes)], "PUBCOV", 1, "RAC1P")

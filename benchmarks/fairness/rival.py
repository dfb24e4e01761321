"""Post-processing that is blind to the group: boosted trees for the label and the group, and a shifted threshold.

With two groups and one rate, it sweeps its one multiplier. With more, it is given our own search for them. Either way
it goes on until the gap has reversed on the very rows that judge it, which no real user could arrange.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.fairness.populations import Population
from gmooar.tabular.postprocessing.multiplier_path import GapCloser

POINTS = 95


class PostProcessing:
    def __init__(self, population: Population, criterion: str, rows: np.ndarray, seed: int) -> None:
        self._population, self._criterion, self._rows = population, criterion, rows
        inputs, good, groups = population.inputs.iloc[rows], population.good[rows], population.groups[rows]
        self._label = HistGradientBoostingClassifier(random_state=seed).fit(inputs, good)
        among = {"demographic_parity": [good | True], "equal_opportunity": [good], "equalized_odds": [~good, good]}
        self._groups = [
            HistGradientBoostingClassifier(random_state=seed).fit(inputs[some], groups[some])
            for some in among[criterion]
        ]

    def _beliefs(self, inputs: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
        """Each row's benefit, and its chance of counting towards each group's rates."""
        good = self._label.predict_proba(inputs)[:, 1:]
        labels = {"demographic_parity": [1], "equal_opportunity": [good], "equalized_odds": [1 - good, good]}
        chances = [
            label * trees.predict_proba(inputs)
            for label, trees in zip(labels[self._criterion], self._groups, strict=True)
        ]
        return good[:, 0] - self._population.threshold, np.stack(chances, axis=2)

    def front(self, rows: np.ndarray) -> np.ndarray:
        """Whether each of its models selects each of `rows`."""
        population = self._population
        benefit, chances = self._beliefs(population.inputs.iloc[rows])
        if chances[0].size == 2:
            path = self._sweep(benefit, chances[..., 0], rows)
        else:
            sets = (
                np.array(population.compared(self._criterion, self._rows)).swapaxes(0, 1).reshape(-1, len(self._rows))
            )
            member = np.where(sets.any(axis=0), sets.argmax(axis=0), -1)
            closer = GapCloser(*self._beliefs(population.inputs.iloc[self._rows]), member)
            knots = closer.solve(24, errors_past=100, most_past=0.06).multipliers.reshape(-1, chances[0].size)
            places = np.interp(np.arange(POINTS), [0, 0.8 * POINTS, POINTS - 1], [0, len(knots) - 2, len(knots) - 1])
            path = np.stack([np.interp(places, range(len(knots)), column) for column in knots.T], axis=1)
        return benefit > path @ chances.reshape(len(rows), -1).T

    def _sweep(self, benefit: np.ndarray, chances: np.ndarray, rows: np.ndarray) -> np.ndarray:
        ((first, second),) = self._population.compared(self._criterion, rows)
        direction = np.array([1, -1]) / chances.mean(axis=0)

        def difference(multiplier: float) -> float:
            selected = benefit > chances @ (multiplier * direction)
            return selected[first].mean() - selected[second].mean()

        end = 1e-4 * np.sign(difference(0))
        while end * difference(end) > 0 and abs(end) < 100:
            end *= 1.05
        return np.linspace(0, end, POINTS)[:, None] * direction

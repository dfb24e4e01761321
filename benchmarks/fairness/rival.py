"""Post-processing that is blind to the group: boosted trees for the label and the group, and a shifted threshold.

With two groups and one rate, it sweeps its one multiplier. With more, it is given our own search for them. Either way
it goes on until the gap has reversed on the very rows that judge it, which no real user could arrange.
"""

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

from benchmarks.fairness.populations import Population
from gmooar.tabular.postprocessing.responses import Threshold
from gmooar.tabular.postprocessing.solver import Rates, solve_multipliers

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
        benefit, chances = self._beliefs(self._population.inputs.iloc[rows])
        path = self._sweep(benefit, chances[..., 0], rows) if chances[0].size == 2 else self._solve()
        return benefit > path @ chances.reshape(len(rows), -1).T

    def _solve(self) -> np.ndarray:
        """Multipliers that close the gap on the training rows in even steps, and then grow by half."""
        benefit, chances = self._beliefs(self._population.inputs.iloc[self._rows])
        count, groups, compared = chances.shape
        sets = np.array(self._population.compared(self._criterion, self._rows)).T.reshape(count, -1)
        shares, blocks = sets.mean(axis=0), np.tile(np.arange(compared), groups)
        expected = chances.reshape(count, -1) / shares
        rates = Rates((sets / sets.sum(axis=0))[None], expected[None], blocks, np.full(count, 1 / count))
        widest = np.ptp(rates.measure((benefit > 0)[None, None]).reshape(groups, compared), axis=0).max()
        radii = np.linspace(widest / 2, 0, POINTS * 4 // 5)[:, None, None] * np.ones(len(blocks))
        path = solve_multipliers(Threshold(), benefit[None, None], rates, 0 * radii, radii, steps=20)[:, 0] / shares
        return np.concatenate([path, np.linspace(1, 1.5, POINTS - len(path) + 1)[1:, None] * path[-1]])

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

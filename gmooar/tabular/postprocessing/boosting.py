"""Fits the trees whose logit a network's is averaged with. They follow steps and spikes that it would smooth over."""

import math
from typing import Any

import numpy as np
import torch
from pydantic import Field

from gmooar.schema.base import Spec
from gmooar.tabular.postprocessing.trees import MISSING, MOST_LEAVES, Forest, Tree
from gmooar.tabular.preprocessing.binning import tree_cuts
from gmooar.tabular.preprocessing.encoding import Encoding


class Boosting(Spec):
    share: float = Field(ge=0, le=1)
    """Of the averaged logit."""
    trees: int = Field(ge=1, le=1000)
    leaves: int = Field(ge=2, le=MOST_LEAVES)
    depth: int
    learning_rate: float
    rows_a_leaf: int
    l2: float
    columns_a_split: float
    rows_a_category: int
    """A rarer one is ranked as an unknown one is, or its rank would give its rows' labels away."""
    most_cells: int

    def fit(
        self, encoding: Encoding, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None = None
    ) -> Forest:
        """`inputs` are encoded rows in random order, and `labels` are 0 or 1."""
        from sklearn.ensemble import HistGradientBoostingClassifier
        from threadpoolctl import threadpool_limits

        rows = self.most_cells // inputs.shape[1]
        values, labels = np.nan_to_num(inputs[:rows].astype(float), nan=MISSING), labels[:rows]
        weights = None if weights is None else weights[:rows]
        cuts = {}
        if encoding.rows_a_value is not None:  # scikit-learn's own thresholds lie on or between single rows' values
            for column in range(len(encoding.numbers)):
                cuts[column] = tree_cuts(inputs[:rows, column], encoding.rows_a_value)
                values[:, column] = cuts[column].searchsorted(values[:, column])
        ranks = []
        for column, category in enumerate(encoding.categories, len(encoding.numbers)):
            codes = values[:, column].astype(int)
            ranks.append(self._ranks(codes, labels, weights, len(category.keys) + 1))
            values[:, column] = ranks[-1][codes]
        listed = [own.tolist() for own in ranks]
        if labels.min() == labels.max():  # scikit-learn would call its one class the first
            leaf = (2 * float(labels[0]) - 1) * math.log(2 * len(labels) + 1)
            return Forest(start=0, trees=[Tree(splits=[], leaves=[leaf])], ranks=listed)
        booster = HistGradientBoostingClassifier(
            max_iter=self.trees,
            max_leaf_nodes=self.leaves,
            max_depth=self.depth,
            learning_rate=self.learning_rate,
            min_samples_leaf=self.rows_a_leaf,
            l2_regularization=self.l2,
            max_features=self.columns_a_split,
            early_stopping=False,
            random_state=0,
        )
        with threadpool_limits(torch.get_num_threads(), "openmp"):
            booster.fit(values, labels, weights)
        # scikit-learn has no public way to read these trees. A test holds ours to its own predictions.
        trees = [_tree(predictor.nodes, cuts) for (predictor,) in booster._predictors]
        return Forest(start=booster._baseline_prediction.item(), trees=trees, ranks=listed)

    def _ranks(self, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, count: int) -> np.ndarray:
        """Each category's share of the label, drawn towards the overall one."""
        sizes, usual = np.bincount(codes, weights, count), np.average(labels, weights=weights)
        hits = np.bincount(codes, labels if weights is None else labels * weights, count)
        shares = (hits + self.rows_a_category * usual) / (sizes + self.rows_a_category)
        return np.where(np.bincount(codes, minlength=count) >= self.rows_a_category, shares, usual).astype(np.float32)


def _tree(nodes: np.ndarray, cuts: dict[int, np.ndarray]) -> Tree:
    """A column in `cuts` was given to the trees as the number of those that lie below each value."""
    listed: list[Any] = nodes[["is_leaf", "value", "feature_idx", "num_threshold", "left", "right"]].tolist()
    splits: list[tuple[int, float, int]] = []
    leaves: list[float] = []

    def leaves_under(node: int) -> int:
        is_leaf, value, column, threshold, left, right = listed[node]
        if is_leaf:
            leaves.append(value)
            return 1 << len(leaves) - 1
        on_left = leaves_under(left)
        if column in cuts:
            threshold = float(cuts[column][int(threshold)])
        rounded = np.float32(threshold)  # downwards, so that float32 values fall on the same side of it
        splits.append(
            (column, float(np.nextafter(rounded, -np.inf) if float(rounded) > threshold else rounded), on_left)
        )
        return on_left | leaves_under(right)

    leaves_under(0)
    return Tree(splits=splits, leaves=leaves)

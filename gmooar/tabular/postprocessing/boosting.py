"""Fits the trees whose logit is averaged with a network's. They follow steps and spikes that it would smooth over."""

import math
from typing import Any

import numpy as np
import torch

from gmooar.tabular.postprocessing.trees import MISSING, Forest, Tree
from gmooar.tabular.preprocessing.binning import find_tree_cuts
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.settings import Boosting

_HELD_BACK_SHARE = 0.15
_FEWEST_ROWS_TO_HOLD_BACK = 40


def fit_forest(
    settings: Boosting,
    encoding: Encoding,
    inputs: np.ndarray,
    labels: np.ndarray,
    weights: np.ndarray | None = None,
    loss: str = "log_loss",
    directions: list[int] | None = None,
) -> Forest:
    """Fit boosted trees. They give a logit, a number or a number's logarithm, as the loss has it.

    Args:
        settings: The trees' number, size and regularization.
        encoding: The encoding that made `inputs`.
        inputs: Encoded rows, in random order.
        labels: A number for each row, which is 0 or 1 under the log loss.
        weights: Sample weights, if there are any.
        loss: "log_loss", "squared_error" or "poisson".
        directions: For each column, 1 if the result may only rise with it, -1 if it may only fall, and else 0.
    """
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
    from threadpoolctl import threadpool_limits

    rows = settings.most_cells // inputs.shape[1]
    values, labels = np.nan_to_num(inputs[:rows].astype(float), nan=MISSING), labels[:rows]
    weights = None if weights is None else weights[:rows]
    cuts = {}
    if encoding.rows_a_value is not None:  # scikit-learn's own thresholds lie on or between single rows' values
        for column in range(len(encoding.numbers)):
            cuts[column] = find_tree_cuts(inputs[:rows, column], encoding.rows_a_value)
            values[:, column] = cuts[column].searchsorted(values[:, column])
    ranks = []
    for column, category in enumerate(encoding.categories, len(encoding.numbers)):
        codes = values[:, column].astype(int)
        ranks.append(_rank_categories(settings, codes, labels, weights, len(category.keys) + 1))
        values[:, column] = ranks[-1][codes]
    rank_lists = [column_ranks.tolist() for column_ranks in ranks]
    if labels.min() == labels.max():  # scikit-learn would call its one class the first
        leaf = (2 * float(labels[0]) - 1) * math.log(2 * len(labels) + 1) if loss == "log_loss" else 0
        return Forest(start=0, trees=[Tree(splits=[], leaves=[leaf])], ranks=rank_lists)
    # Under Poisson's loss, the rows that are not held back must keep a positive label.
    stops_early = settings.patience is not None and np.count_nonzero(labels) >= _FEWEST_ROWS_TO_HOLD_BACK
    booster = (HistGradientBoostingClassifier if loss == "log_loss" else HistGradientBoostingRegressor)(
        loss=loss,
        max_iter=settings.trees,
        max_leaf_nodes=settings.leaves,
        max_depth=settings.depth,
        learning_rate=settings.learning_rate,
        min_samples_leaf=settings.rows_a_leaf,
        l2_regularization=settings.l2,
        max_features=settings.columns_a_split,
        monotonic_cst=directions if directions and any(directions) else None,
        early_stopping=stops_early,
        n_iter_no_change=settings.patience or 1,
        validation_fraction=_HELD_BACK_SHARE,
        random_state=0,
    )
    with threadpool_limits(torch.get_num_threads(), "openmp"):
        booster.fit(values, labels, weights)
    # scikit-learn has no public way to read these trees. A test holds ours to its own predictions.
    trees = [_convert_tree(predictor.nodes, cuts) for (predictor,) in booster._predictors]
    return Forest(start=booster._baseline_prediction.item(), trees=trees, ranks=rank_lists)


def _rank_categories(
    settings: Boosting, codes: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, count: int
) -> np.ndarray:
    """Return each category's mean label, shrunk towards the overall mean. A rare category gets the overall mean."""
    sizes, overall = np.bincount(codes, weights, count), np.average(labels, weights=weights)
    hits = np.bincount(codes, labels if weights is None else labels * weights, count)
    shares = (hits + settings.rows_a_category * overall) / (sizes + settings.rows_a_category)
    is_common = np.bincount(codes, minlength=count) >= settings.rows_a_category
    return np.where(is_common, shares, overall).astype(np.float32)


def _convert_tree(nodes: np.ndarray, cuts: dict[int, np.ndarray]) -> Tree:
    """Convert scikit-learn's nodes to a `Tree`.

    A column in `cuts` was fitted as the number of its cuts below each value, so its thresholds are mapped back.
    """
    records: list[Any] = nodes[["is_leaf", "value", "feature_idx", "num_threshold", "left", "right"]].tolist()
    splits: list[tuple[int, float, int]] = []
    leaves: list[float] = []

    def collect(node: int) -> int:
        """Collect the splits and leaves under a node, and return the bit mask of those leaves."""
        is_leaf, value, column, threshold, left, right = records[node]
        if is_leaf:
            leaves.append(value)
            return 1 << (len(leaves) - 1)
        left_leaves = collect(left)
        if column in cuts:
            threshold = float(cuts[column][int(threshold)])
        splits.append((column, _round_down_to_float32(threshold), left_leaves))
        return left_leaves | collect(right)

    collect(0)
    return Tree(splits=splits, leaves=leaves)


def _round_down_to_float32(threshold: float) -> float:
    """Round a threshold down, so that every float32 value stays on the same side of it."""
    rounded = np.float32(threshold)
    return float(np.nextafter(rounded, -np.inf) if float(rounded) > threshold else rounded)

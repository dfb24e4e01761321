"""Challengers: the linear and tree models that a front is compared with, fitted on its own training rows.

They use scikit-learn's defaults.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gmooar.tabular.objectives.base import Task
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.settings import Challengers

_MOST_CODE = 254  # scikit-learn's trees take 255 categories, and the rarest have the highest codes
_LEAST_PROBABILITY = 1e-12
_ROWS_AT_ONCE = 512
_INVERSE_PENALTIES = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)  # scikit-learn's `C`


def name_challengers(tasks: Sequence[Task]) -> list[str]:
    """Return the names of the linear challenger and the tree challenger for these `tasks`."""
    linear = " and ".join(sorted({"logistic" if task.decides else "linear" for task in tasks}, reverse=True))
    return [f"{linear.capitalize()} regression", "Boosted trees"]


def predict_with_challengers(
    settings: Challengers, encoding: Encoding, inputs: Tensor, tasks: Sequence[tuple[Task, Target]], held: Tensor
) -> Tensor | None:
    """Fit the challengers, and return their outputs in the form of a network's.

    Args:
        settings: The largest problem to fit them on.
        encoding: The encoding that made the rows.
        inputs: The encoded training rows, shuffled.
        tasks: Each task, with its training targets.
        held: The encoded rows to predict.

    Returns:
        Shape (challengers, rows, outputs), or None if a task has no challengers or there are too many outputs.
    """
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    all_supported = all(task.has_challengers for task, _ in tasks)
    if not all_supported or sum(len(task.constant_outputs) for task, _ in tasks) > settings.most_outputs:
        return None
    fits = [_fit_linear] if encoding.embedded else [_fit_linear, _fit_trees]  # trees are slow and weak on embeddings
    inputs, held = encoding.hide_groups(inputs), encoding.hide_groups(held)
    most_rows = settings.most_cells // inputs.shape[1]
    task_outputs = []
    with threadpool_limits(torch.get_num_threads()), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for task, target in tasks:
            rows: Tensor | slice = slice(most_rows)  # which copies nothing
            if not target.mask.all():
                rows = target.mask.nonzero()[:most_rows, 0]
            weights = None if target.weights is None else target.weights[rows].numpy()
            train_inputs, labels = inputs[rows].numpy(), target.values[rows].numpy()
            outputs = []
            for fit in fits:
                model, held_features = fit(task, encoding, train_inputs, labels, weights, held.numpy())
                outputs.append(_predict_outputs(task, model, held_features))
            task_outputs.append(np.stack(outputs))
    return torch.from_numpy(np.concatenate(task_outputs, axis=2)).float()


def _fit_linear(
    task: Task, encoding: Encoding, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, held: np.ndarray
) -> tuple[Any, Any]:
    """Fit a logistic or ridge regression, and return it with its features for the `held` rows."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    if encoding.embedded:
        return _fit_linear_on_embeddings(task, encoding, inputs, labels, weights, held)
    numbers = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    features = make_column_transformer(
        (numbers, list(range(len(encoding.numbers)))), remainder=OneHotEncoder(handle_unknown="ignore")
    )
    model = LogisticRegression(max_iter=300) if task.decides else Ridge()
    train_features = features.fit_transform(inputs.astype(float))
    return _fit_unless_constant(model, train_features, labels, weights), features.transform(held.astype(float))


def _fit_linear_on_embeddings(
    task: Task, encoding: Encoding, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, held: np.ndarray
) -> tuple[Any, Any]:
    """Do as `_fit_linear` does, on the network's own features.

    With so many features the penalty matters, so it is tuned: for a classification, on the last fifth of the rows.
    """
    from sklearn.linear_model import LogisticRegression, RidgeCV

    features, held = _compute_features(encoding, inputs), _compute_features(encoding, held)
    if not task.decides:
        return _fit_unless_constant(RidgeCV(1 / np.array(_INVERSE_PENALTIES)), features, labels, weights), held
    model = LogisticRegression(max_iter=100, warm_start=True)
    cut = len(inputs) * 4 // 5
    first_weights = None if weights is None else weights[:cut]

    def measure_held_back_loss(inverse_penalty: float) -> float:
        fitted = _fit_unless_constant(model.set_params(C=inverse_penalty), features[:cut], labels[:cut], first_weights)
        logits = functional.pad(torch.from_numpy(_predict_outputs(task, fitted, features[cut:])), (1, 0))
        return float(functional.cross_entropy(logits, torch.from_numpy(labels[cut:]).long()))

    best = min(_INVERSE_PENALTIES, key=measure_held_back_loss)
    return _fit_unless_constant(LogisticRegression(C=best, max_iter=300), features, labels, weights), held


def _compute_features(encoding: Encoding, inputs: np.ndarray) -> np.ndarray:
    """Run the table encoder in chunks, since it makes two copies of its input on the way."""
    encoder = encoding.build_encoder()
    features = torch.empty(len(inputs), encoder.width)
    for part, rows in zip(features.split(_ROWS_AT_ONCE), torch.from_numpy(inputs).split(_ROWS_AT_ONCE), strict=True):
        part.copy_(encoder(rows))
    return features.numpy()


def _fit_trees(
    task: Task, encoding: Encoding, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, held: np.ndarray
) -> tuple[Any, Any]:
    """Fit gradient-boosted trees, and return them with their features for the `held` rows."""
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    categorical = np.arange(inputs.shape[1]) >= len(encoding.numbers)
    all_blank = np.isnan(inputs).all(axis=0)

    def prepare(rows: np.ndarray) -> np.ndarray:
        return np.where(categorical, rows.clip(max=_MOST_CODE), np.where(all_blank, 0, rows))

    # Stopping early holds out rows of every class, so it needs two of each.
    has_lone_class = task.decides and np.unique(labels, return_counts=True)[1].min() < 2
    early_stopping = False if has_lone_class else "auto"
    booster = HistGradientBoostingClassifier if task.decides else HistGradientBoostingRegressor
    model = booster(categorical_features=categorical, early_stopping=early_stopping, random_state=0)
    return _fit_unless_constant(model, prepare(inputs), labels, weights), prepare(held)


def _fit_unless_constant(model: Any, inputs: Any, labels: np.ndarray, weights: np.ndarray | None) -> Any:
    """Return the fitted model, or None if all labels are the same."""
    return model.fit(inputs, labels, sample_weight=weights) if labels.min() < labels.max() else None


def _predict_outputs(task: Task, model: Any, held: Any) -> np.ndarray:
    """Return a model's predictions as the task's outputs, shape (rows, outputs). Without a model, they are constant."""
    if model is None:
        return np.tile(task.constant_outputs, (held.shape[0], 1))
    if not task.decides:
        return task.to_output(torch.from_numpy(model.predict(held)[:, None])).numpy()
    probabilities = np.zeros((held.shape[0], len(task.constant_outputs) + 1))
    probabilities[:, model.classes_.astype(int)] = model.predict_proba(held)
    logits = np.log(probabilities.clip(min=_LEAST_PROBABILITY))
    return logits[:, 1:] - logits[:, :1]

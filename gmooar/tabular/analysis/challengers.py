"""The usual models that a front is judged against, fitted on its own training rows with scikit-learn's defaults."""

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
_STRENGTHS = (0.001, 0.003, 0.01, 0.03, 0.1, 0.3, 1)


def challenger_names(tasks: Sequence[Task]) -> list[str]:
    linear = " and ".join(sorted({"logistic" if task.decides else "linear" for task in tasks}, reverse=True))
    return [f"{linear.capitalize()} regression", "Boosted trees"]


def predict_with_challengers(
    settings: Challengers, encoding: Encoding, inputs: Tensor, tasks: Sequence[tuple[Task, Target]], held: Tensor
) -> Tensor | None:
    """Fits the usual models, and gives their outputs as a network's would be.

    Args:
        settings: The largest problem to fit them on.
        encoding: Of the rows.
        inputs: The encoded training rows, shuffled.
        tasks: Each task, with its training targets.
        held: The encoded rows to predict.

    Returns:
        Shape (challengers, rows, outputs), or None if a task has no challengers or there are too many outputs.
    """
    from sklearn.exceptions import ConvergenceWarning
    from threadpoolctl import threadpool_limits

    known = all(task.has_challengers for task, _ in tasks)
    if not known or sum(len(task.constant_outputs) for task, _ in tasks) > settings.most_outputs:
        return None
    parts, fits = [], [_linear] if encoding.embedded else [_linear, _trees]  # trees are slow and weak on those
    with threadpool_limits(torch.get_num_threads()), warnings.catch_warnings():
        warnings.simplefilter("ignore", ConvergenceWarning)
        for task, target in tasks:
            rows: Tensor | slice = slice(most := settings.most_cells // inputs.shape[1])  # which copies nothing
            if not target.counted.all():
                rows = target.counted.nonzero()[:most, 0]
            weights = None if target.weights is None else target.weights[rows].numpy()
            learned = inputs[rows].numpy(), target.values[rows].numpy(), weights, held.numpy()
            parts.append(np.stack([_outputs(task, *fit(task, encoding, *learned)) for fit in fits]))
    return torch.from_numpy(np.concatenate(parts, axis=2)).float()


def _linear(
    task: Task, encoding: Encoding, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, held: np.ndarray
) -> tuple[Any, Any]:
    """The fitted model, and `held` as it takes them."""
    from sklearn.compose import make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.linear_model import LogisticRegression, Ridge
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    if encoding.embedded:
        return _on_embeddings(task, encoding, inputs, labels, weights, held)
    numbers = make_pipeline(SimpleImputer(add_indicator=True, keep_empty_features=True), StandardScaler())
    features = make_column_transformer(
        (numbers, list(range(len(encoding.numbers)))), remainder=OneHotEncoder(handle_unknown="ignore")
    )
    model = LogisticRegression(max_iter=300) if task.decides else Ridge()
    learned = features.fit_transform(inputs.astype(float))
    return _fitted(model, learned, labels, weights), features.transform(held.astype(float))


def _on_embeddings(
    task: Task, encoding: Encoding, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, held: np.ndarray
) -> tuple[Any, Any]:
    """On the network's own features. With so many, the penalty matters, so the last fifth of the rows chooses it."""
    from sklearn.linear_model import LogisticRegression, RidgeCV

    features, held, cut = _features(encoding, inputs), _features(encoding, held), len(inputs) * 4 // 5
    if not task.decides:
        return _fitted(RidgeCV(1 / np.array(_STRENGTHS)), features, labels, weights), held
    model = LogisticRegression(max_iter=100, warm_start=True)

    def surprise(strength: float) -> float:
        fitted = _fitted(model.set_params(C=strength), features[:cut], labels[:cut], _first(weights, cut))
        logits = functional.pad(torch.from_numpy(_outputs(task, fitted, features[cut:])), (1, 0))
        return float(functional.cross_entropy(logits, torch.from_numpy(labels[cut:]).long()))

    best = min(_STRENGTHS, key=surprise)
    return _fitted(LogisticRegression(C=best, max_iter=300), features, labels, weights), held


def _features(encoding: Encoding, inputs: np.ndarray) -> np.ndarray:
    """In pieces, since the encoder makes two copies on the way."""
    encoder = encoding.encoder()
    features = torch.empty(len(inputs), encoder.width)
    for part, rows in zip(features.split(_ROWS_AT_ONCE), torch.from_numpy(inputs).split(_ROWS_AT_ONCE), strict=True):
        part.copy_(encoder(rows))
    return features.numpy()


def _first(weights: np.ndarray | None, count: int) -> np.ndarray | None:
    return None if weights is None else weights[:count]


def _trees(
    task: Task, encoding: Encoding, inputs: np.ndarray, labels: np.ndarray, weights: np.ndarray | None, held: np.ndarray
) -> tuple[Any, Any]:
    from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor

    categorical = np.arange(inputs.shape[1]) >= len(encoding.numbers)
    blank = np.isnan(inputs).all(axis=0)
    inputs, held = (
        np.where(categorical, rows.clip(max=_MOST_CODE), np.where(blank, 0, rows)) for rows in (inputs, held)
    )
    # Stopping early holds out rows of every class, so it needs two of each.
    early = False if task.decides and np.unique(labels, return_counts=True)[1].min() < 2 else "auto"
    booster = HistGradientBoostingClassifier if task.decides else HistGradientBoostingRegressor
    model = booster(categorical_features=categorical, early_stopping=early, random_state=0)
    return _fitted(model, inputs, labels, weights), held


def _fitted(model: Any, inputs: Any, labels: np.ndarray, weights: np.ndarray | None) -> Any:
    """None if there is nothing to learn."""
    return model.fit(inputs, labels, sample_weight=weights) if labels.min() < labels.max() else None


def _outputs(task: Task, model: Any, held: Any) -> np.ndarray:
    if model is None:
        return np.tile(task.constant_outputs, (held.shape[0], 1))
    if not task.decides:
        return model.predict(held)[:, None]
    probabilities = np.zeros((held.shape[0], len(task.constant_outputs) + 1))
    probabilities[:, model.classes_.astype(int)] = model.predict_proba(held)
    logits = np.log(probabilities.clip(min=_LEAST_PROBABILITY))
    return logits[:, 1:] - logits[:, :1]

"""A fair classifier for scikit-learn: it trains the whole front, and answers as the model that its goal selects."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils import Tags, assert_all_finite, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from gmooar import limits
from gmooar.api import fit
from gmooar.core.model import Model
from gmooar.errors import FitWarning, InputError, LimitNotMetWarning
from gmooar.io.cells import as_text
from gmooar.io.reading import name_key
from gmooar.schema.goal import Goal
from gmooar.tabular.objective_specs.base import OTHER
from gmooar.tabular.user_table import TableProblem

_TASK, _FAIRNESS, _WEIGHT = "y", "fairness", "sample_weight"
_OF_FAIRNESS = ("gap", "ratio")
_TEST_SHARE, _FEWEST_TEST_ROWS = 0.05, 6


class ParetoClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """Trades accuracy against fairness between the groups of `sensitive_features`, which `predict` does not need.

    Args:
        goal: The arguments of `Model.select`, with measures by their short names:
            `{"maximize": "auc", "at_least": {"ratio": 0.8}}`. By default the knee.
        favourable: The good outcome. By default the last of `classes_`.
        validation_fraction: The share of rows that the model is chosen on. A further twentieth is its test split.
        steps: Of training, if not the usual number. The other arguments are those of a table's objectives.

    Attributes:
        model_: The whole front, in which the classes are numbered as in `classes_`.
        selection_: What the goal selected.
    """

    def __init__(
        self,
        goal: Mapping[str, Any] | None = None,
        *,
        criterion: str = "demographic_parity",
        favourable: Any = None,
        threshold: float = 0.5,
        costs: Mapping[str, float] | None = None,
        reference: Any = None,
        min_group_size: int | None = None,
        validation_fraction: float = 0.2,
        steps: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.goal = goal
        self.criterion = criterion
        self.favourable = favourable
        self.threshold = threshold
        self.costs = costs
        self.reference = reference
        self.min_group_size = min_group_size
        self.validation_fraction = validation_fraction
        self.steps = steps
        self.random_state = random_state

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = True
        return tags

    def __getstate__(self) -> dict[str, Any]:
        """A pickle holds the model as `save` writes it, without the rows that it learned from."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = state["model_"].to_files()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if isinstance(files := state.get("model_"), dict):
            self.model_ = Model.from_files(files.__getitem__)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> Self:
        """Without `sensitive_features` there is nothing to trade, and it is a plain classifier."""
        inputs, labels = self._inputs(X, reset=True), column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_consistent_length(inputs, labels, sensitive_features)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        weights = _check_sample_weight(sample_weight, codes, ensure_non_negative=True)
        if len(np.unique(codes[weights > 0])) < 2:
            raise InputError("y", "only one class has any weight, and at least two are needed")
        # A problem has two objectives. Without groups, the second is between arbitrary halves, and gets no weight.
        groups = (weights > 0).cumsum() % 2 if sensitive_features is None else sensitive_features
        own = {_TASK: codes, _WEIGHT: weights} | _groups(groups)
        if taken := [name for name in inputs if name_key(name) in own]:
            raise InputError("X", f"rename its column {taken.pop()!r}: that name is the estimator's own")
        goal, rows = self._goal(fair=sensitive_features is not None), inputs.assign(**own)
        if sensitive_features is None and not goal.limited:  # nothing is promised, so too few rows may repeat
            rows = pd.concat([rows] * math.ceil(limits.MIN_ROWS / np.count_nonzero(weights)))

        seed = int(check_random_state(self.random_state).randint(limits.SEED))
        with warnings.catch_warnings():
            if sensitive_features is None:  # the arbitrary halves, and the front between them, are of no concern
                warnings.filterwarnings("ignore", f".*('{_FAIRNESS}'|'sensitive feature|nearly a point)", FitWarning)
            self.model_ = fit(self._problem(rows, list(inputs), seed), seed=seed, steps=self.steps, progress=False)
        if sensitive_features is None and self.goal is None:
            self.selection_ = self.model_.selection_at([1, 0])
        else:
            self.selection_ = self.model_.select(**dict(goal))
        if not self.selection_.feasible:
            warnings.warn(" ".join(self.selection_.warnings), LimitNotMetWarning, stacklevel=2)
        return self

    def _inputs(self, X: Any, reset: bool) -> pd.DataFrame:
        """A DataFrame may hold categories and dates, as any table may."""
        if isinstance(X, pd.DataFrame):
            frame = validate_data(self, X, reset=reset, skip_check_array=True).reset_index(drop=True)
        else:
            frame = pd.DataFrame(validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan"))
        return frame.set_axis(getattr(self, "feature_names_in_", [f"x{n}" for n in range(frame.shape[1])]), axis=1)

    def _goal(self, fair: bool) -> Goal:
        def key(name: str) -> str:
            whole = name if "." in name else f"{_FAIRNESS if name in _OF_FAIRNESS else _TASK}.{name}"
            if whole.startswith(_FAIRNESS) and not fair:
                raise InputError("goal", f"{name!r} compares groups: pass `sensitive_features` to `fit`")
            return whole

        def spelt(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {key(name): bound for name, bound in value.items()}
            return key(value) if isinstance(value, str) else value

        return Goal.model_validate({field: spelt(value) for field, value in dict(self.goal or {}).items()})

    def _problem(self, rows: pd.DataFrame, inputs: list[str], seed: int) -> TableProblem:
        classes = self.classes_.tolist()
        if self.favourable is not None and self.favourable not in classes:
            raise InputError("favourable", f"y never holds {self.favourable!r}")
        good = len(classes) - 1 if self.favourable is None else classes.index(self.favourable)
        task = {"name": _TASK, "type": "classification", "column": _TASK, "favourable": good}
        task |= {"threshold": self.threshold, "costs": self.costs}
        groups = [name for name in rows if name not in (*inputs, _TASK, _WEIGHT)]
        fairness: dict[str, Any] = {
            "name": _FAIRNESS,
            "type": "fairness",
            "of": _TASK,
            "groups": groups,
            "criterion": self.criterion,
        }
        fairness |= {"reference": as_text(self.reference) or None, "min_group_size": self.min_group_size}
        test = max(_TEST_SHARE, _FEWEST_TEST_ROWS / np.count_nonzero(rows[_WEIGHT]))
        numbers = rows.drop(columns=groups).select_dtypes("number")
        return TableProblem(
            rows,
            [task, fairness],
            ignore=[_WEIGHT],
            include=[name for name in inputs if name in numbers],  # a caller has chosen the columns of X
            split={"validation": self.validation_fraction, "test": min(test, 0.2), "seed": seed},
            read={"kinds": dict.fromkeys(numbers, "number") | dict.fromkeys(groups, "category")},
            weights=_WEIGHT if rows[_WEIGHT].nunique() > 1 else None,
        )

    def _predictions(self, X: Any) -> list[dict[str, Any]]:
        check_is_fitted(self)
        rows = self.model_.predict(self._inputs(X, reset=False), preference=self.selection_.point.preference)
        return [row[_TASK] for row in rows]

    def predict(self, X: Any) -> np.ndarray:
        """With two classes, the favourable one where its probability is above `threshold`."""
        rows = self._predictions(X)
        codes = [self._pooled(row)[0] if row["label"] == OTHER else int(row["label"]) for row in rows]
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Classes with too few training rows are learned as one, and share its probability equally."""
        rows = self._predictions(X)
        chances, pooled = pd.DataFrame([row["probabilities"] for row in rows]), self._pooled(rows[0])
        found = chances.reindex(columns=map(str, range(len(self.classes_)))).to_numpy(copy=True)
        if pooled:
            found[:, pooled] = chances[[OTHER]] / len(pooled) if OTHER in chances else 0
        return found

    def _pooled(self, prediction: Mapping[str, Any]) -> list[int]:
        """Returns the codes of the classes that the model does not name."""
        return [code for code in range(len(self.classes_)) if str(code) not in prediction["probabilities"]]


def _groups(sensitive_features: Any) -> dict[str, Any]:
    """By position, as scikit-learn matches rows. Each value is a group, as in Fairlearn."""
    columns = pd.DataFrame(sensitive_features).items()
    return {f"sensitive feature {number}": cells.to_numpy() for number, (_, cells) in enumerate(columns, 1)}

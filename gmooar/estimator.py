"""A fair classifier for scikit-learn, which trains the whole front and predicts with the solution of its goal."""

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
_FAIRNESS_METRICS = ("gap", "ratio")
_TEST_SHARE, _FEWEST_TEST_ROWS = 0.05, 6


class ParetoClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that trades accuracy against fairness between groups.

    `fit` trains the whole front, with the groups given as `sensitive_features`, and selects one solution by `goal`.
    `predict` uses that solution and does not need the groups.

    Args:
        goal: The arguments of `Model.select`, with measures by their short names, such as
            `{"maximize": "auc", "at_least": {"ratio": 0.8}}`. "gap" and "ratio" measure fairness, and the other names
            measure the classification. The default selects the knee of the front.
        criterion: The fairness criterion, such as "demographic_parity", "equal_opportunity" or "equalized_odds".
        favourable: The class that is the good outcome. The default is the last of `classes_`.
        threshold: With two classes, the probability above which the favourable one is predicted.
        costs: With two classes, the costs of a `false_positive` and of a `false_negative`. They add the measure "cost".
        reference: The group whose rate "ratio" divides by, in place of the group with the highest rate.
        min_group_size: "ratio" leaves out a group that has fewer rows than this among those measured.
        validation_fraction: The share of the rows that the solution is selected on. A further 5% is the test split, or
            up to 20% of a very small table.
        steps: The number of weight updates, in place of the default for the table.
        random_state: The source of the seed for the split and for training: an integer, a `RandomState` or None.

    Attributes:
        classes_: The class labels, in sorted order.
        model_: The `Model` of the whole front, in which each class is named by its index in `classes_`.
        selection_: The solution that the goal selected, with its figures.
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
        """Return the state to pickle, with the model as `save` writes it: without the rows that it was trained on."""
        state = dict(super().__getstate__())
        if "model_" in state:
            state["model_"] = state["model_"].to_files()
        return state

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        files = state.get("model_")
        if isinstance(files, dict):
            self.model_ = Model.from_files(files.__getitem__)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> Self:
        """Train the whole front, and select the solution that best meets the goal.

        Args:
            X: The inputs, shape (rows, features). NaN is allowed, and a DataFrame may hold categories and dates.
            y: The class labels, shape (rows,).
            sample_weight: A non-negative weight for each row.
            sensitive_features: Each row's group, shape (rows,), or several such columns. Rows are matched by position,
                and the columns are not removed from `X`. Without them, this is an ordinary classifier.

        Returns:
            The fitted estimator.

        Raises:
            InputError: If fewer than two classes have any weight, `favourable` is not in `y`, a column of `X` has a
                reserved name such as "y", or the goal has an unknown measure or one that needs `sensitive_features`.

        Warns:
            FitWarning: For each thing about the data or the front that may mislead.
            LimitNotMetWarning: If no solution meets the goal's limits. The nearest is then used.
        """
        inputs, labels = self._validate_inputs(X, reset=True), column_or_1d(y, warn=True)
        assert_all_finite(labels, input_name="y")
        check_consistent_length(inputs, labels, sensitive_features)
        check_classification_targets(labels)
        self.classes_, codes = np.unique(labels, return_inverse=True)
        weights = _check_sample_weight(sample_weight, codes, ensure_non_negative=True)
        if len(np.unique(codes[weights > 0])) < 2:
            raise InputError("y", "only one class has any weight, and at least two are needed")
        # A problem has two objectives. Without groups, the second is between arbitrary halves, and gets no weight.
        groups = (weights > 0).cumsum() % 2 if sensitive_features is None else sensitive_features
        added_columns = {_TASK: codes, _WEIGHT: weights} | _make_group_columns(groups)
        clashes = [name for name in inputs if name_key(name) in added_columns]
        if clashes:
            raise InputError("X", f"rename its column {clashes[-1]!r}: that name is the estimator's own")
        goal = self._build_goal(has_groups=sensitive_features is not None)
        rows = inputs.assign(**added_columns)
        # With no groups and no limits, no figure is promised, so a table that is too small may repeat its rows.
        if sensitive_features is None and not goal.limited:
            rows = pd.concat([rows] * math.ceil(limits.MIN_ROWS / np.count_nonzero(weights)))

        seed = int(check_random_state(self.random_state).randint(limits.SEED))
        with warnings.catch_warnings():
            if sensitive_features is None:  # the arbitrary halves, and the front between them, are of no concern
                warnings.filterwarnings("ignore", f".*('{_FAIRNESS}'|'sensitive feature|nearly a point)", FitWarning)
            self.model_ = fit(
                self._build_problem(rows, list(inputs), seed), seed=seed, steps=self.steps, progress=False
            )
        if sensitive_features is None and self.goal is None:
            self.selection_ = self.model_.selection_at([1, 0])
        else:
            self.selection_ = self.model_.select(**dict(goal))
        if not self.selection_.feasible:
            warnings.warn(" ".join(self.selection_.warnings), LimitNotMetWarning, stacklevel=2)
        return self

    def _validate_inputs(self, X: Any, reset: bool) -> pd.DataFrame:
        """Validate `X` and return it as a DataFrame. A DataFrame keeps its categories and dates."""
        if isinstance(X, pd.DataFrame):
            frame = validate_data(self, X, reset=reset, skip_check_array=True).reset_index(drop=True)
        else:
            frame = pd.DataFrame(validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan"))
        return frame.set_axis(getattr(self, "feature_names_in_", [f"x{n}" for n in range(frame.shape[1])]), axis=1)

    def _build_goal(self, has_groups: bool) -> Goal:
        """Build the goal, with each measure's short name expanded to `<objective name>.<metric>`."""

        def expand_name(name: str) -> str:
            objective = _FAIRNESS if name in _FAIRNESS_METRICS else _TASK
            key = name if "." in name else f"{objective}.{name}"
            if key.startswith(_FAIRNESS) and not has_groups:
                raise InputError("goal", f"{name!r} compares groups: pass `sensitive_features` to `fit`")
            return key

        def expand_field(value: Any) -> Any:
            if isinstance(value, Mapping):
                return {expand_name(name): bound for name, bound in value.items()}
            return expand_name(value) if isinstance(value, str) else value

        return Goal.model_validate({field: expand_field(value) for field, value in dict(self.goal or {}).items()})

    def _build_problem(self, rows: pd.DataFrame, inputs: list[str], seed: int) -> TableProblem:
        classes = self.classes_.tolist()
        if self.favourable is not None and self.favourable not in classes:
            raise InputError("favourable", f"y never holds {self.favourable!r}")
        favourable_code = len(classes) - 1 if self.favourable is None else classes.index(self.favourable)
        task = {"name": _TASK, "type": "classification", "column": _TASK, "favourable": favourable_code}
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

    def _predict_rows(self, X: Any) -> list[dict[str, Any]]:
        check_is_fitted(self)
        rows = self.model_.predict(self._validate_inputs(X, reset=False), preference=self.selection_.point.preference)
        return [row[_TASK] for row in rows]

    def predict(self, X: Any) -> np.ndarray:
        """Predict a class for each row, with the selected solution.

        Args:
            X: The inputs, with the columns that `fit` was given.

        Returns:
            The labels, shape (rows,). With two classes, a row gets the favourable one if its probability is above
            `threshold`.
        """
        rows = self._predict_rows(X)
        codes = [self._find_pooled_classes(row)[0] if row["label"] == OTHER else int(row["label"]) for row in rows]
        return self.classes_[codes]

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict each class's probability for each row, with the selected solution.

        Args:
            X: The inputs, with the columns that `fit` was given.

        Returns:
            The probabilities, shape (rows, classes), in the order of `classes_`. Classes with too few training rows are
            learned as one, and share its probability equally.
        """
        rows = self._predict_rows(X)
        by_label = pd.DataFrame([row["probabilities"] for row in rows])
        pooled = self._find_pooled_classes(rows[0])
        probabilities = by_label.reindex(columns=map(str, range(len(self.classes_)))).to_numpy(copy=True)
        if pooled:
            probabilities[:, pooled] = by_label[[OTHER]] / len(pooled) if OTHER in by_label else 0
        return probabilities

    def _find_pooled_classes(self, prediction: Mapping[str, Any]) -> list[int]:
        """Return the codes of the classes that are too rare for the model to name."""
        return [code for code in range(len(self.classes_)) if str(code) not in prediction["probabilities"]]


def _make_group_columns(sensitive_features: Any) -> dict[str, Any]:
    """Return the sensitive features as named columns.

    Rows are matched by position, as in scikit-learn. Each distinct value is a group, as in Fairlearn.
    """
    columns = pd.DataFrame(sensitive_features).items()
    return {f"sensitive feature {number}": cells.to_numpy() for number, (_, cells) in enumerate(columns, 1)}

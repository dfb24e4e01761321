"""A fair classifier for scikit-learn, which trains the whole front and predicts with the solution of its goal."""

import math
import warnings
from collections.abc import Mapping
from typing import Any, Self, cast

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.metrics import accuracy_score
from sklearn.utils import Tags, assert_all_finite, check_consistent_length, check_random_state, column_or_1d
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import _check_sample_weight, check_is_fitted, validate_data

from gmooar import limits
from gmooar.api import fit
from gmooar.core.goals import Chooser
from gmooar.core.model import Model
from gmooar.errors import FitWarning, InputError, LimitNotMetError, LimitNotMetWarning, UnusualInputWarning
from gmooar.io.cells import as_text
from gmooar.io.reading import name_key
from gmooar.schema.goal import Goal, Selection
from gmooar.tabular.objective_specs.base import POOLED
from gmooar.tabular.spec import GroupUse, TableSpec
from gmooar.tabular.user_table import TableProblem

_TASK, _FAIRNESS, _WEIGHT = "y", "fairness", "sample_weight"
_FAIRNESS_METRICS = ("gap", "ratio")
_TEST_SHARE, _FEWEST_TEST_ROWS = 0.05, 6
_PLAIN_VALIDATION = 0.2


class ParetoClassifier(ClassifierMixin, BaseEstimator):  # type: ignore[misc]
    """A scikit-learn classifier that trades accuracy against fairness between groups.

    `fit` trains the whole front, with the groups given as `sensitive_features`, and selects one solution by `goal`.
    `predict` uses that solution, and needs the groups only if `group_use` is "known".

    It takes no sparse matrices. It passes scikit-learn's estimator checks except the one that compares sample weights
    with repeated rows, since repeated rows are dealt into other splits than one heavy row is.

    Args:
        goal: The arguments of `Model.select`, with measures by their short names, such as
            `{"maximize": "auc", "at_least": {"ratio": 0.8}}`. "gap" and "ratio" measure fairness, and the other names
            measure the classification. The default selects the knee of the front. Limits must hold on new rows with
            90% confidence, unless the goal has another `confidence`.
        criterion: The fairness criterion, such as "demographic_parity", "equal_opportunity" or "equalized_odds".
        favourable: The class that is the good outcome. The default is the last of `classes_`.
        threshold: With two classes, the score above which the favourable one is predicted. It is usually 0.5.
        selection_rate: The share of the rows that gets the favourable class, in place of a `threshold`.
        costs: With two classes, the costs of a `false_positive` and of a `false_negative`. They add the measure "cost",
            and set the threshold unless `threshold` or `selection_rate` does.
        score_column: A column of `X` with an existing model's score, to decide by in place of a new model. An array's
            columns are named "x0", "x1" and so on.
        group_use: How a decision uses a row's group: "estimated" from `X`, "known" as it is given, or "none".
        monotone: By column of `X`, 1 if a rise must never lose a row the favourable class, or -1 if never win it.
        separate_gaps: Whether each column of `sensitive_features` has its own gap, which a limit on "gap" or "ratio"
            then applies to. They are named "fairness", "fairness 2" and so on. If not, each mix of values is a group.
        reference: The group whose rate "ratio" divides by, in place of the group with the highest rate.
        min_group_size: "ratio" leaves out a group that has fewer rows than this among those measured.
        validation_fraction: The share of the rows that the solution is selected on. By default it suits the groups,
            and a small table is cross-fitted. A further 5% is the test split, or up to 20% of a very small table.
        accept_nearest: Whether to warn and use the nearest solution, if none meets the limits even as measured.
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
        threshold: float | None = None,
        selection_rate: float | None = None,
        costs: Mapping[str, float] | None = None,
        score_column: str | None = None,
        group_use: GroupUse = "estimated",
        monotone: Mapping[str, int] | None = None,
        separate_gaps: bool = False,
        reference: Any = None,
        min_group_size: int | None = None,
        validation_fraction: float | None = None,
        accept_nearest: bool = False,
        steps: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.goal = goal
        self.criterion = criterion
        self.favourable = favourable
        self.threshold = threshold
        self.selection_rate = selection_rate
        self.costs = costs
        self.score_column = score_column
        self.group_use = group_use
        self.monotone = monotone
        self.separate_gaps = separate_gaps
        self.reference = reference
        self.min_group_size = min_group_size
        self.validation_fraction = validation_fraction
        self.accept_nearest = accept_nearest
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
        super().__setstate__(ParetoClassifier().get_params() | state)  # an earlier release had fewer parameters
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
                and the columns are not removed from `X`. A row with a blank counts for accuracy, and for no gap.
                Without them, this is an ordinary classifier.

        Returns:
            The fitted estimator.

        Raises:
            InputError: If fewer than two classes have any weight, `favourable` is not in `y`, a column of `X` has a
                reserved name such as "y", or the goal has an unknown measure or one that needs `sensitive_features`.
            LimitNotMetError: If no solution meets the goal's limits even as measured, unless `accept_nearest` is set.

        Warns:
            FitWarning: For each thing about the data or the front that may mislead.
            LimitNotMetWarning: If no solution is shown to meet the goal's limits on new rows. The nearest is then used.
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
        if sensitive_features is None and (self.group_use == "known" or self.score_column):
            raise InputError("sensitive_features", "pass them to `fit`: a `score_column` and known groups need them")
        group_columns = _make_group_columns(groups)
        gaps = self._name_gaps(list(group_columns))
        added_columns = {_TASK: codes, _WEIGHT: weights} | group_columns
        clashes = [name for name in inputs if name_key(name) in added_columns]
        if clashes:
            raise InputError("X", f"rename its column {clashes[-1]!r}: that name is the estimator's own")
        goal = self._build_goal([] if sensitive_features is None else list(gaps))
        rows = inputs.assign(**added_columns)
        # With no groups and no limits, no figure is promised, so a table that is too small may repeat its rows.
        if sensitive_features is None and not goal.limited:
            rows = pd.concat([rows] * math.ceil(limits.MIN_ROWS / np.count_nonzero(weights)))

        seed = int(check_random_state(self.random_state).randint(limits.SEED))
        with warnings.catch_warnings():
            if sensitive_features is None:  # the arbitrary halves, and the front between them, are of no concern
                warnings.filterwarnings("ignore", f".*('{_FAIRNESS}'|'sensitive feature|nearly a point)", FitWarning)
            problem = self._build_problem(rows, list(inputs), gaps, seed, has_groups=sensitive_features is not None)
            model = fit(problem, seed=seed, steps=self.steps, progress=False)
        if sensitive_features is None and self.goal is None:
            selection = model.selection_at([1, 0])
        else:
            selection = self._select(model, goal)
        self.model_, self.selection_ = model, selection
        return self

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "selection_")

    def _select(self, model: Model, goal: Goal) -> Selection:
        """Select by the goal. If that is not shown to hold, warn, and make sure that it is met as measured."""
        selection = model.select(**dict(goal))
        if selection.feasible:
            return selection

        if not Chooser(goal, model.summary.description, model.summary.curve).is_met(selection.point):
            as_measured = model.select(**dict(goal.model_copy(update={"confidence": 0})))
            if as_measured.feasible:
                selection = as_measured.model_copy(update={"feasible": False, "warnings": selection.warnings[:1]})
            elif not self.accept_nearest:
                message = " ".join(selection.warnings)
                raise LimitNotMetError(f"{message} To predict with the nearest anyway, set `accept_nearest`.")
        warnings.warn(" ".join(selection.warnings), LimitNotMetWarning, stacklevel=3)
        return selection

    def _name_gaps(self, columns: list[str]) -> dict[str, list[str]]:
        """Return each fairness objective's name with its group columns."""
        if not self.separate_gaps:
            return {_FAIRNESS: columns}
        if self.reference is not None and len(columns) > 1:
            raise InputError("reference", "it names a group of one gap: leave it out, or `separate_gaps`")
        return {f"{_FAIRNESS} {index + 1}" if index else _FAIRNESS: [name] for index, name in enumerate(columns)}

    def _validate_inputs(self, X: Any, reset: bool) -> pd.DataFrame:
        """Validate `X` and return it as a DataFrame. A DataFrame keeps its categories and dates."""
        if isinstance(X, pd.DataFrame):
            frame = validate_data(self, X, reset=reset, skip_check_array=True).reset_index(drop=True)
        else:
            frame = pd.DataFrame(validate_data(self, X, reset=reset, dtype=float, ensure_all_finite="allow-nan"))
        return frame.set_axis(getattr(self, "feature_names_in_", [f"x{n}" for n in range(frame.shape[1])]), axis=1)

    def _build_goal(self, gaps: list[str]) -> Goal:
        """Build the goal, with each short name expanded to `<objective name>.<metric>` for the task or all `gaps`."""

        def expand_name(name: str) -> list[str]:
            if not gaps and (name in _FAIRNESS_METRICS or name.startswith(_FAIRNESS)):
                raise InputError("goal", f"{name!r} compares groups: pass `sensitive_features` to `fit`")
            if name in _FAIRNESS_METRICS:
                return [f"{gap}.{name}" for gap in gaps]
            return [name if "." in name else f"{_TASK}.{name}"]

        def expand_field(value: Any) -> Any:
            if isinstance(value, Mapping):
                short_first = sorted(value, key=lambda name: "." in name)  # so that a limit on one gap overrides
                return {key: value[name] for name in short_first for key in expand_name(name)}
            if not isinstance(value, str):
                return value
            key, *others = expand_name(value)
            if others:
                raise InputError("goal", f"only one measure can be optimized: say which {value}, such as {key!r}")
            return key

        return Goal.model_validate({field: expand_field(value) for field, value in dict(self.goal or {}).items()})

    def _build_problem(
        self, rows: pd.DataFrame, inputs: list[str], gaps: Mapping[str, list[str]], seed: int, has_groups: bool
    ) -> TableProblem:
        classes = self.classes_.tolist()
        if self.favourable is not None and self.favourable not in classes:
            raise InputError("favourable", f"y never holds {self.favourable!r}")
        favourable_code = len(classes) - 1 if self.favourable is None else classes.index(self.favourable)
        task = {"name": _TASK, "type": "classification", "column": _TASK, "favourable": favourable_code}
        task |= {"threshold": self.threshold, "selection_rate": self.selection_rate, "costs": self.costs}
        task["score_column"] = self.score_column
        groups = [name for columns in gaps.values() for name in columns]
        fairness: dict[str, Any] = {"type": "fairness", "of": _TASK, "criterion": self.criterion}
        fairness |= {"reference": as_text(self.reference) or None, "min_group_size": self.min_group_size}
        test = max(_TEST_SHARE, _FEWEST_TEST_ROWS / np.count_nonzero(rows[_WEIGHT]))
        split = {"test": min(test, 0.2), "seed": seed}
        if self.validation_fraction is not None or not has_groups:
            split["validation"] = _PLAIN_VALIDATION if self.validation_fraction is None else self.validation_fraction
        numbers = rows.drop(columns=groups).select_dtypes("number")
        problem = TableProblem(
            rows,
            [task, *(fairness | {"name": name, "groups": columns} for name, columns in gaps.items())],
            ignore=[_WEIGHT],
            include=[name for name in inputs if name in numbers],  # a caller has chosen the columns of X
            split=split,
            group_use=self.group_use,
            monotone=self.monotone,
            read={"kinds": dict.fromkeys(numbers, "number") | dict.fromkeys(groups, "category")},
            weights=_WEIGHT if rows[_WEIGHT].nunique() > 1 else None,
        )
        if not has_groups:  # an ordinary classifier predicts the likeliest class, however rare the others are
            problem.spec = problem.spec.with_plain_decisions()
        return problem

    def _predict_rows(self, X: Any, sensitive_features: Any, decides: bool = True) -> list[dict[str, Any]]:
        """Predict for each row. Known groups are needed only if the caller `decides`, and wants no mere probability."""
        check_is_fitted(self)
        inputs = self._validate_inputs(X, reset=False)
        needed = cast(TableSpec, self.model_.spec.problem).known_group_columns
        with warnings.catch_warnings():
            if needed and decides:
                groups = {} if sensitive_features is None else _make_group_columns(sensitive_features)
                if list(groups) != needed:
                    cause = f"with `group_use` known, a decision needs them too, in {len(needed)} columns as for `fit`"
                    raise InputError("sensitive_features", cause)
                check_consistent_length(inputs, sensitive_features)
                inputs = inputs.assign(**groups)
            elif needed:
                inputs = inputs.assign(**dict.fromkeys(needed))
                warnings.filterwarnings("ignore", ".*'sensitive feature", UnusualInputWarning)
            rows = self.model_.predict(inputs, preference=self.selection_.point.preference)
        return [row[_TASK] for row in rows]

    def predict(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Predict a class for each row, with the selected solution.

        Args:
            X: The inputs, with the columns that `fit` was given.
            sensitive_features: Each row's group, which is used only if `group_use` is "known".

        Returns:
            The labels, shape (rows,). They are the fair decisions, and need not be the likeliest classes.

        Raises:
            InputError: If `sensitive_features` are needed and not given.
        """
        rows = self._predict_rows(X, sensitive_features)
        codes = [self._find_pooled_classes(row)[0] if row["label"] == POOLED else int(row["label"]) for row in rows]
        return self.classes_[codes]

    @available_if(lambda self: not hasattr(self, "classes_") or len(self.classes_) == 2)
    def decision_function(self, X: Any, *, sensitive_features: Any = None) -> np.ndarray:
        """Return how far each row's adjusted score lies past the threshold. It needs two classes.

        Args:
            X: The inputs, with the columns that `fit` was given.
            sensitive_features: Each row's group, which is used only if `group_use` is "known".

        Returns:
            Shape (rows,), positive where `predict` gives the second of `classes_`.
        """
        scores = np.array([row["score"] for row in self._predict_rows(X, sensitive_features)])
        margins = scores - self.model_.summary.trained_thresholds[_TASK]
        return margins if self.favourable in (None, self.classes_[1]) else -margins

    def score(self, X: Any, y: Any, sample_weight: Any = None, *, sensitive_features: Any = None) -> float:
        """Return the accuracy of `predict`.

        Args:
            X: The inputs, with the columns that `fit` was given.
            y: The true labels, shape (rows,).
            sample_weight: A weight for each row.
            sensitive_features: Each row's group, which is used only if `group_use` is "known".
        """
        return float(
            accuracy_score(y, self.predict(X, sensitive_features=sensitive_features), sample_weight=sample_weight)
        )

    def predict_proba(self, X: Any) -> np.ndarray:
        """Predict each class's probability for each row. The shift that makes decisions fair is not in them.

        Args:
            X: The inputs, with the columns that `fit` was given.

        Returns:
            The probabilities, shape (rows, classes), in the order of `classes_`. Classes with too few training rows are
            learned as one, and share its probability equally.
        """
        rows = self._predict_rows(X, None, decides=False)
        by_label = pd.DataFrame([row["probabilities"] for row in rows])
        pooled = self._find_pooled_classes(rows[0])
        probabilities = by_label.reindex(columns=map(str, range(len(self.classes_)))).to_numpy(copy=True)
        if pooled:
            probabilities[:, pooled] = by_label[[POOLED]] / len(pooled) if POOLED in by_label else 0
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

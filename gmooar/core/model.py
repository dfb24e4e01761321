"""A trained model: one network that gives a solution for every preference."""

import hashlib
import pkgutil
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar, Self

from pydantic import TypeAdapter
from torch import Tensor

from gmooar.core import model_files
from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.selection import Selector
from gmooar.errors import InputError, MissingDataError
from gmooar.io.table_data import TableData
from gmooar.registry import OWN_KIND
from gmooar.runtime.caching import shared_property
from gmooar.schema.display import ShortTable
from gmooar.schema.goal import Goal, GoalLike, Selection
from gmooar.schema.preference import Preference
from gmooar.schema.results import Front, Point, Snapshot, Split, Summary
from gmooar.schema.run import RunSpec
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.model_folder import read_model, write_model, write_once

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PASS_IT_AGAIN = " Pass it again: `gmooar.load(folder, problem=...)` takes the problem, or a module of your class."
_JSON_ROWS = TypeAdapter(list[dict[str, Any]])


class Model:
    """A trained network and its Pareto front.

    Get one from `gmooar.fit` or `gmooar.load`, which return the subclass for the kind of problem. That subclass adds
    the kind's own methods, such as `freeze` for your own network or `audit` for a table.

    Wherever a preference is taken, a list is a position on the slider: one non-negative number for each objective, at
    any scale. A dict by name is loss weights in your own units, such as `{"rate": 1, "mse": 100}`.

    Args:
        spec: The run's spec.
        summary: The run's results.
        conditioned: The trained network, or None if the code of its problem or method is not available. The model then
            knows only its stored points.

    Attributes:
        spec: The run's spec, with its defaults filled in.
        summary: The stored results: the fronts, the curve, the notes, and the time that training took.
        snapshots: The front at intervals during training.
        data_paths: The paths of the files that training read, if it read any.
    """

    kind_name: ClassVar[str] = "a model"
    """What errors call a model of this class."""
    refuses_untrained_weights = False
    """Whether loss weights outside the trained ranges are an error, as on a server, where a warning is lost."""

    def __init__(self, spec: RunSpec, summary: Summary, conditioned: ConditionedModel | None) -> None:
        self.spec = spec
        self.summary = summary
        self.snapshots: list[Snapshot] = []
        self.data_paths: list[str] = []
        self._conditioned = conditioned

    def __repr__(self) -> str:
        return self._tabulate().to_text()

    def _repr_html_(self) -> str:
        return self._tabulate().to_html()

    def _tabulate(self) -> ShortTable:
        description, front = self.summary.description, self.summary.validation
        rows = front.points
        headlines = [objective.headline for objective in description.objectives]
        metrics = headlines + (description.reported if description.own_loop else description.headline_metrics)
        figures = {each.key: [description.format_measure(row, each.key) for row in rows] for each in metrics}
        title = f"{self.spec.name}: {len(rows)} solutions after {self.summary.steps:,} steps"
        if description.has_data:
            title += ", on validation"
        return front.tabulate(title, figures, self.summary.has_trained_weights)

    @property
    def conditioned(self) -> ConditionedModel:
        """The trained network, with its problem and its recipe.

        Raises:
            InputError: If the code of the problem or the method is not available.
        """
        if self._conditioned is None:
            raise InputError("model", f"it cannot run here. {self.spec.cannot_predict}")
        return self._conditioned

    @property
    def can_run(self) -> bool:
        """Whether the code of the problem and the method is available, so that the network can run."""
        return self._conditioned is not None

    @property
    def has_data(self) -> bool:
        """Whether the model has the validation and test rows to score on. A loaded model may lack them."""
        return self.can_run

    @property
    def fingerprint(self) -> str:
        """A hash of the spec and the results, which is the same in every process that shared the run."""
        figures = self.summary.model_dump_json(exclude={"seconds", "training_seconds", "device"})
        return hashlib.sha256((self.spec.model_dump_json() + figures).encode()).hexdigest()

    def front(self, split: Split = "validation") -> Front:
        """Return the solutions of the learned reference vectors.

        Args:
            split: The split that the figures are measured on: "validation" or "test".

        Returns:
            The solutions as `points`, with their `hypervolume` and `spread`. Its `to_pandas` makes a table of them.

        Raises:
            InputError: If the model has no figures on that split.
        """
        return self.summary.front(split)

    def evaluate(self, preference: Preference, split: Split = "validation", rows: int | None = None) -> Point:
        """Score the solution of any preference.

        Args:
            preference: A position on the slider, or loss weights by name.
            split: The split to score on: "validation" or "test".
            rows: If given, only a fixed sample of this many rows is scored.

        Returns:
            A point with the solution's `objectives`, for which lower is better, and its `metrics`. A model that cannot
            run returns the nearest stored point.

        Raises:
            InputError: If the preference is invalid, or the model has no such split.
            MissingDataError: If the preference's figures are not stored, and the model does not hold its rows.
        """
        return self._selector.evaluate(self._normalize(preference), split, rows)

    def select(
        self,
        *,
        maximize: str | None = None,
        minimize: str | None = None,
        at_most: Mapping[str, float] | None = None,
        at_least: Mapping[str, float] | None = None,
        within: Mapping[str, float] | None = None,
        confidence: float | None = None,
    ) -> Selection:
        """Choose the best solution by one measure, under limits on others.

        The choice is made on validation. With neither `maximize` nor `minimize`, it is the knee: the solution whose
        worst measure is nearest to its best. A measure is named by an objective's name, or as
        `<objective name>.<metric>`.

        Args:
            maximize: The measure to make as high as the limits allow.
            minimize: The measure to make as low as the limits allow. Give this or `maximize`, not both.
            at_most: Upper limits, by measure.
            at_least: Lower limits, by measure.
            within: How far a measure may fall short of the best that any solution reaches, by measure.
            confidence: The probability with which the limits must hold on new rows: 0.9 by default. With 0, they are
                judged as measured on validation. So is any limit that has no confidence bound, and a warning says so.

        Returns:
            The chosen solution or, if none meets the limits, the nearest, with `feasible` false. Its `point` has the
            `preference`, the loss `weights` and the validation figures, and `test` has the test figures.

        Raises:
            InputError: If a name is not one of the model's measures; if the goal asks for a measure's worst value, as
                by maximizing a loss; if a limit on a fraction lies outside its range, as 5 does for a gap of 0.05; or
                if every solution is a constant predictor.
        """
        limits: dict[str, Any] = {"at_most": at_most or {}, "at_least": at_least or {}, "within": within or {}}
        return self._selector.select(Goal(maximize=maximize, minimize=minimize, confidence=confidence, **limits))

    def selection_at(self, preference: Preference, goal: GoalLike | None = None) -> Selection:
        """Return the solution of a preference as a selection, with its figures on both splits.

        Args:
            preference: A position on the slider, or loss weights by name.
            goal: The arguments of `select` that chose the preference, as a dict. The selection then states that rule.

        Raises:
            InputError: If `goal` selects another preference.
        """
        weights = self._normalize(preference)
        by_goal = None if goal is None else self.select(**dict(goal))
        return self._selector.selection_at(weights, by_goal)

    def predict(self, inputs: Any = None, *, preference: Preference) -> Any:
        """Run the solution of a preference on some inputs.

        Args:
            inputs: What your own network takes, a table's rows, or a language model's tensor of tokens. A function
                takes none.
            preference: A position on the slider, or loss weights by name.

        Returns:
            Your own network's output, a prediction for each of a table's rows, a language model's logits, or a
            function's decision vector.

        Raises:
            InputError: If the preference is invalid, the problem cannot take the inputs, or the model cannot run.
        """
        conditioned = self.conditioned
        return conditioned.problem.predict(conditioned.network, self._make_vector(preference), inputs)

    def predict_file(self, file: Path | None, preference: Preference) -> Any:
        """Return the predictions for a file, which `gmooar predict` prints as JSON.

        Args:
            file: The inputs: by default, a JSON list of rows for `predict`. None means no inputs.
            preference: A position on the slider, or loss weights by name.
        """
        rows = None if file is None else _JSON_ROWS.validate_json(file.read_text("utf-8-sig", errors="replace"))
        return self.predict(rows, preference=preference)

    def plot(self, split: Split = "validation") -> "Figure":
        """Draw the front: as a scatter plot for two or three objectives, and in parallel coordinates for more.

        Args:
            split: The split that the figures are measured on: "validation" or "test".

        Returns:
            A Plotly figure. A notebook shows it; elsewhere, call its `show` or `write_html`.
        """
        from gmooar.core.plotting import plot

        return plot(self.summary, split)

    def save(self, folder: str | Path, *, include_data: bool = False) -> None:
        """Save the model as weights and JSON, for `gmooar.load` to open.

        An earlier model in the folder is replaced atomically, and no other file is touched.

        Args:
            folder: The folder to write to. It is created if it does not exist.
            include_data: Whether to save the validation and test rows too, in the columns that the model uses. Only
                their owner can then read the files.

        Raises:
            InputError: If saving would overwrite a file that is not a saved model's.
            MissingDataError: If `include_data` is set, and the model does not hold its rows.
        """

        def write() -> dict[str, bytes]:
            files = self._make_files(include_data, self.data_paths)
            write_model(Path(folder), files, private=include_data)
            return files

        write_once(Path(folder), f"{self.fingerprint}/{include_data=}", write)

    def to_files(self, *, include_data: bool = False) -> dict[str, bytes]:
        """Return the files that `save` writes, but without the local paths of the data.

        Args:
            include_data: Whether to include the validation and test rows.

        Returns:
            Each file's content, by its name.

        Raises:
            MissingDataError: If `include_data` is set, and the model does not hold its rows.
        """
        return self._make_files(include_data, data_paths=[])

    def describe_saved_data(self) -> str | None:
        """Describe which of the user's data is saved with `include_data`, or return None if none is."""
        return None

    @staticmethod
    def from_files(read: Callable[[str], bytes], problem: object = None) -> "Model":
        """Open a model from the files that `to_files` returned.

        Args:
            read: Returns a file's content, given its name.
            problem: The problem of your own code that the model was fitted on, if there was one.

        Returns:
            The model, as the subclass for its kind of problem. Without its code, it knows only its stored points.

        Raises:
            InputError: If the files are not a complete model of the problem.
        """

        def read_files() -> dict[str, bytes]:
            return {name: read(name) for name in (MANIFEST_FILE, *Manifest.read(read(MANIFEST_FILE)).files)}

        return _open(read_files, problem)

    # What a kind of problem may override.

    @shared_property
    def _selector(self) -> Selector:
        return Selector(self.summary, self._conditioned, self.spec.method.continuous, self.has_data)

    def _make_extra_files(self, include_data: bool) -> dict[str, bytes]:
        """Return the files that this kind of model saves beside its weights and its problem's files."""
        return {}

    def _make_saved_summary(self, include_data: bool) -> Summary:
        """Return the summary to save, which may quote the data only with `include_data`."""
        return self.summary

    def _finish_opening(self, files: Mapping[str, bytes]) -> Self:
        """Read the files that `_make_extra_files` made, and return the model to use."""
        return self

    def _restore_data(self, data: "TableData | None", test_data: "TableData | None") -> Self:
        """Return the model with the rows that it was saved without, if they are available."""
        return self

    # What the kinds share.

    def _normalize(self, preference: Preference) -> list[float]:
        if self.refuses_untrained_weights:
            _, fault = self.summary.find_preference(preference)
            if fault:
                raise InputError("preference", fault)
        return self.summary.to_preference(preference)

    def _make_vector(self, preference: Preference) -> Tensor:
        return self.conditioned.vectors([self._normalize(preference)])[0]

    def _derive(self, summary: Summary, conditioned: ConditionedModel) -> Self:
        """Make a model of the same run with other figures, and none of this one's caches."""
        model = type(self)(self.spec, Summary.model_validate(dict(summary)), conditioned)  # which names the weights
        model.snapshots, model.data_paths = self.snapshots, self.data_paths
        return model

    def _make_files(self, include_data: bool, data_paths: list[str]) -> dict[str, bytes]:
        conditioned = self.conditioned
        if include_data and not self.has_data:
            raise MissingDataError("saving or publishing it with its data")
        summary, extra_files = self._make_saved_summary(include_data), self._make_extra_files(include_data)
        contents = model_files.Contents(self.spec, summary, conditioned, self.snapshots, data_paths, extra_files)
        return model_files.to_files(contents, include_data)


def get_model_class(spec: RunSpec) -> type[Model]:
    """Import the model class that the problem of `spec` names, which is `Model` by default."""
    name = spec.problem.get_model_class()
    return Model if name is None else pkgutil.resolve_name(name)


def load_model(folder: Path, problem: object, data: "TableData | None", test_data: "TableData | None") -> Model:
    """Load a saved model whose code is available. `gmooar.load` documents the arguments and the errors."""
    model = _open(partial(read_model, folder), problem)
    if not model.can_run:
        remedy = _PASS_IT_AGAIN if model.spec.problem.kind == OWN_KIND else ""
        raise InputError("problem", f"{model.spec.cannot_predict}{remedy}")
    return model if model.has_data else model._restore_data(data, test_data)


def _open(read_files: Callable[[], Mapping[str, bytes]], problem: object) -> Model:
    with model_files.explain_damage():
        contents = model_files.from_files(read_files(), problem)
        model = get_model_class(contents.spec)(contents.spec, contents.summary, contents.conditioned)
        model.snapshots, model.data_paths = contents.snapshots, contents.data_paths
        return model._finish_opening(contents.extra_files)

"""A trained model: one network that answers for every preference."""

import hashlib
import pkgutil
from collections.abc import Callable, Mapping, Sequence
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
from gmooar.schema.goal import Goal, GoalLike, Selection
from gmooar.schema.preference import normalised
from gmooar.schema.results import Front, Point, Snapshot, Split, Summary
from gmooar.schema.run import RunSpec
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.model_folder import read_model, write_model, write_once

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_JSON_ROWS = TypeAdapter(list[dict[str, Any]])


class Model:
    """A trained network and its front. `gmooar.fit` and `gmooar.load` give the subclass for the kind of problem.

    A preference is one weight for each objective, at any scale.

    Attributes:
        spec: The run's spec, with its defaults filled in.
        summary: All that is known of the model without running it.
        snapshots: The front at intervals during training.
        data_paths: Where training read its data, if it read files.
    """

    kind_name: ClassVar[str] = "a model"
    """What errors call a model of this class."""

    def __init__(self, spec: RunSpec, summary: Summary, conditioned: ConditionedModel | None) -> None:
        """Wraps a trained network. `conditioned` is None if its code is not here, which leaves the stored points."""
        self.spec = spec
        self.summary = summary
        self.snapshots: list[Snapshot] = []
        self.data_paths: list[str] = []
        self._conditioned = conditioned

    @property
    def conditioned(self) -> ConditionedModel:
        """The network, with its problem and its recipe. Raises InputError if their code is not here."""
        if self._conditioned is None:
            raise InputError("model", f"it cannot run here. {self.spec.cannot_predict}")
        return self._conditioned

    @property
    def can_run(self) -> bool:
        """Whether the code of its problem and its method is here."""
        return self._conditioned is not None

    @property
    def has_data(self) -> bool:
        """Whether it holds its validation and test rows, which a loaded model may do only if it was given them."""
        return self.can_run

    @property
    def fingerprint(self) -> str:
        """Identifies the model, in the same way in every process that shared its run."""
        figures = self.summary.model_dump_json(exclude={"seconds", "training_seconds", "device"})
        return hashlib.sha256((self.spec.model_dump_json() + figures).encode()).hexdigest()

    def front(self, split: Split = "validation") -> Front:
        """Gives the solutions of the learned reference vectors, with their figures on a split."""
        return self.summary.front(split)

    def evaluate(self, preference: Sequence[float], split: Split = "validation", rows: int | None = None) -> Point:
        """Scores the solution of any preference.

        Args:
            preference: One weight for each objective.
            split: The rows to score it on.
            rows: If given, only a fixed sample of so many rows is scored.

        Raises:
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
        """Chooses, on validation, the best solution by one measure under limits on others or, with none, the knee.

        A measure's key is an objective's name or `<objective name>.<metric>`.

        Args:
            maximize: The measure to make as high as the limits allow.
            minimize: The measure to make as low as the limits allow.
            at_most: Upper limits, by measure.
            at_least: Lower limits, by measure.
            within: How far a measure may fall short of its best.
            confidence: With this, such as 0.9, `feasible` means that the limits hold on new rows with that probability.

        Returns:
            The chosen solution or, if none meets the limits, the nearest, with `feasible` false.

        Raises:
            InputError: If a key is not one of the model's measures.
        """
        limits: dict[str, Any] = {"at_most": at_most or {}, "at_least": at_least or {}, "within": within or {}}
        return self._selector.select(Goal(maximize=maximize, minimize=minimize, confidence=confidence, **limits))

    def selection_at(self, preference: Sequence[float], goal: GoalLike | None = None) -> Selection:
        """Gives a preference's solution on both splits, with the rule behind it.

        Raises:
            InputError: If `goal` is given and selects another preference.
        """
        weights = self._normalize(preference)
        by_goal = None if goal is None else self.select(**dict(goal))
        return self._selector.selection_at(weights, by_goal)

    def predict(self, inputs: Any = None, *, preference: Sequence[float]) -> Any:
        """Runs the solution of a preference on some inputs.

        Your own network takes and gives what it always did. A function takes no inputs and gives its decision vector.
        A language model gives the logits of a tensor of tokens.

        Raises:
            InputError: If the problem cannot take the inputs.
        """
        conditioned = self.conditioned
        return conditioned.problem.predict(conditioned.network, self._make_vector(preference), inputs)

    def predict_file(self, file: Path | None, preference: Sequence[float]) -> Any:
        """Gives what `gmooar predict` prints as JSON. By default the file is a JSON list of rows for `predict`."""
        rows = None if file is None else _JSON_ROWS.validate_json(file.read_text("utf-8-sig", errors="replace"))
        return self.predict(rows, preference=preference)

    def plot(self, split: Split = "validation") -> "Figure":
        """Draws the front as a Plotly figure. A notebook shows it; elsewhere call its `show` or `write_html`."""
        from gmooar.core.plotting import plot

        return plot(self.summary, split)

    def save(self, folder: str | Path, *, include_data: bool = False) -> None:
        """Saves the model as weights and JSON, which `gmooar.load` opens.

        An earlier model in the folder is replaced as one step, and no other file is touched.

        Args:
            folder: It is made if it does not exist.
            include_data: Whether to save the validation and test rows too, in the columns that the model uses. Only
                their owner can then read the files.

        Raises:
            InputError: If it would overwrite a file that is not a saved model's.
        """

        def write() -> dict[str, bytes]:
            files = self._make_files(include_data, self.data_paths)
            write_model(Path(folder), files, private=include_data)
            return files

        write_once(Path(folder), f"{self.fingerprint}/{include_data=}", write)

    def to_files(self, *, include_data: bool = False) -> dict[str, bytes]:
        """Gives the files that `save` writes, by name, without the paths of this machine's data."""
        return self._make_files(include_data, data_paths=[])

    def describe_saved_data(self) -> str | None:
        """Says in words which of a user's data the files hold with `include_data`, if any."""
        return None

    @staticmethod
    def from_files(read: Callable[[str], bytes], problem: object = None) -> "Model":
        """Opens a model as the class for its kind. If its code is not here, it knows only its stored points.

        Args:
            read: Gives a file's content by its name.
            problem: A problem of your own code, if the model was fitted on one.

        Raises:
            InputError: If the files are not a whole model of the problem.
        """

        def read_files() -> dict[str, bytes]:
            return {name: read(name) for name in (MANIFEST_FILE, *Manifest.read(read(MANIFEST_FILE)).files)}

        return _open(read_files, problem)

    # What a kind of problem may override.

    @shared_property
    def _selector(self) -> Selector:
        return Selector(self.summary, self._conditioned, self.spec.method.continuous, self.has_data)

    def _make_extra_files(self, include_data: bool) -> dict[str, bytes]:
        """Gives the files that this kind of model saves beside its weights and its problem's files."""
        return {}

    def _make_saved_summary(self, include_data: bool) -> Summary:
        """Gives the summary to save, which may quote the data only with `include_data`."""
        return self.summary

    def _finish_opening(self, files: Mapping[str, bytes]) -> Self:
        """Reads what `_make_extra_files` gave, and returns the model to use."""
        return self

    def _restore_data(self, data: "TableData | None", test_data: "TableData | None") -> Self:
        """Gives the model with the rows that it was saved without, if they can be had."""
        return self

    # What the kinds share.

    def _normalize(self, preference: Sequence[float]) -> list[float]:
        return normalised(preference, self.summary.description.objective_names)

    def _make_vector(self, preference: Sequence[float]) -> Tensor:
        return self.conditioned.vectors([self._normalize(preference)])[0]

    def _derive(self, summary: Summary, conditioned: ConditionedModel) -> Self:
        """Makes a model of the same run with other figures, and none of this one's caches."""
        model = type(self)(self.spec, summary, conditioned)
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
    """Imports the class that a run's problem names for its models."""
    name = spec.problem.get_model_class()
    return Model if name is None else pkgutil.resolve_name(name)


def load_model(folder: Path, problem: object, data: "TableData | None", test_data: "TableData | None") -> Model:
    """Opens a saved model that can run here. `gmooar.load` documents the arguments and the errors."""
    model = _open(partial(read_model, folder), problem)
    if not model.can_run:
        advice = " Pass it again: `gmooar.load(folder, problem=...)`." if model.spec.problem.kind == OWN_KIND else ""
        raise InputError("problem", f"{model.spec.cannot_predict}{advice}")
    return model if model.has_data else model._restore_data(data, test_data)


def _open(read_files: Callable[[], Mapping[str, bytes]], problem: object) -> Model:
    with model_files.explain_damage():
        contents = model_files.from_files(read_files(), problem)
        model = get_model_class(contents.spec)(contents.spec, contents.summary, contents.conditioned)
        model.snapshots, model.data_paths = contents.snapshots, contents.data_paths
        return model._finish_opening(contents.extra_files)

"""A trained model: one network that answers for every preference."""

import hashlib
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self, TypeVar

from torch import Tensor, nn

from gmooar import limits
from gmooar.core import model_files
from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.goals import Chooser, fixed_limits, mistaken_units
from gmooar.core.problem import BaseProblem
from gmooar.core.report import Dossier, language_report, network_report, table_report
from gmooar.core.selection import Selector
from gmooar.core.tensor_problem import Batch
from gmooar.core.user_problem import OwnProblem
from gmooar.errors import InputError, MissingDataError, UnusualInputWarning
from gmooar.io.datasets import OptionsLike, ReadOptions, ScoredFile
from gmooar.io.table import TableFile
from gmooar.io.table_data import TableData, file_bytes, zipped
from gmooar.language import export
from gmooar.language.generation import written
from gmooar.language.messages import Request, Written
from gmooar.language.problem import LanguageProblem
from gmooar.network import freezing
from gmooar.network.batches import in_brief
from gmooar.network.measures import WithLosses, network_in
from gmooar.network.problem import Problem
from gmooar.paper.datasets.image_problem import ImageProblem
from gmooar.paper.datasets.image_specs import Picture
from gmooar.runtime.caching import shared_property
from gmooar.schema.goal import Goal, GoalLike, Selection
from gmooar.schema.preference import normalised
from gmooar.schema.results import Front, Point, Prediction, RowOutputs, RowPredictions, Snapshot, Split, Summary
from gmooar.schema.run import RunSpec
from gmooar.storage.manifest import MANIFEST_FILE, Manifest
from gmooar.storage.model_folder import read_model, write_model, write_once
from gmooar.tabular.analysis.audit import Baseline, audit
from gmooar.tabular.analysis.evidence import evidence
from gmooar.tabular.analysis.explanations import Explainer
from gmooar.tabular.analysis.stored_figures import StoredFigures
from gmooar.tabular.analysis.thresholding import recut
from gmooar.tabular.export.scored_file import scored_file
from gmooar.tabular.problem import EncodedTable
from gmooar.tabular.results.audit import Audit
from gmooar.tabular.results.evidence import Evidence
from gmooar.tabular.results.explanations import Importances, RowReasons
from gmooar.tabular.spec import UploadSpec
from gmooar.tabular.thresholds import Thresholds

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from gmooar.tabular.user_table import TableProblem

P = TypeVar("P", bound=BaseProblem)
_OR_OWN = " or your own network"
_OWNERS: dict[type, str] = {
    EncodedTable: "a table's model",
    Problem: "your own network",
    LanguageProblem: "a language model",
}
_IN_PLACE_OF_FREEZING = {"none": "predict", "rows": "export", "prompts": "save_adapter"}


def _file(data: TableData, options: OptionsLike | None) -> TableFile:
    return TableFile(file_bytes(data), ReadOptions.model_validate(options or {}))


class Model:
    """Made by `gmooar.fit` or `gmooar.load`. A preference is one weight an objective, at any scale."""

    def __init__(
        self, spec: RunSpec, summary: Summary, family: ConditionedModel | None, figures: StoredFigures | None = None
    ) -> None:
        """Without `family` the code is not here, and the stored points are all that it knows.

        A table's model that was saved without its rows has `figures` in their place.
        """
        self.spec = spec
        self.summary = summary
        self.snapshots: list[Snapshot] = []
        self._data_paths: list[str] = []
        self._as_saved: Model | None = None
        """If its cut-off was moved without its rows, the model that still has figures."""
        self._loaded, self._figures = family, figures
        self._selector = Selector(summary, family, spec.method.continuous, figures)
        self._galleries: dict[Split, Batch] = {}

    @property
    def _family(self) -> ConditionedModel:
        if self._loaded is None:
            raise InputError("model", f"it cannot run here. {self.spec.cannot_predict}")
        return self._loaded

    def _problem(self, kind: type[P], task: str, others: str = "") -> P:
        if not isinstance(problem := self._family.problem, kind):
            raise InputError(
                task, f"only {_OWNERS[kind]}{others} has this, and the problem is {self.spec.problem.kind}"
            )
        return problem

    def _table_with_rows(self, task: str, others: str = "") -> EncodedTable:
        table = self._problem(EncodedTable, task, others)
        if not table.has_rows:
            raise MissingDataError(f"`{task}`")
        return table

    @property
    def has_data(self) -> bool:
        """Whether it holds its validation and test rows, which a loaded model does only if it was given them."""
        return self._loaded is not None and self._loaded.problem.has_rows

    def _normalised(self, preference: Sequence[float]) -> list[float]:
        return normalised(preference, self.summary.description.objective_names)

    def _vector(self, preference: Sequence[float]) -> Tensor:
        return self._family.vectors([self._normalised(preference)])[0]

    def front(self, split: Split = "validation") -> Front:
        """The solutions of the learned reference vectors."""
        return self.summary.front(split)

    def evaluate(self, preference: Sequence[float], split: Split = "validation", rows: int | None = None) -> Point:
        """The solution of any preference, on the whole split or else on a fixed sample of `rows` rows."""
        return self._selector.evaluate(self._normalised(preference), split, rows)

    def predict(self, inputs: Any = None, *, preference: Sequence[float]) -> Any:
        """The solution of a preference on some inputs.

        Your own network takes and gives what it always did. A table takes a DataFrame, an array in its column order,
        or dicts from column to cell, and warns of a column that is unlike training's. An image cell holds a file's
        bytes or base64, a `Path` or a Pillow image. It gives a dict a row. A function gives its decision vector, and a
        language model the logits of a tensor of tokens.
        """
        answer = self._family.problem.predict_at(self._family.network, self._vector(preference), inputs)
        for warning in answer.warnings if isinstance(answer, RowPredictions) else []:
            warnings.warn(warning, UnusualInputWarning, stacklevel=2)
        return answer

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]] = "",
        *,
        preference: Sequence[float],
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> str:
        """What a language model writes after some text, or after a chat's messages.

        By default it writes up to 100 tokens, at a temperature of 0.8, under the seed 0.
        """
        request = Request.given(prompt=prompt, max_tokens=max_tokens, temperature=temperature, seed=seed)
        return "".join(piece.text for piece in self._writing(request, preference))

    def _writing(self, request: Request, preference: Sequence[float]) -> Iterator[Written]:
        problem = self._problem(LanguageProblem, "generate")
        updates = problem.updates_at(self._family.network, self._vector(preference))
        return written(problem.base, problem.format, updates, request)

    def save_adapter(self, folder: str | Path, preference: Sequence[float]) -> None:
        """Saves a language model at one preference, as a PEFT adapter with a model card.

        Its subfolder `objectives` has an adapter for each objective. An earlier adapter in the folder is replaced as
        one step, and no other file is touched.
        """

        def write() -> dict[str, bytes]:
            files = self._adapter_files(preference)
            export.write_adapter(Path(folder), files)
            return files

        write_once(Path(folder), f"{self._fingerprint()}/adapter at {self._normalised(preference)}", write)

    def _adapter_files(self, preference: Sequence[float]) -> dict[str, bytes]:
        problem, chosen = self._problem(LanguageProblem, "save_adapter"), self._normalised(preference)
        selection = self.selection_at(self._selector.find_scorable(chosen))
        return export.files(problem, self._family, self.summary, chosen, selection)

    def freeze(self, preference: Sequence[float]) -> nn.Module:
        """One solution as an ordinary module in eval mode, which needs no preference.

        Your own network is checked against `predict`, and again after its `state_dict` is loaded into a new instance.
        It raises InputError if the first check fails, and warns if the second does.
        """
        if instead := _IN_PLACE_OF_FREEZING.get(self.summary.description.inputs):
            raise InputError("freeze", f"this model has no network of yours: use `{instead}`")
        problem, network, vector = self._family.problem, self._family.network, self._vector(preference)
        return (
            freezing.freeze(problem, network, vector) if isinstance(problem, Problem) else network.frozen(vector).eval()
        )

    def freeze_losses(self, preference: Sequence[float]) -> dict[str, nn.Module]:
        """By objective, the losses whose own parameters trained, as they are at a preference."""
        problem = self._problem(Problem, "freeze_losses")
        plain = freezing.frozen(problem, self._family.network, self._vector(preference))
        places = problem.learning_losses.items()
        return {name: plain.losses[place] for name, place in places} if isinstance(plain, WithLosses) else {}

    def outputs(self, preference: Sequence[float]) -> list[RowOutputs]:
        """In brief, what your own network gives for the first validation rows."""
        rows = self._problem(Problem, "outputs").row_outputs(self._family.network, self._vector(preference))
        return [{name: in_brief(values) for name, values in row.items() if values.numel()} for row in rows]

    def plot(self, split: Split = "validation") -> "Figure":
        """The front as a Plotly figure. A notebook shows it; elsewhere call its `show` or `write_html`."""
        from gmooar.core.plotting import plot

        return plot(self.summary, split)

    def trace(self, row: Any, preferences: Sequence[Sequence[float]]) -> list[Prediction]:
        """One row's prediction at each preference."""
        problem, vectors = (
            self._problem(EncodedTable, "trace"),
            self._family.vectors([self._normalised(p) for p in preferences]),
        )
        return problem.decode(problem.outputs(self._family.network, vectors, problem.encode([row]))[:, 0])

    def pictures(self, preference: Sequence[float], split: Split = "validation", count: int = 12) -> list[Picture]:
        """Held-out images with their predictions: always the same ones, chosen because the preference sways them."""
        problem, vector = self._family.problem, self._vector(preference)
        if not isinstance(problem, ImageProblem):
            raise InputError("pictures", f"the problem is {self.spec.problem.kind}, which has none")
        if split not in self._galleries:
            ends = self._family.vectors([self.summary.curve[end].preference for end in (0, -1)])
            self._galleries[split] = problem.most_swayed(self._family.network, ends, split)
        return problem.gallery(self._family.network, vector, self._galleries[split].take(slice(count)))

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
        """The best of one measure under limits on others or, with no measure, the knee. Chosen on validation.

        A key is an objective's name or `<objective name>.<metric>`. `within` limits how far a measure may fall
        short of its best. With `confidence`, such as 0.9, `feasible` means that the limits hold on new rows with that
        probability.
        """
        bounds: dict[str, Any] = {"at_most": at_most or {}, "at_least": at_least or {}, "within": within or {}}
        goal = Goal(maximize=maximize, minimize=minimize, confidence=confidence, **bounds)
        return self._knowing(goal)._selector.select(goal)

    def _knowing(self, goal: Goal) -> "Model":
        """An earlier release's stored points lack the measures that came later."""
        known = self.summary.description
        lacks_some = known.inputs == "rows" and not goal.measures <= known.metrics.keys()
        return self._rescored if lacks_some and self.has_data else self

    @shared_property
    def _rescored(self) -> "Model":
        return self.with_threshold({})

    def with_threshold(self, threshold: Thresholds) -> "Model":
        """The same network with a classification's cut-off moved: a number, or one for each objective's name.

        Its predictions and export follow, and so do its figures, bounds and report if it holds its rows.
        """
        model = self._derive(*recut(self._problem(EncodedTable, "threshold"), self._family, self.summary, threshold))
        if not self.has_data:
            model._as_saved = self._as_saved or self
        return model

    def _derive(self, summary: Summary, family: ConditionedModel) -> "Model":
        model = Model(self.spec, summary, family)
        model.snapshots, model._data_paths = self.snapshots, self._data_paths
        return model

    def selection_at(self, preference: Sequence[float], goal: GoalLike | None = None) -> Selection:
        """A preference with the rule behind it. With `goal`, it must be the preference that the goal selects."""
        return self._selector.selection_at(
            self._normalised(preference), None if goal is None else self.select(**dict(goal))
        )

    def evidence(
        self,
        preference: Sequence[float],
        split: Split = "test",
        examples: int = 10,
        *,
        against: Sequence[float] | None = None,
    ) -> Evidence:
        """Rates by group, intervals, and up to `examples` rows.

        First come those whose decision differs from the most accurate model's, or from the preference `against`.
        """
        table, point = self._table_with_rows("evidence"), self.evaluate(preference, split)
        if against is None:
            baselines = [each.preference for each in self._most_accurate(table)]
        else:
            baselines = [self._normalised(against)] * len(table.tasks)
        return evidence(table, self._family, baselines, point, self.summary.curve, split, examples)

    def _most_accurate(self, table: EncodedTable) -> list[Point]:
        return self._selector.most_accurate(tuple(task.name for task in table.tasks))

    @shared_property
    def _explainer(self) -> Explainer:
        return Explainer(self._table_with_rows("reasons"), self._family, self.summary.curve)

    def importances(self, preference: Sequence[float]) -> Importances:
        """How much each column matters at a preference, to the most accurate model, and along the curve."""
        most_accurate = self._most_accurate(self._table_with_rows("importances"))
        return self._explainer.importances(self._normalised(preference), most_accurate)

    def reasons(self, inputs: Any, *, preference: Sequence[float]) -> list[RowReasons]:
        """For rows as `predict` takes them, how far each column moves each task's score from the baseline."""
        rows = self._table_with_rows("reasons").encode(inputs)
        return self._explainer.reasons(self._normalised(preference), rows)

    def audit(
        self,
        data: TableData,
        preference: Sequence[float] | None = None,
        goal: GoalLike | None = None,
        options: OptionsLike | None = None,
    ) -> Audit:
        """A later file's evidence and drift, and whether the limits of `goal` hold in it.

        Without `preference`, the model is the one that `goal` selects. Without labels, it gives what needs none.
        """
        table, asked = self._problem(EncodedTable, "audit"), Goal.model_validate(dict(goal or {}))
        if preference is None and goal is None:
            raise InputError("preference", "say which model to audit: give its preference, or the goal that selects it")
        known, doubts = self._knowing(asked).summary, []
        if preference is None:
            selection = self.select(**dict(asked))
            preference, doubts = selection.point.preference, [] if selection.feasible else selection.warnings
        metrics = known.description.metrics
        if asked.within and not known.curve:
            raise MissingDataError("`within` at a moved cut-off")
        checked = (
            Chooser(asked, known.description, known.curve).limits if asked.within else fixed_limits(asked, metrics)
        )
        chosen = self._normalised(preference)
        scored = self._as_saved or self
        baseline, most_accurate = scored._baseline(table, chosen), scored._most_accurate(table)
        if scored is not self:
            baseline = baseline._replace(on_test=None)
        found = audit(table, self._family, _file(data, options), chosen, baseline, most_accurate, checked)
        found.warnings[:0] = dict.fromkeys([*mistaken_units(asked, metrics), *doubts])
        return found

    def _baseline(self, table: EncodedTable, preference: list[float]) -> Baseline:
        if self._figures is not None:
            nearest = min(self._figures.points, key=lambda point: math.dist(point.test.preference, preference))
            return Baseline(nearest.test.preference, nearest.test, nearest.scores)
        (on_test,) = self._family.points([preference], "test")
        outputs = table.outputs(self._family.network, self._family.vectors([preference]), table.held.batch.inputs)
        return Baseline(preference, on_test, table.compute_score_histograms(outputs))

    def score(
        self,
        data: TableData,
        preference: Sequence[float],
        options: OptionsLike | None = None,
        *,
        keep_format: bool = False,
        reasons: int = 0,
    ) -> ScoredFile:
        """The rows of a DataFrame, a path or a file's bytes with their predictions, as comma-separated UTF-8.

        With `keep_format`, a text file's cells stay as they are, and its separator and decimal mark are used.
        With `reasons`, each row gets so many of its main ones.
        """
        table, chosen = self._problem(EncodedTable, "file"), self._normalised(preference)
        if not 0 <= reasons <= limits.REASONS:
            raise InputError("reasons", f"give a number from 0 to {limits.REASONS}")
        why = partial(self._explainer.file_columns, chosen, reasons=reasons) if reasons else None
        return scored_file(table, self._family, _file(data, options), chosen, keep_format, why)

    def export(self, preference: Sequence[float]) -> bytes:
        """The model frozen at one preference as ONNX.

        A table's has its preprocessing and encoders inside. Your own network's is checked against `predict`. A language
        model's is no ONNX, but a zip file of what `save_adapter` writes.
        """
        if self.summary.base_model:
            return zipped(self._adapter_files(preference).items())
        from gmooar.tabular.export import onnx_graph

        problem, network = self._family.problem, self._family.network
        if not isinstance(problem, Problem):
            return onnx_graph.export(
                self._problem(EncodedTable, "export", _OR_OWN), network, self._normalised(preference)
            )
        from gmooar.network import export as onnx_network

        plain = network_in(freezing.frozen(problem, network, self._vector(preference)))
        return onnx_network.export(problem, plain, self._normalised(preference))

    def report(self, preference: Sequence[float], goal: GoalLike | None = None) -> str:
        """A self-contained HTML page. Give the `goal` that selected the preference, and it states the rule."""
        if self.summary.base_model:
            return language_report(self.spec, self.summary, self.selection_at(preference, goal))
        if self.summary.description.inputs == "tensors":
            return network_report(self._loaded, self.spec, self.summary, self.selection_at(preference, goal))
        table, selection = self._table_with_rows("report", _OR_OWN), self.selection_at(preference, goal)
        asked, (best, *others) = Goal.model_validate(dict(goal or {})), self._most_accurate(table)
        on_test = None if others else self.evaluate(best.preference, "test")
        dossier = Dossier(selection, asked, self.evidence(preference), self.importances(preference), on_test)
        return table_report(table, self.spec, self._knowing(asked).summary, dossier)

    def to_files(self, *, include_data: bool = False) -> dict[str, bytes]:
        """Gives the files that `save` writes, by name."""
        return self._make_files(include_data, data_paths=[])

    def _make_files(self, include_data: bool, data_paths: list[str]) -> dict[str, bytes]:
        if include_data and not self._family.problem.has_rows:
            raise MissingDataError("saving or publishing it with its data")
        contents = model_files.Contents(
            self.spec, self.summary, self._family, self.snapshots, self._figures, data_paths
        )
        return model_files.to_files(contents, include_data)

    @classmethod
    def from_files(cls, read: Callable[[str], bytes], problem: object = None) -> Self:
        """Opens a model whose files `read` gives by name. Raises InputError unless they are a whole model."""

        def read_files() -> dict[str, bytes]:
            return {name: read(name) for name in (MANIFEST_FILE, *Manifest.read(read(MANIFEST_FILE)).files)}

        return cls._from_contents(model_files.from_files(read_files, problem))

    @classmethod
    def _from_contents(cls, contents: model_files.Contents) -> Self:
        model = cls(contents.spec, contents.summary, contents.family, contents.figures)
        model.snapshots, model._data_paths = contents.snapshots, contents.data_paths
        return model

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
            files = self._make_files(include_data, self._data_paths)
            write_model(Path(folder), files, private=include_data)
            return files

        write_once(Path(folder), f"{self._fingerprint()}/{include_data=}", write)

    def _fingerprint(self) -> str:
        """Identifies the model, in the same way in every process that shared its run."""
        figures = self.summary.model_dump_json(exclude={"seconds", "training_seconds", "device"})
        return hashlib.sha256((self.spec.model_dump_json() + figures).encode()).hexdigest()

    def _with_data(self, data: "TableData | None", test_data: "TableData | None") -> "Model":
        problem = self._family.problem.with_data(self.spec.problem, data, test_data)
        summary = self.summary.model_copy(update={"prompts": problem.prompts})
        return self._derive(summary, ConditionedModel(problem, self._family.network, self._family.recipe))


def load(
    folder: str | Path,
    problem: "OwnProblem | TableProblem | None" = None,
    *,
    data: "TableData | None" = None,
    test_data: "TableData | None" = None,
) -> Model:
    """Opens what `Model.save` wrote.

    Args:
        folder: The saved model.
        problem: A `Problem` or `FunctionProblem` of your own code, since only weights and JSON are saved.
        data: For a table or a language model, the file, folder or DataFrame that it was trained on. The model takes its
            validation and test rows from that, for the methods that need them.
        test_data: Likewise, its `test_dataset`.

    Raises:
        InputError: If the folder holds no whole model, or the problem or the data is not the model's own.
    """
    model = Model._from_contents(model_files.from_files(partial(read_model, Path(folder)), problem))
    if model._loaded is None:
        advice = " Pass it again: `gmooar.load(folder, problem=...)`." if model.spec.problem.kind == "own" else ""
        raise InputError("problem", f"{model.spec.cannot_predict}{advice}")
    if model.has_data:
        return model
    if isinstance(model.spec.problem, UploadSpec):
        return model if data is None else model._with_data(data, test_data)
    with suppress(InputError):  # a built-in table is public, but may not be on this machine
        return model._with_data(None, None)
    return model

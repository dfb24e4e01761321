"""A trained model: one network that answers for every preference."""

import math
import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import safetensors.torch
import torch
from safetensors import SafetensorError
from torch import nn

from gmooar.errors import InputError, UnusualInputWarning, explain
from gmooar.machine.tensor_files import storable
from gmooar.methods.base import method_class
from gmooar.model.family import Family, marked
from gmooar.pareto.choice import Chooser
from gmooar.pareto.vectors import on_simplex, random_vectors
from gmooar.problems.base import BaseProblem, problem_class
from gmooar.problems.images.problem import ImageProblem
from gmooar.problems.own.base import OwnProblem
from gmooar.problems.table.problem import EncodedTable
from gmooar.problems.tensors import Batch
from gmooar.shipping.evidence import evidence
from gmooar.shipping.onnx_export import export
from gmooar.shipping.report import report
from gmooar.shipping.scored_file import scored_file
from gmooar.spec.choice import Goal, GoalLike, Selection
from gmooar.spec.datasets import OptionsLike, ReadOptions, ScoredFile
from gmooar.spec.evidence import Evidence
from gmooar.spec.images import Picture
from gmooar.spec.manifest import MANIFEST_FILE, SNAPSHOTS, SNAPSHOTS_FILE, Manifest
from gmooar.spec.preference import normalised, spell
from gmooar.spec.results import Front, Point, Prediction, RowPredictions, Snapshot, Split, Summary
from gmooar.spec.run import RunSpec
from gmooar.spec.table_data import TableData, file_bytes

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

    from gmooar.problems.own.table import TableProblem

_WEIGHTS_FILE = "weights.safetensors"
_MOST_TASKS_REFINED = 4


class Model:
    """Made by `gmooar.fit` or `gmooar.load`. A preference is one weight an objective, at any scale."""

    def __init__(self, spec: RunSpec, summary: Summary, family: Family | None) -> None:
        """Without `family` the code is not here, and the stored points are all that it knows."""
        self.spec = spec
        self.summary = summary
        self.snapshots: list[Snapshot] = []
        self._loaded = family
        self._galleries: dict[Split, Batch] = {}

    @property
    def _family(self) -> Family:
        if self._loaded is None:
            raise InputError("model", f"it cannot run here. {self.spec.cannot_predict}")
        return self._loaded

    def _normalised(self, preference: Sequence[float]) -> list[float]:
        return normalised(preference, self.summary.description.objective_names)

    def front(self, split: Split = "validation") -> Front:
        """The solutions of the learned reference vectors."""
        return self.summary.front(split)

    def evaluate(self, preference: Sequence[float], split: Split = "validation", rows: int | None = None) -> Point:
        """The solution of any preference, on the whole split or else on a fixed sample of `rows` rows."""
        preference, front = self._normalised(preference), self.front(split).points
        known = [*front, *(self.summary.curve if split == "validation" else [])]
        if self._loaded is None:
            return min(known, key=lambda point: math.dist(point.preference, preference))
        if not rows and (stored := [point for point in known if point.preference == preference]):
            return marked(stored, front)[0]
        return self._family.points([preference], split, None if rows else front, rows)[0]

    def predict(self, inputs: Any = None, *, preference: Sequence[float]) -> Any:
        """The solution of a preference on some inputs.

        Your own network takes and gives what it always did. A table takes a DataFrame, an array in its column order,
        or dicts from column to cell, and warns of a column that is unlike training's. Images take dicts from "image"
        to a file. Both give a dict a row. A function gives its decision vector.
        """
        (vector,) = self._family.vectors([self._normalised(preference)])
        answer = self._family.problem.predict_at(self._family.network, vector, inputs)
        for warning in answer.warnings if isinstance(answer, RowPredictions) else []:
            warnings.warn(warning, UnusualInputWarning, stacklevel=2)
        return answer

    def freeze(self, preference: Sequence[float]) -> nn.Module:
        """One solution as an ordinary module in eval mode, which needs no preference."""
        if (inputs := self.summary.description.inputs) in ("none", "rows"):
            raise InputError(
                "freeze", f"this model has no network of yours: use `{'export' if inputs == 'rows' else 'predict'}`"
            )
        return self._family.network.frozen(self._family.vectors([self._normalised(preference)])[0]).eval()

    def plot(self, split: Split = "validation") -> "Figure":
        """The front as a Plotly figure. A notebook shows it; elsewhere call its `show` or `write_html`."""
        from gmooar.model.plotting import plot

        return plot(self.summary, split)

    def trace(self, row: Any, preferences: Sequence[Sequence[float]]) -> list[Prediction]:
        """One row's prediction at each preference."""
        problem, vectors = self._table("trace"), self._family.vectors([self._normalised(p) for p in preferences])
        return problem.decode(problem.outputs(self._family.network, vectors, problem.encode([row]))[:, 0])

    def pictures(self, preference: Sequence[float], split: Split = "validation", count: int = 12) -> list[Picture]:
        """Held-out images with their predictions: always the same ones, chosen because the preference sways them."""
        problem, (vector,) = self._family.problem, self._family.vectors([self._normalised(preference)])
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
    ) -> Selection:
        """The best of one measure under limits on others or, with no measure, the knee. Chosen on validation.

        A key is an objective's name or `<objective name>.<metric>`. `within` limits how far a measure may fall
        short of its best.
        """
        limits: dict[str, Any] = {"at_most": at_most or {}, "at_least": at_least or {}, "within": within or {}}
        goal = Goal(maximize=maximize, minimize=minimize, **limits)
        curve = self.summary.curve if self._loaded else self.front().points  # only these have test figures stored
        chooser = Chooser(goal, self.summary.description, curve)
        chosen = chooser.best(curve)
        cheap = self._loaded is not None and self._loaded.problem.effort.curve_points is None
        if cheap and self.spec.method.continuous and (len(chosen.preference) > 2 or not self.summary.rows):
            chosen = self._refined(chosen, chooser)
        return chooser.selection(self.evaluate(chosen.preference), self.evaluate(chosen.preference, "test"))

    def selection_at(self, preference: Sequence[float], goal: GoalLike | None = None) -> Selection:
        """A preference with the rule behind it. With `goal`, it must be the preference that the goal selects."""
        if goal is None:
            point, test = self._on_both_splits(preference)
            rule = "Chosen by its preference, with no rule."
            return Selection(feasible=True, point=point, test=test, met_on_test=True, rule=rule, warnings=[])
        selection = self.select(**dict(goal))
        if math.dist(selection.point.preference, self._normalised(preference)) > 1e-9:
            raise InputError("goal", f"it selects the preference {spell(selection.point.preference)}, not this one")
        return selection

    def _on_both_splits(self, preference: Sequence[float]) -> tuple[Point, Point]:
        point = self.evaluate(preference)
        if self._loaded is None and self.summary.description.inputs == "none":
            return point, point  # a function has no splits
        test = self.evaluate(preference, "test")
        # Without the code, only the solutions have test figures, so the nearest of them stands for the preference.
        return point if self._loaded else self.evaluate(test.preference), test

    def _refined(self, chosen: Point, chooser: Chooser) -> Point:
        """Looks ever nearer around the best so far, because the stored points are sparse."""
        generator = torch.Generator().manual_seed(0)
        for reach in (0.3, 0.1, 0.03, 0.01):
            targets = random_vectors(24, len(chosen.preference), generator, sharpness=2)
            nearby = on_simplex(torch.tensor(chosen.preference).lerp(targets, reach))
            chosen = chooser.best([chosen, *self._family.points(nearby, "validation", self.summary.curve)])
        return chosen

    def _table(self, task: str) -> EncodedTable:
        if not isinstance(self._family.problem, EncodedTable):
            raise InputError(task, f"only a table's model has this, and the problem is {self.spec.problem.kind}")
        return self._family.problem

    def evidence(self, preference: Sequence[float], split: Split = "test", examples: int = 10) -> Evidence:
        """Rates by group, intervals, and up to `examples` rows, first those decided unlike the most accurate model."""
        point = self.evaluate(preference, split)
        return evidence(self._table("evidence"), self._family, self._most_accurate, point, split, examples)

    @cached_property
    def _most_accurate(self) -> list[Point]:
        """For each task, what `select` gives. With many tasks its search is too slow, so the stored points serve."""
        plotted = {objective.name: objective.plotted.key for objective in self.summary.description.objectives}
        keys, curve = [plotted[head.name] for head in self._table("evidence").tasks], self.summary.curve
        if all(point.constant for point in curve):
            return [min(curve, key=lambda point: point.metrics[key]) for key in keys]
        if len(keys) > _MOST_TASKS_REFINED:
            return [Chooser(Goal(minimize=key), self.summary.description, curve).best(curve) for key in keys]
        return [self.select(minimize=key).point for key in keys]

    def score(
        self,
        data: TableData,
        preference: Sequence[float],
        options: OptionsLike | None = None,
        *,
        keep_format: bool = False,
    ) -> ScoredFile:
        """The rows of a DataFrame, a path or a file's bytes with their predictions, as comma-separated UTF-8.

        With `keep_format`, a text file's cells stay as they are, and its separator and decimal mark are used.
        """
        table, read = self._table("file"), ReadOptions.model_validate(options or {})
        return scored_file(table, self._family, file_bytes(data), self._normalised(preference), read, keep_format)

    def export(self, preference: Sequence[float]) -> bytes:
        """The model frozen at one preference as ONNX, with its preprocessing inside."""
        return export(self._table("export"), self._family.network, self._normalised(preference))

    def report(self, preference: Sequence[float], goal: GoalLike | None = None) -> str:
        """A self-contained HTML page. Give the `goal` that selected the preference, and it states the rule."""
        table = self._table("report")
        return report(table, self.spec, self.summary, self.selection_at(preference, goal), self.evidence(preference))

    def to_files(self) -> dict[str, bytes]:
        """By name, with the manifest last: a folder that has it is complete."""
        state = self._family.network.state_dict()
        if self._family.problem.effort.precision is not None:  # it was trained in float32
            state = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in state.items()}
        files = {_WEIGHTS_FILE: storable(state), **self._family.problem.to_files()}
        files |= {SNAPSHOTS_FILE: SNAPSHOTS.dump_json(self.snapshots)} if self.snapshots else {}
        manifest = Manifest(spec=self.spec, summary=self.summary, files=list(files))
        return files | {MANIFEST_FILE: manifest.model_dump_json().encode()}

    @classmethod
    def from_files(cls, read: Callable[[str], bytes], problem: object = None) -> Self:
        """Raises InputError if the files are not a whole model of the problem."""
        try:
            manifest = Manifest.read(read(MANIFEST_FILE))
            files = {name: read(name) for name in manifest.files}
            own = problem if isinstance(problem, OwnProblem) else None
            model = cls(manifest.spec, manifest.summary, _loaded_family(manifest.spec, files, own))
            model.snapshots = SNAPSHOTS.validate_json(files.get(SNAPSHOTS_FILE, "[]"))
        except InputError:
            raise
        except (
            FileNotFoundError,
            NotADirectoryError,
            ValueError,
            LookupError,
            TypeError,
            AssertionError,
            SafetensorError,
        ) as error:
            raise InputError(
                "model", f"its folder does not hold a whole saved model ({explain(error)[:300]})"
            ) from error
        return model

    def save(self, folder: str | Path) -> None:
        """A table's model holds its validation and test rows, so guard the folder as you would the table."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, data in self.to_files().items():
            (Path(folder) / name).write_bytes(data)


def _loaded_family(spec: RunSpec, files: Mapping[str, bytes], problem: BaseProblem | None) -> Family | None:
    if spec.method.cannot_predict or (problem is None and spec.problem.cannot_predict):
        return None
    problem = problem or problem_class(spec.problem).from_files(spec.problem, spec.preset, files)
    if (names := spec.problem.describe().objective_names) != problem.description.objective_names:
        raise InputError("problem", f"the model was fitted on the objectives {', '.join(names)}, in that order")
    network = method_class(spec).build_network(problem, spec)
    try:
        network.load_state_dict(safetensors.torch.load(files[_WEIGHTS_FILE]))
    except RuntimeError as error:
        raise InputError("problem", f"its network is not the one that was fitted: {str(error)[:300]}") from None
    return Family(problem, network)


def load(folder: str | Path, problem: "OwnProblem | TableProblem | None" = None) -> Model:
    """Opens what `Model.save` wrote: only weights and JSON, so a problem of your own code must be given again."""
    with torch.random.fork_rng([]):
        model = Model.from_files(lambda name: (Path(folder) / name).read_bytes(), problem)
    if model._loaded is None:
        advice = " Pass it again: `gmooar.load(folder, problem=...)`." * (model.spec.problem.kind == "own")
        raise InputError("problem", f"{model.spec.cannot_predict}{advice}")
    return model

"""A trained model: one network that answers for every preference."""

import math
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, Self

import safetensors.torch
import torch

from gmooar.checkpoint import storable
from gmooar.errors import InputError
from gmooar.family import Family, marked
from gmooar.methods.base import method_class
from gmooar.pareto.choice import Chooser
from gmooar.pareto.vectors import random_vectors
from gmooar.problems.base import problem_class
from gmooar.problems.pictures.problem import PictureProblem
from gmooar.problems.table.problem import TableProblem
from gmooar.problems.tensors import Batch
from gmooar.shipping.evidence import evidence
from gmooar.shipping.onnx_export import export
from gmooar.shipping.report import report
from gmooar.shipping.scored_file import scored_file
from gmooar.spec.choice import Goal, Selection
from gmooar.spec.datasets import ReadOptions, ScoredFile
from gmooar.spec.evidence import Evidence
from gmooar.spec.manifest import MANIFEST_FILE, Manifest
from gmooar.spec.pictures import Picture
from gmooar.spec.preference import normalised, spell
from gmooar.spec.results import Front, Point, Prediction, Split, Summary
from gmooar.spec.run import RunSpec
from gmooar.summary import on_simplex

_WEIGHTS_FILE = "weights.safetensors"


class Model:
    """Opened by `gmooar.load`. A preference is one weight an objective, at any scale."""

    def __init__(self, spec: RunSpec, family: Family, summary: Summary) -> None:
        self.spec = spec
        self.summary = summary
        self.family = family
        self._galleries: dict[Split, Batch] = {}

    def normalised(self, preference: Sequence[float]) -> list[float]:
        return normalised(preference, self.summary.description.objective_names)

    def front(self, split: Split = "validation") -> Front:
        """The solutions of the learned reference vectors."""
        return self.summary.front(split)

    def evaluate(self, preference: Sequence[float], split: Split = "validation", rows: int | None = None) -> Point:
        """The solution of any preference, on the whole split or else on a fixed sample of `rows` rows."""
        preference, front = self.normalised(preference), self.front(split).points
        known = [] if rows else [*front, *(self.summary.curve if split == "validation" else [])]
        if stored := [point for point in known if point.preference == preference]:
            return marked(stored, front)[0]
        return self.family.points([preference], split, None if rows else front, rows)[0]

    def predict(self, inputs: Any = None, *, preference: Sequence[float]) -> Any:
        """One prediction for each of `inputs`: dicts from column to cell, or from "image" to a picture's file."""
        (vector,) = self.family.vectors([self.normalised(preference)])
        return self.family.problem.predict_at(self.family.network, vector, inputs)

    def trace(self, row: Any, preferences: Sequence[Sequence[float]]) -> list[Prediction]:
        """One row's prediction at each preference."""
        problem, vectors = self._table("trace"), self.family.vectors([self.normalised(p) for p in preferences])
        return problem.decode(problem.outputs(self.family.network, vectors, problem.encode([row]))[:, 0])

    def pictures(self, preference: Sequence[float], split: Split = "validation", count: int = 12) -> list[Picture]:
        """Held-out pictures with their predictions: always the same ones, chosen because the preference sways them."""
        problem, (vector,) = self.family.problem, self.family.vectors([self.normalised(preference)])
        if not isinstance(problem, PictureProblem):
            raise InputError("pictures", f"the problem is {self.spec.problem.kind}, which has none")
        if split not in self._galleries:
            ends = self.family.vectors([self.summary.curve[end].preference for end in (0, -1)])
            self._galleries[split] = problem.most_swayed(self.family.network, ends, split)
        return problem.gallery(self.family.network, vector, self._galleries[split].take(slice(count)))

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
        chooser = Chooser(goal, self.summary.description, self.summary.curve)
        chosen = chooser.best(self.summary.curve)
        problem = self.family.problem
        if problem.objectives > 2 and self.spec.method.continuous and problem.effort.curve_points is None:
            chosen = self._refined(chosen, chooser)
        return chooser.selection(self.evaluate(chosen.preference), self.evaluate(chosen.preference, "test"))

    def selection_at(self, preference: Sequence[float], goal: Goal | None = None) -> Selection:
        """A preference with the rule behind it. With `goal`, it must be the preference that the goal selects."""
        if goal is None:
            point, test = self.evaluate(preference), self.evaluate(preference, "test")
            rule = "Chosen by its preference, with no rule."
            return Selection(feasible=True, point=point, test=test, met_on_test=True, rule=rule, warnings=[])
        selection = self.select(**dict(goal))
        if math.dist(selection.point.preference, self.normalised(preference)) > 1e-9:
            raise InputError("goal", f"it selects the preference {spell(selection.point.preference)}, not this one")
        return selection

    def _refined(self, chosen: Point, chooser: Chooser) -> Point:
        """Looks ever nearer around the best so far, because the stored points are sparse beyond two objectives."""
        generator = torch.Generator().manual_seed(0)
        for reach in (0.3, 0.1, 0.03):
            targets = random_vectors(24, len(chosen.preference), generator, sharpness=2)
            nearby = on_simplex(torch.tensor(chosen.preference).lerp(targets, reach))
            chosen = chooser.best([chosen, *self.family.points(nearby, "validation", self.summary.curve)])
        return chosen

    def _table(self, task: str) -> TableProblem:
        if not isinstance(self.family.problem, TableProblem):
            raise InputError(task, f"only a table's model has this, and the problem is {self.spec.problem.kind}")
        return self.family.problem

    def evidence(self, preference: Sequence[float], split: Split = "test", examples: int = 10) -> Evidence:
        """Rates by group, intervals, and up to `examples` rows, first those decided unlike the most accurate model."""
        point = self.evaluate(preference, split)
        return evidence(self._table("evidence"), self.family, self.summary.curve, point, split, examples)

    def score(self, data: bytes, preference: Sequence[float], options: ReadOptions | None = None) -> ScoredFile:
        """A table file's rows with their predictions, as CSV."""
        return scored_file(
            self._table("file"), self.family, data, self.normalised(preference), options or ReadOptions()
        )

    def export(self, preference: Sequence[float]) -> bytes:
        """The model frozen at one preference as ONNX, with its preprocessing inside."""
        return export(self._table("export"), self.family.network, self.normalised(preference))

    def report(self, preference: Sequence[float], goal: Goal | None = None) -> str:
        """A self-contained HTML page. Give the `goal` that selected the preference, and it states the rule."""
        table = self._table("report")
        return report(table, self.spec, self.summary, self.selection_at(preference, goal), self.evidence(preference))

    def to_files(self) -> dict[str, bytes]:
        """By name, with the manifest last: a folder that has it is complete."""
        state = self.family.network.state_dict()
        weights = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in state.items()}
        files = {_WEIGHTS_FILE: storable(weights), **self.family.problem.to_files()}
        manifest = Manifest(spec=self.spec, summary=self.summary, files=list(files))
        return files | {MANIFEST_FILE: manifest.model_dump_json().encode()}

    @classmethod
    def from_files(cls, read: Callable[[str], bytes]) -> Self:
        manifest = Manifest.read(read(MANIFEST_FILE))
        spec, files = manifest.spec, {name: read(name) for name in manifest.files}
        problem = problem_class(spec.problem).from_files(spec.problem, spec.preset, files)
        network = method_class(spec).build_network(problem, spec)
        network.load_state_dict(safetensors.torch.load(files[_WEIGHTS_FILE]))
        return cls(spec, Family(problem, network), manifest.summary)

    def save(self, folder: str | Path) -> None:
        """A table's model holds its validation and test rows, so guard the folder as you would the table."""
        Path(folder).mkdir(parents=True, exist_ok=True)
        for name, data in self.to_files().items():
            (Path(folder) / name).write_bytes(data)


def load(folder: str | Path) -> Model:
    """Opens what `Model.save` wrote. Nothing is unpickled."""
    try:
        return Model.from_files(lambda name: (Path(folder) / name).read_bytes())
    except InputError:
        raise
    except (OSError, ValueError, KeyError, safetensors.SafetensorError) as error:
        raise InputError("model", f"{folder} does not hold a whole saved model ({error})") from error

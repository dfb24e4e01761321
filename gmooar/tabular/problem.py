"""The table problem."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import pandas as pd
import torch
from torch import Tensor, nn

from gmooar.core.capabilities import DependsOnWeights, ReservesValidationRows, SavesData
from gmooar.core.conditioned_model import ConditionedModel, marked
from gmooar.core.mlp import build_mlp
from gmooar.core.problem import Scores
from gmooar.core.tensor_problem import Batch, TensorProblem, shuffled_rows
from gmooar.errors import MissingDataError
from gmooar.formatting import listed
from gmooar.io.table import Table
from gmooar.io.table_data import TableData
from gmooar.runtime.caching import shared_property
from gmooar.schema.base import ProblemSpec
from gmooar.schema.pretrained import UsedEncoder
from gmooar.schema.results import Challenger, Front, Point, Prediction, RowPredictions, Split
from gmooar.tabular.analysis.bounds import Tally
from gmooar.tabular.analysis.challengers import challenger_names, predict_with_challengers
from gmooar.tabular.analysis.drift import Histogram, compute_histogram
from gmooar.tabular.encoders.embedder import Embedder
from gmooar.tabular.fitted import Fitted
from gmooar.tabular.held_out import HeldOut
from gmooar.tabular.objective_specs.base import FEW_ROWS
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.postprocessing.fair_decision import FairDecision
from gmooar.tabular.preprocessing.design import design_of
from gmooar.tabular.preprocessing.row_reader import RowReader
from gmooar.tabular.preprocessing.unusual_inputs import UnusualInputs, UsualInputs
from gmooar.tabular.provided_tables import ProvidesTable, get_objective_overrides
from gmooar.tabular.settings import TableSettings
from gmooar.tabular.spec import TableSpec
from gmooar.tabular.statistics import RowStatistics, get_weights, make_empty_table

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.tabular.objectives.fairness import FairnessObjective
    from gmooar.tabular.source import TableSource

_ROWS_TALLIED = 2_048
_FITTED_FILE, _STATISTICS_FILE = "table.json", "statistics.json"


class TabularProblem(TensorProblem, ReservesValidationRows, DependsOnWeights, SavesData):
    """A table whose rows are split and encoded, with its objectives fitted to the training rows."""

    Settings = TableSettings
    settings: TableSettings
    _refit_challengers: Callable[[], Tensor | None] | None = None

    def __init__(self, spec: ProblemSpec, fitted: Fitted, held: HeldOut | None, train: Batch | None = None) -> None:
        """A model that was saved without its rows has no `held`, and its `statistics` stand in for them."""
        self.description = spec.describe()
        self.fitted, self._held, self._train = fitted, held, train
        self._tuned: Any = None

    @classmethod
    def from_spec(cls, spec: ProblemSpec, table: Table | None) -> "TableSource":
        from gmooar.tabular.source import TableSource  # which builds this class

        if isinstance(spec, ProvidesTable):
            return TableSource(spec, spec.make_design())
        assert isinstance(spec, TableSpec) and table is not None
        return TableSource(spec, design_of(spec, table))

    @classmethod
    def from_files(cls, spec: ProblemSpec, files: Mapping[str, bytes]) -> Self:
        fitted = Fitted.read(files[_FITTED_FILE], get_objective_overrides(spec))
        problem = cls(spec, fitted, HeldOut.from_files(files, fitted.encoding))
        if not problem.has_rows:
            problem.statistics = RowStatistics.model_validate_json(files[_STATISTICS_FILE])
        return problem

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        files = {_FITTED_FILE: self.fitted.model_dump_json().encode()}
        if include_data:
            return files | replace(self.held, challengers=self._challengers).to_files(self.fitted)
        return files | {_STATISTICS_FILE: self.statistics.model_dump_json().encode()}

    def describe_saved_rows(self) -> str:
        columns = [name for name in self.held.rows.frame if name in self.fitted.columns_in_use]
        return f"{len(self.held.rows.frame):,} validation and test rows, with the columns {listed(columns)}"

    @property
    def has_rows(self) -> bool:
        return self._held is not None

    @property
    def held(self) -> HeldOut:
        """The validation and test rows. Raises MissingDataError if the model was loaded without them."""
        if self._held is None:
            raise MissingDataError("this")
        return self._held

    @held.setter
    def held(self, held: HeldOut) -> None:
        self._held = held

    @shared_property
    def statistics(self) -> RowStatistics:
        return RowStatistics.compute(self.fitted, self.held)

    def with_data(self, spec: ProblemSpec, data: "TableData | None", test_data: "TableData | None") -> "TabularProblem":
        from gmooar.tabular.restoring import design_again, restore_rows  # which needs this class

        return restore_rows(self, design_again(self, spec, data, test_data))

    def with_rows(self, held: HeldOut, refit_challengers: Callable[[], Tensor | None]) -> "TabularProblem":
        """Gives a copy that holds the validation and test rows."""
        problem = TabularProblem(self.fitted.spec, self.fitted, held)
        problem.description, problem.settings, problem._tuned = self.description, self.settings, self._tuned
        problem._refit_challengers = refit_challengers
        return problem

    def finalize(self, network: "Conditioner") -> "TabularProblem":
        if not self.fitted.spec.fine_tune:
            return self
        other = copy.copy(self)
        other._tuned = network
        return other

    @shared_property
    def embedder(self) -> Embedder:
        inputs = self.held.batch.inputs if self.has_rows else torch.zeros(0, 0)
        return Embedder(self.fitted.encoding, self.held_rows.frame, inputs, self._tuned)

    @shared_property
    def reader(self) -> RowReader:
        return RowReader(self.fitted.encoding, self.held_rows.profile, self.embedder)

    @property
    def held_rows(self) -> Table:
        """The held-out rows as a table, which is empty if the model was loaded without them."""
        return (
            self.held.rows if self.has_rows else make_empty_table(self.statistics.profile, self.fitted.columns_in_use)
        )

    @property
    def encoders(self) -> dict[str, UsedEncoder]:
        return {each.name: each.encoder for each in self.fitted.encoding.embedded}

    def get_summary_fields(self, fronts: Sequence[Front] = ()) -> dict[str, Any]:
        fields: dict[str, Any] = {"encoders": self.encoders, "trained_thresholds": self.thresholds}
        if self.early_stopping_rows is not None:
            fields["certifying_rows"] = self.rows["validation"] - self.early_stopping_rows
        if fronts:
            fields["challengers"] = self.compare_challengers(*fronts)
        return fields

    def refitted(self, fitted: Fitted) -> Self:
        """The same rows, under objectives that measure them differently."""
        other = copy.copy(self)
        other.fitted = fitted
        return other

    @property
    def tasks(self) -> list[Task]:
        return [objective for objective in self.fitted.heads if isinstance(objective, Task)]

    @property
    def thresholds(self) -> dict[str, float]:
        return {task.name: task.cut_off for task in self.tasks if task.cut_off is not None}

    @property
    def rows(self) -> dict[str, int]:
        return self.fitted.rows

    @property
    def notes(self) -> list[str]:
        return self.fitted.notes

    @property
    def ideal_is_zero(self) -> list[bool]:
        return [objective.ideal_is_zero for objective in self.fitted.heads]

    def measure_loss_scales(self, family: Callable[[], "Conditioner"]) -> list[float]:
        return [objective.loss_scale for objective in self.fitted.heads]

    def _constant_outputs(self) -> Tensor:
        return torch.tensor([output for task in self.tasks for output in task.constant_outputs])

    @property
    def early_stopping_rows(self) -> int | None:
        return self.settings.steering.of(self.rows["validation"]) if self.settings.steering else None

    def has_too_few_labels(self) -> bool:
        steering = self.held_out("validation").targets[: self.early_stopping_rows]
        return any(target.counted.sum() < min(FEW_ROWS, len(steering)) for _, target in self.fitted.of_tasks(steering))

    @property
    def rows_at_once(self) -> int:  # type: ignore[override]
        """A shifted classifier runs once for all vectors."""
        return TensorProblem.rows_at_once * (16 if self.settings.is_shifted else 1)

    @property
    def fair_decision(self) -> FairDecision:
        """The task and the gap of a table that is one fair decision."""
        place = self.ideal_is_zero.index(True)
        return FairDecision(cast("FairnessObjective", self.fitted.heads[place]), place)

    def build_network(self) -> nn.Module:
        encoder, start, shape = self.fitted.encoding.encoder(), self._constant_outputs(), self.settings.network
        if self.settings.is_shifted:
            outputs = self.fair_decision.outputs
            mlp = build_mlp(shape.widened_for(outputs), encoder, encoder.width, outputs)
            (threshold,) = self.fitted.trained_thresholds.values()
            share = self.settings.boosting.share if self.settings.boosting else 0
            return self.fair_decision.network(mlp, self.fitted.forest, share, threshold)
        network = build_mlp(shape.widened_for(len(start)), encoder, encoder.width, len(start))
        if shape.starts_constant:
            network.head.bias.data = start
        return network

    def plain_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Each task's as a share of its scale."""
        outputs = self.processes.by_rows(len(batch.inputs), lambda own: network(batch.inputs[own]))
        tasks = self.fitted.of_tasks(batch.targets)
        return torch.stack([task.loss(outputs[None], target) / task.loss_scale for task, target in tasks]).sum()

    def compute_reference_point(self) -> list[float]:
        inputs, targets = self.held_out("validation")
        losses = self.losses(self._constant_outputs().expand(1, len(inputs), -1), targets)[0].tolist()
        return [objective.reference(loss) for objective, loss in zip(self.fitted.heads, losses, strict=True)]

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        assert batch_size
        return map(self.train.to(device).take, shuffled_rows(self.rows["train"], batch_size, seed, start, device))

    @property
    def train(self) -> Batch:
        """In random order. A saved model has none."""
        assert self._train is not None
        return self._train

    def evaluate_on_training_rows(self, network: "Conditioner", vectors: Tensor, rows: int) -> Scores:
        return self.scores_on(network, vectors, self.train.take(slice(rows)))

    def held_positions(self, split: Split) -> slice:
        """Where a split lies in `held_rows`."""
        validation = self.rows["validation"]
        return slice(0, validation) if split == "validation" else slice(validation, None)

    def held_out(self, split: Split) -> Batch:
        return self.held.batch.take(self.held_positions(split))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        pairs = self.fitted.paired(targets.to(outputs.dtype))
        return torch.stack([objective.loss(outputs, target) for objective, target in pairs], dim=1)

    def compute_metrics(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        return self.scores_on(
            network, vectors, self.held_out(split).take(slice(rows)), partial(self.scores, further=True)
        )

    @shared_property
    def _challengers(self) -> Tensor | None:
        """Their outputs on the held-out rows."""
        if self._refit_challengers is not None:
            return self._refit_challengers()
        if self._train is None or (challengers := self.settings.challengers) is None:
            return self.held.challengers
        tasks = self.fitted.of_tasks(self._train.targets)
        return predict_with_challengers(
            challengers, self.fitted.encoding, self._train.inputs, tasks, self.held.batch.inputs
        )

    def compare_challengers(self, validation: Front, test: Front) -> list[Challenger]:
        """Score the usual models for such a table. Each is `dominated` if a solution of the split's front beats it."""
        if self._challengers is None:
            return []

        def place(outputs: Tensor, front: Front) -> Point:
            split_outputs = outputs[:, self.held_positions(front.split)].double()
            scores = self.scores(split_outputs, self.held_out(front.split).targets, further=True)
            return marked(ConditionedModel.as_points([[]], scores), front.points)[0]

        return [
            Challenger(name=name, validation=place(outputs, validation), test=place(outputs, test))
            for name, outputs in zip(challenger_names(self.tasks), self._challengers.split(1), strict=False)
        ]

    def scores(self, outputs: Tensor, targets: Tensor, further: bool = False) -> Scores:
        objectives: list[Tensor] = []
        metrics: dict[str, Tensor] = {}
        constant: dict[str, Tensor] = {}
        for objective, target in self.fitted.paired(targets.to(outputs.dtype)):
            own = objective.metrics(outputs, target) | (objective.further_metrics(outputs, target) if further else {})
            objectives.append(objective.value(outputs, target, own))
            metrics |= {f"{objective.name}.{key}": value for key, value in own.items()}
            constant |= {objective.name: objective.is_constant(outputs, target)} if isinstance(objective, Task) else {}
        # One task that cannot be learned spoils nothing, unless its sameness is what passes for fairness.
        useless = [torch.stack(list(constant.values())).all(dim=0)]
        useless += [constant[name] for objective in self.fitted.heads for name in objective.met_by_constant]
        return Scores(torch.stack(objectives, dim=1), metrics, torch.stack(useless).any(dim=0))

    def tallies(self, network: "Conditioner", vectors: Tensor, rows: slice) -> dict[str, Tally]:
        inputs, targets = self.held_out("validation").take(rows)
        wholes = self.fitted.paired(self.held_out("validation").targets.double())
        found: dict[str, Tally] = {}
        for piece, labels in zip(inputs.split(_ROWS_TALLIED), targets.double().split(_ROWS_TALLIED), strict=True):
            outputs = self.outputs(network, vectors, piece)
            for (objective, target), (_, whole) in zip(self.fitted.paired(labels), wholes, strict=True):
                own = objective.tallies(outputs, target, whole)
                found |= {key: found[key] + tally if key in found else tally for key, tally in own.items()}
        return found

    def cautions(self, network: "Conditioner", vector: Tensor, curve: Sequence[Point], split: Split) -> list[str]:
        if not any(objective.met_by_constant for objective in self.fitted.heads):
            return []
        inputs = self.held_out(split).inputs
        best = self.run_best_at_tasks(network, vector, curve, inputs)
        return self.find_cautions(self.outputs(network, vector[None], inputs), best, split)

    def run_best_at_tasks(
        self, network: "Conditioner", like: Tensor, curve: Sequence[Point], inputs: Tensor
    ) -> dict[str, Tensor]:
        """Gives the outputs of the curve's best point at each task that a constant answer could pass for fair."""
        outputs = {}
        for task in {task for objective in self.fitted.heads for task in objective.met_by_constant}:
            index = self.description.objective_names.index(task)
            best = min(curve, key=lambda point: point.objectives[index])
            outputs[task] = self.outputs(network, like.new_tensor([best.preference]), inputs)
        return outputs

    def find_cautions(self, outputs: Tensor, best: Mapping[str, Tensor], split: Split) -> list[str]:
        """Says how one solution's outputs on a split flatter it. `best` is from `run_best_at_tasks`, on that split."""
        return [
            caution
            for objective, target in self.fitted.paired(self.held_out(split).targets.double())
            for task in objective.met_by_constant
            for caution in objective.cautions(torch.cat([outputs, best[task]]), target, split)
        ]

    def compute_scores(self, outputs: Tensor) -> dict[str, pd.Series]:
        """Gives each task's score for each row, from one solution's outputs."""
        return {task.name: pd.Series(task.scores(outputs)[0].amax(dim=1).double().numpy()) for task in self.tasks}

    def compute_score_histograms(self, outputs: Tensor) -> dict[str, Histogram]:
        """Summarizes each task's scores, from one solution's outputs on all the held-out rows."""
        weights = get_weights(self.fitted, self.held)
        return {name: compute_histogram("number", own, weights) for name, own in self.compute_scores(outputs).items()}

    @shared_property
    def unusual(self) -> UnusualInputs:
        usual = (
            UsualInputs.fit(self.fitted.encoding, self.held.batch.inputs)
            if self.has_rows
            else self.statistics.usual_inputs
        )
        return UnusualInputs(self.fitted.encoding, usual)

    def encode(self, inputs: Any) -> Tensor:
        return self.reader.read(inputs).encoded

    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> RowPredictions:
        rows, warnings = self.reader.read(inputs, vector)
        predictions = RowPredictions(self.decode(self.outputs(network, vector[None], rows)[0]))
        predictions.warnings = self.unusual.warnings(rows) + warnings
        return predictions

    def decode(self, outputs: Tensor) -> list[Prediction]:
        names = [task.name for task in self.tasks]
        rows = zip(*(task.decode(outputs) for task in self.tasks), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

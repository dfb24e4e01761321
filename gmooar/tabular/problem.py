"""The table problem."""

import copy
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any, Self, cast

import torch
from torch import Tensor, nn

from gmooar.core.capabilities import DependsOnWeights, ReservesValidationRows, SavesData
from gmooar.core.problem import Scores
from gmooar.core.tensor_problem import Batch, TensorProblem, iterate_shuffled_rows
from gmooar.errors import MissingDataError
from gmooar.formatting import format_list
from gmooar.io.table import Table
from gmooar.io.table_data import TableData
from gmooar.runtime.caching import shared_property
from gmooar.schema.base import ProblemSpec
from gmooar.schema.pretrained import UsedEncoder
from gmooar.schema.results import Challenger, Front, Point, Prediction, RowPredictions, Split
from gmooar.tabular.challenging import compare_challengers, fit_challengers
from gmooar.tabular.cross_fitting import append_folds
from gmooar.tabular.encoders.embedder import Embedder
from gmooar.tabular.fitted import FittedTable
from gmooar.tabular.held_out import HeldOut
from gmooar.tabular.network import build_table_network
from gmooar.tabular.objective_specs.base import FEW_ROWS
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.postprocessing.settling import (
    describe_unlearned_tasks,
    hold_on_rows,
    settle,
    settle_decision_layer,
)
from gmooar.tabular.postprocessing.volume import compute_held_losses
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.preprocessing.row_reader import RowReader
from gmooar.tabular.preprocessing.unusual_inputs import UnusualInputs, UsualInputs
from gmooar.tabular.provided_tables import ProvidesTable, get_objective_overrides
from gmooar.tabular.settings import TableSettings
from gmooar.tabular.spec import TableSpec
from gmooar.tabular.statistics import RowStatistics, make_empty_table

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner
    from gmooar.tabular.source import TableSource

_VOLUME_ROWS = 16_384
_FITTED_FILE, _STATISTICS_FILE = "table.json", "statistics.json"


class TabularProblem(TensorProblem, ReservesValidationRows, DependsOnWeights, SavesData):
    """A table whose rows are split and encoded, with its objectives fitted to the training rows.

    In its methods, `outputs` has shape (vectors, rows, outputs), and `targets` comes from `FittedTable.stack_targets`.

    Args:
        spec: The problem's spec.
        fitted: The encoding and the objectives.
        held: The validation and test rows. None for a model that was saved without them, whose `statistics` are used
            instead.
        train: The training rows, which only a problem that is being trained has.
    """

    Settings = TableSettings
    settings: TableSettings
    _refit_challengers: Callable[[], Tensor | None] | None = None

    def __init__(
        self, spec: ProblemSpec, fitted: FittedTable, held: HeldOut | None, train: Batch | None = None
    ) -> None:
        self.description = spec.describe()
        self.fitted, self._held, self._train = fitted, held, train
        self._tuned: Any = None

    @classmethod
    def from_spec(cls, spec: ProblemSpec, table: Table | None) -> "TableSource":
        """Choose the inputs and the split of `table`, or of the table that `spec` provides."""
        from gmooar.tabular.source import TableSource  # which builds this class

        if isinstance(spec, ProvidesTable):
            return TableSource(spec, spec.make_design())
        assert isinstance(spec, TableSpec) and table is not None
        return TableSource(spec, build_design(spec, table))

    @classmethod
    def from_files(cls, spec: ProblemSpec, files: Mapping[str, bytes]) -> Self:
        """Load the fitted table, with its held-out rows if they were saved, and else with their statistics."""
        fitted = FittedTable.read(files[_FITTED_FILE], get_objective_overrides(spec))
        problem = cls(spec, fitted, HeldOut.from_files(files, fitted.encoding))
        if not problem.has_rows:
            problem.statistics = RowStatistics.model_validate_json(files[_STATISTICS_FILE])
        return problem

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        """Return the fitted table, with the held-out rows if `include_data`, and else with their statistics."""
        files = {_FITTED_FILE: self.fitted.model_dump_json().encode()}
        if include_data:
            return files | replace(self.held, challengers=self._challengers).to_files(self.fitted)
        return files | {_STATISTICS_FILE: self.statistics.model_dump_json().encode()}

    def describe_saved_rows(self) -> str:
        """Say in words which rows and columns `to_files` holds with `include_data`."""
        columns = [name for name in self.held.rows.frame if name in self.fitted.columns_in_use]
        splits = "training, validation and test" if self.is_cross_fitted else "validation and test"
        return f"{len(self.held.rows.frame):,} {splits} rows, with the columns {format_list(columns)}"

    @property
    def has_rows(self) -> bool:
        """Whether the validation and test rows are at hand."""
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
        """Aggregates of the held-out rows, which are saved in their place."""
        return RowStatistics.compute(self.fitted, self.held)

    def with_data(self, spec: ProblemSpec, data: "TableData | None", test_data: "TableData | None") -> "TabularProblem":
        """Return a copy with its held-out rows, found by splitting `data` and `test_data` as training did."""
        from gmooar.tabular.restoring import rebuild_design, restore_rows  # which needs this class

        return restore_rows(self, rebuild_design(self, spec, data, test_data))

    def with_rows(self, held: HeldOut, refit_challengers: Callable[[], Tensor | None]) -> "TabularProblem":
        """Return a copy that holds the validation and test rows.

        Args:
            held: Those rows.
            refit_challengers: Computes the challengers' outputs on them, when those are first needed.
        """
        problem = TabularProblem(self.fitted.spec, self.fitted, held)
        problem.description, problem.settings, problem._tuned = self.description, self.settings, self._tuned
        problem._refit_challengers = refit_challengers
        return problem

    def finalize(self, network: "Conditioner") -> "TabularProblem":
        """Return a problem that has the thresholds of the trained `network`, and embeds rows with its encoders."""
        other = self.with_fitted(self.fitted if self._train is None else settle(self, network))
        if self.fitted.spec.fine_tune:
            other._tuned = network
        return other

    def take_volume_rows(self, network: "Conditioner") -> Batch:
        """Return the training rows on which a penalized `network`'s volume is measured."""
        return self.train.take(slice(_VOLUME_ROWS))

    def list_undecided_tasks(self) -> list[ClassificationObjective]:
        """List the tasks that are to hold their labels' shares if their plain decisions would be nearly constant."""
        undecided = [task for task in self.tasks if task.may_hold_shares and task.held_shares is None]
        return cast(list[ClassificationObjective], undecided)

    def outputs(self, network: "Conditioner", vectors: Tensor, inputs: Tensor) -> Tensor:
        """Run every vector on every row: the outputs that decide, and then the scorer's own if they differ.

        A decision layer gives both itself. A trained penalized network has its volume held here, and its accurate end
        stands for the scorer.
        """
        accurate, offsets, count = self.fitted.accurate_preference, self.fitted.volume_offsets, len(vectors)
        all_vectors = vectors if accurate is None else torch.cat([vectors, vectors.new_tensor([accurate])])
        outputs = super().outputs(network, all_vectors, inputs)
        adjusted = outputs[:count] if offsets is None else outputs[:count] + offsets.at(vectors)[:, None]
        return adjusted if accurate is None else torch.cat([adjusted, outputs[count:].expand_as(adjusted)], dim=2)

    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score solutions on a held-out split. While the network trains, its volume is held as it will be after."""
        sample = self.held_out(split).take(slice(rows))
        if self.fitted.learned_thresholds or self.fitted.volume_offsets:
            return self.score_rows(network, vectors, sample)
        if self.settings.is_shifted:
            return self.with_fitted(settle_decision_layer(self.fitted, network)).score_rows(network, vectors, sample)

        def score_at_held_volume(outputs: Tensor, targets: Tensor) -> Scores:
            fitted, held_outputs = hold_on_rows(self.fitted, outputs, targets)
            return self.with_fitted(fitted).scores(held_outputs, targets)

        return self.score_rows(network, vectors, sample, score_at_held_volume)

    @shared_property
    def embedder(self) -> Embedder:
        """The pretrained encoders, ready to embed new images and texts."""
        inputs = self.held.batch.inputs if self.has_rows else torch.zeros(0, 0)
        return Embedder(
            self.fitted.encoding, self.held_rows.frame, inputs, self._tuned, self.fitted.accurate_preference
        )

    @shared_property
    def reader(self) -> RowReader:
        """The parser and encoder of a caller's rows."""
        return RowReader(self.fitted.encoding, self.held_rows.profile, self.embedder, self.fitted.spec.score_columns)

    @property
    def held_rows(self) -> Table:
        """The held-out rows as a table, which is empty if the model was loaded without them."""
        if self.has_rows:
            return self.held.rows
        return make_empty_table(self.statistics, self.fitted.columns_in_use)

    @property
    def encoders(self) -> dict[str, UsedEncoder]:
        """The pretrained encoder of each embedded column."""
        return {each.name: each.encoder for each in self.fitted.encoding.embedded}

    def get_summary_fields(self, fronts: Sequence[Front] = ()) -> dict[str, Any]:
        """Return the encoders, the thresholds, the number of reserved rows and, given `fronts`, the challengers."""
        fields: dict[str, Any] = {"encoders": self.encoders, "trained_thresholds": self.thresholds}
        if self.certifies_jointly:
            fields |= {"certifying_rows": self.rows["validation"], "cross_fitted": self.is_cross_fitted}
        elif self.early_stopping_rows is not None:
            fields["certifying_rows"] = self.rows["validation"] - self.early_stopping_rows
        if fronts:
            fields["challengers"] = self.compare_challengers(*fronts)
        return fields

    def describe_unlearned_tasks(self, points: Sequence[Point]) -> list[str]:
        """Return a note for each task whose held volume hides that no point beats the model that ignores its inputs."""
        return describe_unlearned_tasks(self.fitted, self.held_out("validation").targets, points)

    def with_fitted(self, fitted: FittedTable) -> Self:
        """Return a copy with the same rows, measured by the objectives of `fitted`."""
        other = copy.copy(self)
        other.fitted = fitted
        return other

    @property
    def tasks(self) -> list[Task]:
        """The objectives that predict a column."""
        return [objective for objective in self.fitted.heads if isinstance(objective, Task)]

    @property
    def thresholds(self) -> dict[str, float]:
        """The current decision threshold of each task that has one, by name."""
        return {task.name: task.cut_off for task in self.tasks if task.cut_off is not None}

    @property
    def rows(self) -> dict[str, int]:
        """The number of rows in each split."""
        return self.fitted.rows

    @property
    def notes(self) -> list[str]:
        """Warnings about the data, which are stored with the model."""
        return self.fitted.notes

    @property
    def ideal_is_zero(self) -> list[bool]:
        """Whether each objective's best value is known to be 0."""
        return [objective.ideal_is_zero for objective in self.fitted.heads]

    def measure_loss_scales(self, build_conditioned: Callable[[], "Conditioner"]) -> list[float]:
        """Return the scales that the objectives learned from the training labels. No network is needed."""
        return [objective.loss_scale for objective in self.fitted.heads]

    @property
    def early_stopping_rows(self) -> int | None:
        """How many of the first validation rows choose the best state, or None if all do."""
        return self.settings.steering.count_for(self.rows["validation"]) if self.settings.steering else None

    @property
    def is_cross_fitted(self) -> bool:
        """Whether the validation rows are the training rows, each scored by a model that has not seen it."""
        return self.settings.cross_fitted

    @property
    def certifies_jointly(self) -> bool:
        """Whether limits get the joint test: for a decision layer that is cross-fitted, or whose curve has no order."""
        return self.settings.is_shifted and (self.is_cross_fitted or self.objectives > 2)

    def has_too_few_labels(self) -> bool:
        """Return whether missing labels leave some task with fewer than `FEW_ROWS` of the early-stopping rows."""
        targets = self.held_out("validation").targets[: self.early_stopping_rows]
        needed = min(FEW_ROWS, len(targets))
        return any(target.mask.sum() < needed for _, target in self.fitted.pair_task_targets(targets))

    @property
    def rows_at_once(self) -> int:  # type: ignore[override]
        """Vectors times rows in one pass. A scorer takes more, since it runs once for all vectors."""
        return TensorProblem.rows_at_once * (16 if self.settings.is_shifted else 1)

    def build_network(self) -> nn.Module:
        """Build an MLP on the encoded rows or, for a decision layer, a `Scorer` of such MLPs."""
        return build_table_network(self.fitted, self.settings)

    def compute_base_loss(self, network: nn.Module, batch: Batch) -> Tensor:
        """Return the sum of the tasks' losses, each divided by its scale, for a base `network` on a `batch`."""
        outputs = self.processes.by_rows(len(batch.inputs), lambda rows: network(batch.inputs[rows]))
        tasks = self.fitted.pair_task_targets(batch.targets)
        return torch.stack([task.loss(outputs[None], target) / task.loss_scale for task, target in tasks]).sum()

    def compute_reference_point(self) -> list[float]:
        """Return a point just beyond the validation losses of the best model that ignores its inputs."""
        inputs, targets = self.held_out("validation")
        losses = self.losses(self.fitted.constant_outputs.expand(1, len(inputs), -1), targets)[0].tolist()
        return [objective.compute_reference(loss) for objective, loss in zip(self.fitted.heads, losses, strict=True)]

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        """Return endless batches of the training rows, which are shuffled anew in each epoch."""
        assert batch_size
        rows = self.train_with_folds.to(device)
        return map(rows.take, iterate_shuffled_rows(self.rows["train"], batch_size, seed, start, device))

    @property
    def train(self) -> Batch:
        """The training rows, in random order. A saved model has none."""
        assert self._train is not None
        return self._train

    @shared_property
    def train_with_folds(self) -> Batch:
        """The training rows. If the scorer has several members, each row's fold is its last input."""
        return append_folds(self.train, self.fitted.fold_sizes)

    def evaluate_on_training_rows(self, network: "Conditioner", vectors: Tensor, rows: int) -> Scores:
        """Score the solutions of `vectors` on the first `rows` training rows."""
        return self.score_rows(network, vectors, self.train_with_folds.take(slice(rows)))

    def held_positions(self, split: Split) -> slice:
        """Return where a `split` lies in `held_rows`."""
        validation = self.rows["validation"]
        return slice(0, validation) if split == "validation" else slice(validation, None)

    def held_out(self, split: Split) -> Batch:
        """Return the encoded inputs and stacked targets of a `split`. Cross-fitted rows carry their folds."""
        rows = self.held.batch.take(self.held_positions(split))
        return append_folds(rows, self.fitted.fold_sizes) if split == "validation" and self.is_cross_fitted else rows

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Return the differentiable losses of `outputs` against `targets`, shape (vectors, objectives)."""
        return compute_held_losses(self.fitted.pair_targets(targets.to(outputs.dtype)), outputs)

    def compute_metrics(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score solutions as `evaluate` does, and add slow metrics such as AUC."""
        return self.score_rows(
            network, vectors, self.held_out(split).take(slice(rows)), partial(self.scores, with_slow_metrics=True)
        )

    @shared_property
    def _challengers(self) -> Tensor | None:
        """The challengers' outputs on the held-out rows, shape (challengers, rows, outputs), if there are any."""
        if self._refit_challengers is not None:
            return self._refit_challengers()
        if self._train is None or self.settings.challengers is None:
            return self.held.challengers
        return fit_challengers(self.fitted, self.settings, self._train, self.held.batch.inputs)

    def compare_challengers(self, validation: Front, test: Front) -> list[Challenger]:
        """Score the challengers at the model's volume, and mark each that the `validation` or `test` front beats."""
        return [] if self._challengers is None else compare_challengers(self, self._challengers, validation, test)

    def scores(self, outputs: Tensor, targets: Tensor, with_slow_metrics: bool = False) -> Scores:
        """Compute each solution's objectives and metrics, and whether it is nearly constant.

        Args:
            outputs: The network's outputs, shape (vectors, rows, outputs).
            targets: The rows' stacked targets.
            with_slow_metrics: Whether to add the metrics that only a trained model needs.
        """
        objectives: list[Tensor] = []
        metrics: dict[str, Tensor] = {}
        constant: dict[str, Tensor] = {}
        for objective, target in self.fitted.pair_targets(targets.to(outputs.dtype)):
            own_metrics = objective.metrics(outputs, target)
            if with_slow_metrics:
                own_metrics = own_metrics | objective.compute_slow_metrics(outputs, target)
            objectives.append(objective.value(outputs, target, own_metrics))
            metrics |= {f"{objective.name}.{key}": value for key, value in own_metrics.items()}
            if isinstance(objective, Task):
                constant[objective.name] = objective.is_constant(outputs, target)
        # A solution is flagged if all its tasks are constant, or if one is whose constant answer would pass for fair.
        useless = [torch.stack(list(constant.values())).all(dim=0)]
        useless += [constant[name] for objective in self.fitted.heads for name in objective.met_by_constant]
        return Scores(torch.stack(objectives, dim=1), metrics, torch.stack(useless).any(dim=0))

    @shared_property
    def unusual_inputs(self) -> UnusualInputs:
        """The detector of new rows that are unlike the held-out ones."""
        if self.has_rows:
            usual = UsualInputs.fit(self.fitted.encoding, self.held.batch.inputs)
        else:
            usual = self.statistics.usual_inputs
        score_knots = {each.cell: each.knots for each in self.fitted.scorer.calibrations.values()}
        return UnusualInputs(self.fitted.encoding, usual, score_knots)

    def encode(self, inputs: Any) -> Tensor:
        """Parse and encode a caller's `inputs`, which are rows of the table."""
        return self.reader.read(inputs).encoded

    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> RowPredictions:
        """Return one solution's prediction for each row, with warnings about unusual cells."""
        rows, warnings = self.reader.read(inputs, vector)
        predictions = RowPredictions(self.decode(self.outputs(network, vector[None], rows)[0]))
        predictions.warnings = self.unusual_inputs.list_warnings(rows) + warnings
        return predictions

    def decode(self, outputs: Tensor) -> list[Prediction]:
        """Turn one solution's `outputs`, shape (rows, outputs), into a dict for each row, by task name."""
        names = [task.name for task in self.tasks]
        rows = zip(*(task.decode(outputs) for task in self.tasks), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]

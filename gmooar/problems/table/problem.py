"""The table problem."""

import math
from collections.abc import Iterator, Mapping, Sequence
from functools import cached_property
from typing import Annotated, Any, Self

import numpy as np
import pandas as pd
import safetensors.torch
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.networks.conditioner import Conditioner
from gmooar.networks.film import Film
from gmooar.networks.mlp import Mlp
from gmooar.problems.base import Scores, Tuning
from gmooar.problems.table.counted import CountedHead
from gmooar.problems.table.encoding import Encoding
from gmooar.problems.table.heads import ClassificationHead, FairnessHead, RegressionHead, TaskHead
from gmooar.problems.table.regularisation import PILOT_BATCH_SIZE, WEIGHT_DECAY_WITHOUT_PILOT, weight_decay_by_pilot
from gmooar.problems.table.typed_rows import TypedRows
from gmooar.problems.table.unusual_inputs import UnusualInputs
from gmooar.problems.tensors import Batch, TensorProblem, shuffled_rows
from gmooar.spec.base import Preset
from gmooar.spec.datasets import ReadOptions, Row
from gmooar.spec.fairness_sets import BuiltInTableSpec
from gmooar.spec.objectives import Classification
from gmooar.spec.results import Prediction, RowPredictions, Split
from gmooar.spec.table import LARGE_TABLE, TableSpec
from gmooar.tables.advice import advice
from gmooar.tables.builtin import built_in
from gmooar.tables.design import Design, design_of
from gmooar.tables.inputs import Inputs, frame_of_array, grid_of_rows, grids_of_frame, read_inputs
from gmooar.tables.layout import Grid
from gmooar.tables.table import Table

_TASK_WEIGHT_FLOOR = 0.1
_SMALLEST_TASK_RANGE = 0.05  # of the loss of a model that ignores its inputs
_SMALLEST_GAP_RANGE = 0.01


class Fitted(BaseModel):
    """What was learned about the table before any training."""

    spec: TableSpec
    encoding: Encoding
    heads: list[
        Annotated[ClassificationHead | RegressionHead | FairnessHead | CountedHead, Field(discriminator="type")]
    ]
    first_width: int
    rows: dict[str, int]
    notes: list[str]


class EncodedTable(TensorProblem):
    def __init__(
        self, spec: TableSpec | BuiltInTableSpec, preset: Preset, fitted: Fitted, held_rows: Table, held_targets: Tensor
    ) -> None:
        """`held_rows` and `held_targets` hold the validation split and then the test split."""
        self.description = spec.describe()
        self.fitted = fitted
        self.tasks = [head for head in fitted.heads if not isinstance(head, FairnessHead)]
        self.fairness = [head for head in fitted.heads if isinstance(head, FairnessHead)]
        self.held_rows = held_rows
        self._held = Batch(fitted.encoding.tensor(held_rows.frame), held_targets)
        self._typed_rows = TypedRows(fitted.encoding)
        self._preset = preset
        self._train: Batch | None = None
        self._weight_decay = WEIGHT_DECAY_WITHOUT_PILOT

    @classmethod
    def from_spec(cls, spec: TableSpec | BuiltInTableSpec, preset: Preset, table: Table | None) -> Self:
        if isinstance(spec, TableSpec):
            assert table is not None
            design, published = design_of(spec, table), False
        else:
            (table, design), published = built_in(spec), spec.protocol == "paper"
        train, held = design.splits["train"], np.concatenate([design.splits["validation"], design.splits["test"]])
        train_rows = table.frame.iloc[train]
        kinds = {name: table.columns[name].kind for name in design.inputs}
        heads, targets = _heads(design, CountedHead if published else FairnessHead)
        large = len(train) >= LARGE_TABLE
        bins = min(max(round(math.sqrt(len(train)) / (2 if large else 4)), 4), 96)
        fitted = Fitted(
            spec=design.spec,
            encoding=Encoding.fit(table.frame if published else train_rows, kinds, None if preset == "paper" else bins),
            heads=heads,
            first_width=64 if large else 128,
            rows={name: len(rows) for name, rows in design.splits.items()},
            notes=spec.warnings(table) if published else advice(design, table),
        )
        position = design.targets.index.get_indexer
        held_rows = Table(table.frame.iloc[held].reset_index(drop=True), table.profile)
        problem = cls(spec, preset, fitted, held_rows, targets[position(held)])
        problem._train = Batch(fitted.encoding.tensor(train_rows), targets[position(train)])
        if preset == "default" and not large:
            problem._weight_decay = problem._pilot()
        return problem

    @classmethod
    def from_files(cls, spec: TableSpec | BuiltInTableSpec, preset: Preset, files: Mapping[str, bytes]) -> Self:
        fitted = Fitted.model_validate_json(files["table.json"])
        targets = safetensors.torch.load(files["held-out.safetensors"])["targets"]
        return cls(spec, preset, fitted, Table.from_parquet(files["held-out.parquet"]), targets)

    def to_files(self) -> dict[str, bytes]:
        return {
            "table.json": self.fitted.model_dump_json().encode(),
            "held-out.parquet": self.held_rows.to_parquet(),
            "held-out.safetensors": safetensors.torch.save({"targets": self._held.targets}),
        }

    @property
    def rows(self) -> dict[str, int]:
        return self.fitted.rows

    @property
    def notes(self) -> list[str]:
        return self.fitted.notes

    def tuning(self) -> Tuning:
        heads = self.fitted.heads
        return Tuning(
            scalariser="weighted_sum",
            # The fairest model of all ignores its inputs; a floor under each task's weight keeps the front off it.
            weight_floor=[0 if isinstance(head, FairnessHead) else _TASK_WEIGHT_FLOOR for head in heads],
            smallest_range=[
                _SMALLEST_GAP_RANGE if isinstance(head, FairnessHead) else _SMALLEST_TASK_RANGE * head.constant_loss
                for head in heads
            ],
            reaches_zero=[isinstance(head, FairnessHead) for head in heads],
            random_vectors=3,
            vector_step_every=4,
            weight_decay=self._weight_decay,
            muon_rate=4 if self.rows["train"] >= LARGE_TABLE else 0,
            averaged=True,
        )

    def _constant_outputs(self) -> Tensor:
        return torch.tensor([output for head in self.tasks for output in head.constant_outputs])

    def network(self) -> Mlp:
        encoder, start = self.fitted.encoding.encoder(), self._constant_outputs()
        if self._preset == "paper":
            return Mlp(encoder, [encoder.width, 60, 25, len(start)], nn.ReLU)
        narrow = min(max(2 * len(start), 32), 128)
        network = Mlp(
            encoder, [encoder.width, max(self.fitted.first_width, narrow), narrow, narrow, len(start)], nn.SiLU
        )
        network.head.bias.data = start
        return network

    def film(self) -> Film:
        network = self.network()
        sites = network.sites()
        if self._preset == "default":
            del sites["hidden.0"]  # so that the wide layer runs once for all vectors
        return Film(network, sites, self.objectives, generator_width=20)

    def _pilot(self) -> float:
        def loss(network: nn.Module, batch: Batch) -> Tensor:
            outputs = network(batch.inputs)[None]
            pairs = zip(self.fitted.heads, batch.targets.unbind(1), strict=True)
            shares = [
                h.loss(outputs, target) / h.constant_loss for h, target in pairs if not isinstance(h, FairnessHead)
            ]
            return torch.stack(shares).sum()

        batches = self.batches(PILOT_BATCH_SIZE, seed=0, device=torch.device("cpu"), start=0)
        return weight_decay_by_pilot(self.network, loss, batches, self.held_out("validation"))

    def reference_point(self) -> list[float]:
        """A tenth beyond the model that ignores its inputs, and the widest gap there can be."""
        inputs, targets = self.held_out("validation")
        losses = self.losses(self._constant_outputs().expand(1, len(inputs), -1), targets)[0].tolist()
        return [
            1.0 if isinstance(head, FairnessHead) else float(f"{1.1 * max(loss, head.constant_loss):.3g}")
            for head, loss in zip(self.fitted.heads, losses, strict=True)
        ]

    def batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Batch]:
        assert self._train is not None and batch_size
        return map(self._train.to(device).take, shuffled_rows(self.rows["train"], batch_size, seed, start, device))

    def held_positions(self, split: Split) -> slice:
        """Where a split lies in `held_rows`."""
        validation = self.rows["validation"]
        return slice(0, validation) if split == "validation" else slice(validation, None)

    def held_out(self, split: Split) -> Batch:
        return self._held.take(self.held_positions(split))

    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        pairs = zip(self.fitted.heads, targets.to(outputs.dtype).unbind(1), strict=True)
        return torch.stack([head.loss(outputs, target) for head, target in pairs], dim=1)

    def scores(self, outputs: Tensor, targets: Tensor) -> Scores:
        objectives: list[Tensor] = []
        metrics: dict[str, Tensor] = {}
        for head, target in zip(self.fitted.heads, targets.to(outputs.dtype).unbind(1), strict=True):
            own = head.metrics(outputs, target)
            objectives.append(own[head.reported] if isinstance(head, FairnessHead) else head.loss(outputs, target))
            metrics |= {f"{head.name}.{key}": value for key, value in own.items()}
        constant = {head.name: head.is_constant(outputs) for head in self.tasks}
        # One task that cannot be learned spoils nothing, unless its sameness is what passes for fairness.
        useless = [torch.stack(list(constant.values())).all(dim=0), *(constant[h.of.name] for h in self.fairness)]
        return Scores(torch.stack(objectives, dim=1), metrics, torch.stack(useless).any(dim=0))

    def parse(self, grid: Grid, options: ReadOptions, loc: str) -> Inputs:
        return read_inputs(grid, self.fitted.encoding.kinds, options, self.held_rows.profile.conventions, loc)

    @cached_property
    def unusual(self) -> UnusualInputs:
        return UnusualInputs(self.fitted.encoding, self._held.inputs)

    def encode(self, inputs: Any) -> Tensor:
        if inputs is None or len(inputs) == 0:
            raise InputError("inputs", "give at least one row, as an object with a value for each column")
        kinds = self.fitted.encoding.kinds
        if isinstance(inputs, np.ndarray | Tensor):
            inputs = frame_of_array(np.asarray(inputs), list(self.held_rows.columns), kinds)
        if isinstance(inputs, pd.DataFrame):
            return torch.cat([self._encoded(grid) for grid in grids_of_frame(inputs, kinds)])
        if not all(isinstance(row, Mapping) for row in inputs):
            raise InputError("inputs", "give a DataFrame, a NumPy array, or a list with a dict for each row")
        if any(isinstance(cell, list) for row in inputs for cell in row.values()):
            raise InputError("inputs", "a table's cell cannot be a list")
        typed = self._typed_rows.tensor(inputs)
        return self.interpreted(inputs) if typed is None else typed

    def interpreted(self, rows: Sequence[Row]) -> Tensor:
        """Rows encoded as the same cells in a file would be."""
        return self._encoded(grid_of_rows(rows, self.fitted.encoding.kinds))

    def _encoded(self, grid: Grid) -> Tensor:
        return self.fitted.encoding.tensor(self.parse(grid, ReadOptions(), "inputs").rows)

    def predict_at(self, network: Conditioner, vector: Tensor, inputs: Any) -> RowPredictions:
        rows = self.encode(inputs)
        predictions = RowPredictions(self.decode(self.outputs(network, vector[None], rows)[0]))
        predictions.warnings = self.unusual.warnings(rows)
        return predictions

    def decode(self, outputs: Tensor) -> list[Prediction]:
        names = [head.name for head in self.tasks]
        rows = zip(*(head.decode(outputs) for head in self.tasks), strict=True)
        return [dict(zip(names, row, strict=True)) for row in rows]


def _heads(design: Design, fairness_head: type[FairnessHead]) -> tuple[list[TaskHead | FairnessHead], Tensor]:
    """A head for each objective, fitted on the training rows, and the targets of all labelled rows."""
    train = design.targets.loc[design.splits["train"]]
    heads: dict[str, TaskHead | FairnessHead] = {}
    targets: dict[str, Tensor] = {}
    start = 0
    for task in design.spec.tasks:
        head: TaskHead
        if isinstance(task, Classification):
            head = ClassificationHead.fit(task, start, train[task.name])
        else:
            head = RegressionHead.fit(task, start, train[task.name])
        heads[task.name], targets[task.name] = head, head.target(design.targets[task.name])
        start += len(head.constant_outputs)
    for fairness in design.spec.fairness:
        of = heads[fairness.of]
        assert isinstance(of, ClassificationHead)
        heads[fairness.name] = watcher = fairness_head.fit(fairness, of, train[fairness.name])
        targets[fairness.name] = watcher.target(design.targets[fairness.name], design.targets[fairness.of])
    return [heads[name] for name in design.targets], torch.stack([targets[name] for name in design.targets], dim=1)

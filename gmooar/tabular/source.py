"""A table with its split. How it is encoded depends on the recipe, which depends on the split's size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.core.tensor_problem import Batch
from gmooar.formatting import summarize_reading
from gmooar.runtime.devices import for_encoders
from gmooar.runtime.downloads import Report, unreported
from gmooar.schema.base import ProblemSpec
from gmooar.tabular.encoders.column_encoder import ColumnEncoder
from gmooar.tabular.encoders.embedding import EncodedColumn, encoded_column, packed_thumbnails
from gmooar.tabular.encoders.fine_tuning import FineTuning
from gmooar.tabular.fitted import Fitted, hash_images
from gmooar.tabular.held_out import HeldOut, list_images, list_used_rows, make_table
from gmooar.tabular.postprocessing.boosting import fit_forest
from gmooar.tabular.preprocessing.design import Design
from gmooar.tabular.preprocessing.encoding import EmbeddedInput
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.provided_tables import ProvidesTable, get_objective_overrides
from gmooar.tabular.settings import TableSettings


@dataclass(frozen=True)
class TableSource:
    """A table that is split but not yet encoded.

    Attributes:
        spec: The problem's spec.
        design: The table with its inputs, targets and split.
        device: Where pretrained encoders run, as a run's spec names it.
        report: Is told of their progress.
    """

    spec: ProblemSpec
    design: Design
    device: str = "cpu"
    report: Report = unreported

    @property
    def rows(self) -> dict[str, int]:
        return {name: len(rows) for name, rows in self.design.splits.items()}

    @property
    def reading_warnings(self) -> list[str]:
        """Gathers what the reader said of the file and of the columns in use, as one message."""
        if isinstance(self.spec, ProvidesTable):
            return []
        used = {*self.design.inputs, *self.design.spec.measured_by}
        about_others = {
            f"{column.name}: {warning}"
            for column in self.design.table.profile.columns
            if column.name not in used or column.identifier or column.kind == "text"
            for warning in column.warnings
        }
        warnings = [each for each in self.design.table.profile.warnings if each not in about_others]
        return summarize_reading(warnings + self.design.private_warnings)

    def with_device(self, device: str, report: Report) -> Self:
        return replace(self, device=device, report=report)

    def configure(self, settings: Mapping[str, Any]) -> TabularProblem:
        design, chosen = self.design, TableSettings.model_validate(settings)
        fitted = Fitted.fit(design, chosen, get_objective_overrides(self.spec))
        train, used = self.rows["train"], list_used_rows(design)
        rows = design.table.frame.iloc[used]
        columns = {
            name: encoded_column(design, name, rows, chosen.encoders.get(name), for_encoders(self.device), self.report)
            for name in design.spec.encoders
        }
        every = Batch(self._inputs(fitted, rows, columns, chosen), fitted.stacked(design.targets.loc[used], rows))
        learned = every.take(slice(train))
        if chosen.boosting:
            ((_, labels),) = fitted.of_tasks(learned.targets)
            weights = None if labels.weights is None else labels.weights.numpy()
            fitted.forest = fit_forest(
                chosen.boosting, fitted.encoding, learned.inputs.numpy(), labels.values.numpy(), weights
            )
        held = self._held_out(fitted, rows.iloc[train:], every.take(slice(train, None)))
        settings = {**settings, "encoders": {name: column.used for name, column in columns.items()}}
        frozen = TabularProblem(self.spec, fitted, held, learned).configure(settings)
        if not design.spec.fine_tune:
            return frozen
        encoders = {name: (ColumnEncoder.as_before(each.used), each.cells) for name, each in columns.items()}
        return FineTuning(frozen, encoders).configure(settings)

    def _inputs(
        self, fitted: Fitted, rows: pd.DataFrame, columns: Mapping[str, EncodedColumn], chosen: TableSettings
    ) -> Tensor:
        """Adds the encoded columns to `fitted`. Their embeddings are most of a run's memory, so they are held once."""
        cells = fitted.encoding.tensor(rows)
        if not columns:
            return cells
        widths = [cells.shape[1], *(column.used.width for column in columns.values())]
        inputs = torch.empty(len(rows), sum(widths))
        first, *parts = inputs.split(widths, dim=1)
        first.copy_(cells)
        for (name, column), part in zip(columns.items(), parts, strict=True):
            column.read_into(part)
            learned, length = part[: self.rows["train"]], chosen.encoding.embedding_length
            fitted.encoding.embedded.append(EmbeddedInput.fit(name, column.used, learned, length))
            fitted.notes += column.notes
        return inputs

    def _held_out(self, fitted: Fitted, rows: pd.DataFrame, batch: Batch) -> HeldOut:
        """Adds the checksum of their images to `fitted`."""
        files = self.design.table.images
        table, thumbnails = make_table(rows, self.design.table.profile), None
        if images := list_images(fitted, rows):
            fitted.images_checksum = hash_images(images, files)
            thumbnails = packed_thumbnails(images, files)
        return HeldOut(table, Batch(batch.inputs, batch.targets.clone()), thumbnails=thumbnails)

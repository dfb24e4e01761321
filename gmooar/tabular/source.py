"""A table with its split. How it is encoded depends on the recipe, which depends on the split's size."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, Self

import pandas as pd
import torch
from torch import Tensor

from gmooar.core.tensor_problem import Batch
from gmooar.formatting import summarize_reading
from gmooar.runtime.devices import choose_encoder_device
from gmooar.runtime.downloads import ProgressCallback, ignore_progress
from gmooar.schema.base import ProblemSpec
from gmooar.tabular.cross_fitting import deal_folds
from gmooar.tabular.encoders.column_encoder import ColumnEncoder
from gmooar.tabular.encoders.embedding import EncodedColumn, encode_column, pack_thumbnails
from gmooar.tabular.encoders.fine_tuning import FineTuning
from gmooar.tabular.fitted import FittedTable, hash_images
from gmooar.tabular.held_out import HeldOut, find_held_start, list_images, list_used_rows, make_table
from gmooar.tabular.pilot import decide_volumes
from gmooar.tabular.postprocessing.fitting import fit_scorer_parts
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
        report: A callback for their progress.
    """

    spec: ProblemSpec
    design: Design
    device: str = "cpu"
    report: ProgressCallback = ignore_progress

    @property
    def rows(self) -> dict[str, int]:
        """The number of rows in each split."""
        return {name: len(rows) for name, rows in self.design.splits.items()}

    @property
    def reading_warnings(self) -> list[str]:
        """The reader's warnings about the file and the columns in use, as one message."""
        if isinstance(self.spec, ProvidesTable):
            return []
        used = {*self.design.inputs, *self.design.spec.metric_columns}
        about_others = {
            f"{column.name}: {warning}"
            for column in self.design.table.profile.columns
            if column.name not in used or column.identifier or column.kind == "text"
            for warning in column.warnings
        }
        warnings = [each for each in self.design.table.profile.warnings if each not in about_others]
        return summarize_reading(warnings + self.design.private_warnings)

    def with_device(self, device: str, report: ProgressCallback) -> Self:
        """Return a copy whose encoders run on `device` and tell `report` their progress."""
        return replace(self, device=device, report=report)

    def configure(self, settings: Mapping[str, Any]) -> TabularProblem:
        """Fit the encoding, the objectives and any trees under the recipe's `settings`, and build the problem."""
        table_settings = TableSettings.model_validate(settings)
        design, fold_sizes = deal_folds(self.design, table_settings)
        fitted = FittedTable.fit(design, table_settings, get_objective_overrides(self.spec))
        fitted.fold_sizes = fold_sizes
        train_count, held_start, used = fitted.rows["train"], find_held_start(design), list_used_rows(design)
        rows = design.table.frame.iloc[used]
        columns = {
            name: encode_column(
                design, name, rows, table_settings.encoders.get(name), choose_encoder_device(self.device), self.report
            )
            for name in design.spec.encoders
        }
        inputs = self._encode_inputs(fitted, rows, columns, table_settings)
        all_rows = Batch(inputs, fitted.stack_targets(design.targets.loc[used], rows))
        train = all_rows.take(slice(train_count))
        if table_settings.is_shifted:
            fitted.scorer = fit_scorer_parts(fitted, table_settings, train)
        held = self._make_held_out(fitted, rows.iloc[held_start:], all_rows.take(slice(held_start, None)))
        settings = {**settings, "encoders": {name: column.used for name, column in columns.items()}}
        frozen = TabularProblem(self.spec, fitted, held, train).configure(settings)
        if table_settings.volume_pilot:
            frozen = decide_volumes(frozen, table_settings.volume_pilot)
        if not design.spec.fine_tune:
            return frozen
        encoders = {name: (ColumnEncoder.load_stored(column.used), column.cells) for name, column in columns.items()}
        return FineTuning(frozen, encoders).configure(settings)

    def _encode_inputs(
        self, fitted: FittedTable, rows: pd.DataFrame, columns: Mapping[str, EncodedColumn], settings: TableSettings
    ) -> Tensor:
        """Encode the rows, and add the embedded columns to `fitted`.

        Embeddings are most of a run's memory, so they are written straight into the result.
        """
        cells = fitted.encoding.encode_cells(rows)
        if not columns:
            return cells
        widths = [cells.shape[1], *(column.used.width for column in columns.values())]
        inputs = torch.empty(len(rows), sum(widths))
        cell_part, *embedding_parts = inputs.split(widths, dim=1)
        cell_part.copy_(cells)
        for (name, column), part in zip(columns.items(), embedding_parts, strict=True):
            column.read_into(part)
            train, length = part[: fitted.rows["train"]], settings.encoding.embedding_length
            fitted.encoding.embedded.append(EmbeddedInput.fit(name, column.used, train, length))
            fitted.notes += column.notes
        return inputs

    def _make_held_out(self, fitted: FittedTable, rows: pd.DataFrame, batch: Batch) -> HeldOut:
        """Collect the held-out rows, and add the checksum of their images to `fitted`."""
        files = self.design.table.images
        table = make_table(rows, self.design.table.profile)
        images = list_images(fitted, rows)
        thumbnails = None
        if images:
            fitted.images_checksum = hash_images(images, files)
            thumbnails = pack_thumbnails(images, files)
        return HeldOut(table, Batch(batch.inputs, batch.targets.clone()), thumbnails=thumbnails)

"""Gives a table's model its held-out rows back, from the data that it was trained on."""

import hashlib
from dataclasses import replace
from functools import partial

import pandas as pd
import torch
from torch import Tensor

from gmooar.core.tensor_problem import Batch
from gmooar.errors import InputError, WrongDataError
from gmooar.io.layout import read_grid
from gmooar.io.reading import name_key, parse_table
from gmooar.io.table import Table, TableFile
from gmooar.io.table_data import TableData, to_file_bytes
from gmooar.schema.base import ProblemSpec
from gmooar.tabular.challenging import fit_challengers
from gmooar.tabular.cross_fitting import deal_folds
from gmooar.tabular.encoders.column_encoder import Cells
from gmooar.tabular.encoders.embedder import Embedder
from gmooar.tabular.encoders.embedding import pack_thumbnails
from gmooar.tabular.fitted import FittedTable, hash_images
from gmooar.tabular.held_out import HeldOut, find_held_start, list_images, list_used_rows, make_table
from gmooar.tabular.preprocessing.design import Design, build_design
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.provided_tables import ProvidesTable
from gmooar.tabular.spec import TableSpec
from gmooar.tabular.statistics import compute_checksum


def rebuild_design(
    problem: TabularProblem, spec: ProblemSpec, data: "TableData | None", test_data: "TableData | None"
) -> Design:
    """Read and split a caller's data as training did.

    Args:
        problem: The problem as it was loaded.
        spec: Its spec. One that provides its own table needs no data.
        data: The table that the model was trained on.
        test_data: Its test file, if it had one.

    Raises:
        InputError: If the test file is needed and not given.
        WrongDataError: If the data cannot be read or split as it was in training.
    """
    if isinstance(spec, ProvidesTable):
        return spec.make_design()
    assert isinstance(spec, TableSpec) and data is not None
    if spec.test_dataset and test_data is None:
        raise InputError("test_data", "the model's test rows were a file of their own: give that too")
    fitted = problem.fitted
    try:
        table = _read_as_in_training(to_file_bytes(data), problem)
        if spec.test_dataset and test_data is not None:
            options = table.profile.options
            if fitted.design_version > 1:  # until then, `sheet` named the test file's sheet too
                options = options.for_test_file()
            table = replace(table, test_file=TableFile(to_file_bytes(test_data), options, was_accepted=True))
        ignored = [name for name in fitted.spec.ignore if name in table.columns]
        training_spec = fitted.spec.model_copy(update={"ignore": ignored}).with_design_version(fitted.design_version)
        return build_design(training_spec, table)
    except InputError as error:
        raise WrongDataError(error.cause) from None


def _read_as_in_training(data: bytes, problem: TabularProblem) -> Table:
    """Read a file with training's spelling of each column's name, and with each input's kind as it was then."""
    profile = problem.held_rows.profile
    grid = read_grid(TableFile(data, profile.options, was_accepted=True))
    spellings = {name_key(column.name): column.name for column in profile.columns}
    grid = grid.rename_columns({name: spellings.get(name_key(name), name) for name in grid.frame})
    present = {name_key(name) for name in grid.frame}
    kinds = {name: kind for name, kind in profile.options.kinds.items() if name_key(name) in present}
    checksum = hashlib.sha256(data).hexdigest()
    table = parse_table(grid, profile.options.model_copy(update={"kinds": kinds}), checksum)
    # pandas turns codes such as 007 into numbers, and a spreadsheet does so with dates.
    changed = {
        column.name: column.kind
        for column in profile.columns
        if column.name in table.columns and table.columns[column.name].kind != column.kind
    }
    return (
        parse_table(grid, profile.options.model_copy(update={"kinds": kinds | changed}), checksum) if changed else table
    )


def restore_rows(problem: TabularProblem, design: Design) -> TabularProblem:
    """Return a copy of a problem that holds its validation and test rows again.

    Args:
        problem: The problem as it was loaded, without rows.
        design: The caller's data, split as training split it.

    Raises:
        InputError: If the rows are not the ones that the model was scored on.
    """
    design, _ = deal_folds(design, problem.settings)
    fitted, held_start = problem.fitted, find_held_start(design)
    if {name: len(rows) for name, rows in design.splits.items()} != fitted.rows:
        used = len(design.targets)
        expected = sum(fitted.rows.values()) - (fitted.rows["validation"] if problem.is_cross_fitted else 0)
        raise WrongDataError(f"it has {used:,} usable rows, and the model's had {expected:,}")
    rows = design.table.frame.iloc[list_used_rows(design)]
    for name, kind in fitted.encoding.kinds.items():
        if name not in rows or design.table.columns[name].kind != problem.held_rows.columns[name].kind:
            raise WrongDataError(f"it has no column {name!r} of kind {kind}")
    targets = fitted.stack_targets(design.targets.loc[list_used_rows(design)], rows)
    held_out = rows.iloc[held_start:]
    table = make_table(held_out, design.table.profile)
    cells = Batch(fitted.encoding.encode_cells(held_out), targets[held_start:].clone())
    images = list_images(fitted, held_out)
    same_images = fitted.images_checksum in (None, hash_images(images, design.table.images))
    if compute_checksum(fitted, HeldOut(table, cells)) != problem.statistics.checksum or not same_images:
        raise WrongDataError("its cells differ, or its rows are in another order")
    inputs = _encode(problem.embedder, fitted, held_out, design)
    thumbnails = pack_thumbnails(images, design.table.images) if images else None
    refit = partial(_refit_challengers, problem, design, targets[: fitted.rows["train"]])
    return problem.with_rows(HeldOut(table, Batch(inputs, cells.targets), thumbnails=thumbnails), refit)


def _encode(embedder: Embedder, fitted: FittedTable, rows: pd.DataFrame, design: Design) -> Tensor:
    """Encode rows as the network takes them: their cells, then their embeddings if any."""
    cells = fitted.encoding.encode_cells(rows)
    columns = {
        each.name: Cells.from_series(rows[each.name], each.encoder.kind, design.table.images)
        for each in fitted.encoding.embedded
    }
    return torch.cat([cells, embedder.embed(columns, None)], dim=1) if columns else cells


def _refit_challengers(problem: TabularProblem, design: Design, training_targets: Tensor) -> Tensor | None:
    """Fit the challengers again. Their outputs are not saved, since a linear model's outputs reveal its inputs."""
    fitted = problem.fitted
    if problem.settings.challengers is None:
        return None
    # They learn from the frozen encoders, even where the model's were fine-tuned.
    frozen = Embedder(fitted.encoding, problem.held_rows.frame, torch.zeros(0, 0), None)
    inputs = _encode(frozen, fitted, design.table.frame.iloc[list_used_rows(design)], design)
    train = Batch(inputs[: len(training_targets)], training_targets)
    return fit_challengers(fitted, problem.settings, train, inputs[find_held_start(design) :])

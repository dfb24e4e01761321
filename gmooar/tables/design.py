"""A table problem's design: its targets, inputs, weights and split. Whatever does not fit is refused here."""

import hashlib
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.datasets import Cell
from gmooar.spec.objectives.base import ObjectiveSpec
from gmooar.spec.table import TableSpec
from gmooar.spec.wording import listed
from gmooar.tables.appending import appended
from gmooar.tables.cells import as_text, spelt
from gmooar.tables.encoded_columns import encoders_of
from gmooar.tables.reading import find_column
from gmooar.tables.splitting import split
from gmooar.tables.table import Table
from gmooar.tables.targets import TargetColumns, require_weights

_TEST_FILE = ("problem", "test_dataset")
_CHANCE_REPEATS = 2


@dataclass(frozen=True)
class Design:
    spec: TableSpec
    """With columns and labels spelt as the table has them, and bands filled in."""
    table: Table
    """With a test file's rows at its end."""
    inputs: list[str]
    targets: pd.DataFrame
    """A column for each objective: its classes, numbers or groups. It has only the rows that are used."""
    splits: dict[str, np.ndarray]
    """Row positions in the table, in random order, for "train", "validation" and "test"."""
    notes: list[str]
    """On the rows that are left out, and on how a test file was read."""

    @property
    def periods(self) -> dict[str, list[Cell]]:
        if not (time := self.spec.split.time):
            return {}
        times, kind = self.table.frame[time], self.table.columns[time].kind
        return {name: spelt(times.iloc[rows].agg(["min", "max"]), kind) for name, rows in self.splits.items()}


def design_of(spec: TableSpec, table: Table) -> Design:
    spec, own_rows = _with_columns(spec, table), len(table.frame)
    design = _unsplit(spec, table, own_rows)
    if spec.test_dataset:
        assert table.test_file is not None
        if hashlib.sha256(table.test_file.data).hexdigest() == table.profile.sha256:
            raise InputError(_TEST_FILE, "it is the training file itself: give rows that the model does not learn from")
        both = appended(
            table, table.test_file, {*design.inputs, *design.spec.measured_by}, design.spec.roles, _TEST_FILE
        )
        known, design = design, _unsplit(design.spec, both.table, own_rows)
        design.notes.extend(_repeated(design, own_rows))
        _require_known_classes(known, design)
        design.notes.extend(f"In the test file: {warning}" for warning in both.warnings)
    design.splits.update(split(design.spec, design.table.frame, design.targets, own_rows))
    return design


def _with_columns(spec: TableSpec, table: Table) -> TableSpec:
    """With the columns that it names outside its objectives, as the table spells them."""

    def found(name: str | None, *loc: str) -> str | None:
        return name and find_column(name, table.columns, ("problem", *loc))

    time, group = found(spec.split.time, "split", "time"), found(spec.split.group, "split", "group")
    weights = found(spec.weights, "weights")
    if time and (kind := table.columns[time].kind) not in ("date", "number"):
        raise InputError(("problem", "split", "time"), f"it needs dates or numbers, but {time!r} is of kind {kind}")
    if weights and (kind := table.columns[weights].kind) != "number":
        raise InputError(("problem", "weights"), f"it needs numbers, but {weights!r} is of kind {kind}")
    ignored, parted = [found(name, "ignore") for name in spec.ignore], {"time": time, "group": group}
    return spec.model_copy(
        update={"ignore": ignored, "weights": weights, "split": spec.split.model_copy(update=parted)}
    )


def _unsplit(spec: TableSpec, table: Table, own_rows: int) -> Design:
    locs = {objective.name: ("problem", "objectives", index) for index, objective in enumerate(spec.objectives)}
    checked: dict[str, ObjectiveSpec] = {}
    targets: dict[str, pd.Series] = {}
    for task in spec.tasks:
        checked[task.name], targets[task.name] = task.targets(TargetColumns(table, locs[task.name]))
    pictured = [name for name in table.columns if table.columns[name].kind == "image" and name not in spec.ignore]
    used, notes = _rows_used(spec, table.frame, pictured, pd.DataFrame(targets).notna(), own_rows)
    for other in spec.secondary:
        columns = TargetColumns(table, locs[other.name], used, bands_settled=len(used) > own_rows)
        checked[other.name], targets[other.name] = other.targets(columns)
    frame = pd.DataFrame({name: targets[name] for name in locs})[used]
    for name in frame:
        if len(values := frame[name].dropna().unique()) < 2:
            field = "groups" if checked[name].grouping else "column"
            cause = f"every row with a label has {as_text(values[0])!r}" if len(values) else "no row has a label"
            raise InputError((*locs[name], field), f"{cause}: at least two values are needed")

    spec = spec.model_copy(update={"objectives": [checked[name] for name in locs]})
    spec = spec.model_copy(update={"encoders": encoders_of(spec, table)})
    taken = {*spec.ignore, *spec.roles, *(c.name for c in table.profile.columns if c.kind == "text" or not c.distinct)}
    inputs = [name for name in table.columns if name not in taken or name in spec.encoders]
    if not inputs:
        cause = "every column is a label, a group, ignored, or text that `encoders` does not name"
        raise InputError(("problem", "ignore"), f"no input is left: {cause}")
    return Design(spec, table, inputs, frame, {}, notes)


def _rows_used(
    spec: TableSpec, frame: pd.DataFrame, pictured: list[str], labels: pd.DataFrame, own_rows: int
) -> tuple[pd.Series, list[str]]:
    """`labels` says which tasks each row has a label for, and `pictured` are the columns of images."""
    own, labelled = frame.index < own_rows, labels.any(axis=1) if spec.partial_labels else labels.all(axis=1)
    unfit = {"lack a label": ~labelled}
    unfit |= {f"have no readable image in {name!r}": frame[name].isna() for name in pictured}
    if spec.weights:
        require_weights(frame[spec.weights][labelled & own], ("problem", "weights"))
        require_weights(frame[spec.weights][labelled & ~own], _TEST_FILE)
        unfit["have a weight of 0"] = frame[spec.weights] == 0
    if time := spec.split.time:
        unfit[f"have no {time!r}"] = frame[time].isna() & own
    if group := spec.split.group:
        unfit[f"share their {group!r} with the test file"] = frame[group].isin(frame[group][~own].dropna()) & own
    used, notes = pd.Series(True, frame.index), []
    for reason, rows in unfit.items():
        notes += [f"{count:,} rows {reason} and are left out."] if (count := (used & rows).sum()) else []
        used &= ~rows
    if (count := (used & own).sum()) < limits.MIN_ROWS:
        state = "have every label" if count == (labels.all(axis=1) & own).sum() else "can be used"
        cause = f"only {count} rows {state}, and training needs at least {limits.MIN_ROWS}"
        raise InputError(("problem", "dataset"), ". ".join([cause, *(notes if state == "can be used" else [])]))
    return used, notes


def _repeated(design: Design, own_rows: int) -> list[str]:
    """Rows may be alike by chance, as often as those of the training file are among themselves."""
    used = design.table.frame.loc[design.targets.index, [*design.inputs, *(task.column for task in design.spec.tasks)]]
    hashes = pd.util.hash_pandas_object(used, index=False)
    own, test = hashes[hashes.index < own_rows], hashes[hashes.index >= own_rows]
    if (count := test.isin(own).sum()) <= 1.5 * len(test) * own.duplicated(keep=False).mean() + _CHANCE_REPEATS:
        return []
    return [
        f"{count:,} of the test file's {len(test):,} rows are in the training file too, so the test figures flatter "
        "the model. Take them out of one file."
    ]


def _require_known_classes(known: Design, both: Design) -> None:
    for task in both.spec.tasks:
        before, after = known.targets[task.name], both.targets[task.name]
        if after.dtype == "category" and len(new := after.cat.categories.difference(before.cat.categories)):
            cause = f"its {task.column!r} holds {listed(list(new))}, and the training file's only "
            raise InputError(_TEST_FILE, f"{cause}{listed(list(before.cat.categories))}: spell them alike")

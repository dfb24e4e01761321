"""A table problem's design: its targets, inputs, weights and split. Whatever does not fit is refused here."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import listed
from gmooar.io.appending import appended
from gmooar.io.cells import as_text
from gmooar.io.reading import find_column
from gmooar.io.table import Table
from gmooar.tabular.objective_specs.base import ObjectiveSpec
from gmooar.tabular.preprocessing.copies import find_copies, fingerprint_later_images, repeated_rows
from gmooar.tabular.preprocessing.encoded_columns import encoders_of
from gmooar.tabular.preprocessing.given_splits import given_splits, overlapping_rows
from gmooar.tabular.preprocessing.input_columns import choose_inputs
from gmooar.tabular.preprocessing.rare_values import find_stray_rows, pool_rare_values
from gmooar.tabular.preprocessing.splitting import TRAIN, split
from gmooar.tabular.preprocessing.targets import TargetColumns, require_weights
from gmooar.tabular.spec import TableSpec

_TEST_FILE = ("problem", "test_dataset")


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
    """On the rows, columns and rare values that are left out. A model stores them, so they quote no cell."""
    private_warnings: list[str] = field(default_factory=list)
    """On stray values, and on how a test file was read. They quote cells and file names, so no model stores them."""
    encodes_all_rows: bool = False
    """Whether the encoding is fitted on the held-out rows too. That leaks, so it only serves to reproduce a result."""
    advice: list[str] | None = None
    """If given, the notes that a model stores, in place of those that would be worked out from the design."""


def design_of(spec: TableSpec, table: Table) -> Design:
    """Lays a problem over its table. Raises InputError where the two do not fit."""
    spec, own_rows = _with_columns(spec, table), len(table.frame)
    design = _unsplit(spec, table, own_rows)
    if spec.test_dataset:
        design = _with_test_file(design)
    design = _with_split(design, own_rows)
    if spec.design_version == 1:
        return design
    design = _without_strays(design)
    targets, notes = pool_rare_values(design.spec, design.targets, design.splits["train"])
    return replace(design, targets=targets, notes=design.notes + notes)


def _without_strays(design: Design) -> Design:
    stray, warnings = find_stray_rows(design.spec, design.targets, design.splits["train"])
    if not stray.any():
        return design
    splits = {name: rows[~stray[rows].to_numpy()] for name, rows in design.splits.items()}
    if not all(len(rows) for rows in splits.values()):
        return design
    return replace(
        design,
        targets=design.targets[~stray],
        splits=splits,
        notes=[
            *design.notes,
            f"{stray.sum():,} rows have a class or group that hardly any other has, and are left out.",
        ],
        private_warnings=design.private_warnings + warnings,
    )


def _with_test_file(known: Design) -> Design:
    table, spec, own_rows = known.table, known.spec, len(known.table.frame)
    assert table.test_file is not None
    sha256 = hashlib.sha256(table.test_file.data).hexdigest()
    if sha256 == table.profile.sha256:
        raise InputError(_TEST_FILE, "it is the training file itself: give rows that the model does not learn from")
    both = appended(table, table.test_file, {*known.inputs, *spec.measured_by}, spec.roles, _TEST_FILE)
    pictured = [name for name in both.columns if table.columns[name].kind == "image"]
    paths = [path for name in pictured for path in both.table.frame[name].iloc[own_rows:].dropna().unique()]
    fingerprints = fingerprint_later_images(paths, both.table.images, sha256, _TEST_FILE)
    design = _unsplit(spec, replace(both.table, fingerprints={**table.fingerprints, **fingerprints}), own_rows)
    _require_known_classes(known, design)
    return replace(design, private_warnings=[f"In the test file: {warning}" for warning in both.warnings])


def _with_split(design: Design, own_rows: int) -> Design:
    """Splits the rows, and leaves out those that would let one split see a later one's."""
    spec, frame, rows = design.spec, design.table.frame, design.targets.index
    given, notes = given_splits(spec, design.table, rows, own_rows)
    copies = find_copies(spec, design.table)
    unfit = overlapping_rows(spec, frame, given, copies, own_rows)
    if spec.test_dataset and spec.design_version > 1:
        compared = frame.loc[rows, [*design.inputs, *(task.column for task in spec.tasks)]]
        unfit["are in the test file too"] = frame.index.isin(repeated_rows(compared, own_rows))
    used, left_out = _leave_out(frame.index.isin(rows), unfit)
    notes = design.notes + notes + left_out
    _require_enough_rows(used[:own_rows].sum(), "can be used", notes)

    splits = split(spec, frame, design.targets[used[rows]], given, list(copies.values()))
    kept = np.sort(np.concatenate(list(splits.values())))
    if late := used.sum() - len(kept):
        shared = repr(spec.split.group) if spec.split.group else "image or text"
        notes.append(f"{late:,} rows lie in a later split's period than their {shared} began in, and are left out.")
    targets = design.targets.loc[kept]
    for name in (objective.name for objective in spec.objectives if objective.grouping):
        if targets[name].dtype == "category":
            targets[name] = targets[name].cat.remove_unused_categories()
    if spec.design_version > 1 and (len(kept) < len(rows) or (given[:own_rows] != TRAIN).any()):
        spec = spec.with_training_rows(len(splits["train"]))  # a run's default length goes by it
    return replace(design, spec=spec, targets=targets, splits=splits, notes=notes)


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
    included = [found(name, "include") for name in spec.include]
    columns = {"ignore": ignored, "include": included, "weights": weights}
    return spec.model_copy(update=columns | {"split": spec.split.model_copy(update=parted)})


def _unsplit(spec: TableSpec, table: Table, own_rows: int) -> Design:
    locs = {objective.name: ("problem", "objectives", index) for index, objective in enumerate(spec.objectives)}
    checked: dict[str, ObjectiveSpec] = {}
    targets: dict[str, pd.Series] = {}
    for task in spec.tasks:
        checked[task.name], targets[task.name] = task.targets(TargetColumns(table, locs[task.name]))
    pictured = [name for name in table.columns if table.columns[name].kind == "image" and name not in spec.ignore]
    used, notes = _rows_used(spec, table.frame, pictured, pd.DataFrame(targets).notna(), own_rows)
    for other in spec.secondary:
        columns = TargetColumns(table, locs[other.name], used, len(used) > own_rows, spec.design_version)
        checked[other.name], targets[other.name] = other.targets(columns)
    frame = pd.DataFrame({name: targets[name] for name in locs})[used]
    for name in frame:
        if len(values := frame[name].dropna().unique()) < 2:
            at = "groups" if checked[name].grouping else "column"
            cause = f"every row with a label has {as_text(values[0])!r}" if len(values) else "no row has a label"
            raise InputError((*locs[name], at), f"{cause}: at least two values are needed")

    spec = spec.model_copy(update={"objectives": [checked[name] for name in locs]})
    spec = spec.model_copy(update={"encoders": encoders_of(spec, table)})
    inputs, unused = choose_inputs(spec, replace(table, frame=table.frame.iloc[:own_rows]))
    return Design(spec, table, inputs, frame, {}, notes + unused)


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
    used, notes = _leave_out(np.ones(len(frame), bool), unfit)
    if (count := used[:own_rows].sum()) == (labels.all(axis=1) & own).sum():
        _require_enough_rows(count, "have every label", [])
    _require_enough_rows(count, "can be used", notes)
    return pd.Series(used, frame.index), notes


def _leave_out(used: np.ndarray, unfit: Mapping[str, np.ndarray | pd.Series]) -> tuple[np.ndarray, list[str]]:
    """Returns which rows are still used, and a note for each reason in `unfit` that cost some."""
    notes = []
    for reason, rows in unfit.items():
        lost = used & np.asarray(rows)
        if lost.any():
            notes.append(f"{lost.sum():,} rows {reason} and are left out.")
        used = used & ~lost
    return used, notes


def _require_enough_rows(count: int, state: str, notes: list[str]) -> None:
    if count < limits.MIN_ROWS:
        cause = f"only {count} rows {state}, and training needs at least {limits.MIN_ROWS}"
        raise InputError(("problem", "dataset"), ". ".join([cause, *(note.rstrip(".") for note in notes)]))


def _require_known_classes(known: Design, both: Design) -> None:
    for task in both.spec.tasks:
        before, after = known.targets[task.name], both.targets[task.name]
        if after.dtype == "category" and len(new := after.cat.categories.difference(before.cat.categories)):
            cause = f"its {task.column!r} holds {listed(list(new))}, and the training file's only "
            raise InputError(_TEST_FILE, f"{cause}{listed(list(before.cat.categories))}: spell them alike")

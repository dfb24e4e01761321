"""Build a table problem's design: its targets, inputs, weights and split. A spec that does not fit is refused here."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.appending import append_file
from gmooar.io.cells import as_text
from gmooar.io.reading import find_column
from gmooar.io.table import Table
from gmooar.tabular.objective_specs.base import ObjectiveSpec
from gmooar.tabular.preprocessing.copies import find_copies, find_repeated_rows, fingerprint_later_images
from gmooar.tabular.preprocessing.encoded_columns import choose_encoders
from gmooar.tabular.preprocessing.given_splits import find_given_splits, find_overlapping_rows
from gmooar.tabular.preprocessing.input_columns import choose_inputs
from gmooar.tabular.preprocessing.rare_values import find_stray_rows, pool_rare_values
from gmooar.tabular.preprocessing.score_columns import require_rising_scores
from gmooar.tabular.preprocessing.splitting import TRAIN, choose_shares, split_rows
from gmooar.tabular.preprocessing.targets import TargetColumns, require_weights
from gmooar.tabular.spec import TableSpec

_TEST_FILE = ("problem", "test_dataset")


@dataclass(frozen=True)
class Design:
    """A problem applied to a table: which rows and columns it uses, and for what.

    Attributes:
        spec: The problem, with columns and labels named as in the table, and bands filled in.
        table: The table, with a test file's rows at its end.
        inputs: The names of the input columns.
        targets: A column for each objective, with its classes, numbers or groups. It has only the rows that are used.
        splits: Row positions in the table, in random order, for "train", "validation" and "test".
        notes: On the rows, columns and rare values that are left out. A model stores them, so they quote no cell.
        private_warnings: On stray and pooled values, and on how a test file was read. They quote cells and file names,
            so no model stores them.
        encodes_all_rows: Whether the encoding is fitted on the held-out rows too. That leaks, so it only serves to
            reproduce a result.
        fixed_notes: If given, the notes that a model stores, in place of those derived from the design.
    """

    spec: TableSpec
    table: Table
    inputs: list[str]
    targets: pd.DataFrame
    splits: dict[str, np.ndarray]
    notes: list[str]
    private_warnings: list[str] = field(default_factory=list)
    encodes_all_rows: bool = False
    fixed_notes: list[str] | None = None


def build_design(spec: TableSpec, table: Table) -> Design:
    """Apply the problem `spec` to `table`: find its targets and inputs, split the rows, and pool rare values.

    Raises:
        InputError: If the two do not fit. The error points to the field at fault.
    """
    spec = _resolve_columns(spec, table)
    own_rows = len(table.frame)  # a test file's rows will follow these
    design = _build_unsplit_design(spec, table, own_rows)
    if spec.test_dataset:
        design = _append_test_file(design)
    design = _split_design(design, own_rows)
    if spec.design_version == 1:
        return design
    design = _drop_stray_rows(design)
    require_rising_scores(design.spec, design.table.frame, design.targets.loc[design.splits["train"]])
    targets, notes, warnings = pool_rare_values(design.spec, design.targets, design.splits["train"])
    return replace(
        design, targets=targets, notes=design.notes + notes, private_warnings=design.private_warnings + warnings
    )


def _drop_stray_rows(design: Design) -> Design:
    """Leave out the rows whose class or group is most likely a typo, unless that would empty a split."""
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


def _append_test_file(training: Design) -> Design:
    """Rebuild an unsplit design with the test file's rows appended."""
    table, spec, own_rows = training.table, training.spec, len(training.table.frame)
    assert table.test_file is not None
    sha256 = hashlib.sha256(table.test_file.data).hexdigest()
    sheet, test_sheet = table.profile.options.sheet, table.test_file.options.sheet
    is_other_sheet = sheet and test_sheet and sheet != test_sheet
    if sha256 == table.profile.sha256 and not is_other_sheet:
        remedy = "give rows that the model does not learn from"
        if sheet:
            remedy += ", or name another of its sheets as `test_sheet` in `read`"
        raise InputError(_TEST_FILE, f"it is the training file itself: {remedy}")
    combined = append_file(table, table.test_file, {*training.inputs, *spec.metric_columns}, spec.roles, _TEST_FILE)
    image_columns = [name for name in combined.columns if table.columns[name].kind == "image"]
    paths = [path for name in image_columns for path in combined.table.frame[name].iloc[own_rows:].dropna().unique()]
    fingerprints = fingerprint_later_images(paths, combined.table.images, sha256, _TEST_FILE)
    design = _build_unsplit_design(
        spec, replace(combined.table, fingerprints={**table.fingerprints, **fingerprints}), own_rows
    )
    _require_known_classes(training, design)
    return replace(design, private_warnings=[f"In the test file: {warning}" for warning in combined.warnings])


def _split_design(design: Design, own_rows: int) -> Design:
    """Split the rows, and leave out those that would leak a later split into an earlier one."""
    spec, frame, rows = design.spec, design.table.frame, design.targets.index
    given, notes = find_given_splits(spec, design.table, rows, own_rows)
    copies = find_copies(spec, design.table)
    excluded = find_overlapping_rows(spec, frame, given, copies, own_rows)
    if spec.test_dataset and spec.design_version > 1:
        compared = frame.loc[rows, [*design.inputs, *(task.column for task in spec.tasks)]]
        excluded["are in the test file too"] = frame.index.isin(find_repeated_rows(compared, own_rows))
    used, left_out = _leave_out(frame.index.isin(rows), excluded)
    notes = design.notes + notes + left_out
    _require_enough_rows(used[:own_rows].sum(), "can be used", notes)

    usable = design.targets[used[rows]]
    if spec.design_version > 1:
        spec = spec.model_copy(update={"split": choose_shares(spec, usable, given[usable.index])})
    splits = split_rows(spec, frame, usable, given, list(copies.values()))
    kept = np.sort(np.concatenate(list(splits.values())))
    late = used.sum() - len(kept)
    if late:
        shared = repr(spec.split.group) if spec.split.group else "image or text"
        notes.append(f"{late:,} rows lie in a later split's period than their {shared} began in, and are left out.")
    targets = design.targets.loc[kept]
    for objective in spec.objectives:
        if objective.grouping and targets[objective.name].dtype == "category":
            targets[objective.name] = targets[objective.name].cat.remove_unused_categories()
    if spec.design_version > 1 and (len(kept) < len(rows) or (given[:own_rows] != TRAIN).any()):
        spec = spec.with_training_rows(len(splits["train"]))  # a run's default length depends on this count
    return replace(design, spec=spec, targets=targets, splits=splits, notes=notes)


def _resolve_columns(spec: TableSpec, table: Table) -> TableSpec:
    """Return the spec with the columns that it names outside its objectives named as in the table."""

    def resolve(name: str | None, *loc: str) -> str | None:
        return name and find_column(name, table.columns, ("problem", *loc))

    time = resolve(spec.split.time, "split", "time")
    group = resolve(spec.split.group, "split", "group")
    weights = resolve(spec.weights, "weights")
    if time and table.columns[time].kind not in ("date", "number"):
        cause = f"it needs dates or numbers, but {time!r} is of kind {table.columns[time].kind}"
        raise InputError(("problem", "split", "time"), cause)
    if weights and table.columns[weights].kind != "number":
        cause = f"it needs numbers, but {weights!r} is of kind {table.columns[weights].kind}"
        raise InputError(("problem", "weights"), cause)
    update = {
        "ignore": [resolve(name, "ignore") for name in spec.ignore],
        "include": [resolve(name, "include") for name in spec.include],
        "monotone": {resolve(name, "monotone"): sign for name, sign in spec.monotone.items()},
        "weights": weights,
        "split": spec.split.model_copy(update={"time": time, "group": group}),
    }
    return spec.model_copy(update=update)


def _build_unsplit_design(spec: TableSpec, table: Table, own_rows: int) -> Design:
    """Find the targets, the usable rows and the inputs. The first `own_rows` rows are the training file's."""
    locs = {objective.name: ("problem", "objectives", index) for index, objective in enumerate(spec.objectives)}
    objectives: dict[str, ObjectiveSpec] = {}
    targets: dict[str, pd.Series] = {}
    for task in spec.tasks:
        objectives[task.name], targets[task.name] = task.targets(TargetColumns(table, locs[task.name]))
    spec = spec.model_copy(update={"objectives": [objectives.get(each.name, each) for each in spec.objectives]})
    image_columns = [name for name in table.columns if table.columns[name].kind == "image" and name not in spec.ignore]
    used, notes = _find_usable_rows(spec, table.frame, image_columns, pd.DataFrame(targets).notna(), own_rows)
    for objective in spec.secondary:
        columns = TargetColumns(
            table, locs[objective.name], used, bands_settled=len(used) > own_rows, design_version=spec.design_version
        )
        objectives[objective.name], targets[objective.name] = objective.targets(columns)
    frame = pd.DataFrame({name: targets[name] for name in locs})[used]
    for name in frame:
        values = frame[name].dropna().unique()
        if len(values) < 2:
            field_name = "groups" if objectives[name].grouping else "column"
            lacking = "no row with a label has a group" if objectives[name].grouping else "no row has a label"
            cause = f"every row with a label has {as_text(values[0])!r}" if len(values) else lacking
            raise InputError((*locs[name], field_name), f"{cause}: at least two values are needed")

    spec = spec.model_copy(update={"objectives": [objectives[name] for name in locs]})
    spec = spec.model_copy(update={"encoders": choose_encoders(spec, table)})
    inputs, input_notes = choose_inputs(spec, replace(table, frame=table.frame.iloc[:own_rows]))
    return Design(spec, table, inputs, frame, {}, notes + _note_rows_in_no_group(spec, frame) + input_notes)


def _note_rows_in_no_group(spec: TableSpec, targets: pd.DataFrame) -> list[str]:
    counts = {
        objective.name: targets[objective.name].isna().sum() for objective in spec.secondary if objective.grouping
    }
    return [
        f"{count:,} rows are in no group that {name!r} compares. They count for accuracy, and not for that gap."
        for name, count in counts.items()
        if count
    ]


def _find_usable_rows(
    spec: TableSpec, frame: pd.DataFrame, image_columns: list[str], has_label: pd.DataFrame, own_rows: int
) -> tuple[pd.Series, list[str]]:
    """Return a mask of the rows that have all that training needs, and notes on the others.

    `has_label` has a boolean column for each task.
    """
    is_own = frame.index < own_rows
    labelled = has_label.any(axis=1) if spec.partial_labels else has_label.all(axis=1)
    excluded = {"lack a label": ~labelled}
    excluded |= {f"have no readable image in {name!r}": frame[name].isna() for name in image_columns}
    if spec.weights:
        require_weights(frame[spec.weights][labelled & is_own], ("problem", "weights"))
        require_weights(frame[spec.weights][labelled & ~is_own], _TEST_FILE)
        excluded["have a weight of 0"] = frame[spec.weights] == 0
    excluded |= {f"have no score in {name!r}": frame[name].isna() for name in spec.score_columns}
    if spec.split.time:
        excluded[f"have no {spec.split.time!r}"] = frame[spec.split.time].isna() & is_own
    used, notes = _leave_out(np.ones(len(frame), bool), excluded)
    count = used[:own_rows].sum()
    if count == (has_label.all(axis=1) & is_own).sum():
        _require_enough_rows(count, "have every label", [])
    _require_enough_rows(count, "can be used", notes)
    return pd.Series(used, frame.index), notes


def _leave_out(used: np.ndarray, excluded: Mapping[str, np.ndarray | pd.Series]) -> tuple[np.ndarray, list[str]]:
    """Drop from the mask `used` the rows of each reason in `excluded`, with a note for each reason that drops some."""
    notes = []
    for reason, rows in excluded.items():
        lost = used & np.asarray(rows)
        if lost.any():
            notes.append(f"{lost.sum():,} rows {reason} and are left out.")
        used = used & ~lost
    return used, notes


def _require_enough_rows(count: int, state: str, notes: list[str]) -> None:
    if count < limits.MIN_ROWS:
        cause = f"only {count} rows {state}, and training needs at least {limits.MIN_ROWS}"
        raise InputError(("problem", "dataset"), ". ".join([cause, *(note.rstrip(".") for note in notes)]))


def _require_known_classes(training: Design, combined: Design) -> None:
    for task in combined.spec.tasks:
        before, after = training.targets[task.name], combined.targets[task.name]
        if after.dtype != "category":
            continue
        new = after.cat.categories.difference(before.cat.categories)
        if len(new):
            cause = f"its {task.column!r} holds {format_list(list(new))}, and the training file's only "
            raise InputError(_TEST_FILE, f"{cause}{format_list(list(before.cat.categories))}: spell them alike")

"""Choose a model's inputs among a table's columns, with a note on each kind of column that is left out."""

from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.datasets import Column
from gmooar.io.reading import name_key
from gmooar.io.table import Table
from gmooar.tabular.objective_specs.base import TaskSpec
from gmooar.tabular.spec import TableSpec

_INCLUDE = ("problem", "include")
_MONOTONE = ("problem", "monotone")
_NOTES = {
    "identifier": "Left out, as identifiers that a model could only memorise: {}. To use one, name it in `include`.",
    "text": "Left out, as text that no encoder reads: {}. To use one, name it in `encoders`.",
    "empty": "Left out, as empty: {}.",
}
_MOST_LISTED = 10


def choose_inputs(spec: TableSpec, table: Table) -> tuple[list[str], list[str]]:
    """Choose the columns that a model takes as inputs.

    Args:
        spec: The problem, with its columns named as in the table and its encoders filled in.
        table: The table.

    Returns:
        The inputs, and notes on the columns that are left out though the spec gives them no other use.

    Raises:
        InputError: If `include`, `monotone` or a `score_column` names a column that cannot be an input, or no input is
            left.
    """
    _require_includable(spec, table)
    _require_free_scores(spec)
    if spec.group_use == "known" and all(task.score_column for task in spec.tasks):  # nothing is left to estimate
        _require_ordered_inputs(spec, table, [name for name in table.columns if name not in spec.ignore])
        return spec.score_columns + list(spec.encoders), []
    taken = {*spec.ignore, *spec.roles}
    inputs = []
    left_out: dict[str, list[str]] = {reason: [] for reason in _NOTES}
    for name, column in table.columns.items():
        if name in spec.encoders or name in spec.score_columns:
            inputs.append(name)
        elif name not in taken:
            reason = _find_reason_to_leave_out(spec, table, column)
            if reason:
                left_out[reason].append(name)
            else:
                inputs.append(name)
    notes = [_NOTES[reason].format(format_list(names, _MOST_LISTED)) for reason, names in left_out.items() if names]
    if not inputs:
        cause = "no input is left: every column is a label, a group, ignored, or left out"
        loc = ("problem", "ignore" if spec.ignore else "dataset")
        raise InputError(loc, ". ".join([cause, *(note.rstrip(".") for note in notes)]), code="no_input")
    _require_ordered_inputs(spec, table, inputs)
    if spec.group_use == "estimated" and spec.has_decision_layer and {*inputs} <= {*spec.score_columns, *spec.monotone}:
        notes.append(
            "There is nothing to estimate a row's group from, since a `score_column` or `monotone` column is never "
            "used for that. So no gap can narrow at the same volume: add other columns, or make `group_use` known."
        )
    return inputs, notes


def _require_free_scores(spec: TableSpec) -> None:
    for index, objective in enumerate(spec.objectives):
        name = objective.score_column if isinstance(objective, TaskSpec) else None
        if name and (name in spec.roles or name in spec.ignore):
            use = f"it has another use ({spec.roles[name]})" if name in spec.roles else "`ignore` names it too"
            raise InputError(("problem", "objectives", index, "score_column"), f"{name!r} cannot be the score: {use}")


def _require_ordered_inputs(spec: TableSpec, table: Table, inputs: list[str]) -> None:
    """Raise InputError unless each column in `monotone` is an input with an order, and each outcome has an order."""
    for name, sign in spec.monotone.items():
        if name not in inputs or name in spec.roles:
            use = f", since it has another use ({spec.roles[name]})" if name in spec.roles else ""
            raise InputError(_MONOTONE, f"{name!r} is not an input{use}", fields=[name])
        if table.columns[name].kind not in ("number", "date"):
            cause = f"only numbers and dates have an order, and {name!r} is of kind {table.columns[name].kind}"
            raise InputError(_MONOTONE, cause, fields=[name])
        if name in spec.score_columns and sign < 0:
            cause = f"{name!r} is a `score_column`, in which higher is always more favourable"
            raise InputError(_MONOTONE, cause, fields=[name])
    for task in spec.tasks:
        if spec.monotone and task.column_of_classes and not dict(task.named_values).get("favourable"):
            cause = f"{task.name!r} needs `favourable`, the outcome that the order is about"
            raise InputError(_MONOTONE, cause, fields=list(spec.monotone))


def _find_reason_to_leave_out(spec: TableSpec, table: Table, column: Column) -> str | None:
    if not column.distinct:
        return "empty"
    if spec.design_version == 1:
        return "text" if column.kind == "text" or _was_text(table, column) else None
    if column.identifier and column.name not in spec.include:
        return "identifier"
    return "text" if column.kind == "text" else None


def _was_text(table: Table, column: Column) -> bool:
    """Tell whether the releases with design version 1 read this column of categories as free text."""
    if column.kind != "category" or name_key(column.name) in map(name_key, table.profile.options.kinds):
        return False
    present = table.frame[column.name].count()
    return column.distinct > min(1_000, max(50, present / 2))


def _require_includable(spec: TableSpec, table: Table) -> None:
    for name in spec.include:
        if name in spec.ignore:
            raise InputError(_INCLUDE, f"{name!r} cannot be an input, since `ignore` names it too")
        if name in spec.roles:
            raise InputError(_INCLUDE, f"{name!r} cannot be an input, since it has another use ({spec.roles[name]})")
        if table.columns[name].kind == "text" and name not in spec.encoders:
            cause = f"{name!r} is text: name it in `encoders`, or make its kind `category`"
            raise InputError(_INCLUDE, cause)

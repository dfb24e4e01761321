"""Choose which of a table's columns a pretrained encoder reads, and which encoder."""

from collections.abc import Sequence

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.datasets import Column
from gmooar.io.reading import find_column, name_key
from gmooar.io.table import Table
from gmooar.schema.pretrained import choose_default_model, get_encoded_kind, require_offered
from gmooar.tabular.spec import TableSpec

_LOC = ("problem", "encoders")


def choose_encoders(spec: TableSpec, table: Table, offered: Sequence[str] | None = None) -> dict[str, str | None]:
    """Choose the encoder for each column that needs one.

    Images are inputs unless they are ignored or have another use. Text is an input if the spec names it, or if
    there is nothing else to learn from.

    Args:
        spec: The problem.
        table: The table.
        offered: The only models that may be named, if a server has such a list.

    Returns:
        The model's name by column, with the columns named as in the table.

    Raises:
        InputError: If a named column cannot be encoded, a model is not offered, a limit is passed, or a setting for
            encoders has no column to apply to.
    """
    requested = {find_column(name, table.columns, _LOC): model for name, model in spec.encoders.items()}
    excluded = {name_key(name): "`ignore` names it" for name in spec.ignore}
    excluded |= {name_key(name): f"it has another use ({role})" for name, role in spec.roles.items()}
    if not requested:
        free = [column for name, column in table.columns.items() if name_key(name) not in excluded and column.distinct]
        requested = dict.fromkeys(_find_sole_texts(spec, table, free))
    encoders: dict[str, str | None] = {}
    for name, column in table.columns.items():
        if name not in requested and (column.kind != "image" or name_key(name) in excluded):
            continue
        if column.kind in ("number", "date") or not column.distinct:
            what = f"of kind {column.kind}" if column.distinct else "empty"
            raise InputError((*_LOC, name), f"an encoder reads images or text, and {name!r} is {what}")
        if name_key(name) in excluded:
            raise InputError((*_LOC, name), f"{name!r} cannot be an input, since {excluded[name_key(name)]}")
        encoders[name] = requested.get(name) or choose_default_model(get_encoded_kind(column.kind), offered)
        require_offered(encoders[name], offered, (*_LOC, name))
    if len(encoders) > limits.ENCODERS or len(encoders) * len(table.frame) > limits.ENCODED_CELLS:
        most = f"{limits.ENCODERS} columns and {limits.ENCODED_CELLS:,} cells"
        raise InputError(_LOC, f"encoders read at most {most}: use fewer columns, or a sample of the rows")
    if spec.fine_tune and not encoders:
        raise InputError(("problem", "fine_tune"), "there is no encoder to fine-tune: name a column in `encoders`")
    if spec.image_size and not any(table.columns[name].kind == "image" for name in encoders):
        raise InputError(("problem", "image_size"), "no input is a column of images")
    return encoders


def _find_sole_texts(spec: TableSpec, table: Table, free: list[Column]) -> list[str]:
    """Name the columns of text among the `free` ones, unless one of another kind is an input."""
    included = {name_key(name) for name in [*spec.include, *spec.score_columns]}
    others = [column for column in free if column.kind != "text"]
    if any(not column.identifier or name_key(column.name) in included or column.kind == "image" for column in others):
        return []
    texts = [column for column in free if column.kind == "text"]
    # Short texts pass for identifiers. Codes, which have no spaces or letters of other scripts, really are.
    return [column.name for column in texts if not column.identifier] or [
        column.name for column in texts if table.frame[column.name].str.contains(r"[^!-~]", na=False).mean() > 0.5
    ]

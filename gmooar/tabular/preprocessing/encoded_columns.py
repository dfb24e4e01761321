"""Choose which of a table's columns a pretrained encoder reads, and which encoder."""

from collections.abc import Sequence

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.reading import find_column, name_key
from gmooar.io.table import Table
from gmooar.schema.pretrained import choose_default_model, get_encoded_kind, require_offered
from gmooar.tabular.spec import TableSpec

_LOC = ("problem", "encoders")


def choose_encoders(spec: TableSpec, table: Table, offered: Sequence[str] | None = None) -> dict[str, str | None]:
    """Choose the encoder for each column that needs one.

    Images are inputs unless they are ignored or have another use. Text is an input only if the spec names it.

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

"""Which of a table's columns a pretrained encoder reads, and which encoder."""

from collections.abc import Sequence

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.reading import find_column, name_key
from gmooar.io.table import Table
from gmooar.schema.pretrained import default_model, encoded_kind, require_offered
from gmooar.tabular.spec import TableSpec

_LOC = ("problem", "encoders")


def encoders_of(spec: TableSpec, table: Table, offered: Sequence[str] | None = None) -> dict[str, str | None]:
    """By column, as the table spells it. Images are inputs unless they are ignored, and text only if it is named.

    `offered` is a server's list, outside which no model may be named.
    """
    asked = {find_column(name, table.columns, _LOC): model for name, model in spec.encoders.items()}
    taken = {name_key(name): "`ignore` names it" for name in spec.ignore}
    taken |= {name_key(name): f"it has another use ({role})" for name, role in spec.roles.items()}
    encoders: dict[str, str | None] = {}
    for name, column in table.columns.items():
        if name not in asked and (column.kind != "image" or name_key(name) in taken):
            continue
        if column.kind in ("number", "date") or not column.distinct:
            what = f"of kind {column.kind}" if column.distinct else "empty"
            raise InputError((*_LOC, name), f"an encoder reads images or text, and {name!r} is {what}")
        if why := taken.get(name_key(name)):
            raise InputError((*_LOC, name), f"{name!r} cannot be an input, since {why}")
        encoders[name] = asked.get(name) or default_model(encoded_kind(column.kind), offered)
        require_offered(encoders[name], offered, (*_LOC, name))
    if len(encoders) > limits.ENCODERS or len(encoders) * len(table.frame) > limits.ENCODED_CELLS:
        most = f"{limits.ENCODERS} columns and {limits.ENCODED_CELLS:,} cells"
        raise InputError(_LOC, f"encoders read at most {most}: use fewer columns, or a sample of the rows")
    if spec.fine_tune and not encoders:
        raise InputError(("problem", "fine_tune"), "there is no encoder to fine-tune: name a column in `encoders`")
    if spec.image_size and not any(table.columns[name].kind == "image" for name in encoders):
        raise InputError(("problem", "image_size"), "no input is a column of images")
    return encoders

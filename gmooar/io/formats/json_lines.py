"""Read JSONL, with one object for each row, or a JSON list of such objects."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gmooar.io.cells import TEXT
from gmooar.io.formats.base import Columns, check_shape, file_error

ROLE_KEYS = ("role", "from", "speaker", "author")
"""The keys under which a chat's message says whose it is."""

_COMMENT_PREFIXES = ("#", "//", "```")
_START = re.compile(r'\s*((#|//|```).*+\s*+){0,100}+(\[\s*)?\{\s*"')
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def is_json(text: str) -> bool:
    """Tell whether `text` starts with a JSON object or a list of them, after any comment lines."""
    return bool(_START.match(text))


def as_cell(value: Any) -> Any:
    """Return a JSON `value` as a cell. A list or an object, such as a chat's messages, becomes JSON text."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _parse_json(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "it is nested too deeply, or a number is too long")
        raise file_error(f"line {line} is not JSON ({cause}): write one whole object on each line") from None


def _iterate_records(text: str) -> Iterator[Any]:
    if text.lstrip().startswith("["):
        yield from _parse_json(text, 1)
        return
    # `splitlines` would also split a string at a Unicode line separator, which JSON need not escape.
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8")
    for number, line in enumerate(lines, 1):
        if line.strip() and not line.lstrip().startswith(_COMMENT_PREFIXES):
            yield _parse_json(line.rstrip("\n"), number)


def _convert_column(cells: pd.Series) -> pd.Series:
    """Convert a column to floats if all its cells are numbers that a float holds exactly, and else to text."""
    if all(type(cell) is float or (type(cell) is int and abs(cell) < 2**53) for cell in cells.dropna()):
        return cells.astype("float64")
    return cells.map(lambda cell: cell if isinstance(cell, str) else json.dumps(cell), na_action="ignore").astype(TEXT)


def read_json(text: str) -> Columns:
    """Read the `text` of a JSONL file or of a JSON list, in which each object is a row.

    Raises:
        InputError: If it is not JSON, is no table or is past a limit.
    """
    rows: list[dict[str, Any]] = []
    names: dict[str, None] = {}
    for number, record in enumerate(_iterate_records(text), 1):
        if not isinstance(record, dict):
            raise file_error(f"row {number} is no JSON object: write one, with the columns as its keys, on each line")
        names |= dict.fromkeys(record)
        check_shape(number, len(names))
        rows.append({name: as_cell(value) for name, value in record.items()})
        if any(isinstance(each, str) and _UNSTORABLE.search(each) for each in (*record, *rows[-1].values())):
            raise file_error(f"row {number} holds a NUL or half of a character: was a text cut short?")
    if len(rows) == 1 and any(isinstance(value, list | dict) for value in record.values()):
        raise file_error("it is one JSON object, and not a table: write one object a row, each on its own line")
    return Columns(pd.DataFrame(rows, columns=list(names), dtype=object).apply(_convert_column))

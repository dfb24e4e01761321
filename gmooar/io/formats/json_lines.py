"""JSONL, with one object a row, and a JSON list of such objects."""

import io
import json
import re
from collections.abc import Iterator
from typing import Any

import pandas as pd

from gmooar.io.cells import TEXT
from gmooar.io.formats.base import Columns, check_shape, refuse

_REMARKS = ("#", "//", "```")
_START = re.compile(r'\s*((#|//|```).*+\s*+){0,100}+(\[\s*)?\{\s*"')
_UNSTORABLE = re.compile("[\0\ud800-\udfff]")


def is_json(text: str) -> bool:
    return bool(_START.match(text))


def as_cell(value: Any) -> Any:
    """A list or an object, such as a chat's messages, becomes JSON text."""
    return json.dumps(value, ensure_ascii=False) if isinstance(value, list | dict) else value


def _parsed(text: str, line: int) -> Any:
    try:
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        line += getattr(error, "lineno", 1) - 1
        cause = getattr(error, "msg", "it is nested too deeply, or a number is too long")
        raise refuse(f"line {line} is not JSON ({cause}): write one whole object on each line") from None


def _records(text: str) -> Iterator[Any]:
    if text.lstrip().startswith("["):
        yield from _parsed(text, 1)
    else:  # `splitlines` would also part a text at a line separator, which JSON need not escape
        lines = enumerate(io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8"), 1)
        yield from (
            _parsed(line.rstrip("\n"), number)
            for number, line in lines
            if line.strip() and not line.lstrip().startswith(_REMARKS)
        )


def _typed(cells: pd.Series) -> pd.Series:
    """As a text file's cells, unless all are numbers that a float holds."""
    if all(type(cell) is float or (type(cell) is int and abs(cell) < 2**53) for cell in cells.dropna()):
        return cells.astype("float64")
    return cells.map(lambda cell: cell if isinstance(cell, str) else json.dumps(cell), na_action="ignore").astype(TEXT)


def read_json(text: str) -> Columns:
    rows: list[dict[str, Any]] = []
    names: dict[str, None] = {}
    for number, record in enumerate(_records(text), 1):
        if not isinstance(record, dict):
            raise refuse(f"row {number} is no JSON object: write one, with the columns as its keys, on each line")
        names |= dict.fromkeys(record)
        check_shape(number, len(names))
        rows.append({name: as_cell(value) for name, value in record.items()})
        if any(isinstance(each, str) and _UNSTORABLE.search(each) for each in (*record, *rows[-1].values())):
            raise refuse(f"row {number} holds a NUL or half of a character: was a text cut short?")
    if len(rows) == 1 and any(isinstance(value, list | dict) for value in record.values()):
        raise refuse("it is one JSON object, and not a table: write one object a row, each on its own line")
    return Columns(pd.DataFrame(rows, columns=list(names), dtype=object).apply(_typed))

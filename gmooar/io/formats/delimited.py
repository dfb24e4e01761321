"""Read CSV, TSV and other delimited text."""

import csv
import io
import itertools
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import clevercsv

from gmooar.io.formats.base import FORMATS, Rows, file_error

_SNIFFED_LINES = 100


def read_delimited(text: str) -> Rows:
    """Detect the delimiter and the quoting of `text`, and return its rows, which are read lazily.

    Raises:
        InputError: If the text is empty or looks like XML, HTML or JSON. Reading the rows raises it at an open quote.
    """
    start = text[:200_000]
    sample = [line for line in start.splitlines() if line.strip()][:_SNIFFED_LINES]
    if not sample:
        raise file_error("it is empty")
    if sample[0].lstrip().startswith(("{", "[{", "<?xml", "<!")) or sample[0].strip() == "[":
        raise file_error(f"it looks like XML, HTML or JSON that is no table: {FORMATS}")
    # Only the later lines are examined, so that no title or header is among them.
    dialect = clevercsv.Detector().detect("\n".join(sample[len(sample) // 3 :]), delimiters=list(",;\t| "))
    delimiter = (dialect and dialect.delimiter) or ","
    escape = "\\" if dialect and dialect.escapechar == "\\" else None
    quote = "'" if dialect and dialect.quotechar == "'" else '"'
    if quote == '"' and not escape and not _splits_evenly(start, delimiter):
        # Cells of sentences mislead the detector with their commas and spaces, which the header lacks.
        delimiter = next((other for other in "\t;|," if _splits_evenly(start, other)), delimiter)
    lines = _iterate_lines(text)
    reader = csv.reader(
        (line.strip() + "\n" for line in lines) if delimiter == " " else lines,
        delimiter=delimiter,
        quotechar=quote,
        escapechar=escape,
        skipinitialspace=True,
    )
    return Rows(enumerate(_iterate_rows(reader), 1), delimiter, ends_mid_line=not text.endswith(("\n", "\r")))


def sample_rows(text: str, delimiter: str) -> list[list[str]]:
    """Return the first rows of `text` that are not empty, as `delimiter` and double quotes split them."""
    reader = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter, skipinitialspace=delimiter == " ")
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(itertools.islice(filter(any, reader), _SNIFFED_LINES))
    return rows


def _splits_evenly(text: str, delimiter: str) -> bool:
    """Tell whether the first rows have equally many cells, and more than one. The last may be cut, and is ignored."""
    widths = {len(cells) for cells in sample_rows(text, delimiter)[:-1]}
    return len(widths) == 1 and widths != {1}


def _iterate_lines(text: str) -> Iterator[str]:
    """Iterate over the lines and then a NUL as a sentinel. If that ends up inside a cell, a quote was left open."""
    return itertools.chain(io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline=""), ["\n", "\0\n"])


def _iterate_rows(reader: Any) -> Iterator[list[str]]:
    """Yield the rows of a CSV reader up to the sentinel, and raise InputError if a quote never closes."""
    start = 1
    try:
        for cells in reader:
            if cells and "\0" in cells[-1]:
                if cells == ["\0"]:
                    return
                break
            yield cells
            start = reader.line_num + 1
    except csv.Error:
        pass  # a cell past the reader's 128 KiB, which is what an open quote in a long file comes to
    raise file_error(
        f"a quote that opens on line {start} never closes, or a cell there is over 128 KiB: is it cut off?"
    )

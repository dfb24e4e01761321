"""Read CSV, TSV and other delimited text."""

import csv
import io
import itertools
from collections.abc import Iterator
from contextlib import suppress
from statistics import median_high, mode
from typing import Any, NamedTuple

import clevercsv

from gmooar.io.formats.base import FORMATS, Rows, file_error

_SAMPLED_CHARACTERS, _SAMPLED_ROWS = 200_000, 100


class Sample(NamedTuple):
    """The first rows of a text that are not empty, as one delimiter splits them.

    Attributes:
        delimiter: The character between cells.
        rows: Each row's cells.
    """

    delimiter: str
    rows: list[list[str]]

    @property
    def body(self) -> list[list[str]]:
        """The later rows, among which there is no title or header."""
        return self.rows[len(self.rows) // 2 :]

    @property
    def is_split(self) -> bool:
        """Whether a typical row has several cells."""
        return bool(self.rows) and median_high(map(len, self.body)) > 1

    @property
    def evenness(self) -> float:
        """The share of the rows that have the usual number of cells."""
        widths = [len(cells) for cells in self.rows]
        return widths.count(mode(map(len, self.body))) / len(widths)


def _split(text: str, delimiter: str) -> Sample:
    reader = csv.reader(_iterate_lines(text, delimiter), delimiter=delimiter, skipinitialspace=delimiter == " ")
    rows: list[list[str]] = []
    with suppress(csv.Error):  # a cell that is too long, which `read_delimited` reports
        rows.extend(itertools.islice(filter(any, reader), _SAMPLED_ROWS))
    return Sample(delimiter, rows)


def sample_rows(text: str) -> Sample:
    """Split the start of `text` by the delimiter that gives most rows the same number of cells.

    A tie goes to the character that is rarer inside cells, and spaces count only if nothing else splits the rows.
    CleverCSV is not asked, since it rates cells by their types, and so splits sentences at their commas and spaces.

    Raises:
        InputError: If the text is empty or looks like XML, HTML or JSON.
    """
    start = text[:_SAMPLED_CHARACTERS]
    first_line = start.lstrip().partition("\n")[0].rstrip()
    if not first_line:
        raise file_error("it is empty")
    if first_line.startswith(("{", "[{", "<?xml", "<!")) or first_line == "[":
        raise file_error(f"it looks like XML, HTML or JSON that is no table: {FORMATS}")
    samples = {delimiter: _split(start, delimiter) for delimiter in "\t;|, "}
    by_spaces = samples.pop(" ")
    candidates = [sample for sample in samples.values() if sample.is_split]
    if candidates:
        return max(candidates, key=lambda sample: sample.evenness)
    return by_spaces if by_spaces.is_split else samples[","]


def read_delimited(text: str, delimiter: str) -> Rows:
    """Detect the quoting of `text`, and return its rows between `delimiter`, which are read lazily.

    Reading the rows raises InputError at a quote that never closes.
    """
    lines = [line for line in text[:_SAMPLED_CHARACTERS].splitlines() if line.strip()]
    dialect = clevercsv.Detector().detect("\n".join(lines[:_SAMPLED_ROWS]), delimiters=[delimiter])
    # A NUL follows as a sentinel. If that ends up inside a cell, a quote was left open.
    reader = csv.reader(
        itertools.chain(_iterate_lines(text, delimiter), ["\n", "\0\n"]),
        delimiter=delimiter,
        quotechar="'" if dialect and dialect.quotechar == "'" else '"',
        escapechar="\\" if dialect and dialect.escapechar == "\\" else None,
        skipinitialspace=True,
    )
    return Rows(enumerate(_iterate_rows(reader), 1), delimiter, ends_mid_line=not text.endswith(("\n", "\r")))


def _iterate_lines(text: str, delimiter: str) -> Iterator[str]:
    """Iterate over the lines of `text`. Where spaces separate cells, those at a line's ends are dropped."""
    lines = io.TextIOWrapper(io.BytesIO(text.encode()), "utf-8", newline="")
    return (line.strip() + "\n" for line in lines) if delimiter == " " else lines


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

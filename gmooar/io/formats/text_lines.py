"""Read a file with one text on each line, and tell it from a table whose cells are separated by commas or spaces."""

import csv
import io
import itertools
import re
from contextlib import suppress
from statistics import fmean, median, mode

import pandas as pd

from gmooar import limits
from gmooar.io.cells import TEXT
from gmooar.io.formats.base import Columns, check_shape, file_error
from gmooar.io.formats.delimited import Sample

_COLUMN = "text"
_USUAL_HEADERS = ("text", "completion", "messages", "conversations")
_MOST_ROWS = 0.8
"""The share of the rows that must show a thing, for it to hold of the file."""
_WORDS_IN_A_NAME = 3
_SENTENCE_ENDS = tuple(".!?\u2026\u3002\uff01\uff1f")
_PROSE_LETTERS, _PROSE_LENGTH = 0.6, 20
_PUNCTUATION = re.compile(r"""\S,[\s"'”]|\d,\d{3}\b""")
_NUMBER = re.compile(r"\s*[-+]?[\d.,]+\s*")


def _split_lines(text: str) -> list[str]:
    """Return the lines that are not blank, without their last spaces, to just past the limit on rows."""
    lines = (match[0].rstrip(" \t") for match in re.finditer("[^\r\n]+", text))
    return list(itertools.islice(filter(str.strip, lines), limits.ROWS + 2))


def _is_name(cell: str) -> bool:
    return len(cell.split()) <= _WORDS_IN_A_NAME and not cell.rstrip().endswith(_SENTENCE_ENDS)


def _is_table(sample: Sample) -> bool:
    """Tell whether a sample's delimiter separates cells, and not the words or clauses of sentences."""
    if not sample.is_split:
        return False
    width = mode(map(len, sample.body))
    header, *others = [cells for cells in sample.rows if len(cells) == width]
    is_even = sample.evenness >= _MOST_ROWS
    columns = list(zip(*others, strict=True))
    is_header = all(_is_name(name) and name not in column for name, column in zip(header, columns, strict=False))
    cells = [cell for row in sample.body for cell in row]
    if sample.delimiter == " ":
        has_values = fmean(not any(map(str.isdigit, cell)) for cell in cells) < _PROSE_LETTERS
        is_regular = any(len(set(each)) <= len(each) / 2 or all(map(_NUMBER.fullmatch, each)) for each in columns)
        return is_even and (has_values or (is_header and is_regular))
    boundaries = [f"{before[-1:] or ' '},{after}" for row in sample.body for before, after in itertools.pairwise(row)]
    is_punctuation = fmean(bool(_PUNCTUATION.match(boundary)) for boundary in boundaries) >= _MOST_ROWS
    words = fmean(len(cell.split()) for cell in cells)
    has_clauses = sample.delimiter in ",;" and is_punctuation and words >= 2
    is_terse = fmean(len(name.split()) for name in header) <= words / 2
    return not has_clauses or (is_even and is_header and is_terse)


def holds_lines(sample: Sample, name: str) -> bool:
    """Tell whether a file holds one text on each line, or a single column of texts.

    Args:
        sample: The file's first rows.
        name: The file's name, which may be empty. If it ends in `.txt`, whatever is no table will do, and otherwise
            only sentences.
    """
    lines = [sample.delimiter.join(cells) for cells in sample.rows]
    if lines and lines[0].strip().casefold() in _USUAL_HEADERS:
        return True
    if _is_table(sample):
        return False
    if name.lower().removesuffix(".gz").endswith(".txt"):
        return True
    characters = "".join("".join(lines).split())
    if not characters:
        return False
    is_prose = fmean(map(str.isalpha, characters)) >= _PROSE_LETTERS and median(map(len, lines)) >= _PROSE_LENGTH
    return is_prose and not _is_name(lines[0])


def read_lines(text: str, header: bool | None) -> Columns:
    """Read each line that is not blank as one cell of the column `text`.

    Args:
        text: The file's content.
        header: Whether the first line names the column. By default it does if it is a usual name, such as `text`. The
            cells below a header may be quoted as in a CSV file.

    Raises:
        InputError: If the file is empty or past a limit.
    """
    name, cells = _COLUMN, _split_lines(text)
    if not cells:
        raise file_error("it is empty")
    if header or (header is None and cells[0].strip('" ').casefold() in _USUAL_HEADERS):
        with suppress(csv.Error):
            reader = csv.reader(io.StringIO(text, newline=""), strict=True)
            rows = list(itertools.islice(filter(any, reader), len(cells)))
            if all(len(row) == 1 for row in rows):
                cells = [cell for (cell,) in rows if cell.strip()]
        name, *cells = cells
    check_shape(len(cells), 1)
    return Columns(pd.DataFrame({name: pd.Series(cells, dtype=TEXT)}), is_lines=True)

"""Read a file with one text on each line, and tell it from a table whose cells are separated by commas or spaces."""

import csv
import io
import itertools
import re
from collections import Counter
from contextlib import suppress
from statistics import fmean, median

import pandas as pd

from gmooar import limits
from gmooar.io.cells import TEXT
from gmooar.io.formats.base import Columns, check_shape, file_error
from gmooar.io.formats.delimited import sample_rows

_COLUMN = "text"
_USUAL_HEADERS = ("text", "completion", "messages", "conversations")
_SNIFFED_CHARACTERS, _SNIFFED_ROWS = 200_000, 100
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


def _is_punctuation(rows: list[list[str]]) -> bool:
    """Tell whether the commas or semicolons that split these rows stand in sentences."""
    header, body = rows[0], rows[len(rows) // 3 :]
    words = fmean(len(cell.split()) for cells in body for cell in cells)
    is_terse = all(map(_is_name, header)) and fmean(len(cell.split()) for cell in header) <= words / 2
    has_header = is_terse and median(map(len, body)) == len(header)
    boundaries = [pair for cells in body for pair in itertools.pairwise(cells)]
    spaced = [bool(_PUNCTUATION.match(f"{before[-1:] or ' '},{after}")) for before, after in boundaries]
    return fmean(spaced) >= _MOST_ROWS and words >= 2 and not has_header


def _has_delimiter(text: str, delimiter: str) -> bool:
    rows = sample_rows(text, delimiter)
    if not rows or fmean(len(cells) > 1 for cells in rows[len(rows) // 3 :]) < _MOST_ROWS:
        return False
    return delimiter not in ",;" or not _is_punctuation(rows)


def _has_spaced_columns(text: str) -> bool:
    """Tell whether the lines have equally many cells between spaces, which are mostly no words or have a header."""
    rows = [[cell for cell in cells if cell] for cells in sample_rows(text, " ")]
    body = rows[len(rows) // 3 :]
    if not body:
        return False
    ((width, count),) = Counter(map(len, body)).most_common(1)
    if width < 2 or count < _MOST_ROWS * len(body):
        return False
    if fmean(not any(map(str.isdigit, cell)) for cells in body for cell in cells) < _PROSE_LETTERS:
        return True
    header, *others = [cells for cells in rows if len(cells) == width]
    columns = list(zip(*others, strict=True))
    is_regular = any(len(set(column)) <= len(column) / 2 or all(map(_NUMBER.fullmatch, column)) for column in columns)
    return is_regular and not any(name in column for name, column in zip(header, columns, strict=True))


def holds_lines(text: str, name: str) -> bool:
    """Tell whether a file holds one text on each line, or a single column of texts.

    Args:
        text: The file's content.
        name: The file's name, which may be empty. If it ends in `.txt`, whatever is no table will do, and otherwise
            only sentences.
    """
    start = text[:_SNIFFED_CHARACTERS]
    lines = _split_lines(start)[:_SNIFFED_ROWS]
    if not lines or lines[0].lstrip().startswith(("{", "[{", "<?xml", "<!")):
        return False
    if lines[0].strip('" ').casefold() in _USUAL_HEADERS:
        return True
    if any(_has_delimiter(start, delimiter) for delimiter in ",;\t|") or _has_spaced_columns(start):
        return False
    if name.lower().removesuffix(".gz").endswith(".txt"):
        return True
    characters = "".join("".join(lines).split())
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

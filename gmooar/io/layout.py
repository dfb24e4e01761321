"""Finds the table among a file's rows: below any title, with or without a header, past empty rows and footers."""

import itertools
import unicodedata
from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io import dates, numbers
from gmooar.io.cells import SPACES, TEXT, category_key
from gmooar.io.datasets import Kind, ReadOptions
from gmooar.io.files import open_file
from gmooar.io.formats.archives import unpacked
from gmooar.io.formats.base import CELLS_A_CHUNK, Columns, NumberedRow, Rows, check_shape, refuse
from gmooar.io.formats.zips import ZIP
from gmooar.io.images.columns import from_folders, naming_columns
from gmooar.io.images.zipped import ZippedImages, is_image

_EXAMINED_ROWS = 100
_FOOTER_ROWS = 5


@dataclass(frozen=True)
class Grid:
    """Named columns of cells as the file had them. The index is each row's number in the file."""

    frame: pd.DataFrame
    delimiter: str | None
    """None where numbers were stored as numbers, as in a workbook."""
    warnings: list[str]
    images: ZippedImages | None = None
    kinds: dict[str, Kind] = field(default_factory=dict)
    """Those that are known beforehand."""
    labelled: dict[str, dict[Kind, pd.Series]] = field(default_factory=dict)
    """For a column with value labels: its codes under "number", and its labels under "category"."""

    def cells(self, name: str, kind: Kind | None) -> pd.Series:
        """Return a column's cells. One with value labels gives its codes or its labels, whichever suit `kind`."""
        views = self.labelled.get(name, {})
        return views[kind].set_axis(self.frame.index).rename(name) if kind in views else self.frame[name]

    def renamed(self, names: dict[str, str]) -> "Grid":
        """Return the grid with its columns renamed. `names` has every column's new name."""
        kinds = {names[name]: kind for name, kind in self.kinds.items()}
        labelled = {names[name]: views for name, views in self.labelled.items()}
        return replace(self, frame=self.frame.rename(columns=names), kinds=kinds, labelled=labelled)

    def take(self, rows: np.ndarray) -> "Grid":
        """Return the grid of the rows at which `rows` is true."""
        labelled = {name: {kind: cells[rows] for kind, cells in own.items()} for name, own in self.labelled.items()}
        return replace(self, frame=self.frame[rows], labelled=labelled)


def read_grid(data: bytes, options: ReadOptions, usual: ReadOptions | None = None) -> Grid:
    """`usual` are the options of the file that a model learned from."""
    table, warnings, images, catalog = unpacked(data)
    grid = None if table is None else _table_unless_a_note(table, images, options, usual or ReadOptions(), catalog)
    if grid is None:
        assert images is not None
        warnings = warnings if table is None else ["Read the folders of images, as the table beside them names none."]
        grid = _numbered(from_folders(images))
    return replace(grid, warnings=warnings + grid.warnings, images=images)


def _table_unless_a_note(
    table: bytes, images: ZippedImages | None, options: ReadOptions, usual: ReadOptions, catalog: bytes | None
) -> Grid | None:
    """Beside many images, a few rows that name none of them are a note, such as a list of the classes."""
    many = images if images and len(images) >= limits.MIN_ROWS else None
    try:
        opened = open_file(table, options, usual, catalog)
        header = options.with_defaults(header=usual.header).header
        grid = _numbered(opened) if isinstance(opened, Columns) else _lay_out(opened, header)
        if grid.frame.empty:
            raise refuse("it has a header but no rows")
    except InputError:
        if many and table.count(b"\n") < limits.MIN_ROWS and not table.startswith((ZIP, b"PAR1")):
            return None
        raise
    if many and len(grid.frame) < limits.MIN_ROWS:  # a class's number may be an image's name too, but for the suffix
        cells = grid.frame[naming_columns(grid.frame, many)].to_numpy().flat
        return grid if any(is_image(str(cell).strip(SPACES)) for cell in cells) else None
    return grid


def _numbered(columns: Columns) -> Grid:
    frame = columns.frame.set_axis(tidy_names(list(columns.frame.columns)), axis=1)
    tidied = dict(zip(columns.frame.columns, frame.columns, strict=True))
    labelled = {tidied[name]: views for name, views in columns.labelled.items()}
    return Grid(frame.set_axis(range(1, len(frame) + 1)), None, columns.warnings, None, columns.kinds, labelled)


def _filled(cells: list[str]) -> int:
    return len(_filled_places(cells))


def _filled_places(cells: list[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if cell.strip(SPACES)]


def _lay_out(source: Rows, header: bool | None) -> Grid:
    rows = ((number, cells) for number, cells in source.numbered if "".join(cells).strip(SPACES))
    top = list(itertools.islice(rows, _EXAMINED_ROWS))
    if not top:
        raise refuse("it is empty")
    check_shape(0, max(_filled(cells) for _, cells in top))
    warnings = list(source.warnings)

    if start := _first_table_row(top):
        warnings.append(f"Skipped what stands above row {top[start][0]}, as a title.")
    first, *rest = top[start:]
    if header is None and not (header := _is_header(first[1], [cells for _, cells in rest])):
        warnings.append("The first row looks like data, so columns are numbered. If it names them, say so.")
    if header and rest and _is_units(rest[0][1], [cells for _, cells in rest[1:]]):
        warnings.append(f"Skipped row {rest.pop(0)[0]}, as units or a second line of the header.")
    names = first[1] if header else [""] * len(first[1])
    if header and rest and all(len(cells) == len(names) + 1 and cells[-1].strip() for _, cells in rest):
        names = ["", *names]  # R leaves out the name of its column of row names

    data = rest if header else [first, *rest]
    early = [names, *(cells for _, cells in data[: len(data) // 2 + 1])]
    places = sorted({place for cells in early for place in _filled_places(cells)})
    frame = _frame(_body(itertools.chain(data, rows), names, places[-1] + 1, source, warnings), places)
    frame.columns = tidy_names([names[place] for place in frame.columns])
    return Grid(frame, source.delimiter, warnings)


def _first_table_row(top: list[NumberedRow]) -> int:
    """A title fills far fewer cells than the table's rows do, or has fewer and ends at an empty line."""
    usual = Counter(_filled(cells) for _, cells in top[len(top) // 2 :]).most_common(1)[0][0]
    for index, (number, cells) in enumerate(top[:-1]):
        filled, (next_number, next_cells) = _filled(cells), top[index + 1]
        remark = cells[0].startswith(("# ", "sep=")) and len(cells) != len(top[-1][1])
        set_apart = filled < usual and filled < _filled(next_cells) and next_number > number + 1
        if not (remark or set_apart or (usual > 1 and filled <= max(usual / 2, 1))):
            return index
    return len(top) - 1 if usual > 1 else 0


def _columns(first: list[str], body: list[list[str]]) -> Iterator[tuple[pd.Series, pd.Series]]:
    """For each column that `first` fills: its filled cells from `first` down, and which are numbers or dates."""
    for cells in itertools.zip_longest(first, *body, fillvalue=""):
        if not cells[0]:
            continue
        texts = numbers.present_texts(pd.Series(cells, dtype=TEXT))
        if 0 in texts.index and len(texts) > 1:
            bare = numbers.bare(texts)
            yield texts, numbers.fits(bare, ".") | numbers.fits(bare, ",") | dates.fits(texts)


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """A header's cells are unlike those below: words above numbers, and words that do not come again."""
    as_names = as_data = 0
    for texts, measured in _columns(first, body):
        if measured[1:].mean() > 0.9:
            if not measured[0]:
                return True
            as_data += 1
        elif (keys := [category_key(text) for text in texts])[0] in keys[1:]:
            as_data += 2
        elif len(set(keys)) < len(keys) / 2:
            as_names += 2
    return as_names >= as_data


def _is_units(first: list[str], body: list[list[str]]) -> bool:
    """Dashes alone, or words above columns of numbers, and nothing that could be data."""
    above_numbers = not "".join(first).strip(SPACES + "-")
    for texts, measured in _columns(first, body):
        if measured[0] or texts[0] in texts.iloc[1:].array:
            return False
        above_numbers |= bool(measured[1:].all())
    return above_numbers and len(body) >= _FOOTER_ROWS


def _body(
    rows: Iterator[NumberedRow], names: list[str], span: int, source: Rows, warnings: list[str]
) -> Iterator[NumberedRow]:
    """The rows that hold data. `span` is the table's width without the empty columns at its end."""
    width = len(names)
    held: list[NumberedRow] = []  # rows that are a footer if nothing follows them
    short: list[int] = []
    number = 0
    for number, cells in rows:
        if cells == names:  # files joined end to end
            continue
        if len(cells) > width and _filled(cells[width:]):
            raise refuse(
                f"row {number} has {len(cells)} cells where the header has {width}: "
                f"put quotes around any cell that holds {source.delimiter!r}"
            )
        if len(cells) < span:
            short.append(number)
        if len(held) < _FOOTER_ROWS and _may_be_footer(cells, span):
            held.append((number, cells))
            continue
        yield from held
        held.clear()
        yield number, cells
    if source.ends_mid_line and short == [number] and not held:
        raise refuse(f"it seems cut off: its last row, {number}, lacks cells. Copy it again, or remove that row")
    if held:
        first, cells = held[0]
        warnings.append(f"Skipped row {first} and what follows, as a footer: {next(filter(None, cells))[:40]!r}.")
    if short := sorted(set(short) - {number for number, _ in held}):
        warnings.append(f"{len(short):,} rows, first row {short[0]}, end early. Their last cells count as missing.")


def _may_be_footer(cells: list[str], span: int) -> bool:
    """A remark in the first column, a stray cell beside the table, or totals."""
    if not cells[0]:
        return not any(cells[:span])
    alone = span > 2 and not any(itertools.islice(cells, 1, None))
    return alone or cells[0].strip(SPACES).lower() in {"total", "totals", "total:", "grand total", "sum"}


def _packed(rows: Iterator[NumberedRow], places: list[int]) -> Iterator[NumberedRow]:
    """Each row's cells at `places`, which rise. It adds to their end any other place that a row fills."""
    gapless = len(places) if places[-1] == len(places) - 1 else None
    for number, cells in rows:
        if len(cells) == gapless == len(places):
            yield number, cells
            continue
        kept = [cells[place] if place < len(cells) else "" for place in places]
        if len("".join(kept)) < len("".join(cells)):
            new = sorted(set(_filled_places(cells)).difference(places))
            places += new
            check_shape(0, len(places))
            kept += [cells[place] for place in new]
        yield number, kept


def _frame(rows: Iterator[NumberedRow], first_places: list[int]) -> pd.DataFrame:
    """A column for each place that has a name or a cell, so that empty ones cost nothing and count to no limit."""
    places, count = list(first_places), 0
    packed, chunks = _packed(rows, places), [pd.DataFrame(columns=range(len(places)), dtype=TEXT)]
    while chunk := list(itertools.islice(packed, max(CELLS_A_CHUNK // len(places), 1))):
        check_shape(count := count + len(chunk), len(places))
        row_numbers, cells = zip(*chunk, strict=True)
        # A row that was read before a later one added a column is shorter.
        padded = [row if len(row) == len(places) else row + [""] * (len(places) - len(row)) for row in cells]
        chunks.append(pd.DataFrame(padded, index=list(row_numbers), dtype=TEXT))
    frame = pd.concat(chunks).set_axis(places, axis=1)
    return frame if places == first_places else frame.fillna("").sort_index(axis=1)


def tidy_names(header: list[str]) -> list[str]:
    """Names that differ in more than letter case."""
    names: dict[str, str] = {}
    for position, cell in enumerate(header, 1):
        name = " ".join(unicodedata.normalize("NFC", cell.replace("\0", "")).split()) or f"column {position}"
        if len(name) > limits.NAME_LENGTH - 10:
            raise refuse(f"the name of column {position} is over {limits.NAME_LENGTH - 10} characters: shorten it")
        candidates = itertools.chain([name], (f"{name} ({copy})" for copy in itertools.count(2)))
        name = next(candidate for candidate in candidates if candidate.casefold() not in names)
        names[name.casefold()] = name
    return list(names.values())

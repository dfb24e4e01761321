"""Find the table among a file's rows: below any title, with or without a header, past empty rows and footers."""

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
from gmooar.io.datasets import Kind, ReadOptions, Sheets
from gmooar.io.files import open_file
from gmooar.io.formats.archives import unpack
from gmooar.io.formats.base import CELLS_A_CHUNK, Columns, NumberedRow, Rows, check_shape, file_error
from gmooar.io.formats.zips import ZIP
from gmooar.io.images.columns import build_folder_table, find_image_columns
from gmooar.io.images.zipped import ZippedImages, is_image
from gmooar.io.table import TableFile

_EXAMINED_ROWS = 100
_FOOTER_ROWS = 5


@dataclass(frozen=True)
class Grid:
    """Named columns of unparsed cells.

    Attributes:
        frame: The cells as the file had them. The index is each row's number in the file.
        delimiter: The character between cells, or None if the format stores numbers as numbers, as a workbook does.
        warnings: On how the file was read.
        images: The images in the same zip file, if any.
        kinds: The kinds that are known without parsing, by column.
        labelled: For each column with value labels, its codes under "number" and its labels under "category".
        sheets: The file's sheets, if it is a workbook.
        is_lines: Whether the file has one text on each line.
    """

    frame: pd.DataFrame
    delimiter: str | None
    warnings: list[str]
    images: ZippedImages | None = None
    kinds: dict[str, Kind] = field(default_factory=dict)
    labelled: dict[str, dict[Kind, pd.Series]] = field(default_factory=dict)
    sheets: Sheets | None = None
    is_lines: bool = False

    def cells(self, name: str, kind: Kind | None) -> pd.Series:
        """Return the cells of the column `name`. One with value labels gives codes or labels, whichever suit `kind`."""
        views = self.labelled.get(name, {})
        return views[kind].set_axis(self.frame.index).rename(name) if kind in views else self.frame[name]

    def rename_columns(self, names: dict[str, str]) -> "Grid":
        """Return the grid with its columns renamed. `names` has every column's new name."""
        kinds = {names[name]: kind for name, kind in self.kinds.items()}
        labelled = {names[name]: views for name, views in self.labelled.items()}
        return replace(self, frame=self.frame.rename(columns=names), kinds=kinds, labelled=labelled)

    def take(self, rows: np.ndarray) -> "Grid":
        """Return the grid of the rows at which `rows` is true."""
        labelled = {}
        for name, views in self.labelled.items():
            labelled[name] = {kind: cells[rows] for kind, cells in views.items()}
        return replace(self, frame=self.frame[rows], labelled=labelled)


def read_grid(file: TableFile, training: ReadOptions | None = None) -> Grid:
    """Unpack a file and find its table. A zip file with images and no table gives a table of its folders.

    Args:
        file: The file, and the user's corrections.
        training: The training file's options, if this is a later file.


    Raises:
        InputError: If the file cannot be read, holds no table or is past a limit.
    """
    table, warnings, images, catalog = unpack(file.data)
    grid = None
    if table is not None:
        grid = _read_unless_note(file._replace(data=table), images, training, catalog)
        if grid is None:
            warnings = ["Read the folders of images, as the table beside them names none."]
    if grid is None:
        assert images is not None
        grid = _build_typed_grid(build_folder_table(images))
    return replace(grid, warnings=warnings + grid.warnings, images=images)


def _read_unless_note(
    file: TableFile, images: ZippedImages | None, training: ReadOptions | None, catalog: bytes | None
) -> Grid | None:
    """Read a table, or return None if it is only a note, such as a list of the classes.

    A note lies beside many images, has few rows, and names none of the images.
    """
    many_images = images if images and len(images) >= limits.MIN_ROWS else None
    may_hold_lines = training is None and not images
    training = training or ReadOptions()
    try:
        content = open_file(file, training, catalog, may_hold_lines)
        header = file.options.with_defaults(header=training.header).header
        grid = _build_typed_grid(content) if isinstance(content, Columns) else _build_text_grid(content, header)
        if grid.frame.empty:
            raise file_error("it has a header but no rows")
    except InputError:
        if many_images and file.data.count(b"\n") < limits.MIN_ROWS and not file.data.startswith((ZIP, b"PAR1")):
            return None
        raise
    if many_images and len(grid.frame) < limits.MIN_ROWS:
        # Only a name with an image's suffix counts, since a class's number may equal an image's name without it.
        cells = grid.frame[find_image_columns(grid.frame, many_images)].to_numpy().flat
        return grid if any(is_image(str(cell).strip(SPACES)) for cell in cells) else None
    return grid


def _build_typed_grid(columns: Columns) -> Grid:
    """Build a grid from typed columns, with tidy names and with rows numbered from 1."""
    frame = columns.frame.set_axis(tidy_names(list(columns.frame.columns)), axis=1)
    tidied = dict(zip(columns.frame.columns, frame.columns, strict=True))
    labelled = {tidied[name]: views for name, views in columns.labelled.items()}
    numbered = frame.set_axis(range(1, len(frame) + 1))
    return Grid(numbered, None, columns.warnings, None, columns.kinds, labelled, is_lines=columns.is_lines)


def _count_filled(cells: list[str]) -> int:
    return len(_find_filled_positions(cells))


def _find_filled_positions(cells: list[str]) -> list[int]:
    return [place for place, cell in enumerate(cells) if cell.strip(SPACES)]


def _build_text_grid(source: Rows, header: bool | None) -> Grid:
    """Build a grid from rows of text. With `header` None, detect whether the table's first row names the columns."""
    rows = ((number, cells) for number, cells in source.numbered if "".join(cells).strip(SPACES))
    top = list(itertools.islice(rows, _EXAMINED_ROWS))
    if not top:
        raise file_error("it is empty")
    check_shape(0, max(_count_filled(cells) for _, cells in top))
    warnings = list(source.warnings)

    start = _find_table_start(top)
    if start:
        warnings.append(f"Skipped what stands above row {top[start][0]}, as a title.")
    first, *rest = top[start:]
    if header is None:
        header = _is_header(first[1], [cells for _, cells in rest])
        if not header:
            warnings.append("The first row looks like data, so columns are numbered. If it names them, say so.")
    if header and rest and _is_units(rest[0][1], [cells for _, cells in rest[1:]]):
        units_row, _ = rest.pop(0)
        warnings.append(f"Skipped row {units_row}, as units or a second line of the header.")
    names = first[1] if header else [""] * len(first[1])
    if header and rest and all(len(cells) == len(names) + 1 and cells[-1].strip() for _, cells in rest):
        names = ["", *names]  # R leaves out the name of its column of row names

    data = rest if header else [first, *rest]
    filled = set(_find_filled_positions(names))
    for _, cells in data[: len(data) // 2 + 1]:
        filled.update(_find_filled_positions(cells))
    places = sorted(filled)
    data_rows = _iterate_data_rows(itertools.chain(data, rows), names, places[-1] + 1, source, warnings)
    frame = _build_frame(data_rows, places)
    frame.columns = tidy_names([names[place] for place in frame.columns])
    return Grid(frame, source.delimiter, warnings, sheets=source.sheets)


def _find_table_start(top: list[NumberedRow]) -> int:
    """Return the index in `top` of the first row below any title.

    A title fills far fewer cells than the table's rows do, or fills fewer and is followed by an empty line.
    """
    counts = Counter(_count_filled(cells) for _, cells in top[len(top) // 2 :])
    typical = counts.most_common(1)[0][0]
    for index, (number, cells) in enumerate(top[:-1]):
        filled = _count_filled(cells)
        next_number, next_cells = top[index + 1]
        is_comment = cells[0].startswith(("# ", "sep=")) and len(cells) != len(top[-1][1])
        is_set_apart = filled < typical and filled < _count_filled(next_cells) and next_number > number + 1
        is_sparse = typical > 1 and filled <= max(typical / 2, 1)
        if not (is_comment or is_set_apart or is_sparse):
            return index
    return len(top) - 1 if typical > 1 else 0


def _examine_columns(first: list[str], body: list[list[str]]) -> Iterator[tuple[pd.Series, pd.Series]]:
    """Yield, for each column that `first` fills, its filled cells from `first` down and a mask of numbers and dates."""
    for cells in itertools.zip_longest(first, *body, fillvalue=""):
        if not cells[0]:
            continue
        texts = numbers.drop_missing(pd.Series(cells, dtype=TEXT))
        if 0 in texts.index and len(texts) > 1:
            normalized = numbers.normalize(texts)
            yield texts, numbers.match(normalized, ".") | numbers.match(normalized, ",") | dates.match(texts)


def _is_header(first: list[str], body: list[list[str]]) -> bool:
    """Tell whether the row `first` is unlike those below: words above numbers, or words that do not come again."""
    header_votes = data_votes = 0
    for texts, is_numeric in _examine_columns(first, body):
        if is_numeric[1:].mean() > 0.9:
            if not is_numeric[0]:
                return True
            data_votes += 1
            continue
        keys = [category_key(text) for text in texts]
        if keys[0] in keys[1:]:
            data_votes += 2
        elif len(set(keys)) < len(keys) / 2:
            header_votes += 2
    return header_votes >= data_votes


def _is_units(first: list[str], body: list[list[str]]) -> bool:
    """Tell whether the row `first` is only dashes, or has words above numbers, and holds nothing that could be data."""
    looks_like_units = not "".join(first).strip(SPACES + "-")
    for texts, is_numeric in _examine_columns(first, body):
        if is_numeric[0] or texts[0] in texts.iloc[1:].array:
            return False
        looks_like_units |= bool(is_numeric[1:].all())
    return looks_like_units and len(body) >= _FOOTER_ROWS


def _iterate_data_rows(
    rows: Iterator[NumberedRow], names: list[str], span: int, source: Rows, warnings: list[str]
) -> Iterator[NumberedRow]:
    """Yield the rows that hold data, and add to `warnings` what is skipped or short.

    `span` is the table's width without the empty columns at its end.
    """
    width = len(names)
    footer: list[NumberedRow] = []  # rows that are a footer if nothing follows them
    short_rows: list[int] = []
    number = 0
    for number, cells in rows:
        if cells == names:  # files joined end to end
            continue
        if len(cells) > width and _count_filled(cells[width:]):
            raise file_error(
                f"row {number} has {len(cells)} cells where the header has {width}: "
                f"put quotes around any cell that holds {source.delimiter!r}"
            )
        if len(cells) < span:
            short_rows.append(number)
        if len(footer) < _FOOTER_ROWS and _may_be_footer(cells, span):
            footer.append((number, cells))
            continue
        yield from footer
        footer.clear()
        yield number, cells
    if source.ends_mid_line and short_rows == [number] and not footer:
        raise file_error(f"it seems cut off: its last row, {number}, lacks cells. Copy it again, or remove that row")
    if footer:
        first, cells = footer[0]
        first_cell = next(cell for cell in cells if cell)
        warnings.append(f"Skipped row {first} and what follows, as a footer: {first_cell[:40]!r}.")
    short_rows = sorted(set(short_rows) - {number for number, _ in footer})
    if short_rows:
        warnings.append(
            f"{len(short_rows):,} rows, first row {short_rows[0]}, end early. Their last cells count as missing."
        )


def _may_be_footer(cells: list[str], span: int) -> bool:
    """Tell whether a row is a remark in the first column, a stray cell beside the table, totals or a code fence."""
    if not cells[0]:
        return not any(cells[:span])
    alone = span > 2 and not any(itertools.islice(cells, 1, None))
    return alone or cells[0].strip(SPACES).lower() in {"total", "totals", "total:", "grand total", "sum", "```"}


def _drop_empty_columns(rows: Iterator[NumberedRow], places: list[int]) -> Iterator[NumberedRow]:
    """Yield each row's cells at the ascending `places`, and append to `places` any other position that a row fills."""
    gapless_width = len(places) if places[-1] == len(places) - 1 else None
    for number, cells in rows:
        if len(cells) == gapless_width == len(places):
            yield number, cells
            continue
        kept = [cells[place] if place < len(cells) else "" for place in places]
        if len("".join(kept)) < len("".join(cells)):
            new = sorted(set(_find_filled_positions(cells)).difference(places))
            places += new
            check_shape(0, len(places))
            kept += [cells[place] for place in new]
        yield number, kept


def _build_frame(rows: Iterator[NumberedRow], first_places: list[int]) -> pd.DataFrame:
    """Build a column for each position that has a name or a cell. Empty ones cost nothing and count to no limit."""
    places = list(first_places)
    packed = _drop_empty_columns(rows, places)
    chunks = [pd.DataFrame(columns=range(len(places)), dtype=TEXT)]
    count = 0
    while chunk := list(itertools.islice(packed, max(CELLS_A_CHUNK // len(places), 1))):
        count += len(chunk)
        check_shape(count, len(places))
        row_numbers, cells = zip(*chunk, strict=True)
        # A row that was read before a later one added a column is shorter.
        padded = [row if len(row) == len(places) else row + [""] * (len(places) - len(row)) for row in cells]
        chunks.append(pd.DataFrame(padded, index=list(row_numbers), dtype=TEXT))
    frame = pd.concat(chunks).set_axis(places, axis=1)
    return frame if places == first_places else frame.fillna("").sort_index(axis=1)


def tidy_names(header: list[str]) -> list[str]:
    """Turn the cells of `header` into column names that differ in more than letter case.

    Whitespace is collapsed, a blank cell becomes "column 3", and a repeated name becomes "name (2)".

    Raises:
        InputError: If a name is too long.
    """
    names: dict[str, str] = {}
    for position, cell in enumerate(header, 1):
        name = " ".join(unicodedata.normalize("NFC", cell.replace("\0", "")).split()) or f"column {position}"
        if len(name) > limits.NAME_LENGTH - 10:
            raise file_error(f"the name of column {position} is over {limits.NAME_LENGTH - 10} characters: shorten it")
        candidates = itertools.chain([name], (f"{name} ({copy})" for copy in itertools.count(2)))
        name = next(candidate for candidate in candidates if candidate.casefold() not in names)
        names[name.casefold()] = name
    return list(names.values())

"""Parse rows for a trained model as its training table was parsed: from JSON, a DataFrame, an array or a file."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.cells import TEXT, as_text, category_key
from gmooar.io.datasets import Cell, Kind, ReadOptions, Row
from gmooar.io.images.columns import fingerprint_images, format_paths, require_few_pixels, resolve_image_paths
from gmooar.io.layout import Grid, read_grid, tidy_names
from gmooar.io.parsing import LARGEST_NUMBER, ParsedColumn, Parser
from gmooar.io.reading import name_key
from gmooar.io.table import ColumnConventions, Conventions, TableFile
from gmooar.io.writing import to_parquet

_CELLS_PER_CHUNK = 5_000_000
_MOST_STRAY_WORDS = 20


class ParsedInputs(NamedTuple):
    """Parsed rows for a model.

    Attributes:
        rows: The parsed cells, under the model's column names.
        sources: The grid's name for each of those columns.
        conventions: The decimal mark, date order and delimiter that were found.
        warnings: On cells that could not be read and count as missing.
    """

    rows: pd.DataFrame
    sources: dict[str, str]
    conventions: Conventions
    warnings: list[str]


def is_number(cell: Cell) -> bool:
    """Tell whether a JSON `cell` is a number, not a bool, and small enough for the network."""
    return isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) <= LARGEST_NUMBER


def rows_to_grid(rows: Sequence[Row], kinds: Mapping[str, Kind]) -> Grid:
    """Convert JSON rows to a grid.

    Args:
        rows: A dict for each row. A key that only some rows lack is a missing cell in those.
        kinds: The columns to keep, with their kinds. Names are matched by `name_key`.
    """
    wanted = {name_key(name): name for name in kinds}
    keys = {key for row in rows for key in row}
    column_by_key = {key: wanted.get(name_key(key)) for key in keys}
    columns: dict[str, list[Cell]] = {name: [None] * len(rows) for name in column_by_key.values() if name}
    for position, row in enumerate(rows):
        for key, cell in row.items():
            name = column_by_key[key]
            if name:
                columns[name][position] = cell

    def to_array(cells: list[Cell], kind: Kind) -> object:
        if kind == "number" and all(cell is None or is_number(cell) for cell in cells):
            return np.array(cells, float)
        return pd.array([as_text(cell) for cell in cells], dtype=TEXT)

    arrays = {name: to_array(cells, kinds[name]) for name, cells in columns.items()}
    return Grid(pd.DataFrame(arrays, index=range(1, len(rows) + 1)), None, [])


def frame_to_grids(frame: pd.DataFrame, kinds: Mapping[str, Kind]) -> Iterator[Grid]:
    """Convert a DataFrame to grids through Parquet, as in training, in chunks that stay within a file's limits.

    Args:
        frame: The caller's rows.
        kinds: The columns to keep, with their kinds.

    Raises:
        InputError: If one of those columns is absent.
    """
    frame = frame.set_axis(tidy_names([str(name) for name in frame.columns]), axis=1)
    frame = frame[list(match_columns(list(frame.columns), kinds, "inputs").values())]
    chunk_rows = min(_CELLS_PER_CHUNK // len(kinds), limits.ROWS)
    for start in range(0, len(frame), chunk_rows):
        grid = read_grid(TableFile(to_parquet(frame.iloc[start : start + chunk_rows]), ReadOptions()))
        grid.frame.index += start
        yield grid


def array_to_frame(array: np.ndarray, columns: Sequence[str], kinds: Mapping[str, Kind]) -> pd.DataFrame:
    """Name the columns of an array, and return it as a DataFrame.

    Args:
        array: A structured array, or one of shape (rows, columns) or (columns,). It holds either the model's inputs or
            all columns, in the training table's order.
        columns: All of the training table's columns.
        kinds: The model's inputs, with their kinds.

    Raises:
        InputError: If the array's width fits neither.
    """
    if array.dtype.names:
        return pd.DataFrame(array)
    array, inputs = np.atleast_2d(array), [name for name in columns if name in kinds]
    for names in (inputs, columns):
        if array.shape[1:] == (len(names),):
            return pd.DataFrame(array, columns=names).infer_objects()
    cause = (
        f"an array needs the {len(inputs)} columns {format_list(inputs)}, in that order, and has shape {array.shape}"
    )
    raise InputError("inputs", cause)


def match_columns(names: Sequence[str], kinds: Mapping[str, Kind], loc: str) -> dict[str, str]:
    """Find each of a model's columns among the given names, ignoring spacing and letter case.

    Args:
        names: The column names in the caller's data.
        kinds: The model's columns, with their kinds.
        loc: The field that errors point to.

    Returns:
        The caller's name for each of the model's columns.

    Raises:
        InputError: If a column is absent.
    """
    found = {name_key(name): name for name in names}
    absent = [name for name in kinds if name_key(name) not in found]
    if absent:
        raise InputError(
            loc, f"the model needs columns that are not there: {format_list(absent)}. Their cells may be empty"
        )
    return {name: found[name_key(name)] for name in kinds}


def find_rows_with_images(grid: Grid, kinds: Mapping[str, Kind], training: Conventions, loc: str) -> np.ndarray:
    """Mark the rows that have a readable image in every column where training left out the rows without one.

    Args:
        grid: The rows and their images.
        kinds: The model's columns, with their kinds.
        training: The training file's conventions.
        loc: The field that errors point to.

    Returns:
        A boolean mask of shape (rows,).
    """
    usable = np.ones(len(grid.frame), bool)
    for name, source in match_columns(list(grid.frame.columns), kinds, loc).items():
        if grid.images and name in training.columns and training.columns[name].lacked_images:
            paths, _ = resolve_image_paths(grid.frame[source], grid.images)
            readable = fingerprint_images(list(paths.cat.categories), grid.images)
            usable &= paths.isin(list(readable)).to_numpy()
    return usable


def read_inputs(
    grid: Grid, kinds: Mapping[str, Kind], options: ReadOptions, training: Conventions, loc: str
) -> ParsedInputs:
    """Parse a model's columns in a grid. Other columns have no influence on how they are read.

    Args:
        grid: The raw cells.
        kinds: The model's columns, with the kinds to parse them as.
        options: The caller's corrections.
        training: The training file's conventions, which settle what the grid leaves ambiguous.
        loc: The field that errors point to.

    Raises:
        InputError: If a column or an image is absent, or a cell is ambiguous or of the wrong kind.
    """
    sources = match_columns(list(grid.frame.columns), kinds, loc)
    learned = {source: training.columns.get(name, ColumnConventions()) for name, source in sources.items()}
    wanted = {sources[name]: kind for name, kind in kinds.items()}
    parser = Parser(grid, wanted, options, training.model_copy(update={"columns": learned}))
    columns = {name: parser.parse(source) for name, source in sources.items()}
    warnings = []
    for name, parsed in columns.items():
        if parsed.unreadable and parsed.kind == "image":
            absent = format_paths(list(parsed.unreadable.values()))
            raise InputError(
                loc, f"{name!r} names images that are not in the zip file, or in several folders: {absent}"
            )
        if parsed.kind == "image":
            require_few_pixels(parsed.values.cat.categories, grid.images or {})
        if parsed.unreadable:
            warnings += _check_unreadable_cells(name, parsed, learned[sources[name]], loc)
    rows = pd.DataFrame({name: parsed.values for name, parsed in columns.items()})
    return ParsedInputs(rows, sources, parser.conventions, warnings)


def _check_unreadable_cells(name: str, parsed: ParsedColumn, learned: ColumnConventions, loc: str) -> list[str]:
    """Let cells that are no number or date count as missing if such cells did in training, and else refuse them."""
    unknown = {row: text for row, text in parsed.unreadable.items() if category_key(text) not in learned.placeholders}
    if not unknown:
        return []
    first = replace(parsed, unreadable=unknown).first_unreadable
    is_other_format = len(set(unknown.values())) > max(_MOST_STRAY_WORDS, parsed.values.count())
    if not learned.other_words or is_other_format:
        raise InputError(loc, f"{first}, column {name!r}, is no {parsed.kind}: fix or empty it")
    cells = f"Cells of {name!r} that are no {parsed.kind}"
    return [f"{cells} count as missing, as in training: {len(unknown):,}, first {first}."]

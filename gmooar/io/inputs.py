"""Rows for a trained model, from JSON, a DataFrame, an array or a file. They are read as its table was."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import listed
from gmooar.io.cells import TEXT, as_text, category_key
from gmooar.io.datasets import Cell, Kind, ReadOptions, Row
from gmooar.io.images.columns import files_listed, fingerprint_images, named_images, require_few_pixels
from gmooar.io.layout import Grid, read_grid, tidy_names
from gmooar.io.parsing import LARGEST_NUMBER, Parsed, Parser
from gmooar.io.reading import name_key
from gmooar.io.table import ColumnConventions, Conventions
from gmooar.io.writing import parquet

_CELLS_A_PART = 5_000_000
_STRAY_WORDS = 20


class Inputs(NamedTuple):
    rows: pd.DataFrame
    """Parsed, under the model's names."""
    sources: dict[str, str]
    """The grid's name for each of those columns."""
    conventions: Conventions
    warnings: list[str]


def is_number(cell: Cell) -> bool:
    return isinstance(cell, int | float) and not isinstance(cell, bool) and abs(cell) <= LARGEST_NUMBER


def grid_of_rows(rows: Sequence[Row], kinds: Mapping[str, Kind]) -> Grid:
    """JSON rows as a grid of the columns in `kinds`. A key that only some rows lack is a missing cell."""
    wanted = {name_key(name): name for name in kinds}
    meanings = {key: wanted.get(name_key(key)) for key in {key for row in rows for key in row}}
    columns: dict[str, list[Cell]] = {name: [None] * len(rows) for name in meanings.values() if name}
    for position, row in enumerate(rows):
        for key, cell in row.items():
            if name := meanings[key]:
                columns[name][position] = cell

    def typed(cells: list[Cell], kind: Kind) -> object:
        if kind == "number" and all(cell is None or is_number(cell) for cell in cells):
            return np.array(cells, float)
        return pd.array([as_text(cell) for cell in cells], dtype=TEXT)

    frame = pd.DataFrame({name: typed(cells, kinds[name]) for name, cells in columns.items()}, range(1, len(rows) + 1))
    return Grid(frame, None, [])


def grids_of_frame(frame: pd.DataFrame, kinds: Mapping[str, Kind]) -> Iterator[Grid]:
    """By the way that a frame takes into training, in parts that stay within a file's limits."""
    frame = frame.set_axis(tidy_names([str(name) for name in frame.columns]), axis=1)
    frame = frame[list(sources_of(list(frame.columns), kinds, "inputs").values())]
    rows = min(_CELLS_A_PART // len(kinds), limits.ROWS)
    for start in range(0, len(frame), rows):
        grid = read_grid(parquet(frame.iloc[start : start + rows]), ReadOptions())
        grid.frame.index += start
        yield grid


def frame_of_array(array: np.ndarray, columns: Sequence[str], kinds: Mapping[str, Kind]) -> pd.DataFrame:
    """Its columns are the model's inputs, or all of the table's `columns`, in the table's order."""
    if array.dtype.names:
        return pd.DataFrame(array)
    array, inputs = np.atleast_2d(array), [name for name in columns if name in kinds]
    for names in (inputs, columns):
        if array.shape[1:] == (len(names),):
            return pd.DataFrame(array, columns=names).infer_objects()
    cause = f"an array needs the {len(inputs)} columns {listed(inputs)}, in that order, and has shape {array.shape}"
    raise InputError("inputs", cause)


def sources_of(names: Sequence[str], kinds: Mapping[str, Kind], loc: str) -> dict[str, str]:
    found = {name_key(name): name for name in names}
    if absent := [name for name in kinds if name_key(name) not in found]:
        raise InputError(loc, f"the model needs columns that are not there: {listed(absent)}. Their cells may be empty")
    return {name: found[name_key(name)] for name in kinds}


def find_rows_with_images(grid: Grid, kinds: Mapping[str, Kind], usual: Conventions, loc: str) -> np.ndarray:
    """Tell which rows have a readable image in each column for which training left out the rows that had none."""
    usable = np.ones(len(grid.frame), bool)
    for name, source in sources_of(list(grid.frame.columns), kinds, loc).items():
        if grid.images and name in usual.columns and usual.columns[name].lacked_images:
            paths, _ = named_images(grid.frame[source], grid.images)
            usable &= paths.isin(list(fingerprint_images(list(paths.cat.categories), grid.images))).to_numpy()
    return usable


def read_inputs(grid: Grid, kinds: Mapping[str, Kind], options: ReadOptions, usual: Conventions, loc: str) -> Inputs:
    """The columns in `kinds`, parsed as those kinds. Others have no say; an absent one or a wrong cell is refused."""
    sources = sources_of(list(grid.frame.columns), kinds, loc)
    learned = {source: usual.columns.get(name, ColumnConventions()) for name, source in sources.items()}
    wanted = {sources[name]: kind for name, kind in kinds.items()}
    parser = Parser(grid, wanted, options, usual.model_copy(update={"columns": learned}))
    columns = {name: parser.parse(source) for name, source in sources.items()}
    warnings = []
    for name, parsed in columns.items():
        if parsed.unreadable and parsed.kind == "image":
            absent = files_listed(list(parsed.unreadable.values()))
            raise InputError(
                loc, f"{name!r} names images that are not in the zip file, or in several folders: {absent}"
            )
        if parsed.kind == "image":
            require_few_pixels(parsed.values.cat.categories, grid.images or {})
        if parsed.unreadable:
            warnings += _check_words(name, parsed, learned[sources[name]], loc)
    rows = pd.DataFrame({name: parsed.values for name, parsed in columns.items()})
    return Inputs(rows, sources, parser.conventions, warnings)


def _check_words(name: str, parsed: Parsed, learned: ColumnConventions, loc: str) -> list[str]:
    """Let the cells that are no number or date count as missing if training's did, and else refuse them."""
    unknown = {row: text for row, text in parsed.unreadable.items() if category_key(text) not in learned.placeholders}
    if not unknown:
        return []
    first = replace(parsed, unreadable=unknown).first_unreadable
    written_another_way = len(set(unknown.values())) > max(_STRAY_WORDS, parsed.values.count())
    if not learned.other_words or written_another_way:
        raise InputError(loc, f"{first}, column {name!r}, is no {parsed.kind}: fix or empty it")
    cells = f"Cells of {name!r} that are no {parsed.kind}"
    return [f"{cells} count as missing, as in training: {len(unknown):,}, first {first}."]

"""Append a second file's rows to a table, parsed as the table was. The file is a test file, or one to audit."""

import hashlib
import itertools
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import pandas as pd

from gmooar.errors import InputError
from gmooar.io.cells import category_key
from gmooar.io.datasets import ReadOptions
from gmooar.io.inputs import read_inputs
from gmooar.io.layout import Grid, read_grid
from gmooar.io.matching import CategoryMatcher
from gmooar.io.reading import name_key
from gmooar.io.table import Profile, Table, TableFile

LATER_PREFIX = "./"
"""The prefix of the second file's image paths, which could otherwise equal the first file's. No other path has it."""


class AppendedTable(NamedTuple):
    """A table with a second file's rows at its end.

    Attributes:
        table: All rows, with the first table's profile. A column that was not read is blank in the new rows.
        columns: The columns that were read from the second file.
        warnings: On how the second file was read.
    """

    table: Table
    columns: list[str]
    warnings: list[str]


def read_later_grid(file: TableFile, learned_from: Profile) -> tuple[Grid, ReadOptions]:
    """Read the cells of a file that is used together with a training table.

    Args:
        file: The file and the options given for it.
        learned_from: The training table's profile.

    Returns:
        The cells, and the options to parse them with.
    """
    options = file.options
    # Only the training file itself inherits its options. In any other, the evidence of its own cells comes first.
    if hashlib.sha256(file.data).hexdigest() == learned_from.sha256:
        # Not its sheet, since the later rows may be on another.
        options = options.with_defaults(**dict(learned_from.options) | {"sheet": None})
    return read_grid(file._replace(options=options), learned_from.options), options


def append_file(
    table: Table, file: TableFile, needed: Collection[str], optional: Collection[str], loc: str | tuple[str, ...]
) -> AppendedTable:
    """Append a file's rows to a table, parsing each column as the table's was parsed.

    Args:
        table: The first table.
        file: The second file.
        needed: The columns that the file must have.
        optional: Further columns to read if the file has them.
        loc: The field that errors point to.

    Raises:
        InputError: If the file cannot be read, lacks a needed column or has a cell of the wrong kind.
    """
    try:
        grid, options = read_later_grid(file, table.profile)
        available = {name_key(name) for name in grid.frame.columns}
        wanted = set(needed) | {name for name in optional if name_key(name) in available}
        kinds = {name: column.kind for name, column in table.columns.items() if name in wanted}
        rows, _, _, warnings = read_inputs(grid, kinds, options, table.profile.conventions, "file")
    except InputError as error:
        raise InputError(loc, error.cause, code=error.code, choices=error.choices) from None
    columns = {}
    for name, cells in table.frame.items():
        if kinds.get(name) == "image":
            later = rows[name].cat.rename_categories(lambda path: LATER_PREFIX + path)
            columns[name] = pd.Categorical([*cells, *later])
        else:
            columns[name] = _append_cells(cells, rows.get(name), len(rows))
    combined = Table(pd.DataFrame(columns), table.profile, images=_CombinedImages(table.images, grid.images or {}))
    return AppendedTable(combined, list(kinds), grid.warnings + warnings)


@dataclass
class _CombinedImages(Mapping[str, bytes]):
    """The images of both files by path, where the second file's paths start with `LATER_PREFIX`."""

    first: Mapping[str, bytes]
    later: Mapping[str, bytes]

    def __getitem__(self, path: str) -> bytes:
        return self.later[path.removeprefix(LATER_PREFIX)] if path.startswith(LATER_PREFIX) else self.first[path]

    def __iter__(self) -> Iterator[str]:
        return itertools.chain(self.first, (LATER_PREFIX + path for path in self.later))

    def __len__(self) -> int:
        return len(self.first) + len(self.later)


def _append_cells(cells: pd.Series, later: pd.Series | None, count: int) -> np.ndarray | pd.Categorical:
    """Append `later` to `cells`, or `count` missing cells if it is None.

    A category keeps its first spelling, so a later 7 joins 007, and 1 joins True.
    """
    if cells.dtype != "category":
        return np.append(cells, np.full(count, np.nan) if later is None else later)
    labels = list(cells.cat.categories)
    codes = np.full(count, -1)
    if later is not None:
        matcher = CategoryMatcher([category_key(label) for label in labels])
        indices = []
        for label in later.cat.categories:
            index = matcher.find(category_key(label))
            if index is None:
                index = len(labels)
                labels.append(label)
            indices.append(index)
        codes = np.array([*indices, -1])[later.cat.codes]  # a missing cell's code, -1, picks the last
    return pd.Categorical.from_codes(np.append(cells.cat.codes, codes), labels)

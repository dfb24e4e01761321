"""Another file's rows under a table's own, read as the table was: a test file, or one to audit."""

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
"""Starts the paths of the second file's images, which may be the same as the first's. No other path starts so."""


class Appended(NamedTuple):
    table: Table
    """With the first table's profile. A column that was not read is blank in the new rows."""
    columns: list[str]
    """Those that were read."""
    warnings: list[str]


def later_grid(file: TableFile, learned_from: Profile) -> tuple[Grid, ReadOptions]:
    """The cells of a file that follows a table, and the options that they are to be parsed under."""
    data, options = file
    if hashlib.sha256(data).hexdigest() == learned_from.sha256:  # in any other file, its own cells come first
        options = options.with_defaults(**dict(learned_from.options))
    return read_grid(data, options, learned_from.options), options


def appended(
    table: Table, file: TableFile, needed: Collection[str], optional: Collection[str], loc: str | tuple[str, ...]
) -> Appended:
    try:
        grid, options = later_grid(file, table.profile)
        there = {name_key(name) for name in grid.frame.columns}
        wanted = {*needed, *(name for name in optional if name_key(name) in there)}
        kinds = {name: column.kind for name, column in table.columns.items() if name in wanted}
        rows, _, _, warnings = read_inputs(grid, kinds, options, table.profile.conventions, "file")
    except InputError as error:
        raise InputError(loc, error.cause) from None
    columns = {}
    for name, cells in table.frame.items():
        if kinds.get(name) == "image":
            later = rows[name].cat.rename_categories(LATER_PREFIX.__add__)
            columns[name] = pd.Categorical([*cells, *later])
        else:
            columns[name] = _followed(cells, rows.get(name), len(rows))
    both = Table(pd.DataFrame(columns), table.profile, images=_Images(table.images, grid.images or {}))
    return Appended(both, list(kinds), grid.warnings + warnings)


@dataclass
class _Images(Mapping[str, bytes]):
    first: Mapping[str, bytes]
    later: Mapping[str, bytes]

    def __getitem__(self, path: str) -> bytes:
        return self.later[path.removeprefix(LATER_PREFIX)] if path.startswith(LATER_PREFIX) else self.first[path]

    def __iter__(self) -> Iterator[str]:
        return itertools.chain(self.first, map(LATER_PREFIX.__add__, self.later))

    def __len__(self) -> int:
        return len(self.first) + len(self.later)


def _followed(cells: pd.Series, later: pd.Series | None, count: int) -> np.ndarray | pd.Categorical:
    """A category keeps the spelling that it had first, so 7 joins 007, and 1 joins True."""
    if cells.dtype != "category":
        return np.append(cells, np.full(count, np.nan) if later is None else later)
    labels, codes = list(cells.cat.categories), np.full(count, -1)
    if later is not None:
        matcher, places = CategoryMatcher([category_key(label) for label in labels]), []
        for label in later.cat.categories:
            place = matcher.find(category_key(label))
            places.append(len(labels) if place is None else place)
            if place is None:
                labels.append(label)
        codes = np.array([*places, -1])[later.cat.codes]
    return pd.Categorical.from_codes(np.append(cells.cat.codes, codes), labels)

"""The two ways a user's rows come in: as a table to learn from, and as inputs to a trained model."""

import difflib
import hashlib
import re
from collections.abc import Iterable, Mapping, Sequence

import pandas as pd

from gmooar.errors import InputError
from gmooar.spec import limits
from gmooar.spec.datasets import Column, Kind, ReadOptions, Row
from gmooar.tables.cells import as_text, spelt
from gmooar.tables.layout import Grid, read_grid
from gmooar.tables.parsing import Parsed, Parser
from gmooar.tables.table import Conventions, Profile, Table

_ID_NAME = re.compile(r"(?i:(^|[\W_])(id|key|index|uuid|no|nr|number)$|^id[\W_]|^column 1$|^unnamed)|[a-z](Id|ID)$")


def name_key(name: str) -> str:
    return " ".join(name.split()).casefold()


def find_column(name: str, names: Iterable[str], loc: str | tuple[str | int, ...]) -> str:
    """The one of `names` that `name` means, whatever its spaces and letter case."""
    by_key = {name_key(candidate): candidate for candidate in names}
    if (key := name_key(name)) in by_key:
        return by_key[key]
    if close := difflib.get_close_matches(key, by_key, n=1):
        raise InputError(loc, f"there is no column {name!r}: did you mean {by_key[close[0]]!r}?")
    raise InputError(loc, f"there is no column {name!r}; there are {listed(list(by_key.values()))}")


def listed(values: Sequence[str], most: int = 20) -> str:
    more = f" and {len(values) - most:,} more" if len(values) > most else ""
    return ", ".join(repr(value[:60]) for value in values[:most]) + more


def read_table(data: bytes, options: ReadOptions) -> Table:
    """Reads CSV, TSV, xlsx or Parquet, plain or gzipped. Raises InputError with what to fix."""
    return table_of(read_grid(data, options), options, hashlib.sha256(data).hexdigest())


def table_of(grid: Grid, options: ReadOptions, sha256: str | None = None) -> Table:
    if len(grid.frame.columns) < 2:
        raise InputError("file", "only one column was found: separate columns by commas, semicolons or tabs")
    given = {find_column(name, grid.frame.columns, "kinds"): kind for name, kind in options.kinds.items()}
    parser = Parser(grid, {name: given.get(name) for name in grid.frame.columns}, options, Conventions())
    parsed = {name: parser.parse(name) for name in grid.frame.columns}
    columns = [_describe(name, column) for name, column in parsed.items()]
    warnings = grid.warnings + [f"{column.name}: {warning}" for column in columns for warning in column.warnings]
    frame = pd.DataFrame({name: column.values for name, column in parsed.items()}).reset_index(drop=True)
    profile = Profile(
        columns=columns, warnings=warnings, conventions=parser.conventions, options=options, sha256=sha256
    )
    return Table(frame, profile)


def _first_unreadable(parsed: Parsed) -> str:
    return f"{parsed.unreadable.iloc[0].strip()[:40]!r} in row {parsed.unreadable.index[0]}"


def _describe(name: str, parsed: Parsed) -> Column:
    kind, present = parsed.kind, parsed.values.dropna()
    counts = present.value_counts()
    if kind == "category" and len(counts) > limits.CATEGORIES:
        cause = f"{name!r} has {len(counts):,} categories, and the limit is {limits.CATEGORIES:,}: merge rare ones"
        raise InputError("kinds", cause)
    if present.empty and not parsed.unreadable.empty:
        raise InputError("kinds", f"no cell of {name!r} is a {kind}, such as {_first_unreadable(parsed)}")

    identifier = len(present) >= 20 and len(counts) >= 0.99 * len(present) and kind != "date"
    if identifier and kind == "number":
        counts_up = present.is_monotonic_increasing or present.max() - present.min() < 1.5 * len(present)
        identifier = bool((present % 1 == 0).all() and (counts_up or _ID_NAME.search(name)))
    missing = 1 - len(present) / len(parsed.values)
    warnings = []
    if identifier:
        warnings.append("Every row has its own value, like an identifier: there is nothing to learn from it.")
    elif kind == "text":
        warnings.append(f"Free text, with {len(counts):,} different values: it is not used as an input.")
    if len(counts) < 2:
        warnings.append("It is empty." if present.empty else "It holds only one value.")
    elif missing > 0.5:
        warnings.append(f"{missing:.0%} of its cells are missing.")
    if count := len(parsed.unreadable):
        warnings.append(f"Cells that are no {kind} count as missing: {count:,}, first {_first_unreadable(parsed)}.")
    few = len(counts) <= limits.CLASSES and kind != "text"
    values = [as_text(value) for value in spelt(counts.index, kind)] if few else []
    return Column(
        name=name,
        kind=kind,
        missing=missing,
        distinct=len(counts),
        values=values,
        identifier=identifier,
        warnings=warnings,
    )


def grid_of_rows(rows: Sequence[Row], names: Iterable[str]) -> Grid:
    """JSON rows as a grid of the columns in `names`. A key that only some rows lack is a missing cell."""
    wanted = {name_key(name): name for name in names}
    meanings = {key: wanted.get(name_key(key)) for key in {key for row in rows for key in row}}
    columns = {name: [""] * len(rows) for name in meanings.values() if name}
    for position, row in enumerate(rows):
        for key, cell in row.items():
            if name := meanings[key]:
                columns[name][position] = as_text(cell)
    return Grid(pd.DataFrame(columns, index=range(1, len(rows) + 1), dtype="str"), None, [])


def read_inputs(
    grid: Grid, kinds: Mapping[str, Kind], options: ReadOptions, usual: Conventions, loc: str
) -> pd.DataFrame:
    """The columns in `kinds`, parsed as those kinds. Others are ignored; an absent one or a wrong cell is refused."""
    found = {name_key(name): name for name in grid.frame.columns}
    if absent := [name for name in kinds if name_key(name) not in found]:
        raise InputError(loc, f"the model needs columns that are not there: {listed(absent)}. Their cells may be empty")
    sources = {name: found[name_key(name)] for name in kinds}
    parser = Parser(grid, {sources[name]: kind for name, kind in kinds.items()}, options, usual)
    columns = {name: parser.parse(source) for name, source in sources.items()}
    for name, parsed in columns.items():
        if not parsed.unreadable.empty:
            raise InputError(loc, f"{_first_unreadable(parsed)}, column {name!r}, is no {parsed.kind}: fix or empty it")
    return pd.DataFrame({name: parsed.values for name, parsed in columns.items()})

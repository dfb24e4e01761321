"""Reads a file as a table to learn from, and finds its columns by name."""

import difflib
import hashlib
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import listed
from gmooar.io.cells import TEXT, as_text, spelt
from gmooar.io.datasets import Column, Kind, ReadOptions
from gmooar.io.formats.archives import unpacked
from gmooar.io.identifiers import is_identifier
from gmooar.io.images.columns import files_listed, fingerprint_images, naming_columns, previews
from gmooar.io.layout import Grid, read_grid
from gmooar.io.parsing import Parsed, Parser
from gmooar.io.table import ColumnConventions, Conventions, Profile, Table, TableFile
from gmooar.io.table_data import TableData, file_bytes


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


def read_table(data: bytes, options: ReadOptions) -> Table:
    """Raises InputError with what to fix."""
    return table_of(read_grid(data, options), options, hashlib.sha256(data).hexdigest())


def read_tables(data: TableData, test_data: "TableData | None", options: ReadOptions | None) -> Table:
    """A caller's table, with its test file if it has one."""
    table = read_table(file_bytes(data), options or ReadOptions())
    return (
        table
        if test_data is None
        else replace(table, test_file=TableFile(file_bytes(test_data), table.profile.options))
    )


def read_verbatim(file: TableFile) -> Table:
    """Every cell as text, with its spaces and its letter case."""
    grid = read_grid(*file)
    described = {"columns": [], "warnings": grid.warnings, "conventions": Conventions(), "options": file.options}
    cells = {name: column.astype(object).map(as_text) for name, column in grid.frame.items()}
    return Table(pd.DataFrame(cells, dtype=TEXT), Profile.model_validate(described | {"sha256": None}))


def images_in(data: bytes) -> Mapping[str, bytes]:
    """For a stored table, from the file that it was read from."""
    return unpacked(data).images or {}


def table_of(grid: Grid, options: ReadOptions, sha256: str | None = None) -> Table:
    if len(grid.frame.columns) < 2:
        if grid.kinds:
            raise InputError(
                "file", "the images have no labels: put each class in a folder, or add a table that names them"
            )
        if grid.delimiter:  # elsewhere, one column is what was meant: a language model's texts
            raise InputError("file", "only one column was found: separate columns by commas, semicolons or tabs")
    given = {find_column(name, grid.frame.columns, "kinds"): kind for name, kind in options.kinds.items()}
    naming = naming_columns(grid.frame, grid.images) if grid.images and not grid.kinds else []
    kinds: dict[str, Kind] = {**grid.kinds, **dict.fromkeys(naming, "image"), **given}
    parser = Parser(grid, {name: kinds.get(name) for name in grid.frame.columns}, options, None)
    parsed = {name: parser.parse(name) for name in grid.frame.columns}
    images: Mapping[str, bytes] = grid.images or {}
    pictured = [name for name in parsed if parsed[name].kind == "image"]
    paths = list(dict.fromkeys(path for name in pictured for path in parsed[name].values.dropna()))
    fingerprints = fingerprint_images(paths, images)
    broken = [path for path in paths if path not in fingerprints]
    columns = [
        _describe_images(name, column, set(broken))
        if name in pictured
        else _describe(name, column, parser.century_warnings(name))
        for name, column in parsed.items()
    ]
    warnings = grid.warnings + [f"{column.name}: {warning}" for column in columns for warning in column.warnings]
    if images and not pictured:
        unread = listed(list(images), 3)
        warnings.append(f"No column names the zip file's images ({unread}): if one does, make its kind `image`.")
    frame = pd.DataFrame({name: column.values for name, column in parsed.items()}).reset_index(drop=True)
    frame[pictured] = frame[pictured].mask(frame[pictured].isin(broken))
    measured = {name: column for name, column in parsed.items() if column.kind in ("number", "date")}
    learned = {name: parser.learn_conventions(name, column) for name, column in measured.items()}
    learned |= {name: ColumnConventions(lacked_images=bool(frame[name].isna().any())) for name in pictured}
    profile = Profile(
        columns=columns,
        warnings=warnings,
        conventions=parser.conventions.model_copy(update={"columns": learned}),
        options=options,
        sha256=sha256,
        thumbnails=[each for name in pictured[: limits.ENCODERS] for each in previews(name, frame[name], images)],
    )
    return Table(frame, profile, images=images, fingerprints=fingerprints)


def _describe_images(name: str, parsed: Parsed, broken: Set[str]) -> Column:
    named = parsed.values.dropna()
    whole, warnings = named[~named.isin(broken)], []
    if absent := list(dict.fromkeys(parsed.unreadable.values())):
        warnings.append(f"Not in the zip file, or in several of its folders: {files_listed(absent)}.")
    if unfit := sorted(broken & set(named)):
        warnings.append(f"Broken, or not JPEG, PNG, WebP, GIF, BMP or TIFF: {files_listed(unfit)}.")
    if whole.empty:
        raise InputError("file", " ".join([f"{name!r} names no image that can be read.", *warnings]).rstrip("."))
    missing = 1 - len(whole) / len(parsed.values)
    facts = {"missing": missing, "distinct": whole.nunique(), "values": [], "identifier": False, "warnings": warnings}
    return Column.model_validate({"name": name, "kind": "image", **facts})


def _describe(name: str, parsed: Parsed, guesses: list[str]) -> Column:
    kind, present = parsed.kind, parsed.values.dropna()
    counts = present.value_counts()
    if present.empty and parsed.unreadable:
        raise InputError("kinds", f"no cell of {name!r} is a {kind}, such as {parsed.first_unreadable}")

    identifier = is_identifier(name, kind, present)
    missing = 1 - len(present) / len(parsed.values)
    warnings = list(guesses)
    if identifier:
        warnings.append("Every row has its own value, like an identifier: there is nothing to learn from it.")
    elif kind == "text":
        warnings.append(f"Free text, with {len(counts):,} different values: a prediction uses it only with an encoder.")
    if len(counts) < 2:
        warnings.append("It is empty." if present.empty else "It holds only one value.")
    elif missing > 0.5:
        warnings.append(f"{missing:.0%} of its cells are missing.")
    if count := len(parsed.unreadable):
        warnings.append(f"Cells that are no {kind} count as missing: {count:,}, first {parsed.first_unreadable}.")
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

"""Read a file as a training table, and find its columns by name."""

import difflib
import hashlib
import os
from collections.abc import Iterable, Mapping, Set
from dataclasses import replace

import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.cells import TEXT, as_text, format_cells
from gmooar.io.datasets import Column, Kind, ReadOptions
from gmooar.io.formats.archives import unpack
from gmooar.io.identifiers import is_identifier
from gmooar.io.images.columns import build_thumbnails, find_image_columns, fingerprint_images, format_paths
from gmooar.io.layout import Grid, read_grid
from gmooar.io.parsing import ParsedColumn, Parser
from gmooar.io.table import ColumnConventions, Conventions, Profile, Table, TableFile
from gmooar.io.table_data import TableData, to_file_bytes


def name_key(name: str) -> str:
    """Return the key by which a column's `name` is matched, which ignores letter case and extra whitespace."""
    return " ".join(name.split()).casefold()


def find_column(name: str, names: Iterable[str], loc: str | tuple[str | int, ...]) -> str:
    """Find the column that a name means, ignoring letter case and extra whitespace.

    Args:
        name: The name as the user gave it.
        names: The table's columns.
        loc: The field that errors point to.

    Returns:
        The name as it is in `names`.

    Raises:
        InputError: If there is no such column. The message suggests a close match if there is one.
    """
    by_key = {name_key(candidate): candidate for candidate in names}
    key = name_key(name)
    if key in by_key:
        return by_key[key]
    close = difflib.get_close_matches(key, by_key, n=1)
    if close:
        raise InputError(loc, f"there is no column {name!r}: did you mean {by_key[close[0]]!r}?")
    raise InputError(loc, f"there is no column {name!r}; there are {format_list(list(by_key.values()))}")


def to_table_file(data: TableData, options: ReadOptions | None) -> TableFile:
    """Return a caller's `data` as a file that is read with `options`, under its name if it is a path."""
    name = os.fspath(data) if isinstance(data, str | os.PathLike) else ""
    return TableFile(to_file_bytes(data), options or ReadOptions(), name)


def read_table(data: bytes, options: ReadOptions, name: str = "") -> Table:
    """Read and parse a file as a training table.

    Args:
        data: The file.
        options: The user's corrections.
        name: The file's name, if it is known.

    Raises:
        InputError: If the file cannot be read. The message says what to fix.
    """
    grid = read_grid(TableFile(data, options, name))
    if grid.is_lines:  # recorded, since the file is read again without its name
        options = options.with_defaults(lines=True)
    return parse_table(grid, options, hashlib.sha256(data).hexdigest())


def read_tables(data: TableData, test_data: "TableData | None", options: ReadOptions | None) -> Table:
    """Read a caller's training table, and attach its test file without parsing that.

    Args:
        data: The training table.
        test_data: The test rows, if they are given separately.
        options: Corrections to how both are read.
    """
    file = to_table_file(data, options)
    table = read_table(file.data, file.options, file.name)
    if test_data is None:
        return table
    return replace(table, test_file=TableFile(to_file_bytes(test_data), table.profile.options.for_test_file()))


def read_verbatim(file: TableFile) -> Table:
    """Read every cell of `file` as text, keeping its spaces and letter case. The profile describes no column."""
    grid = read_grid(file)
    cells = {name: column.astype(object).map(as_text) for name, column in grid.frame.items()}
    profile = Profile(columns=[], warnings=grid.warnings, conventions=Conventions(), options=file.options, sha256=None)
    return Table(pd.DataFrame(cells, dtype=TEXT), profile)


def open_images(data: bytes) -> Mapping[str, bytes]:
    """Return the images in the file `data` by path, for a stored table that was read from that file."""
    return unpack(data).images or {}


def parse_table(grid: Grid, options: ReadOptions, sha256: str | None = None) -> Table:
    """Parse a grid as a training table, and describe its columns.

    Args:
        grid: The raw cells.
        options: The user's corrections.
        sha256: The hash of the file that the grid came from, if there is one.

    Raises:
        InputError: If the grid has too few columns, or a column cannot be parsed.
    """
    if len(grid.frame.columns) < 2:
        if grid.kinds:
            raise InputError(
                "file", "the images have no labels: put each class in a folder, or add a table that names them"
            )
        if grid.delimiter:  # elsewhere, one column is what was meant: a language model's texts
            raise InputError("file", "only one column was found: separate columns by commas, semicolons or tabs")
    given = {find_column(name, grid.frame.columns, "kinds"): kind for name, kind in options.kinds.items()}
    detected_images = find_image_columns(grid.frame, grid.images) if grid.images and not grid.kinds else []
    kinds: dict[str, Kind] = {**grid.kinds, **dict.fromkeys(detected_images, "image"), **given}
    parser = Parser(grid, {name: kinds.get(name) for name in grid.frame.columns}, options, None)
    parsed = {name: parser.parse(name) for name in grid.frame.columns}
    images: Mapping[str, bytes] = grid.images or {}
    image_columns = [name for name in parsed if parsed[name].kind == "image"]
    paths = list(dict.fromkeys(path for name in image_columns for path in parsed[name].values.dropna()))
    fingerprints = fingerprint_images(paths, images)
    broken = [path for path in paths if path not in fingerprints]
    columns = []
    for name, cells in parsed.items():
        if name in image_columns:
            columns.append(_describe_images(name, cells, set(broken)))
        else:
            columns.append(_describe_column(name, cells, parser.list_century_warnings(name)))
    warnings = grid.warnings + [f"{column.name}: {warning}" for column in columns for warning in column.warnings]
    if images and not image_columns:
        unread = format_list(list(images), 3)
        warnings.append(f"No column names the zip file's images ({unread}): if one does, make its kind `image`.")
    frame = pd.DataFrame({name: column.values for name, column in parsed.items()}).reset_index(drop=True)
    frame[image_columns] = frame[image_columns].mask(frame[image_columns].isin(broken))
    numeric = {name: column for name, column in parsed.items() if column.kind in ("number", "date")}
    learned = {name: parser.learn_conventions(name, column) for name, column in numeric.items()}
    learned |= {name: ColumnConventions(lacked_images=bool(frame[name].isna().any())) for name in image_columns}
    thumbnails = []
    for name in image_columns[: limits.ENCODERS]:
        thumbnails += build_thumbnails(name, frame[name], images)
    profile = Profile(
        columns=columns,
        warnings=warnings,
        conventions=parser.conventions.model_copy(update={"columns": learned}),
        options=options,
        sha256=sha256,
        thumbnails=thumbnails,
    )
    return Table(frame, profile, images=images, fingerprints=fingerprints, sheets=grid.sheets)


def _describe_images(name: str, parsed: ParsedColumn, broken: Set[str]) -> Column:
    paths = parsed.values.dropna()
    readable = paths[~paths.isin(broken)]
    absent = list(dict.fromkeys(parsed.unreadable.values()))
    broken_here = sorted(broken & set(paths))
    warnings = []
    if absent:
        warnings.append(f"Not in the zip file, or in several of its folders: {format_paths(absent)}.")
    if broken_here:
        warnings.append(f"Broken, or not JPEG, PNG, WebP, GIF, BMP or TIFF: {format_paths(broken_here)}.")
    if readable.empty:
        raise InputError("file", " ".join([f"{name!r} names no image that can be read.", *warnings]).rstrip("."))
    return Column(
        name=name,
        kind="image",
        missing=1 - len(readable) / len(parsed.values),
        distinct=readable.nunique(),
        values=[],
        identifier=False,
        warnings=warnings,
    )


def _describe_column(name: str, parsed: ParsedColumn, century_warnings: list[str]) -> Column:
    kind, present = parsed.kind, parsed.values.dropna()
    counts = present.value_counts()
    if present.empty and parsed.unreadable:
        raise InputError("kinds", f"no cell of {name!r} is a {kind}, such as {parsed.first_unreadable}")

    identifier = is_identifier(name, kind, present)
    missing = 1 - len(present) / len(parsed.values)
    warnings = list(century_warnings)
    if identifier:
        warnings.append("Every row has its own value, like an identifier: there is nothing to learn from it.")
    elif kind == "text":
        warnings.append(f"Free text, with {len(counts):,} different values: a pretrained model can read it.")
    if len(counts) < 2:
        warnings.append("It is empty." if present.empty else "It holds only one value.")
    elif missing > 0.5:
        warnings.append(f"{missing:.0%} of its cells are missing.")
    if parsed.unreadable:
        count = len(parsed.unreadable)
        warnings.append(f"Cells that are no {kind} count as missing: {count:,}, first {parsed.first_unreadable}.")
    few = len(counts) <= limits.CLASSES and kind != "text"
    values = [as_text(value) for value in format_cells(counts.index, kind)] if few else []
    return Column(
        name=name,
        kind=kind,
        missing=missing,
        distinct=len(counts),
        values=values,
        identifier=identifier,
        warnings=warnings,
    )

"""A table whose columns each have a kind, and its stored form."""

import io
import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Literal, NamedTuple, Self

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
from pydantic import BaseModel

from gmooar.io.cells import format_cells
from gmooar.io.datasets import Column, ReadOptions, Row, Sheets, Thumbnail


class ColumnConventions(BaseModel):
    """What a training column of numbers, dates or images showed, which guides reading that column in later files.

    Attributes:
        first_year: The earliest year that two digits stand for.
        year_first: Whether 24-01-31 starts with its year.
        flag: Whether its numbers were all 0 or 1, so that False and True may stand for them.
        placeholders: The keys of words, such as "tbd", that many rows held in place of a value.
        other_words: Whether it held such words that are too rare to store. Any word then counts as missing.
        lacked_images: Whether rows without a readable image were left out. A scored file gives such rows no prediction.
    """

    first_year: int | None = None
    year_first: bool = False
    flag: bool = False
    placeholders: list[str] = []
    other_words: bool = False
    lacked_images: bool = False


class Conventions(BaseModel):
    """How a file wrote what could be read in two ways. A later file's ambiguities are settled the same way.

    Attributes:
        decimal: The decimal mark, if known.
        day_first: Whether the day comes before the month, if known.
        delimiter: The character between cells, or None if the file was not delimited text.
        columns: The conventions of single columns, by name.
    """

    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    delimiter: str | None = None
    columns: dict[str, ColumnConventions] = {}

    def select_columns(self, names: Collection[str]) -> Self:
        """Return a copy with the column conventions of `names` alone."""
        kept = {name: column for name, column in self.columns.items() if name in names}
        return self.model_copy(update={"columns": kept})


class Profile(BaseModel):
    """A description of a table and of how it was read.

    Attributes:
        format_version: The version of this record's layout.
        columns: A summary of each column.
        warnings: On the file and its columns.
        conventions: How the file wrote numbers and dates.
        options: The options that it was read with.
        sha256: The hash of the file, if known.
        thumbnails: A few of its images.
    """

    format_version: Literal[1] = 1
    columns: list[Column]
    warnings: list[str]
    conventions: Conventions
    options: ReadOptions
    sha256: str | None
    thumbnails: list[Thumbnail] = []


class TableFile(NamedTuple):
    """A file that is yet to be read.

    Attributes:
        data: The file's bytes.
        options: How to read it.
        name: The file's name, if it is known. It tells a `.txt` file of short texts from a malformed table.
        was_accepted: Whether it is the file of a stored dataset or model, whose sheet is not asked for again.
    """

    data: bytes
    options: ReadOptions
    name: str = ""
    was_accepted: bool = False


@dataclass(frozen=True)
class Table:
    """A parsed table.

    Attributes:
        frame: The cells. Numbers and dates (days since 1970) are floats with NaN for missing; the rest is categorical.
        profile: Its description.
        test_file: A file of test rows. It is read as this table was, once the problem says which columns matter.
        images: The files that its image cells name, by path. They are not part of its stored form.
        fingerprints: A hash of each image's pixels by path, so that copies can be found without the files.
        sheets: The sheets of the workbook that it was read from, if any. They are not part of its stored form.
    """

    frame: pd.DataFrame
    profile: Profile
    test_file: TableFile | None = None
    images: Mapping[str, bytes] = field(default_factory=dict)
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    sheets: Sheets | None = None

    @property
    def columns(self) -> dict[str, Column]:
        """The summary of each column, by name."""
        return {column.name: column for column in self.profile.columns}

    def to_records(self, positions: list[int] | slice) -> list[Row]:
        """Return the rows at `positions` as JSON values, with dates as ISO text and missing cells as None."""
        rows = self.frame.iloc[positions]
        cells = {name: format_cells(rows[name], self.columns[name].kind) for name in rows}
        return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]

    def to_parquet(self) -> bytes:
        """Serialize the cells as Parquet, with the profile and the fingerprints as its metadata."""
        table = pa.Table.from_pandas(self.frame, preserve_index=False)
        buffer = io.BytesIO()
        metadata = {"gmooar": self.profile.model_dump_json(), "fingerprints": json.dumps(dict(self.fingerprints))}
        pq.write_table(table.replace_schema_metadata(metadata), buffer)
        return buffer.getvalue()

    @classmethod
    def from_parquet(cls, data: bytes) -> Self:
        """Load a table from the `data` that `to_parquet` returned."""
        table = pq.read_table(pa.BufferReader(data))
        profile = Profile.model_validate_json(table.schema.metadata[b"gmooar"])
        fingerprints = json.loads(table.schema.metadata.get(b"fingerprints", b"{}"))
        return cls(table.to_pandas(), profile, fingerprints=fingerprints)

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

from gmooar.io.cells import spelt
from gmooar.io.datasets import Column, ReadOptions, Row, Thumbnail


class ColumnConventions(BaseModel):
    """What a column of numbers, dates or images showed, by which the same column of a later file is read."""

    first_year: int | None = None
    """The earliest year that two digits stand for."""
    year_first: bool = False
    """Whether 24-01-31 starts with its year."""
    flag: bool = False
    """Whether its numbers were all 0 or 1, so that False and True may stand for them."""
    placeholders: list[str] = []
    """The keys of words, such as "tbd", that many rows held in place of a value."""
    other_words: bool = False
    """Whether it held such words that are too rare to name. Any word then counts as missing."""
    lacked_images: bool = False
    """Whether some rows had no readable image, and were left out. A scored file gives such rows no prediction."""


class Conventions(BaseModel):
    """How a file spelt what could be read two ways. A later file's doubts are settled the same way."""

    decimal: Literal[".", ","] | None = None
    day_first: bool | None = None
    delimiter: str | None = None
    columns: dict[str, ColumnConventions] = {}

    def limited_to(self, names: Collection[str]) -> Self:
        """Return a copy that says nothing of other columns."""
        return self.model_copy(update={"columns": {name: own for name, own in self.columns.items() if name in names}})


class Profile(BaseModel):
    format_version: Literal[1] = 1
    columns: list[Column]
    warnings: list[str]
    conventions: Conventions
    options: ReadOptions
    sha256: str | None
    """Of the file that was read."""
    thumbnails: list[Thumbnail] = []


class TableFile(NamedTuple):
    """A file that is yet to be read."""

    data: bytes
    options: ReadOptions


@dataclass(frozen=True)
class Table:
    """Numbers and dates (as days since 1970) are floats with NaN for missing; the rest is categorical."""

    frame: pd.DataFrame
    profile: Profile
    test_file: TableFile | None = None
    """It is read when the problem says which of its columns matter, and as this table's were."""
    images: Mapping[str, bytes] = field(default_factory=dict)
    """The files that its image cells name. They are no part of its stored form."""
    fingerprints: Mapping[str, str] = field(default_factory=dict)
    """A hash of each image's pixels by its path, so that copies are known without the files."""

    @property
    def columns(self) -> dict[str, Column]:
        return {column.name: column for column in self.profile.columns}

    def records(self, positions: list[int] | slice) -> list[Row]:
        """Rows as JSON: dates as ISO text, missing cells as None."""
        rows = self.frame.iloc[positions]
        cells = {name: spelt(rows[name], self.columns[name].kind) for name in rows}
        return [dict(zip(cells, row, strict=True)) for row in zip(*cells.values(), strict=True)]

    def to_parquet(self) -> bytes:
        table = pa.Table.from_pandas(self.frame, preserve_index=False)
        buffer = io.BytesIO()
        metadata = {"gmooar": self.profile.model_dump_json(), "fingerprints": json.dumps(dict(self.fingerprints))}
        pq.write_table(table.replace_schema_metadata(metadata), buffer)
        return buffer.getvalue()

    @classmethod
    def from_parquet(cls, data: bytes) -> Self:
        table = pq.read_table(pa.BufferReader(data))
        profile = Profile.model_validate_json(table.schema.metadata[b"gmooar"])
        fingerprints = json.loads(table.schema.metadata.get(b"fingerprints", b"{}"))
        return cls(table.to_pandas(), profile, fingerprints=fingerprints)

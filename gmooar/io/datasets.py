"""Records that describe a user's table and how to read it."""

from collections.abc import Mapping
from datetime import datetime
from typing import Any, Literal, NamedTuple, Self

from pydantic import BaseModel, Field

from gmooar import limits
from gmooar.io.records import Name, StrictRecord

Kind = Literal["number", "category", "date", "text", "image"]
Cell = bool | int | float | str | None
Row = dict[str, Cell]


class ReadOptions(StrictRecord):
    """Corrections to how a file is read. Whatever is left out is worked out from the file."""

    header: bool | None = Field(None, description="Whether the table's first row names the columns.")
    lines: bool | None = Field(None, description="Whether each line is one text, in a column named `text`.")
    kinds: dict[Name, Kind] = Field(default={}, max_length=limits.COLUMNS, description="A kind for a column's name.")
    decimal: Literal[".", ","] | None = Field(None, description="The decimal mark, where 1.234 could mean either.")
    day_first: bool | None = Field(None, description="Whether 01/02/2024 is the first of February.")
    first_year: int | None = Field(
        None, ge=1000, le=9900, description="The earliest year that two digits stand for: with 1930, 29 is 2029."
    )
    encoding: Name | None = Field(None, description="A text file's encoding, such as cp1250.")
    sheet: Name | None = Field(None, description="A workbook's sheet. It is needed if several could be the table.")
    test_sheet: Name | None = Field(None, description="The same for a problem's test file, where that is a path.")

    def for_test_file(self) -> Self:
        """Return the options for the test file that goes with this training file. A sheet's name is not shared."""
        return self.model_copy(update={"sheet": self.test_sheet, "test_sheet": None})


OptionsLike = ReadOptions | Mapping[str, Any]


class Column(BaseModel):
    """A summary of one column of a table."""

    name: str = Field(description="The column's name.")
    kind: Kind = Field(description="How its cells are read.")
    missing: float = Field(description="The share of cells that are missing, from 0 to 1.")
    distinct: int = Field(description="The number of different values.")
    values: list[str] = Field(description="The values, most common first, if they are few enough to be classes.")
    identifier: bool = Field(description="Whether the column seems to name rows rather than describe them.")
    warnings: list[str] = Field(description="What was doubtful in reading it.")


class ScoredFile(NamedTuple):
    """A file with a model's predictions added.

    Attributes:
        csv: The file's content.
        warnings: On how the input was read, and on columns that are blank throughout or seem to be in another unit.
    """

    csv: bytes
    warnings: list[str]


WARNINGS_HEADER = "Gmooar-Warnings"


class RunLink(BaseModel):
    """A run that uses a dataset."""

    id: str = Field(description="The run's id.")
    name: str = Field(description="The run's name.")


class Thumbnail(BaseModel):
    """A small preview of one image in a table."""

    column: str = Field(description="The column that the image is in.")
    file: str = Field(description="The image's file name.")
    image: str = Field(description="A data URL.")


SEVERAL_SHEETS = "several_sheets"
"""The code of the error that asks for a workbook's sheet. Its `choices` are those that could be the table."""


class Sheets(BaseModel):
    """A workbook's sheets."""

    names: list[str] = Field(description="The names of all sheets.")
    read: str = Field(description="The sheet that the table is from.")


class Dataset(BaseModel):
    """An uploaded table, with a summary of its columns and a preview of its rows."""

    id: str = Field(description="The id that a spec gives as its `dataset`.")
    name: str = Field(description="The name of the uploaded file.")
    rows: int = Field(description="The number of rows.")
    columns: list[Column] = Field(description="A summary of each column.")
    warnings: list[str] = Field(description="What was doubtful in reading the file.")
    preview: list[Row] = Field(description="The first few rows.")
    thumbnails: list[Thumbnail] = Field([], description="A few of its images, from all over the table.")
    sheets: Sheets | None = Field(None, description="The sheets, if the file is a workbook.")
    options: ReadOptions = Field(description="The options with which the file is read.")
    created_at: datetime = Field(description="When it was uploaded.")
    runs: list[RunLink] = Field(description="The newest runs that use it.")

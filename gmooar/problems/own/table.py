"""A caller's table."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import pandas as pd

from gmooar.spec.datasets import ReadOptions
from gmooar.spec.table import TableSpec
from gmooar.spec.table_data import file_bytes
from gmooar.tables.reading import read_table


class TableProblem:
    """A DataFrame or a table file, read as an upload is.

    Args:
        objectives: As in the `table` problem's spec, like `ignore`, `split` and `read`.
    """

    def __init__(
        self,
        data: pd.DataFrame | str | PathLike[str],
        objectives: Sequence[Mapping[str, Any]],
        *,
        ignore: Sequence[str] = (),
        split: Mapping[str, float] | None = None,
        read: Mapping[str, Any] | None = None,
    ) -> None:
        name = "a DataFrame" if isinstance(data, pd.DataFrame) else str(data)
        fields = {"dataset": name, "objectives": objectives, "ignore": ignore, "split": split or {}, "read": read}
        self.spec = TableSpec.model_validate(fields)
        self.table = read_table(file_bytes(data), self.spec.read or ReadOptions())

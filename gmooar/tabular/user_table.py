"""A caller's table."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import pandas as pd

from gmooar.core.run_inputs import RunInputs
from gmooar.io.reading import read_tables
from gmooar.tabular.spec import TableSpec


class TableProblem:
    """A DataFrame, a table file, or a zip file or a folder with images, read as an upload is.

    Args:
        objectives: As in the `table` problem's spec, like the other arguments.
        include: Columns that are inputs though they look like identifiers, which are otherwise left out.
        test_dataset: A DataFrame or a file, whose rows are the test split.
    """

    def __init__(
        self,
        data: pd.DataFrame | str | PathLike[str],
        objectives: Sequence[Mapping[str, Any]],
        *,
        ignore: Sequence[str] = (),
        include: Sequence[str] = (),
        split: Mapping[str, Any] | None = None,
        read: Mapping[str, Any] | None = None,
        test_dataset: pd.DataFrame | str | PathLike[str] | None = None,
        weights: str | None = None,
        partial_labels: bool = False,
        encoders: Mapping[str, str | PathLike[str] | None] | None = None,
        fine_tune: bool = False,
        image_size: int | None = None,
    ) -> None:
        fields: dict[str, Any] = {"objectives": objectives, "ignore": ignore, "split": split or {}, "read": read}
        fields |= {"dataset": _name(data), "test_dataset": _name(test_dataset)}
        fields |= {"encoders": {column: _name(model) for column, model in (encoders or {}).items()}}
        fields |= {"include": include, "fine_tune": fine_tune, "image_size": image_size}
        self.spec = TableSpec.model_validate(fields | {"weights": weights, "partial_labels": partial_labels})
        self.table = read_tables(data, test_dataset, self.spec.read)

    def to_run_inputs(self) -> RunInputs:
        """Return the problem's spec, and the table that was read."""
        return RunInputs(self.spec, self.table)


def _name(data: object) -> Any:
    return "a DataFrame" if isinstance(data, pd.DataFrame) else data and str(data)

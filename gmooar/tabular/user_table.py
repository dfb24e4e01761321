"""The public way to state a problem on a table in Python."""

from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any

import pandas as pd

from gmooar.core.run_inputs import RunInputs
from gmooar.io.reading import read_tables
from gmooar.tabular.spec import GroupUse, TableSpec


class TableProblem:
    """A problem on a table, which is read as an upload is. The arguments are fields of the `table` problem's spec.

    Args:
        data: A DataFrame, a table file, or a zip file or a folder with images.
        objectives: At least two objectives, each a dict with its `name`, its `type` and that type's fields.
        ignore: Columns that are not inputs.
        include: Columns that are inputs though they look like identifiers, which are otherwise left out.
        split: The shares of `train`, `validation` and `test`, their `seed`, and any `time` or `group` column.
        read: How to read the file.
        test_dataset: A DataFrame or a file, whose rows are the test split. It needs every column that is used, and is
            read with the kinds of `data`. Training and validation then share `data` in their usual proportion.
        weights: A column of sample weights, for training, figures and bounds. None may be negative or blank, and a
            row of weight 0 is left out. Counts of rows stay unweighted.
        partial_labels: Whether a row that lacks one task's label trains the others.
        group_use: How a decision uses a row's group: "estimated" from the inputs, "known" as an input, or "none".
        monotone: By input column, 1 if a rise must never make the outcome less favourable, or -1 if never more.
        encoders: By column, the pretrained model that reads it, or None for the default. Text is an input only if it
            is named here.
        fine_tune: Whether the encoders learn too, through low-rank updates.
        image_size: The side in pixels that images are scaled to.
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
        group_use: GroupUse = "estimated",
        monotone: Mapping[str, int] | None = None,
        encoders: Mapping[str, str | PathLike[str] | None] | None = None,
        fine_tune: bool = False,
        image_size: int | None = None,
    ) -> None:
        fields = {
            "objectives": objectives,
            "ignore": ignore,
            "split": split or {},
            "read": read,
            "dataset": _to_name(data),
            "test_dataset": _to_name(test_dataset),
            "encoders": {column: _to_name(model) for column, model in (encoders or {}).items()},
            "include": include,
            "fine_tune": fine_tune,
            "image_size": image_size,
            "weights": weights,
            "partial_labels": partial_labels,
            "group_use": group_use,
            "monotone": monotone or {},
        }
        self.spec = TableSpec.model_validate(fields)
        self.table = read_tables(data, test_dataset, self.spec.read)

    def to_run_inputs(self) -> RunInputs:
        """Return the problem's spec, and the table that was read."""
        return RunInputs(self.spec, self.table)


def _to_name(data: object) -> Any:
    """Return what a spec stores for a DataFrame or a path. None stays None."""
    if isinstance(data, pd.DataFrame):
        return "a DataFrame"
    return str(data) if data else data

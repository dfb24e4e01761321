"""What a table's model knows of its held-out rows when it is saved without them."""

import hashlib
from typing import Self

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel

from gmooar.io.cells import as_text
from gmooar.io.table import Profile, Table
from gmooar.tabular.analysis.drift import Histogram, compute_histogram
from gmooar.tabular.fitted import FittedTable
from gmooar.tabular.held_out import HeldOut
from gmooar.tabular.preprocessing.unusual_inputs import UsualInputs


class RowStatistics(BaseModel):
    """Aggregates of the validation and test rows. No cell of a row can be read from them.

    Attributes:
        profile: The table's columns and how it was read, with none of their values.
        checksum: A hash by which the model recognizes the rows when a caller gives them back.
        histograms: The distribution of each input, label and group column, against which an audit measures drift.
        usual_inputs: What `predict` compares new rows with.
    """

    profile: Profile
    checksum: str
    histograms: dict[str, Histogram]
    usual_inputs: UsualInputs

    @classmethod
    def compute(cls, fitted: FittedTable, held: HeldOut) -> Self:
        """Summarize the `held` rows of a `fitted` table."""
        table, weights = held.rows, get_weights(fitted, held)
        histograms = {
            name: compute_histogram(table.columns[name].kind, cells, weights, fitted.filter_known(name, cells))
            for name, cells in table.frame.items()
            if name in fitted.columns_in_use and name not in fitted.spec.encoders
        }
        return cls(
            profile=fitted.strip_profile(table.profile, {}),
            checksum=compute_checksum(fitted, held),
            histograms=histograms,
            usual_inputs=UsualInputs.fit(fitted.encoding, held.batch.inputs),
        )


def get_weights(fitted: FittedTable, held: HeldOut) -> np.ndarray:
    """Return the sample weight of each of the `held` rows of a `fitted` table."""
    _, target = fitted.pair_targets(held.batch.targets.double())[0]
    return target.all_rows.apply_weights(torch.ones_like(target.values)).numpy()


def compute_checksum(fitted: FittedTable, held: HeldOut) -> str:
    """Hash the `held` rows as `fitted` encodes them, so that the same table in another format hashes alike."""
    checksum = hashlib.sha256()
    for tensor in (held.batch.inputs[:, : fitted.encoding.cell_count], held.batch.targets):
        # NaN has many bit patterns, and adding 0 turns -0 into 0.
        checksum.update((tensor.nan_to_num(nan=torch.inf) + 0).numpy().tobytes())
    for name in fitted.spec.encoders:
        checksum.update(repr([as_text(cell) for cell in held.rows.frame[name]]).encode())
    return checksum.hexdigest()


def make_empty_table(statistics: RowStatistics, names: set[str]) -> Table:
    """Make a table with no rows, and those of the columns in `statistics` that are in `names`.

    Each column has the categories that its histogram names, so that rows appended later take their spelling.
    """
    columns = {}
    for column in statistics.profile.columns:
        if column.name not in names:
            continue
        histogram = statistics.histograms.get(column.name)
        categories = pd.CategoricalDtype(histogram.categories if histogram else [])
        columns[column.name] = pd.Series([], dtype=float if column.kind in ("number", "date") else categories)
    return Table(pd.DataFrame(columns), statistics.profile)

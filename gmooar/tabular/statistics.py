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
from gmooar.tabular.fitted import Fitted
from gmooar.tabular.held_out import HeldOut
from gmooar.tabular.preprocessing.unusual_inputs import UsualInputs


class RowStatistics(BaseModel):
    """Aggregates of the validation and test rows. No cell of a row can be read from them.

    Attributes:
        profile: The table's columns and how it was read, with none of their values.
        checksum: Of the rows, by which the model knows them when they are given back.
        histograms: Of each input, label and group column, for an audit's drift.
        usual_inputs: What `predict` compares new rows with.
    """

    profile: Profile
    checksum: str
    histograms: dict[str, Histogram]
    usual_inputs: UsualInputs

    @classmethod
    def compute(cls, fitted: Fitted, held: HeldOut) -> Self:
        """Summarizes the held-out rows of a fitted table."""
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


def get_weights(fitted: Fitted, held: HeldOut) -> np.ndarray:
    """Gives each held-out row's sample weight."""
    (_, target), *_ = fitted.paired(held.batch.targets.double())
    return target.everyone.weighed(torch.ones_like(target.values)).numpy()


def compute_checksum(fitted: Fitted, held: HeldOut) -> str:
    """Hashes the held-out rows as the model sees them, so the same table in another format has the same checksum."""
    checksum = hashlib.sha256()
    for tensor in (held.batch.inputs[:, : fitted.encoding.cells], held.batch.targets):
        # NaN has many bit patterns, and adding 0 turns -0 into 0.
        checksum.update((tensor.nan_to_num(nan=torch.inf) + 0).numpy().tobytes())
    for name in fitted.spec.encoders:
        checksum.update(repr([as_text(cell) for cell in held.rows.frame[name]]).encode())
    return checksum.hexdigest()


def make_empty_table(profile: Profile, names: set[str]) -> Table:
    """Makes a table with some of a profile's columns, and no rows."""
    columns = {
        column.name: pd.Series([], dtype=float if column.kind in ("number", "date") else "category")
        for column in profile.columns
        if column.name in names
    }
    return Table(pd.DataFrame(columns), profile)

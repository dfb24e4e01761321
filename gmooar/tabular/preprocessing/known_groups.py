"""Find a row's group from its encoded cells, for a decision that is told the group."""

from collections.abc import Mapping
from typing import Self

import numpy as np
import pandas as pd
from pydantic import BaseModel
from torch import Tensor

from gmooar.tabular.objective_specs.base import POOLED

_LARGEST = np.finfo(np.float32).max


class KnownGroups(BaseModel):
    """One objective's groups, each as a range of values in every group column.

    Attributes:
        cells: The index of each group column in an encoded row.
        lows: For each group, the least value of each of those cells.
        highs: For each group, the value that each cell stays under.
    """

    cells: list[int]
    lows: list[list[float]]
    highs: list[list[float]]

    @classmethod
    def fit(cls, encoded: Tensor, groups: pd.Series, cuts: Mapping[int, list[float] | None]) -> Self:
        """Find each group's ranges from one of its rows.

        Args:
            encoded: The training rows' cells, shape (rows, cells).
            groups: Their groups, as categories. The pooled one gets an empty range, since no model may name its parts.
            cuts: By the index of each group column's cell, where it is cut into bands, or None if it is not.
        """
        lows, highs = [], []
        for name in groups.cat.categories:
            members = np.flatnonzero(groups == name)
            ranges = [(0.0, 0.0)] * len(cuts)
            if name != POOLED and len(members):
                # A band's middle row is safe from the rounding that may move a row at its edge over a cut.
                cells = encoded[members].median(dim=0).values.numpy()
                ranges = [_find_range(cells[index], column_cuts) for index, column_cuts in cuts.items()]
            lows.append([low for low, _ in ranges])
            highs.append([high for _, high in ranges])
        return cls(cells=list(cuts), lows=lows, highs=highs)

    def find(self, inputs: Tensor) -> Tensor:
        """Mark each row's group with a 1, shape (rows, groups). A blank, unknown or pooled group gets no mark.

        Args:
            inputs: Encoded rows, shape (rows, cells + embedding dimensions).
        """
        cells = inputs[:, None, self.cells]
        inside = (cells >= inputs.new_tensor(self.lows)) & (cells < inputs.new_tensor(self.highs))
        return inside.all(dim=2).to(inputs.dtype)


def _find_range(cell: np.float32, cuts: list[float] | None) -> tuple[float, float]:
    """Return the band that holds a `cell` or, without `cuts`, the range of that one float32."""
    if cuts is None:
        return float(cell), float(np.nextafter(cell, _LARGEST) if cell else np.finfo(np.float32).tiny)
    edges = np.array([-_LARGEST, *cuts, _LARGEST]).clip(-_LARGEST, _LARGEST).astype(np.float32)
    band = np.searchsorted(edges[1:-1], cell, side="right")
    return float(edges[band]), float(edges[band + 1])

"""Boosted trees as a fixed layer. Each column rules out some leaves of every tree."""

import itertools

import numpy as np
import torch
from pydantic import BaseModel, Field
from torch import Tensor, nn

from gmooar.tabular.settings import MOST_LEAVES

MISSING = float(np.finfo(np.float32).min)
"""What a missing number counts as, so that one split sets it apart."""
_EXPONENT_BIAS = 127


class Tree(BaseModel):
    """One decision tree.

    Attributes:
        splits: Each is a column, a threshold, and a bit mask of the leaves that a row above the threshold cannot reach.
        leaves: The leaves' values, from left to right. A row ends in the first leaf that no split rules out.
    """

    splits: list[tuple[int, float, int]] = Field(max_length=MOST_LEAVES)
    leaves: list[float] = Field(min_length=1, max_length=MOST_LEAVES)


class Forest(BaseModel):
    """Boosted trees, as a model stores them.

    Attributes:
        start: The logit that the trees' values are added to.
        trees: The trees.
        ranks: For each category column, the number that each code stands for.
    """

    start: float
    trees: list[Tree] = Field(min_length=1, max_length=1000)
    ranks: list[list[float]]


class TreeLayer(nn.Module):
    """A `forest` as a layer with no trainable weights, which runs all trees at once with bit masks.

    Attributes:
        ranks: All category columns' ranks, end to end.
        rank_offsets: Where each category column starts in `ranks`.
        columns: The columns that some tree splits on.
        thresholds: Those columns' sorted thresholds, padded with infinity, shape (columns, most thresholds).
        reachable: For each interval between a column's thresholds, a bit mask of the leaves that a row in it can
            reach, shape (all columns' intervals, trees).
        starts: Where each column starts in `reachable`.
        leaves: The leaves' values, shape (trees, `MOST_LEAVES`).
        leaf_offsets: Where each tree starts in the flattened `leaves`, less a float32's exponent bias.
    """

    ranks: Tensor
    rank_offsets: Tensor
    columns: Tensor
    thresholds: Tensor
    reachable: Tensor
    starts: Tensor
    leaves: Tensor
    leaf_offsets: Tensor

    def __init__(self, forest: Forest) -> None:
        super().__init__()
        trees, self.start = forest.trees, forest.start
        all_splits = sorted((*split, index) for index, tree in enumerate(trees) for split in tree.splits)
        by_column = {column: list(splits) for column, splits in itertools.groupby(all_splits, lambda split: split[0])}
        cuts = [sorted({threshold for _, threshold, _, _ in splits}) for splits in by_column.values()]
        self.cuts_per_column = [len(column_cuts) for column_cuts in cuts]
        thresholds = np.full((len(cuts), max(self.cuts_per_column, default=0)), np.inf)
        starts = np.cumsum([0, *(count + 1 for count in self.cuts_per_column)])
        reachable = np.full((starts[-1], len(trees)), -1, np.int32)
        for position, splits in enumerate(by_column.values()):
            thresholds[position, : len(cuts[position])] = cuts[position]
            for _, threshold, ruled_out, tree in splits:
                first_above = starts[position] + cuts[position].index(threshold) + 1
                reachable[first_above : starts[position + 1], tree] &= ~ruled_out
        leaves = [tree.leaves + [0] * (MOST_LEAVES - len(tree.leaves)) for tree in trees]
        for name, values, dtype in (
            ("ranks", [rank for column in forest.ranks for rank in column], torch.float32),
            ("rank_offsets", [0, *itertools.accumulate(map(len, forest.ranks))][:-1], torch.int64),
            ("columns", list(by_column), torch.int64),
            ("thresholds", thresholds, torch.float32),
            ("reachable", reachable, torch.int32),
            ("starts", starts[:-1], torch.int64),
            ("leaves", leaves, torch.float32),
            ("leaf_offsets", MOST_LEAVES * np.arange(len(trees)) - _EXPONENT_BIAS, torch.int32),
        ):
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return each row's logit. A row of `inputs` holds numbers and then category codes, as for `TableEncoder`."""
        numbers, codes = inputs.tensor_split([inputs.shape[1] - len(self.rank_offsets)], dim=1)
        values = torch.cat([numbers.nan_to_num(MISSING), self.ranks[codes.long() + self.rank_offsets]], dim=1)
        intervals = torch.searchsorted(self.thresholds, values.T[self.columns].contiguous())
        remaining = self.reachable.new_full((len(inputs), len(self.leaves)), -1)  # every bit is set
        for column_intervals in intervals + self.starts[:, None]:
            remaining &= self.reachable.index_select(0, column_intervals)
        # The first leaf left is the lowest set bit. As a float32, that bit's position is the exponent.
        lowest_bit = remaining.bitwise_and_(-remaining)
        exponents = lowest_bit.float().view(torch.int32) >> 23
        leaf_values = self.leaves.flatten().index_select(0, exponents.add_(self.leaf_offsets).flatten())
        return self.start + leaf_values.view_as(exponents).sum(dim=1)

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
    """A split is a column, a threshold, and the leaves that a row above the threshold cannot reach, as bits."""

    splits: list[tuple[int, float, int]] = Field(max_length=MOST_LEAVES)
    leaves: list[float] = Field(min_length=1, max_length=MOST_LEAVES)
    """From left to right. A row ends in the first that is not ruled out."""


class Forest(BaseModel):
    start: float
    trees: list[Tree] = Field(min_length=1, max_length=1000)
    ranks: list[list[float]]
    """For each category column, the number that each code stands for."""


class TreeLayer(nn.Module):
    """A logit for each row. A row holds numbers and then category codes, as for `TableEncoder`."""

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
        splits = sorted((*split, index) for index, tree in enumerate(trees) for split in tree.splits)
        by_column = {column: list(own) for column, own in itertools.groupby(splits, key=lambda split: split[0])}
        cuts = [sorted({split[1] for split in own}) for own in by_column.values()]
        self.cuts_a_column = [len(own) for own in cuts]
        thresholds = np.full((len(cuts), max(self.cuts_a_column, default=0)), np.inf)
        starts = np.cumsum([0, *(count + 1 for count in self.cuts_a_column)])
        reachable = np.full((starts[-1], len(trees)), -1, np.int32)
        for place, own in enumerate(by_column.values()):
            thresholds[place, : len(cuts[place])] = cuts[place]
            for _, threshold, ruled_out, tree in own:
                reachable[starts[place] + cuts[place].index(threshold) + 1 : starts[place + 1], tree] &= ~ruled_out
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
        numbers, codes = inputs.tensor_split([inputs.shape[1] - len(self.rank_offsets)], dim=1)
        values = torch.cat([numbers.nan_to_num(MISSING), self.ranks[codes.long() + self.rank_offsets]], dim=1)
        below = torch.searchsorted(self.thresholds, values.T[self.columns].contiguous())
        left = self.reachable.new_full((len(inputs), len(self.leaves)), -1)
        for rows in below + self.starts[:, None]:
            left &= self.reachable.index_select(0, rows)
        first = left.bitwise_and_(-left).float().view(torch.int32) >> 23  # the lowest bit, as a float's exponent
        values = self.leaves.flatten().index_select(0, first.add_(self.leaf_offsets).flatten())
        return self.start + values.view_as(first).sum(dim=1)

"""Deals a small table's training rows into folds, so that each row can be scored by a model that has not seen it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from gmooar.core.tensor_problem import Batch
from gmooar.tabular.preprocessing.copies import find_copies
from gmooar.tabular.preprocessing.design import Design
from gmooar.tabular.preprocessing.splitting import assign_entity_ids, find_clusters
from gmooar.tabular.settings import TableSettings


def deal_folds(design: Design, settings: TableSettings) -> tuple[Design, list[int]]:
    """Order a design's training rows by fold. Rows that must stay in one split stay in one fold.

    Args:
        design: A table with its split.
        settings: The number of folds, and whether the validation rows join them. Both splits are then the same rows.

    Returns:
        The new design, and each fold's number of rows. With one fold, that list is empty and nothing changes.
    """
    if settings.folds == 1:
        return design, []
    spec, splits = design.spec, design.splits
    rows = np.concatenate([splits["train"], splits["validation"]]) if settings.cross_fitted else splits["train"]
    entities = np.arange(len(rows))
    if spec.split.group:
        entities = assign_entity_ids(design.table.frame[spec.split.group].iloc[rows])
    clusters = find_clusters(entities, [codes[rows] for codes in find_copies(spec, design.table).values()])
    # Clusters are dealt in turn, in the order of their first rows, which is random.
    _, first_rows, clusters = np.unique(clusters, return_index=True, return_inverse=True)
    folds = first_rows.argsort().argsort()[clusters] % settings.folds
    rows = rows[folds.argsort(kind="stable")]
    splits = splits | {"train": rows, "validation": rows if settings.cross_fitted else splits["validation"]}
    return replace(design, splits=splits), np.bincount(folds, minlength=settings.folds).tolist()


def append_folds(rows: Batch, sizes: Sequence[int]) -> Batch:
    """Add each of the training `rows`' fold as a last input, given the folds' `sizes`, if there are any."""
    if not sizes:
        return rows
    folds = torch.arange(len(sizes)).repeat_interleave(torch.tensor(sizes))
    return Batch(torch.cat([rows.inputs, folds[:, None].to(rows.inputs.dtype)], dim=1), rows.targets)


def iterate_folds(rows: int, sizes: Sequence[int]) -> Iterator[tuple[Tensor | slice, slice]]:
    """Yield, for each fold, the training rows that its model learns from, in random order, and the fold's own rows.

    Args:
        rows: The number of training rows.
        sizes: Each fold's number of rows. Without folds, one model learns from all rows.
    """
    start = 0
    for size in sizes or [0]:
        others = torch.cat([torch.arange(start), torch.arange(start + size, rows)]) if 0 < size < rows else slice(None)
        yield others, slice(start, start + size)
        start += size

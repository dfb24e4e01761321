"""The area under the ROC curve. Scores have shape (models, rows), and a tie counts as half.

`positive` and `negative` are each row's weight on that side, and 0 on the other.
"""

import torch
from torch import Tensor
from torch.nn import functional


def _share_below(ordered: Tensor, weights: Tensor) -> Tensor:
    totals = functional.pad(weights.cumsum(dim=1), (1, 0))
    under, up_to = (totals.gather(1, torch.searchsorted(ordered, ordered, right=right)) for right in (False, True))
    return (under + up_to) / (2 * totals[:, -1:])


def auc(scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """NaN if a side has no row."""
    ordered, order = scores.contiguous().sort(dim=1)
    return (_share_below(ordered, negative[order]) * positive[order]).sum(dim=1) / positive.sum()


def auc_pulls(scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """DeLong's: how far each row draws one model's AUC, for each share of the whole weight that it has."""
    ordered, order = scores.contiguous().sort(dim=1)
    area, whole = auc(scores, positive, negative), positive.sum() + negative.sum()
    if_positive = (_share_below(ordered, negative[order]) - area) * whole / positive.sum()
    if_negative = (1 - _share_below(ordered, positive[order]) - area) * whole / negative.sum()
    return torch.empty_like(ordered).scatter_(1, order, if_positive.where(positive[order] > 0, if_negative))[0]

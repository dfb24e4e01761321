"""The weighted area under the ROC curve, in which a tie counts as half."""

import torch
from torch import Tensor
from torch.nn import functional


def _compute_share_below(ordered: Tensor, weights: Tensor) -> Tensor:
    """Return, for each of the sorted scores, the share of `weights` that lies on lower scores."""
    totals = functional.pad(weights.cumsum(dim=1), (1, 0))
    under = totals.gather(1, torch.searchsorted(ordered, ordered, right=False))
    up_to = totals.gather(1, torch.searchsorted(ordered, ordered, right=True))
    return (under + up_to) / (2 * totals[:, -1:])


def compute_auc(scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Return each model's AUC, or NaN if there are no positive or no negative rows.

    Args:
        scores: Each row's score, shape (models, rows).
        positive: Each row's weight if it is positive, and else 0, shape (rows,).
        negative: Each row's weight if it is negative, and else 0, shape (rows,).
    """
    ordered, order = scores.contiguous().sort(dim=1)
    starts = functional.pad(ordered[:, 1:] != ordered[:, :-1], (1, 0), value=True)
    first_of_tie = (starts * torch.arange(scores.shape[1], device=scores.device)).cummax(dim=1).values
    positives, negatives = (positive / positive.sum())[order], (negative / negative.sum())[order]

    def sum_below(weights: Tensor) -> Tensor:
        return (weights.cumsum(dim=1) - weights).gather(1, first_of_tie)

    # The pairs in the right order, less those in the wrong one.
    return (1 + (positives * sum_below(negatives) - negatives * sum_below(positives)).sum(dim=1)) / 2


def compute_auc_influences(scores: Tensor, positive: Tensor, negative: Tensor) -> Tensor:
    """Return each row's influence on one model's AUC, by DeLong's method. The arguments are those of `compute_auc`.

    Returns:
        How far each row moves the AUC, for each share of the whole weight that it has, shape (rows,).
    """
    ordered, order = scores.contiguous().sort(dim=1)
    area, total_weight = compute_auc(scores, positive, negative), positive.sum() + negative.sum()
    if_positive = (_compute_share_below(ordered, negative[order]) - area) * total_weight / positive.sum()
    if_negative = (1 - _compute_share_below(ordered, positive[order]) - area) * total_weight / negative.sum()
    return torch.empty_like(ordered).scatter_(1, order, if_positive.where(positive[order] > 0, if_negative))[0]

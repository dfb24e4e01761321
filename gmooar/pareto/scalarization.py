"""Scalarizations, which combine the objectives' losses into one loss for each vector."""

import torch
from torch import Tensor


def weighted_sum(losses: Tensor, weights: Tensor) -> Tensor:
    """Compute `r . f`, the paper's Eq. 3, which reaches only the convex parts of a front.

    Args:
        losses: f, shape (vectors, objectives).
        weights: r, of the same shape.

    Returns:
        One loss for each vector.
    """
    return (weights * losses).sum(dim=1)


def cosine_penalized(losses: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """Compute `r . f - gamma cos(r, f)`, the paper's Eq. 4, whose printed sign is wrong.

    Args:
        losses: f, shape (vectors, objectives).
        weights: r, of the same shape.
        penalty: gamma, which sets how hard the losses are pulled towards the direction of r.

    Returns:
        One loss for each vector.
    """
    return weighted_sum(losses, weights) - penalty * torch.cosine_similarity(weights, losses, dim=1)


def smooth_tchebycheff(losses: Tensor, weights: Tensor, smoothing: float, utopia: float, augmentation: float) -> Tensor:
    """Compute the smooth Tchebycheff loss, `mu logsumexp(r (u + utopia) / mu) + rho mean(u)`.

    Its minimum lies on the ray along `1 / r` from `u = -utopia`, on concave fronts too.

    Args:
        losses: u, normalized to about [0, 1], shape (vectors, objectives).
        weights: r, of the same shape.
        smoothing: mu. As it goes to 0, the logsumexp becomes a maximum.
        utopia: How far below 0 the rays start.
        augmentation: rho, a small factor. Without it, an objective with no weight would be left worse than it need be.

    Returns:
        One loss for each vector.
    """
    return smoothing * (weights * (losses + utopia) / smoothing).logsumexp(dim=1) + augmentation * losses.mean(dim=1)

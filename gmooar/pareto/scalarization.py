"""Ways to make one loss of several. Losses and weights have shape (vectors, objectives); results (vectors,)."""

import torch
from torch import Tensor


def weighted_sum(losses: Tensor, weights: Tensor) -> Tensor:
    """`r . f`, the paper's Eq. 3. It reaches only the convex parts of a front."""
    return (weights * losses).sum(dim=1)


def cosine_penalized(losses: Tensor, weights: Tensor, penalty: float) -> Tensor:
    """`r . f - gamma cos(r, f)` with gamma = `penalty`: the paper's Eq. 4, whose printed sign is wrong."""
    return weighted_sum(losses, weights) - penalty * torch.cosine_similarity(weights, losses, dim=1)


def smooth_tchebycheff(losses: Tensor, weights: Tensor, smoothing: float, utopia: float, augmentation: float) -> Tensor:
    """`mu logsumexp(r (u + utopia) / mu)` with mu = `smoothing`, for losses u normalised to about [0, 1].

    Its minimum lies on the ray along `1 / r` from `u = -utopia`, on concave fronts too. A trace of the plain sum is
    added, or an objective with no weight would be left worse than it need be.
    """
    return smoothing * (weights * (losses + utopia) / smoothing).logsumexp(dim=1) + augmentation * losses.mean(dim=1)

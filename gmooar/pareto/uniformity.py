"""How evenly solutions cover a front. Points have shape (solutions, objectives), at least two rows."""

import torch
from torch import Tensor


def distances(points: Tensor, others: Tensor) -> Tensor:
    """Euclidean distances, shape (points, others), with a finite gradient where two coincide."""
    return ((points[:, None] - others).square().sum(dim=2) + 1e-18).sqrt()


def spread(points: Tensor) -> Tensor:
    """Standard deviation over mean of the nearest-neighbour distances: 0 when they are all equal."""
    nearest = distances(points, points).fill_diagonal_(torch.inf).amin(dim=1)
    return nearest.std(correction=0) / nearest.mean()


def _pair_distances(points: Tensor) -> Tensor:
    first, second = torch.triu_indices(len(points), len(points), offset=1, device=points.device)
    return distances(points, points)[first, second]


def riesz_energy(points: Tensor, exponent: float) -> Tensor:
    """`log sum (d + 1e-4)^-s` over pairs, with s = `exponent`. Lower is more even, at any scale."""
    return (-exponent * (_pair_distances(points) + 1e-4).log()).logsumexp(0)


def gaussian_energy(points: Tensor, bandwidth: float) -> Tensor:
    """`sum exp(-d^2 / h^2)` over ordered pairs: the paper's Eq. 6 less its constant, with h = `bandwidth`."""
    return 2 * (-(_pair_distances(points) / bandwidth).square()).exp().sum()


def exponential_energy(points: Tensor, bandwidth: float) -> Tensor:
    """`sum exp(-d / h)` over ordered pairs, with h = `bandwidth`."""
    return 2 * (-_pair_distances(points) / bandwidth).exp().sum()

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


def evenly_along(line: Tensor, points: Tensor, count: int) -> Tensor:
    """`count` places on `line` that are equally far apart on the curve through `points`, which has one for each."""
    strides = points.diff(dim=0).norm(dim=1) + 1e-6  # where nothing changes, they spread evenly on the line
    travelled = strides.cumsum(0)
    marks = torch.linspace(0, 1, count, device=line.device) * travelled[-1]
    stride = torch.searchsorted(travelled, marks).clamp(max=len(strides) - 1)
    return line[stride + 1].lerp(line[stride], ((travelled[stride] - marks) / strides[stride])[:, None])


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

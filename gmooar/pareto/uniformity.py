"""How evenly solutions cover a front. Points have shape (solutions, objectives), at least two rows."""

import torch
from torch import Tensor


def compute_distances(points: Tensor, others: Tensor) -> Tensor:
    """Compute Euclidean distances, with a finite gradient where two points coincide.

    Args:
        points: Shape (points, objectives).
        others: Shape (others, objectives).

    Returns:
        The distances, shape (points, others).
    """
    return ((points[:, None] - others).square().sum(dim=2) + 1e-18).sqrt()


def compute_spread(points: Tensor) -> Tensor:
    """Measure how unevenly solutions are spread along a front.

    Args:
        points: Objective values, shape (solutions, objectives).

    Returns:
        The standard deviation of the nearest-neighbour distances over their mean, which is 0 if they are all equal.
    """
    nearest = compute_distances(points, points).fill_diagonal_(torch.inf).amin(dim=1)
    return nearest.std(correction=0) / nearest.mean()


def space_evenly(line: Tensor, points: Tensor, count: int) -> Tensor:
    """Choose the places on a path whose images lie at equal arc lengths along a curve.

    Args:
        line: The path's vertices in order, such as reference vectors, shape (vertices, dimensions).
        points: The curve's point for each vertex, shape (vertices, objectives).
        count: The number of places, which include both ends.

    Returns:
        The places, interpolated between the vertices, shape (count, dimensions).
    """
    lengths = points.diff(dim=0).norm(dim=1) + 1e-6  # where the points coincide, the places spread evenly on the line
    arc_lengths = lengths.cumsum(0)
    targets = torch.linspace(0, 1, count, device=line.device) * arc_lengths[-1]
    segments = torch.searchsorted(arc_lengths, targets).clamp(max=len(lengths) - 1)
    share_before_end = (arc_lengths[segments] - targets) / lengths[segments]
    return line[segments + 1].lerp(line[segments], share_before_end[:, None])


def _compute_pair_distances(points: Tensor) -> Tensor:
    first, second = torch.triu_indices(len(points), len(points), offset=1, device=points.device)
    return compute_distances(points, points)[first, second]


def compute_riesz_energy(points: Tensor, exponent: float) -> Tensor:
    """Compute `log sum (d + 1e-4)^-s` over the distances d of all pairs. Lower is more even, at any scale.

    Args:
        points: Objective values, shape (solutions, objectives).
        exponent: s. A larger one gives the nearest pairs more of the weight.
    """
    return (-exponent * (_compute_pair_distances(points) + 1e-4).log()).logsumexp(0)


def compute_gaussian_energy(points: Tensor, bandwidth: float) -> Tensor:
    """Compute `sum exp(-d^2 / h^2)` over the distances d of all ordered pairs: the paper's Eq. 6 less its constant.

    Args:
        points: Objective values, shape (solutions, objectives).
        bandwidth: h.
    """
    return 2 * (-(_compute_pair_distances(points) / bandwidth).square()).exp().sum()


def compute_exponential_energy(points: Tensor, bandwidth: float) -> Tensor:
    """Compute `sum exp(-d / h)` over the distances d of all ordered pairs.

    Args:
        points: Objective values, shape (solutions, objectives).
        bandwidth: h.
    """
    return 2 * (-_compute_pair_distances(points) / bandwidth).exp().sum()

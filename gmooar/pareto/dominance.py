"""Pareto dominance."""

from torch import Tensor


def find_dominated(points: Tensor, by: Tensor | None = None) -> Tensor:
    """Find the points that another point dominates, by being no worse in any objective and better in one.

    Duplicates do not dominate one another. No value is read on the host, so this can run inside a training step.

    Args:
        points: Objective values, shape (points, objectives).
        by: The points that may dominate them, shape (others, objectives). The default is `points` themselves.

    Returns:
        A boolean mask, shape (points,).
    """
    others = (points if by is None else by)[None]
    nowhere_worse = (others <= points[:, None]).all(dim=2)
    somewhere_better = (others < points[:, None]).any(dim=2)
    return (nowhere_worse & somewhere_better).any(dim=1)

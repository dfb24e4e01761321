"""Which solutions are beaten by others."""

from torch import Tensor


def dominated(points: Tensor, by: Tensor | None = None) -> Tensor:
    """For each point, whether one of `by` (default: the points) is nowhere worse and somewhere better.

    Duplicates do not dominate one another. Stays on the tensors' device, so it can run inside a step.
    """
    others = (points if by is None else by)[None]
    return ((others <= points[:, None]).all(dim=2) & (others < points[:, None]).any(dim=2)).any(dim=1)

"""Tells a run that has collapsed from one that is merely no better.

Hypervolume alone cannot. A spike in the loss pushes a growing reference point so far out that all fronts tie.
"""

from collections.abc import Sequence

import numpy as np

_SHARE_OF_PROGRESS = 0.5
_SHARE_OF_EXTENT = 0.25

Points = Sequence[Sequence[float]]


def has_collapsed(untrained: Points, best: Points, present: Points, tolerance: float) -> bool:
    """Return whether some objective has lost most of what training had gained on it, and much of the front's extent.

    Args:
        untrained: The solutions' objectives before training, shape (solutions, objectives). Empty if not known.
        best: Their objectives in the best state so far. Empty if there is none yet.
        present: Their objectives in the present state.
        tolerance: The relative change in an objective that chance could explain.
    """
    if not untrained or not best:
        return False
    at_start, at_best, now = (np.min(points, axis=0) for points in (untrained, best, present))
    gained, lost = at_start - at_best, now - at_best
    chance = tolerance * np.maximum(np.abs(at_start), np.abs(at_best))
    # A penalty starts near its best, so it has little to gain. It loses all that when an end of the front moves a bit.
    extent = np.minimum(np.ptp(best, axis=0), np.ptp(present, axis=0))
    is_large = (lost > chance) & (lost > _SHARE_OF_PROGRESS * gained) & (lost > _SHARE_OF_EXTENT * extent)
    return bool(((gained > chance) & is_large).any())

"""Points all over a box."""

import torch
from torch import Tensor


def spread_logits(count: int, dimensions: int, seed: int) -> Tensor:
    """The logits of a Latin hypercube."""
    from scipy.stats import qmc  # which takes as long as a small run

    return torch.tensor(qmc.LatinHypercube(dimensions, rng=seed).random(count)).float().logit(0.01)

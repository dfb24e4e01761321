"""Samples points that are spread all over a box."""

import torch
from torch import Tensor


def sample_latin_hypercube_logits(count: int, dimensions: int, seed: int) -> Tensor:
    """Return the logits of a Latin hypercube sample of the unit box, shape (count, dimensions), fixed by `seed`."""
    from scipy.stats import qmc  # this import takes as long as a small run

    return torch.tensor(qmc.LatinHypercube(dimensions, rng=seed).random(count)).float().logit(0.01)

"""Sets of reference vectors on the simplex, shape (vectors, objectives)."""

import itertools
import math

import torch
from torch import Tensor

from gmooar.runtime.devices import to_float64


def project_to_simplex(vectors: Tensor) -> Tensor:
    """Project each row of `vectors` to the nearest one, by Euclidean distance, that is non-negative and sums to 1."""
    ranks = torch.arange(1, vectors.shape[1] + 1, device=vectors.device)
    excess = (vectors.sort(dim=1, descending=True).values.cumsum(dim=1) - 1) / ranks
    return (vectors - excess.amax(dim=1, keepdim=True)).clamp(min=0)


def draw_random_vectors(count: int, objectives: int, generator: torch.Generator, sharpness: float = 1) -> Tensor:
    """Draw random vectors from the simplex.

    Args:
        count: The number of vectors.
        objectives: The length of each.
        generator: The source of random numbers. The result is on its device.
        sharpness: With 1, the draws are uniform, as from Dirichlet(1). A larger value favours the edges.
    """
    draws = torch.empty(count, objectives, device=generator.device).exponential_(generator=generator) ** sharpness
    return draws / draws.sum(dim=1, keepdim=True)


def build_das_dennis_lattice(divisions: int, objectives: int) -> Tensor:
    """Build the Das-Dennis lattice, in order from the first corner of the simplex to the last.

    Args:
        divisions: Every weight is a multiple of `1 / divisions`.
        objectives: The length of each vector.
    """
    picks = torch.tensor(list(itertools.combinations_with_replacement(range(objectives), divisions)))
    return torch.nn.functional.one_hot(picks, objectives).sum(dim=1) / divisions


def build_even_vectors(count: int, objectives: int) -> Tensor:
    """Build evenly spread vectors: a Das-Dennis lattice if one has that size, or else by farthest-point sampling.

    Args:
        count: The number of vectors.
        objectives: The length of each.
    """
    divisions = next(h for h in itertools.count(1) if math.comb(h + objectives - 1, h) >= count)
    if math.comb(divisions + objectives - 1, divisions) == count:
        return build_das_dennis_lattice(divisions, objectives)
    pool = draw_random_vectors(40 * count, objectives, torch.Generator().manual_seed(0))
    if count > objectives:
        pool = torch.cat([torch.eye(objectives), pool])
    chosen, nearest = [], torch.full((len(pool),), torch.inf)
    for _ in range(count):
        chosen.append(pool[nearest.argmax()])
        nearest = torch.minimum(nearest, (pool - chosen[-1]).norm(dim=1))
    return torch.stack(chosen)


def build_fixed_vectors(count: int, objectives: int) -> Tensor:
    """Build the vectors of a method that does not learn them.

    Args:
        count: The number of vectors.
        objectives: The length of each. With two, the vectors are at even angles that stop 0.1 radians short of the
            axes. With more, they are those of `build_even_vectors`.
    """
    if objectives > 2:
        return build_even_vectors(count, objectives)
    angles = torch.linspace(0.1, math.pi / 2 - 0.1, count)
    vectors = torch.stack([angles.cos(), angles.sin()], dim=1)
    return vectors / vectors.sum(dim=1, keepdim=True)


def project_to_region(vectors: Tensor, low: float, high: float) -> Tensor:
    """Project vectors to the nearest directions whose coordinates, at length 1, all lie from `low` to `high`.

    The projection of r is `t r` clipped to that box, for the t that makes its length 1. Bisection on log t finds it.

    Args:
        vectors: Reference vectors, shape (vectors, objectives).
        low: The least coordinate of a unit vector in the region.
        high: The greatest.

    Returns:
        The directions, scaled to sum to 1.
    """
    floored = to_float64(vectors).clamp(min=1e-6)
    exponents = floored.new_full((len(vectors), 1), 6.0)
    for halvings in range(1, 33):
        short = (floored * exponents.exp()).clamp(low, high).norm(dim=1, keepdim=True) < 1
        exponents += (short.double() - 0.5) * 36 / 2**halvings
    inside = (floored * exponents.exp()).clamp(low, high)
    return (inside / inside.sum(dim=1, keepdim=True)).to(vectors.dtype).to(vectors.device)


def to_preferences(vectors: Tensor) -> list[list[float]]:
    """Convert float32 `vectors` to lists of weights whose sum is 1 to float64's precision."""
    weights = vectors.detach().cpu().double()
    return (weights / weights.sum(dim=1, keepdim=True)).tolist()

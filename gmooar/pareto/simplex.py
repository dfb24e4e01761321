"""Sets of reference vectors on the simplex, shape (vectors, objectives)."""

import itertools
import math

import torch
from torch import Tensor

from gmooar.runtime.devices import precise


def project_to_simplex(vectors: Tensor) -> Tensor:
    """The nearest vectors, by Euclidean distance, that have no negative weight and sum to 1."""
    ranks = torch.arange(1, vectors.shape[1] + 1, device=vectors.device)
    excess = (vectors.sort(dim=1, descending=True).values.cumsum(dim=1) - 1) / ranks
    return (vectors - excess.amax(dim=1, keepdim=True)).clamp(min=0)


def random_vectors(count: int, objectives: int, generator: torch.Generator, sharpness: float = 1) -> Tensor:
    """Uniform on the simplex (Dirichlet(1)), on the generator's device. A `sharpness` over 1 favours the edges."""
    draws = torch.empty(count, objectives, device=generator.device).exponential_(generator=generator) ** sharpness
    return draws / draws.sum(dim=1, keepdim=True)


def das_dennis(divisions: int, objectives: int) -> Tensor:
    """Every vector whose weights are multiples of `1 / divisions`, from the first corner to the last."""
    picks = torch.tensor(list(itertools.combinations_with_replacement(range(objectives), divisions)))
    return torch.nn.functional.one_hot(picks, objectives).sum(dim=1) / divisions


def even_vectors(count: int, objectives: int) -> Tensor:
    """Das and Dennis's lattice if one has `count` vectors; else each next vector is the farthest from the others."""
    divisions = next(h for h in itertools.count(1) if math.comb(h + objectives - 1, h) >= count)
    if math.comb(divisions + objectives - 1, divisions) == count:
        return das_dennis(divisions, objectives)
    pool = random_vectors(40 * count, objectives, torch.Generator().manual_seed(0))
    if count > objectives:
        pool = torch.cat([torch.eye(objectives), pool])
    chosen, nearest = [], torch.full((len(pool),), torch.inf)
    for _ in range(count):
        chosen.append(pool[nearest.argmax()])
        nearest = torch.minimum(nearest, (pool - chosen[-1]).norm(dim=1))
    return torch.stack(chosen)


def fixed_vectors(count: int, objectives: int) -> Tensor:
    """What methods that do not learn their vectors use: for two objectives, even angles short of the axes."""
    if objectives > 2:
        return even_vectors(count, objectives)
    angles = torch.linspace(0.1, math.pi / 2 - 0.1, count)
    vectors = torch.stack([angles.cos(), angles.sin()], dim=1)
    return vectors / vectors.sum(dim=1, keepdim=True)


def project_to_region(vectors: Tensor, low: float, high: float) -> Tensor:
    """The nearest directions whose coordinates, at length 1, all lie from `low` to `high`.

    Each is `t r` clipped to that box, for the t that makes its length 1, which bisection on log t finds.
    """
    floored = precise(vectors).clamp(min=1e-6)
    exponents = floored.new_full((len(vectors), 1), 6.0)
    for halvings in range(1, 33):
        short = (floored * exponents.exp()).clamp(low, high).norm(dim=1, keepdim=True) < 1
        exponents += (short.double() - 0.5) * 36 / 2**halvings
    inside = (floored * exponents.exp()).clamp(low, high)
    return (inside / inside.sum(dim=1, keepdim=True)).to(vectors.dtype).to(vectors.device)


def on_simplex(vectors: Tensor) -> list[list[float]]:
    """Float32 vectors as preferences whose sum is 1 to float64's precision."""
    precise = vectors.detach().cpu().double()
    return (precise / precise.sum(dim=1, keepdim=True)).tolist()

"""GMOOAR's upper level: what the reference vectors are moved to improve."""

import torch
from torch import Tensor

from gmooar.methods.spec import GmooarSpec, GmooarUSpec
from gmooar.pareto.dominance import find_dominated
from gmooar.pareto.hypervolume import compute_differentiable_hypervolume
from gmooar.pareto.uniformity import compute_exponential_energy, compute_gaussian_energy, compute_riesz_energy
from gmooar.runtime.devices import to_float64


def compute_coverage_loss(spec: GmooarSpec, points: Tensor, reference: Tensor, short_reach: bool) -> Tensor:
    """Compute the paper's Q, which is lower when the solutions cover the front better.

    Args:
        spec: Chooses uniformity (Eq. 6) and its kernel, or hypervolume (Eq. 7).
        points: The solutions' normalized losses, shape (solutions, objectives).
        reference: The hypervolume's reference point, in the same units.
        short_reach: Whether the Riesz energy's exponent is one more than the number of objectives, and not equal to it.
    """
    if not isinstance(spec, GmooarUSpec):
        # Dominated points add no volume and would never move, so they are scored as a second front.
        behind = torch.where(find_dominated(points.detach())[:, None], points, reference)
        volume = compute_differentiable_hypervolume(points, reference)
        volume = volume + compute_differentiable_hypervolume(behind, reference)
        bounding_sides = (reference - points.detach().amin(dim=0)).clamp(min=1e-6)
        return -to_float64(volume) / to_float64(bounding_sides).prod()
    if spec.bandwidth is None:
        # A long reach first drives enough solutions onto the front's edges; a short one then evens out neighbours.
        objectives = points.shape[1]
        return compute_riesz_energy(points, exponent=objectives + 1 if short_reach else objectives)
    energy = compute_gaussian_energy if spec.kernel == "gaussian" else compute_exponential_energy
    return energy(points, spec.bandwidth)

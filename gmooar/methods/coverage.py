"""GMOOAR's upper level: what the reference vectors are moved to improve."""

import torch
from torch import Tensor

from gmooar.pareto.dominance import dominated
from gmooar.pareto.hypervolume import differentiable_hypervolume
from gmooar.pareto.uniformity import exponential_energy, gaussian_energy, riesz_energy
from gmooar.runtime.devices import precise
from gmooar.schema.base import MethodSpec
from gmooar.schema.methods import GmooarUSpec


def coverage_loss(spec: MethodSpec, points: Tensor, reference: Tensor, short_reach: bool) -> Tensor:
    """The paper's Q: lower when `points`, of shape (solutions, objectives), cover the front better."""
    if not isinstance(spec, GmooarUSpec):
        # Dominated points add no volume and would never move, so they are scored as a second front.
        behind = torch.where(dominated(points.detach())[:, None], points, reference)
        volume = differentiable_hypervolume(points, reference) + differentiable_hypervolume(behind, reference)
        return -precise(volume) / precise((reference - points.detach().amin(dim=0)).clamp(min=1e-6)).prod()
    if spec.bandwidth is None:
        # A long reach first drives enough solutions onto the front's edges; a short one then evens out neighbours.
        objectives = points.shape[1]
        return riesz_energy(points, exponent=objectives + short_reach)
    return (gaussian_energy if spec.kernel == "gaussian" else exponential_energy)(points, spec.bandwidth)

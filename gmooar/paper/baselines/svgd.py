"""MOO-SVGD (Liu, Tong and Liu, 2021): Stein variational gradient descent, with a kernel on objective values."""

import math
from typing import Any

import torch
from scipy.optimize import linear_sum_assignment
from torch import Tensor

from gmooar.core.method import BuiltInMethod, State
from gmooar.core.problem import BaseProblem
from gmooar.paper.baselines.ensemble import Ensemble
from gmooar.paper.baselines.gradient_mixes import mgda
from gmooar.paper.baselines.settings import SvgdSettings
from gmooar.paper.baselines.spec import MooSvgdSpec
from gmooar.schema.run import ResolvedSpec


def stein_gradient(losses: Tensor, jacobian: Tensor, bandwidth: float, repulsion: float) -> Tensor:
    """`(sum_j K_ij g_j + repulsion d(sum K)/d(theta_i)) / n`, where `K_ij = exp(-|f_i - f_j|^2 / s)`.

    g_j is the shortest mix of network j's gradients, and s is `bandwidth` times the median squared distance over
    log n. Shapes: `losses` (networks, objectives), `jacobian` (networks, objectives, weights).
    """
    mixes = torch.from_numpy(mgda((jacobian @ jacobian.mT).cpu().double().numpy())).to(jacobian)
    differences = losses[:, None] - losses
    reach = (bandwidth * torch.pdist(losses).square().median() / math.log(len(losses))).clamp(min=1e-12)
    kernel = (-differences.square().sum(dim=2) / reach).exp()
    crowding = -4 * (kernel[..., None] * differences).sum(dim=1) / reach  # d(sum K)/d(f_i)
    descent, apart = (torch.stack([mixes, crowding], dim=1) @ jacobian).unbind(1)
    return (kernel @ descent + repulsion * apart) / len(losses)


class MooSvgd(BuiltInMethod):
    """Its networks know no vectors. Each is matched to one by its recent losses, so that a preference can find it."""

    network: Ensemble

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.recent_losses = torch.zeros_like(self.vectors)

    def named_state(self) -> State:
        return super().named_state() | {"recent_losses": self.recent_losses}

    def step(self, batch: Any, step: int) -> Tensor:
        assert isinstance(self.spec.method, MooSvgdSpec) and self.spec.method.bandwidth
        losses, settings = self.losses(batch, self.vectors), SvgdSettings.model_validate(self._recipe.method)
        self.follow(
            stein_gradient(losses.detach(), self.jacobian(losses), self.spec.method.bandwidth, settings.repulsion),
            step,
        )
        self.recent_losses.lerp_(losses.detach(), max(settings.least_weight, 1 / (step + 1)))
        self._match()
        return losses.detach().sum()

    def _match(self) -> None:
        """The vector that weighs an objective most goes to the network that is best at it."""
        best, worst = self.recent_losses.aminmax(dim=0)
        costs = ((self.recent_losses - best) / (worst - best)).nan_to_num(0, 0, 0) @ self.vectors.T
        self.vectors.copy_(self.vectors[linear_sum_assignment(costs.cpu().numpy())[1]])
        self.network.vectors.copy_(self.vectors)

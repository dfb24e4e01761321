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


def compute_stein_gradient(losses: Tensor, jacobian: Tensor, bandwidth: float, repulsion: float) -> Tensor:
    """Compute MOO-SVGD's gradient for each of n networks.

    That of network i is `(sum_j K_ij g_j + repulsion d(sum K)/d(theta_i)) / n`, where g_j is network j's MGDA
    direction, and `K_ij = exp(-|f_i - f_j|^2 / s)`.

    Args:
        losses: The losses f, shape (networks, objectives).
        jacobian: Their gradients, shape (networks, objectives, weights).
        bandwidth: s, as a multiple of the median squared distance between the networks' losses over log n.
        repulsion: The factor on the term that pushes the networks apart.

    Returns:
        The gradients, shape (networks, weights).
    """
    gram = jacobian @ jacobian.mT
    mixes = torch.from_numpy(mgda(gram.cpu().double().numpy())).to(jacobian)
    differences = losses[:, None] - losses
    reach = (bandwidth * torch.pdist(losses).square().median() / math.log(len(losses))).clamp(min=1e-12)
    kernel = (-differences.square().sum(dim=2) / reach).exp()
    crowding = -4 * (kernel[..., None] * differences).sum(dim=1) / reach  # d(sum K)/d(f_i)
    descent, apart = (torch.stack([mixes, crowding], dim=1) @ jacobian).unbind(1)
    return (kernel @ descent + repulsion * apart) / len(losses)


class MooSvgd(BuiltInMethod):
    """MOO-SVGD, which trains an ensemble without reference vectors. It takes `Method`'s arguments.

    Each network is matched to a vector by its recent losses, so that a preference can select it.

    Attributes:
        recent_losses: A running mean of each network's losses, shape (solutions, objectives).
    """

    network: Ensemble

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.recent_losses = torch.zeros_like(self.vectors)

    def named_state(self) -> State:
        """Add the running mean of the losses to the checkpoint."""
        return super().named_state() | {"recent_losses": self.recent_losses}

    def step(self, batch: Any, step: int) -> Tensor:
        """Follow the Stein gradient, and then match the networks to the vectors again."""
        assert isinstance(self.spec.method, MooSvgdSpec) and self.spec.method.bandwidth
        losses = self.losses(batch, self.vectors)
        settings = SvgdSettings.model_validate(self._recipe.method)
        jacobian = self.jacobian(losses)
        self.follow(
            compute_stein_gradient(losses.detach(), jacobian, self.spec.method.bandwidth, settings.repulsion), step
        )
        self.recent_losses.lerp_(losses.detach(), max(settings.least_weight, 1 / (step + 1)))
        self._match_vectors()
        return losses.detach().sum()

    def _match_vectors(self) -> None:
        """Assign the vectors to the networks, so that one that weights an objective most goes to the best at it."""
        best, worst = self.recent_losses.aminmax(dim=0)
        costs = ((self.recent_losses - best) / (worst - best)).nan_to_num(0, 0, 0) @ self.vectors.T
        _, assignment = linear_sum_assignment(costs.cpu().numpy())
        self.vectors.copy_(self.vectors[assignment])
        self.network.vectors.copy_(self.vectors)

"""Evens out gradients of very different sizes: between objectives, and between the vectors that batches train."""

from typing import Any

import torch
from torch import Tensor, nn

from gmooar.core.weights import get_trainable_weights
from gmooar.methods.strategy import StepContext
from gmooar.network.strategy_settings import BalancedSum, GradientNormalization
from gmooar.runtime.devices import eval_mode, seeded
from gmooar.schema.strategies import PerObjective


class GradientBalancer:
    """Tracks the norm of each objective's gradient. Divided by these, equal weights pull equally hard.

    Ranges would not do, as a front that has not opened has none. A norm is taken at the vector that neglects its
    objective. Where it is favoured, a penalty's gradient vanishes, and dividing by that would hold all solutions there.
    """

    def __init__(self, per_objective: PerObjective, context: StepContext) -> None:
        self._problem, self._network, self._steps = context.problem, context.network, context.steps
        self._corners = context.references.corners
        self._weights = get_trainable_weights(context.network)
        self._fallback = torch.tensor(per_objective.smallest_range, device=self._corners.device)
        self.norms = torch.zeros(len(self._corners), device=self._corners.device)

    def update(self, settings: BalancedSum, batch: Any, step: int) -> None:
        """Measures the norms on `batch`, if that is due: at step 0, at powers of two early on, and then regularly."""
        objectives, progress = len(self._corners), step / self._steps
        every = settings.steps_a_probe * objectives
        early = objectives <= step < every and step.bit_count() == 1
        if progress >= settings.until or not (early or step % every == 0):
            return
        measured = torch.stack([self._measure_norm(batch, corner, step) for corner in self._corners])
        # A batch may say nothing about an objective, and a penalty may start at its best.
        measured = torch.where(measured > 0, measured, torch.where(self.norms > 0, self.norms, self._fallback))
        if step == 0 or progress < settings.only_rises_until:
            self.norms.copy_(torch.maximum(self.norms, measured))
        else:
            self.norms.copy_(self.norms * (measured / self.norms) ** settings.weight)

    def _measure_norm(self, batch: Any, corner: Tensor, step: int) -> Tensor:
        elsewhere = (1 - corner) / (len(corner) - 1)
        with seeded(step, corner.device), eval_mode(self._network):
            loss = self._problem.compute_losses(self._network, elsewhere[None], batch)[0] @ corner
            gradients = self._problem.processes.gradients(loss, self._weights)
        return nn.utils.get_total_norm([each for each in gradients if each is not None]).nan_to_num(0, 0, 0)


class GradientNormalizer:
    """Divides a batch's gradient by the usual norm at its vector.

    Otherwise the steepest preference would set Adam's scale and drown the others. Dividing by the gradient's own norm
    would bias it against hard batches. The usual norm is a running geometric mean at each corner and at the centre,
    and its logarithm is linear in between.
    """

    def __init__(self, settings: GradientNormalization, context: StepContext) -> None:
        self._settings = settings
        self._weights = get_trainable_weights(context.network)
        self.usual_norms = torch.zeros(2, context.problem.objectives + 1, device=context.references.corners.device)
        """For each corner and the centre, a decaying sum of log norms, and below it one of their weights."""

    @torch.no_grad()
    def normalize(self, vector: Tensor) -> None:
        """Scales the weights' gradients in place. They must be those of a batch that trained `vector`."""
        settings, usual = self._settings, self.usual_norms
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).float().norm()
        least = vector.amin(dim=0, keepdim=True)
        shares = torch.cat([vector - least, len(vector) * least]) * (norm > 0)  # of the corners and the centre
        log_norm = norm.clamp(min=1e-30).log()
        usual.lerp_(torch.stack([log_norm, torch.ones_like(norm)])[:, None], settings.weight * shares)
        usual_logs = torch.where(usual[1] > 0, usual[0] / usual[1], log_norm)
        expected = torch.maximum((shares @ usual_logs).exp(), usual_logs.amax().exp() / settings.most_boost)
        torch._foreach_div_(gradients, torch.maximum(expected, norm / settings.longest))

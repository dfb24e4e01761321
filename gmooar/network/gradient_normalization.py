"""Evens out gradients of very different sizes: between objectives, and between the vectors that batches train."""

from typing import Any

import torch
from torch import Tensor, nn

from gmooar.core.weights import get_trainable_weights
from gmooar.methods.strategy import StepContext
from gmooar.network.strategy_settings import BalancedSum, GradientNormalization
from gmooar.runtime.devices import eval_mode, fork_seeded_rng
from gmooar.schema.strategies import PerObjective


class GradientBalancer:
    """A tracker of each objective's gradient norm. Divided by these norms, equally weighted objectives pull equally.

    Ranges would not do, as a front that has not yet spread out has none. Each norm is measured at the vector that gives
    its objective no weight. Where a penalty is favoured its gradient vanishes, and dividing by that would hold all
    solutions there.

    Args:
        per_objective: The objectives' scales. The smallest ranges stand in for norms that have only been 0.
        context: The run.

    Attributes:
        norms: The estimates, shape (objectives,).
    """

    def __init__(self, per_objective: PerObjective, context: StepContext) -> None:
        self._problem, self._network, self._steps = context.problem, context.network, context.steps
        self._corners = context.references.corners
        self._weights = get_trainable_weights(context.network)
        self._fallback = torch.tensor(per_objective.smallest_range, device=self._corners.device)
        self.norms = torch.zeros(len(self._corners), device=self._corners.device)

    def update(self, settings: BalancedSum, batch: Any, step: int) -> None:
        """Measure the norms if that is due: at step 0, at powers of two early on, and then at regular intervals.

        Args:
            settings: When to measure, and how much one measurement counts.
            batch: The batch to measure on.
            step: The present step.
        """
        objectives, progress = len(self._corners), step / self._steps
        interval = settings.steps_a_probe * objectives
        early = objectives <= step < interval and step.bit_count() == 1
        if progress >= settings.until or not (early or step % interval == 0):
            return
        measured = torch.stack([self._measure_norm(batch, corner, step) for corner in self._corners])
        # A batch may say nothing about an objective, and a penalty may start at its best.
        previous = torch.where(self.norms > 0, self.norms, self._fallback)
        measured = torch.where(measured > 0, measured, previous)
        if step == 0 or progress < settings.only_rises_until:
            self.norms.copy_(torch.maximum(self.norms, measured))
        else:
            self.norms.copy_(self.norms * (measured / self.norms) ** settings.weight)

    def _measure_norm(self, batch: Any, corner: Tensor, step: int) -> Tensor:
        """Return the gradient norm of the objective of `corner`, at the vector that weights the others equally."""
        elsewhere = (1 - corner) / (len(corner) - 1)
        with fork_seeded_rng(step, corner.device), eval_mode(self._network):
            loss = self._problem.compute_losses(self._network, elsewhere[None], batch)[0] @ corner
            gradients = self._problem.processes.compute_gradients(loss, self._weights)
        return nn.utils.get_total_norm([each for each in gradients if each is not None]).nan_to_num(0, 0, 0)


class GradientNormalizer:
    """A rescaling of each batch's gradient by the usual gradient norm at the vector that the batch trains.

    Otherwise the steepest preference would set Adam's scale and drown the others. Dividing by the gradient's own norm
    would bias it against hard batches. The usual norm is a running geometric mean at each corner and at the centre,
    and its logarithm is linear in between.

    Args:
        settings: The weight of the running means, and the limits on the rescaling.
        context: The run.

    Attributes:
        usual_norms: Shape (2, objectives + 1), with a column for each corner and the centre. The first row holds
            decaying sums of log norms, and the second the sums of their weights.
    """

    def __init__(self, settings: GradientNormalization, context: StepContext) -> None:
        self._settings = settings
        self._weights = get_trainable_weights(context.network)
        self.usual_norms = torch.zeros(2, context.problem.objectives + 1, device=context.references.corners.device)

    @torch.no_grad()
    def normalize(self, vector: Tensor) -> None:
        """Scale the weights' gradients in place. They must be those of a batch that trained `vector`."""
        settings, usual = self._settings, self.usual_norms
        gradients = [weight.grad for weight in self._weights if weight.grad is not None]
        norm = torch.stack(torch._foreach_norm(gradients)).float().norm()
        least = vector.amin(dim=0, keepdim=True)
        # The vector as a mixture of the corners and the centre. A zero gradient updates none of them.
        shares = torch.cat([vector - least, len(vector) * least]) * (norm > 0)
        log_norm = norm.clamp(min=1e-30).log()
        usual.lerp_(torch.stack([log_norm, torch.ones_like(norm)])[:, None], settings.weight * shares)
        usual_logs = torch.where(usual[1] > 0, usual[0] / usual[1], log_norm)
        expected = torch.maximum((shares @ usual_logs).exp(), usual_logs.amax().exp() / settings.most_boost)
        torch._foreach_div_(gradients, torch.maximum(expected, norm / settings.longest))

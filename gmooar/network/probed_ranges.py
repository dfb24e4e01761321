"""Estimates the objectives' ranges where a step trains too few vectors to show them."""

from typing import Any

import torch

from gmooar.core.method import State
from gmooar.core.weights import copy_modules, get_trainable_weights
from gmooar.methods.probing import Prober
from gmooar.methods.ranges import build_normalizer
from gmooar.methods.strategy import StepContext
from gmooar.network.strategy_settings import ProbedRanges, Scouting
from gmooar.schema.strategies import PerObjective


class RangeProber:
    """An estimator of the objectives' ranges, which measures the losses at the corners now and then.

    Args:
        settings: When to measure, and how much one measurement counts.
        per_objective: The objectives' scales, with the smallest range of each.
        context: The run.

    Attributes:
        normalizer: The normalizer that holds the estimates.
    """

    def __init__(self, settings: ProbedRanges, per_objective: PerObjective, context: StepContext) -> None:
        assert context.spec.training.learning_rate
        self._settings, self._learning_rate = settings, context.spec.training.learning_rate
        self._problem, self._network, self._steps = context.problem, context.network, context.steps
        self._corners = context.references.corners
        self._prober = Prober(context.problem, context.network, context.references)
        device = self._corners.device
        self.normalizer = build_normalizer(per_objective, device)
        self._smallest_range = torch.tensor(per_objective.smallest_range, device=device)
        self._untrained_losses = torch.zeros(len(self._corners), device=device)
        self._scouted_range = torch.zeros(len(self._corners), device=device)

    def update(self, batch: Any, step: int) -> None:
        """Measure the ranges on `batch`, if that is due at `step`."""
        settings = self._settings
        if step == 0 and settings.scouting:
            self._scout(batch, settings.scouting)
        interval = settings.steps_a_probe * len(self._corners)
        if settings.fewest_probes:
            interval = min(interval, max(self._steps // settings.fewest_probes, 1))
        if step / self._steps < settings.until and step % interval == 0:
            self._measure(batch, step)

    def _scout(self, batch: Any, scouting: Scouting) -> None:
        """Train a copy of the network briefly on each objective alone, and record how far apart the copies' losses end.

        A penalty that starts at its best shows no range. Normalized by that, it would hold every solution there.
        """
        affordable_steps = int(scouting.most_of_run * self._steps) // len(self._corners)
        problem, final_losses = self._problem, []
        for corner in self._corners[:, None]:
            scout = copy_modules(self._network)
            weights = get_trainable_weights(scout)
            optimizer = torch.optim.Adam(weights, self._learning_rate, fused=True)
            for _ in range(min(scouting.steps, max(affordable_steps, 1))):
                problem.processes.backward((problem.compute_losses(scout, corner, batch) * corner).sum(), weights)
                optimizer.step()
            with torch.no_grad():
                final_losses.append(problem.compute_losses(scout, corner, batch)[0])
        best, worst = torch.stack(final_losses).aminmax(dim=0)
        self._scouted_range.copy_((worst - best).nan_to_num(0, 0, 0))

    @torch.no_grad()
    def _measure(self, batch: Any, step: int) -> None:
        settings, normalizer = self._settings, self.normalizer
        losses = self._prober.compute_losses(batch, self._corners, step)
        if step == 0:
            self._untrained_losses.copy_(losses[0])
        normalizer.observe(losses, weight=settings.weight if step else 1)
        # Where objectives barely conflict, their scale is how far they have fallen.
        fallen = (self._untrained_losses - normalizer.ideal).abs()
        if settings.scouting and step < settings.scouting.counts_until * self._steps:
            fallen = torch.maximum(fallen, self._scouted_range)
        normalizer.smallest_range.copy_(torch.maximum(settings.range_of_progress * fallen, self._smallest_range))

    def named_state(self) -> State:
        """Return the state that a checkpoint must hold, by name."""
        return {
            "normalizer": self.normalizer,
            "untrained_losses": self._untrained_losses,
            "scouted_range": self._scouted_range,
        }

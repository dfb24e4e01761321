"""GMOOAR's step strategy for a user's function."""

from collections.abc import Callable
from typing import Any

import moocore
import numpy as np
import torch
from torch import Tensor

from gmooar.function.experts import Experts
from gmooar.function.problem import FunctionProblem
from gmooar.function.strategy_settings import ExpertsSettings, VolumeReseeding
from gmooar.methods.ranges import update_running_ranges
from gmooar.methods.reseeding import reseed_by_crowding
from gmooar.methods.scalarizing import compute_rays, scalarize
from gmooar.methods.strategy import StepContext, StepStrategy
from gmooar.schema.results import Rays


class ExpertsStrategy(StepStrategy):
    """Trains every expert on every vector. The best expert answers a vector, and the least useful ones restart.

    Solutions that bunch early would shrink the ranges and hide the true ideal point, and so never draw apart. So the
    ranges are first held wide, and the rays start from far beyond the ideal point.
    """

    Settings = ExpertsSettings
    settings: ExpertsSettings
    problem: FunctionProblem
    network: Experts
    shares_pass = True
    _winners: Tensor
    """The expert that answered each vector of this step."""

    def __init__(self, settings: ExpertsSettings, context: StepContext) -> None:
        super().__init__(settings, context)
        self.normalizer = self.network.normalizer  # the network keeps it, since a trained model ranks experts by it
        self._smallest_range = torch.tensor(settings.per_objective.smallest_range, device=self.device)
        self._restart_steps = {round(share * self.steps) for share in settings.restarts}

    def moves_vectors(self, step: int) -> bool:
        return True

    def draw_vectors(self, batch: Any, step: int) -> Tensor:
        fresh = self.references.draw_random(self.settings.random_vectors)
        return torch.cat([self.references.vectors, self.references.corners, fresh])

    def compute_loss(self, batch: Any, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        progress, ranges = step / self.steps, self.settings.ranges
        annealed = min(max(progress - ranges.wide_until, 0) / (ranges.until - ranges.wide_until), 1)
        losses = self.problem.compute_expert_losses(self.network, vectors)
        best = self.network.best(vectors, losses)
        self._winners = best[1]
        update_running_ranges(self.normalizer, ranges, losses[best], step, self.steps)
        if progress < ranges.until:
            self.normalizer.smallest_range.copy_(self._smallest_range * ranges.narrowing**annealed)

        points = self.normalizer(losses)
        weights = self.compute_weights(vectors).repeat_interleave(self.network.rows_a_vector, dim=0)
        shifted = points.flatten(0, 1) + 1 - annealed
        values = scalarize(self.settings.scalarizer, shifted, weights, progress).view(len(vectors), -1)
        # The best counts twice, or it would be dragged off the piece that it alone has.
        return values.mean() + values[best].mean(), points[best]

    def end_step(self, batch: Any, step: int) -> None:
        def compute_points(vectors: Tensor) -> Tensor:
            return self.normalizer(self.problem.compute_losses(self.network, vectors, batch))

        reseeding = self.settings.reseeding
        if self.references.are_free(step) and reseeding.is_due(step, self.steps):
            if isinstance(reseeding, VolumeReseeding):
                self._reseed_by_volume(reseeding, compute_points)
            else:
                reseed_by_crowding(self.references, reseeding, compute_points)
        if step in self._restart_steps:  # before the ideal point is known, all experts may slide to one end
            wins = torch.bincount(self._winners, minlength=self.network.rows_a_vector)
            self.network.restart(wins.argsort(stable=True)[: len(wins) // 2], self.references.generator)

    @torch.no_grad()
    def _reseed_by_volume(self, settings: VolumeReseeding, compute_points: Callable[[Tensor], Tensor]) -> None:
        references = self.references
        candidates = torch.cat([references.corners, references.draw_random(settings.candidates)])
        vectors = torch.cat([references.vectors, references.shrink_to_region(candidates)])
        points = compute_points(vectors)
        kept = choose_by_volume(points, len(references.vectors), self.get_reference_point(), settings.swaps)
        references.place(vectors[kept])

    def get_reference_point(self) -> Tensor:
        return self.references.normalize_reference_point(self.normalizer, self.settings.ranges.growing_reference)

    def compute_rays(self, weights: Tensor) -> Rays:
        return compute_rays(self.settings.scalarizer, weights, self.normalizer)


def choose_by_volume(points: Tensor, solutions: int, reference: Tensor, swaps: int) -> list[int]:
    """Swaps solutions for candidates that add more hypervolume, which lets a vector cross a gap in the front.

    Args:
        points: Normalized losses: first the solutions', and then the candidates'.
        solutions: How many of them are solutions.
        reference: The hypervolume's reference point.
        swaps: So many times, the candidate that adds the most joins, and whichever point then adds the least leaves.

    Returns:
        The rows of `points` to keep, one for each solution.
    """
    values, corner = points.cpu().double().numpy(), reference.cpu().double().numpy()
    kept = list(range(solutions))

    def measure_volume(rows: list[int]) -> float:
        return moocore.hypervolume(values[rows], ref=corner)

    for _ in range(swaps):
        joining = solutions + int(np.argmax([measure_volume([*kept, row]) for row in range(solutions, len(values))]))
        swapped = [[*kept[:place], joining, *kept[place + 1 :]] for place in range(solutions)]
        kept = max([kept, *swapped], key=measure_volume)
    return kept

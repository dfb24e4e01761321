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
    """A strategy that trains every expert on every vector. The best expert answers, and the least useful ones restart.

    Solutions that bunch early would shrink the ranges and hide the true ideal point, and so never draw apart. So the
    ranges are first held wide, and the rays start from far beyond the ideal point.

    Args:
        settings: The strategy's settings.
        context: The run.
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
        """Return True: the reference vectors move in every step."""
        return True

    def draw_vectors(self, batch: Any, step: int) -> Tensor:
        """Return the reference vectors, then the corners, then some fresh random vectors."""
        fresh = self.references.draw_random(self.settings.random_vectors)
        return torch.cat([self.references.vectors, self.references.corners, fresh])

    def compute_loss(self, batch: Any, vectors: Tensor, step: int) -> tuple[Tensor, Tensor]:
        """Update the ranges, and return the experts' mean Tchebycheff value with the best experts' points."""
        progress, ranges = step / self.steps, self.settings.ranges
        annealed = min(max(progress - ranges.wide_until, 0) / (ranges.until - ranges.wide_until), 1)
        losses = self.problem.compute_expert_losses(self.network, vectors)
        best = self.network.select_best(vectors, losses)
        self._winners = best[1]
        update_running_ranges(self.normalizer, ranges, losses[best], step, self.steps)
        if progress < ranges.until:
            self.normalizer.smallest_range.copy_(self._smallest_range * ranges.narrowing**annealed)

        points = self.normalizer(losses)
        weights = self.compute_weights(vectors).repeat_interleave(self.network.expert_count, dim=0)
        shifted = points.flatten(0, 1) + 1 - annealed
        values = scalarize(self.settings.scalarizer, shifted, weights, progress).view(len(vectors), -1)
        # The best expert counts again by itself, or it would be dragged off a piece of the front that it alone has.
        return values.mean() + values[best].mean(), points[best]

    def end_step(self, batch: Any, step: int) -> None:
        """Reseed the reference vectors, and restart the half of the experts that won least, when each is due."""

        def compute_points(vectors: Tensor) -> Tensor:
            return self.normalizer(self.problem.compute_losses(self.network, vectors, batch))

        reseeding = self.settings.reseeding
        if self.references.can_move(step) and reseeding.is_due(step, self.steps):
            if isinstance(reseeding, VolumeReseeding):
                self._reseed_by_volume(reseeding, compute_points)
            else:
                reseed_by_crowding(self.references, reseeding, compute_points)
        if step in self._restart_steps:  # before the ideal point is known, all experts may slide to one end
            wins = torch.bincount(self._winners, minlength=self.network.expert_count)
            least_useful = wins.argsort(stable=True)[: len(wins) // 2]
            self.network.restart(least_useful, self.references.generator)

    @torch.no_grad()
    def _reseed_by_volume(self, settings: VolumeReseeding, compute_points: Callable[[Tensor], Tensor]) -> None:
        references = self.references
        candidates = torch.cat([references.corners, references.draw_random(settings.candidates)])
        vectors = torch.cat([references.vectors, references.shrink_to_region(candidates)])
        points = compute_points(vectors)
        kept = choose_by_volume(points, len(references.vectors), self.get_reference_point(), settings.swaps)
        references.place(vectors[kept])

    def get_reference_point(self) -> Tensor:
        """Return the hypervolume's reference point, normalized by the running ranges."""
        return self.references.normalize_reference_point(self.normalizer, self.settings.ranges.growing_reference)

    def compute_rays(self, weights: Tensor) -> Rays:
        """Compute the rays of the Tchebycheff scalarizer."""
        return compute_rays(self.settings.scalarizer, weights, self.normalizer)


def choose_by_volume(points: Tensor, solutions: int, reference: Tensor, swaps: int) -> list[int]:
    """Swap solutions for candidates that add more hypervolume, which lets a vector cross a gap in the front.

    Args:
        points: Normalized losses, shape (solutions + candidates, objectives), with the solutions first.
        solutions: How many of them are solutions.
        reference: The hypervolume's reference point, shape (objectives,).
        swaps: The number of rounds. In each, the candidate that adds the most joins, and whichever point then adds the
            least leaves.

    Returns:
        The rows of `points` to keep, one for each solution.
    """
    values, corner = points.cpu().double().numpy(), reference.cpu().double().numpy()
    kept = list(range(solutions))

    def measure_volume(rows: list[int]) -> float:
        return moocore.hypervolume(values[rows], ref=corner)

    for _ in range(swaps):
        volumes = [measure_volume([*kept, candidate]) for candidate in range(solutions, len(values))]
        joining = solutions + int(np.argmax(volumes))
        alternatives = [[*kept[:index], joining, *kept[index + 1 :]] for index in range(solutions)]
        kept = max([kept, *alternatives], key=measure_volume)
    return kept

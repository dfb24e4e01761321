"""How losses of any scale are brought to about [0, 1]."""

from typing import TYPE_CHECKING, Any, Literal

import torch
from torch import Tensor, nn

from gmooar.core.weights import copied
from gmooar.methods.probing import probed_singly
from gmooar.pareto.normalizer import Normaliser
from gmooar.schema.base import Spec

if TYPE_CHECKING:
    from gmooar.methods.gmooar import Gmooar


class _Unchanged(nn.Identity):
    ideal, range = 0.0, 1.0


class Normalisation(Spec):
    def normaliser(self, run: "Gmooar") -> Any:
        """The module that maps losses, with their `ideal` and `range`."""
        return _Unchanged()

    def prepare(self, run: "Gmooar", batch: Any, step: int) -> None:
        """Before a step."""

    def observe(self, run: "Gmooar", losses: Tensor, step: int) -> None:
        """Is shown the losses that a step trains on."""

    def compare(self, run: "Gmooar", losses: Tensor) -> None:
        """Is shown the learned vectors' losses on the same rows, if those have a pass of their own."""

    def reference(self, run: "Gmooar") -> Tensor:
        return run.reference_point

    def for_training(self, points: Tensor, progress: float) -> Tensor:
        return points


class NoNormalisation(Normalisation):
    kind: Literal["none"]


class _Estimated(Normalisation):
    until: float
    growing_reference: float
    """Stands in for a reference point that is still growing, which would favour the ends."""

    def normaliser(self, run: "Gmooar") -> Any:
        return Normaliser(run.parts.per_objective.smallest_range, run.parts.per_objective.ideal_is_zero)

    def reference(self, run: "Gmooar") -> Tensor:
        if run.spec.reference_point is None:
            return torch.full_like(run.reference_point, self.growing_reference)
        return run.normaliser(run.reference_point)


class _FromTraining(_Estimated):
    least_weight: float

    def observe(self, run: "Gmooar", losses: Tensor, step: int) -> None:
        if step / run.steps < self.until:
            run.normaliser.observe(losses, weight=max(self.least_weight, 1 / (step + 1)))


class Running(_FromTraining):
    """By a running best and worst of the losses that it trains on."""

    kind: Literal["running"]


class Annealed(_FromTraining):
    """The same for experts, whose network keeps the normaliser, since it ranks them.

    Solutions that bunch early would shrink the range and hide the true ideal point, and so never draw apart. So the
    range is first held wide, and the rays start from far beyond the ideal.
    """

    kind: Literal["annealed"]
    wide_until: float
    narrowing: float

    def normaliser(self, run: "Gmooar") -> Any:
        return run.network.normaliser

    def _settled(self, progress: float) -> float:
        return min(max(progress - self.wide_until, 0) / (self.until - self.wide_until), 1)

    def observe(self, run: "Gmooar", losses: Tensor, step: int) -> None:
        super().observe(run, losses, step)
        if (progress := step / run.steps) < self.until:
            run.normaliser.smallest_range.copy_(run.smallest_range * self.narrowing ** self._settled(progress))

    def for_training(self, points: Tensor, progress: float) -> Tensor:
        return points + 1 - self._settled(progress)


class AmongVectors(Normalisation):
    """By the best and worst of the learned vectors at each move, where rows differ far more than solutions do."""

    kind: Literal["among_vectors"]
    reference_at: float

    def normaliser(self, run: "Gmooar") -> Any:
        return Normaliser(run.parts.per_objective.smallest_range, run.parts.per_objective.ideal_is_zero)

    def compare(self, run: "Gmooar", losses: Tensor) -> None:
        run.normaliser.observe(losses, weight=1)

    def reference(self, run: "Gmooar") -> Tensor:
        return torch.full_like(run.reference_point, self.reference_at)


class Scouting(Spec):
    steps: int
    most_of_run: float
    counts_until: float


class Probed(_Estimated):
    """By the corners' losses, measured now and then, where a step trains too few vectors to tell."""

    kind: Literal["probed"]
    weight: float
    steps_a_probe: int
    fewest_probes: int | None = None
    """With stale ranges, a short run's solutions would lie beyond the reference point, and no vector would move."""
    range_of_progress: float
    scouting: Scouting | None = None

    def normaliser(self, run: "Gmooar") -> Any:
        normaliser = super().normaliser(run)
        for name in ("untrained", "scouted_range"):
            normaliser.register_buffer(name, torch.zeros(run.problem.objectives))
        return normaliser

    def prepare(self, run: "Gmooar", batch: Any, step: int) -> None:
        if step == 0 and self.scouting:
            self._scout(run, batch, self.scouting)
        every = self.steps_a_probe * run.problem.objectives
        if self.fewest_probes:
            every = min(every, max(run.steps // self.fewest_probes, 1))
        if step / run.steps < self.until and step % every == 0:
            self._measure(run, batch, step)

    def _scout(self, run: "Gmooar", batch: Any, scouting: Scouting) -> None:
        """How far apart each objective's values are when a copy of the network follows one objective alone.

        A penalty that starts at its best shows no range. Normalised by that, it would hold every solution there.
        """
        affordable = int(scouting.most_of_run * run.steps) // run.problem.objectives
        ends = []
        for corner in run.learned.corners[:, None]:
            scout = copied(run.network)
            weights = [weight for weight in scout.parameters() if weight.requires_grad]
            optimiser = torch.optim.Adam(weights, run.learning_rate, fused=True)
            for _ in range(min(scouting.steps, max(affordable, 1))):
                run.problem.processes.backward(
                    (run.problem.compute_losses(scout, corner, batch) * corner).sum(), weights
                )
                optimiser.step()
            with torch.no_grad():
                ends.append(run.problem.compute_losses(scout, corner, batch)[0])
        best, worst = torch.stack(ends).aminmax(dim=0)
        run.normaliser.scouted_range.copy_((worst - best).nan_to_num(0, 0, 0))

    @torch.no_grad()
    def _measure(self, run: "Gmooar", batch: Any, step: int) -> None:
        """Where objectives barely conflict, their scale is how far they have fallen."""
        normaliser, losses = run.normaliser, probed_singly(run, batch, run.learned.corners, step)
        if step == 0:
            normaliser.untrained.copy_(losses[0])
        normaliser.observe(losses, weight=self.weight if step else 1)
        moved = (normaliser.untrained - normaliser.ideal).abs()
        if self.scouting and step < self.scouting.counts_until * run.steps:
            moved = torch.maximum(moved, normaliser.scouted_range)
        normaliser.smallest_range.copy_(torch.maximum(self.range_of_progress * moved, run.smallest_range))

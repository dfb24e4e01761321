"""The loss that the weights step down."""

from typing import TYPE_CHECKING, Any, Literal, NamedTuple

import torch
from torch import Tensor

from gmooar.core.problem import PathSearch
from gmooar.function.experts import Experts
from gmooar.schema.base import Spec
from gmooar.tabular.postprocessing.multipliers import Multipliers

if TYPE_CHECKING:
    from gmooar.methods.gmooar import Gmooar


class Pass(NamedTuple):
    loss: Tensor
    points: Tensor | None = None
    """Each vector's normalised losses, if the pass took them."""
    experts: Tensor | None = None
    """Which one answered each vector."""


class Scalarised(Spec):
    kind: Literal["scalarised"]

    def of(self, run: "Gmooar", batch: Any, vectors: Tensor, step: int) -> Pass:
        parts = run.parts
        losses = parts.sampler.losses(run, batch, vectors)
        parts.normalisation.observe(run, losses, step)
        points = run.normaliser(losses)
        values = parts.scalariser.values(run, points, vectors.detach() + run.weight_floor, step / run.steps)
        return Pass(parts.scalariser.total(values), points)

    def after_step(self, run: "Gmooar", experts: Tensor | None, step: int) -> None:
        pass


class BestExpert(Spec):
    """Every expert trains on every vector, and the best one answers."""

    kind: Literal["best_expert"]
    restarts: list[float]

    def of(self, run: "Gmooar", batch: Any, vectors: Tensor, step: int) -> Pass:
        assert isinstance(run.network, Experts)
        parts, progress = run.parts, step / run.steps
        losses = run.problem.expert_losses_at(run.network, vectors)
        best = run.network.best(vectors, losses)
        parts.normalisation.observe(run, losses[best], step)
        points = run.normaliser(losses)
        weights = (vectors.detach() + run.weight_floor).repeat_interleave(run.network.rows_a_vector, dim=0)
        shifted = parts.normalisation.for_training(points.flatten(0, 1), progress)
        values = parts.scalariser.values(run, shifted, weights, progress).view(len(vectors), -1)
        # The best counts twice, or it would be dragged off the piece that it alone has.
        return Pass(values.mean() + values[best].mean(), points[best], best[1])

    def after_step(self, run: "Gmooar", experts: Tensor | None, step: int) -> None:
        """Before the ideal point is known, all may slide to one end. Those that start anew go elsewhere."""
        if step in {round(share * run.steps) for share in self.restarts}:
            assert isinstance(run.network, Experts) and experts is not None
            wins = torch.bincount(experts, minlength=run.network.rows_a_vector)
            run.network.restart(wins.argsort(stable=True)[: len(wins) // 2], run.learned.generator)


class OnPath(Spec):
    """The weights learn what no vector changes. Each vector's multipliers are then solved for, and not stepped to."""

    kind: Literal["on_path"]
    searches: int
    rows: tuple[int, int]
    """Searched on during the run, and at its end. So are `levels`."""
    levels: tuple[int, int]
    errors_past: float
    most_past: float
    curve: Literal["plotted", "objectives"]
    """Which one the vectors are to cover."""

    def of(self, run: "Gmooar", batch: Any, vectors: Tensor, step: int) -> Pass:
        return Pass(run.problem.plain_loss(run.network.base_model, batch))

    def after_step(self, run: "Gmooar", experts: Tensor | None, step: int) -> None:
        if step + 1 in {round(run.steps * turn / self.searches) for turn in range(1, self.searches + 1)}:
            network, last = run.scored_network, step + 1 == run.steps
            assert isinstance(network, Multipliers)
            past = self.errors_past, self.most_past
            search = PathSearch(self.rows[last], self.rows[1], self.levels[last], *past, len(network.path), self.curve)
            path, curve = run.problem.multiplier_path(network.base_model, search)
            network.path.copy_(path)
            network.curve.copy_(curve)
            run.parts.normalisation.observe(run, network.curve, step)

"""Which vectors a batch trains, and when and on what the learned ones move."""

from abc import abstractmethod
from typing import TYPE_CHECKING, Any, ClassVar, Literal

import torch
from torch import Tensor

from gmooar.methods.probing import probed, probed_singly
from gmooar.pareto.uniformity import evenly_along
from gmooar.schema.base import Spec
from gmooar.schema.methods import GmooarUSpec
from gmooar.tabular.postprocessing.multipliers import Multipliers

if TYPE_CHECKING:
    from gmooar.methods.gmooar import Gmooar

_LINE_POINTS = 193
_LEAST_CHANCE = 1e-9
_GOLDEN_RATIO = (1 + 5**0.5) / 2


class Sampler(Spec):
    shares_pass: ClassVar[bool] = False
    """Whether the learned vectors lead its draw when they move, so that one pass serves both levels."""
    one_level_a_batch: ClassVar[bool] = False

    @abstractmethod
    def draw(self, run: "Gmooar", batch: Any, step: int) -> Tensor: ...

    @abstractmethod
    def moves_vectors(self, run: "Gmooar", step: int) -> bool: ...

    def losses(self, run: "Gmooar", batch: Any, vectors: Tensor) -> Tensor:
        return run.losses(batch, vectors)

    def coverage_gradient(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        """From a pass of its own."""
        return run.learned.gradient(run.coverage(run.normaliser(probed(run, batch, run.vectors)), step))

    def finish(self, run: "Gmooar") -> None:
        """After the last step, if the vectors are free."""


class Learned(Sampler):
    """As the paper prints it: every learned vector on every batch, and no other."""

    shares_pass = True
    kind: Literal["learned"]

    def draw(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        return run.vectors

    def moves_vectors(self, run: "Gmooar", step: int) -> bool:
        return True


class AlongCurve(Sampler):
    """Where the conditioner knows its whole curve, the vectors need no batch, and so meet none of its noise."""

    kind: Literal["along_curve"]
    learned_every: int

    def draw(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        return run.vectors.detach()

    def moves_vectors(self, run: "Gmooar", step: int) -> bool:
        return step % self.learned_every == 0

    def coverage_gradient(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        if (places := self._even_places(run)) is not None:
            return run.vectors.detach() - places
        return run.learned.gradient(run.coverage(self._points(run, run.vectors), step))

    def finish(self, run: "Gmooar") -> None:
        """The last step's curve is the most exact, and no step is left to follow it."""
        if (places := self._even_places(run)) is not None:
            run.learned.place(places)

    def _points(self, run: "Gmooar", vectors: Tensor) -> Tensor:
        network = run.scored_network
        assert isinstance(network, Multipliers)
        return run.normaliser(network.between_knots(network.curve, vectors))

    def _even_places(self, run: "Gmooar") -> Tensor | None:
        """Each vector's, if uniformity is the aim. Repulsion would take thousands of steps to find them."""
        if not isinstance(run.options, GmooarUSpec) or run.options.bandwidth is not None:
            return None
        ends = run.learned.gathered(run.learned.corners)
        line = ends[0].lerp(ends[1], torch.linspace(0, 1, _LINE_POINTS, device=run.device)[:, None])
        places = evenly_along(line, self._points(run, line), len(run.vectors))
        return places[run.vectors[:, 1].argsort(stable=True).argsort()]


class RoundRobin(Sampler):
    """Random vectors for the first epoch. Then n batches each train one vector, and the next moves them all."""

    one_level_a_batch = True
    kind: Literal["round_robin"]
    longest_random_start: float
    """So that a short run still gets to move its vectors."""

    def _turn(self, run: "Gmooar", step: int) -> int | None:
        epoch = run.problem.count_batches(run.spec.training.batch_size)
        if step < min(epoch or run.steps, self.longest_random_start * run.steps):
            return None
        return step % (len(run.vectors) + run.learned.are_free(step / run.steps))

    def draw(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        turn = self._turn(run, step)
        return run.learned.random(1) if turn is None else run.vectors.detach()[turn, None]

    def moves_vectors(self, run: "Gmooar", step: int) -> bool:
        return self._turn(run, step) == len(run.vectors)


class _Periodic(Sampler):
    random_vectors: int
    """Fresh ones in each step, beside the corners."""
    learned_every: int

    def moves_vectors(self, run: "Gmooar", step: int) -> bool:
        return step % self.learned_every == 0


class Joint(_Periodic):
    """Many vectors on the same rows, which only a small network can afford."""

    shares_pass = True
    kind: Literal["joint"]

    def draw(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        learned = [run.vectors] if self.moves_vectors(run, step) else []
        return torch.cat([*learned, run.learned.corners, run.learned.random(self.random_vectors)])


class PerRow(_Periodic):
    """Each row has its own vector, at the cost of one plain pass. Now and then, all vectors see a few rows and move."""

    kind: Literal["per_row"]
    probe_divisor: int

    def draw(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        pool = torch.cat([run.vectors.detach(), run.learned.corners, run.learned.random(self.random_vectors)])
        return run.learned.picked(pool, len(batch.inputs))

    def losses(self, run: "Gmooar", batch: Any, vectors: Tensor) -> Tensor:
        return run.problem.row_losses_at(run.network, vectors, batch)

    def coverage_gradient(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        few = batch.take(slice(max(len(batch.inputs) // self.probe_divisor, 2)))
        return super().coverage_gradient(run, few, step)


class _Sparing(Sampler):
    """For a network that is costly to run: the vectors move a few times, each in a pass of its own."""

    moves: tuple[int, int]
    """The fewest and the most in a run."""
    steps_a_moved_vector: int
    first_move: float
    moves_over: float

    def moves_vectors(self, run: "Gmooar", step: int) -> bool:
        moves = min(max(run.steps // (self.steps_a_moved_vector * len(run.vectors)), self.moves[0]), self.moves[1])
        return any(step == round(run.steps * (self.first_move + self.moves_over * k / moves)) for k in range(moves))

    def coverage_gradient(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        """By the chain rule, in two passes, so that only one vector's activations are held at a time."""
        with torch.no_grad():
            losses = probed_singly(run, batch, run.vectors, step)
        run.parts.normalisation.compare(run, losses)
        (by_losses,) = torch.autograd.grad(run.coverage(run.normaliser(losses.requires_grad_()), step), losses)
        gradients = [
            run.learned.gradient(probed_singly(run, batch, run.vectors[k, None], step)[0] @ by_losses[k])
            for k in range(len(by_losses))
        ]
        return torch.stack(gradients).sum(dim=0)


class PerBatch(_Sparing):
    """A batch trains one vector, for losses that need not be means over rows."""

    kind: Literal["per_batch"]
    random_vectors: int
    corner_repeats: int = 0
    """How many times each corner is among those picked from."""
    corner_share: float = 0
    """Of the batches, those that train a corner in turn."""

    def draw(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        # Steps of the golden ratio leave no corner out for long, and fall into no rhythm with the batches.
        if (turn := run.batches_seen(step) * _GOLDEN_RATIO % 1) < self.corner_share:
            return run.learned.corners[int(turn / self.corner_share * run.problem.objectives), None]
        corners = [run.learned.corners] * self.corner_repeats
        pool = torch.cat([run.vectors.detach(), run.learned.random(self.random_vectors), *corners])
        return run.learned.picked(pool, 1)


class PerText(_Sparing):
    """Each row has its own vector, a learned one or a corner, and counts for the objectives that its batch says.

    A row gets a vector as often as it can teach that solution: by the vector's weight on the row's objectives, and
    by its weight away from those that the untrained model is the best at.
    """

    kind: Literal["per_text"]
    corner_repeats: int

    def _pool(self, run: "Gmooar") -> Tensor:
        return torch.cat([run.vectors.detach(), *[run.learned.corners] * self.corner_repeats])

    def _chances(self, run: "Gmooar", batch: Any, vectors: Tensor) -> Tensor:
        """Shape (rows, vectors), at no particular scale."""
        learns = vectors @ (~run.normaliser.reaches_zero).to(vectors)
        return (batch.counts > 0).to(vectors) @ (vectors + run.weight_floor).T * learns + _LEAST_CHANCE

    def draw(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        pool = self._pool(run)
        return pool[torch.multinomial(self._chances(run, batch, pool), 1, generator=run.learned.generator)[:, 0]]

    def losses(self, run: "Gmooar", batch: Any, vectors: Tensor) -> Tensor:
        """Divided by how much likelier each row's vector was than by chance, which keeps their mean unbiased."""
        likelier = self._chances(run, batch, vectors).diagonal() / self._chances(run, batch, self._pool(run)).mean(1)
        return run.problem.row_losses_at(run.network, vectors, batch) / likelier[:, None]

    def coverage_gradient(self, run: "Gmooar", batch: Any, step: int) -> Tensor:
        return super().coverage_gradient(run, batch.one_of_each(), step)

"""The settings of GMOOAR's step strategies, which a recipe stores as its `method`.

A strategy that only one kind of problem uses has its settings in that kind's package. Times are shares of the run.
"""

from typing import Annotated, Literal

from pydantic import Field

from gmooar.schema.base import Spec


class VectorSettings(Spec):
    """How the reference vectors learn."""

    betas: tuple[float, float]
    """The betas of their Adam optimizer."""
    still_until: float
    """When the vectors start to move."""
    short_reach_from: float
    """When the Riesz energy's exponent rises by one."""


class PerObjective(Spec):
    """The numbers that differ between objectives, in the objectives' order."""

    weight_floor: list[float]
    """Added to the objective's weight in the loss."""
    smallest_range: list[float]
    """Differences below this are noise, which normalization must not blow up."""
    ideal_is_zero: list[bool]


class WeightedSum(Spec):
    """Scalarizes normalized losses by `pareto.scalarization.weighted_sum`."""

    kind: Literal["weighted_sum"] = "weighted_sum"


class Tchebycheff(Spec):
    """Scalarizes normalized losses by `pareto.scalarization.smooth_tchebycheff`."""

    kind: Literal["tchebycheff"] = "tchebycheff"
    smoothing: float
    smoothing_decay: float
    """The factor by which `smoothing` falls over the run."""
    utopia: float
    augmentation: float
    objectives_at_full_weight: int
    """With more objectives, weights shrink and would drown in the smoothing, so they are scaled up."""


Scalarizer = Annotated[WeightedSum | Tchebycheff, Field(discriminator="kind")]


class RunningRanges(Spec):
    """Normalizes each objective by a running best and worst of the training losses."""

    until: float
    """When the estimates freeze."""
    least_weight: float
    """The least weight of one step's losses in the estimates."""
    growing_reference: float
    """The normalized stand-in for a reference point that is still growing, which would favour the ends."""


class Reseeding(Spec):
    """When stuck reference vectors are replaced, and among how many random candidates."""

    during: tuple[float, float]
    every: int
    """The interval in steps."""
    most_times: int | None = None
    """If given, a long run reseeds more rarely than `every`."""
    candidates: int

    def is_due(self, step: int, steps: int) -> bool:
        """Say whether to reseed after `step`, in a run of `steps` steps."""
        every = max(steps // self.most_times, self.every) if self.most_times else self.every
        return self.during[0] < step / steps < self.during[1] and step % every == 0


class CrowdingReseeding(Reseeding):
    """Moves a vector whose solution is dominated, or crowds another, into the widest gap."""

    kind: Literal["crowding"] = "crowding"
    crowded: float
    """A solution is crowded when it has under this share of the room that a candidate would have."""


class EmaSettings(Spec):
    """An exponential moving average of the weights, which looks back over the shorter of two spans."""

    over: float
    """A share of the run."""
    over_steps_so_far: float
    """A share of the steps taken."""


class SparseMoves(Spec):
    """When the reference vectors move, for a network that is costly to run."""

    count: tuple[int, int]
    """The fewest and the most moves in a run."""
    steps_a_moved_vector: int
    """The run affords one move for this many steps per reference vector, within `count`."""
    first: float
    """When the first move is made."""
    over: float
    """How long after the first move the others are spread."""

    def is_due(self, step: int, steps: int, vectors: int) -> bool:
        """Say whether the reference vectors move at a step.

        Args:
            step: The step, counted from 0.
            steps: The run's length.
            vectors: The number of reference vectors.
        """
        fewest, most = self.count
        moves = min(max(steps // (self.steps_a_moved_vector * vectors), fewest), most)
        return any(step == round(steps * (self.first + self.over * move / moves)) for move in range(moves))


class StrategySettings(Spec):
    """The settings that all strategies have."""

    strategy: str
    """The name under which the registry finds the strategy."""
    vectors: VectorSettings
    per_objective: PerObjective


class JointSettings(StrategySettings):
    """The settings of the strategy in which many vectors train on the same rows."""

    strategy: Literal["joint"] = "joint"
    random_vectors: int
    """How many random vectors each step draws, beside the corners of the simplex."""
    learned_every: int
    """The interval between the steps in which the reference vectors also train and move."""
    scalarizer: Scalarizer
    ranges: RunningRanges
    reseeding: CrowdingReseeding
    ema: EmaSettings | None = None


class PerRowSettings(StrategySettings):
    """The settings of the strategy in which each row of a batch trains a vector of its own."""

    strategy: Literal["per-row"] = "per-row"
    random_vectors: int
    """How many random vectors each step's pool has, beside the reference vectors and the corners."""
    learned_every: int
    """The interval between the steps in which the reference vectors move."""
    probe_divisor: int
    """The batch size, divided by this, is the number of rows on which the reference vectors move."""


class PaperSettings(StrategySettings):
    """The paper's schedule as printed: every reference vector trains on every batch."""

    strategy: Literal["paper"] = "paper"


class RoundRobinSettings(StrategySettings):
    """The paper's schedule for large networks: the reference vectors train in turn."""

    strategy: Literal["round-robin"] = "round-robin"
    longest_random_start: float
    """Random vectors train for the first epoch, or for this share of a short run."""

"""A run's recipe: every number and choice that its spec does not hold. It is stored, so no default can change it."""

import math
from typing import Annotated, Any, ClassVar, Literal

from pydantic import ConfigDict, Field

from gmooar.schema.base import Spec


class ConditionerSettings(Spec):
    """The numbers that the defaults choose for a conditioner. With the problem's facts, they make its `Config`."""

    kind: ClassVar[str]
    """The conditioner's name in the registry."""


class Optimiser(Spec):
    """The optimizer's settings, apart from its learning rate."""

    kind: Literal["adam", "adamw", "sgd"]
    betas: tuple[float, float]
    """The first is SGD's momentum."""
    weight_decay: float = 0
    offset_decay: float = 0
    """The weight decay on a conditioner's offsets, which keeps the solutions together. A long run gets less."""
    muon_rate: float = 0
    """If not 0, the hidden layers' matrices follow Muon, at this multiple of the learning rate."""
    muon_momentum: float = 0
    max_grad_norm: float | None = None


class FallingSchedule(Spec):
    """A linear warm-up from the factor `start`, then a cosine or linear decay to 0. `warm_up` is a share of the run."""

    kind: Literal["cosine", "linear"]
    warm_up: float
    start: float

    def compute_factor(self, progress: float) -> float:
        """Compute the factor on the learning rate at `progress`, the share of the run that is done."""
        if progress < self.warm_up:
            return self.start + (1 - self.start) * progress / self.warm_up
        if self.kind == "linear":
            return (1 - progress) / (1 - self.warm_up)
        return (1 + math.cos(math.pi * (progress - self.warm_up) / (1 - self.warm_up))) / 2


class StepSchedule(Spec):
    """A learning rate that is multiplied by `factor` at each of `milestones`, which are shares of the run."""

    kind: Literal["steps"]
    milestones: list[float]
    factor: float

    def compute_factor(self, progress: float) -> float:
        """Compute the factor on the learning rate at `progress`, the share of the run that is done."""
        return self.factor ** sum(progress >= milestone for milestone in self.milestones)


SCHEDULES: dict[str, FallingSchedule | StepSchedule] = {
    "cosine": FallingSchedule(kind="cosine", warm_up=0.1, start=0.04),
    "linear": FallingSchedule(kind="linear", warm_up=0.1, start=0.04),
    "constant": StepSchedule(kind="steps", milestones=[], factor=1),
}
"""What a spec's `scheduler` stands for."""


class Scoring(Spec):
    """How much scoring a run can afford. Each pair is a minimum and a maximum."""

    snapshots: tuple[int, int]
    sample_rows: tuple[int, int]
    scored_a_trained_row: float
    validations: int
    epochs_a_validation: float | None = None
    """If given, a short run has fewer validations."""
    curve_points: int | None = None
    """How many preferences are scored beside the solutions when training ends. None is enough for a smooth slider."""
    near_tie: float | None = None
    """A later state is preferred if its hypervolume is within this share of the best, or further on a small split."""


class ModelRecipe(Spec):
    """The part of a recipe that a trained model needs. Other fields are kept, but not read."""

    model_config = ConfigDict(extra="allow")
    problem: dict[str, Any] = {}
    """The problem's `Settings`."""
    conditioner: dict[str, Any]
    """The conditioner's `kind`, and the fields of its `Config`."""
    precision: Literal["float32", "float64"] | None = None
    """The dtype of a trained model. None leaves it as it was trained."""
    cheap_to_score: bool = False
    """If so, `select` searches between the stored points."""

    def to_json(self) -> dict[str, Any]:
        """Return the recipe as the JSON that is stored with a run."""
        return self.model_dump(mode="json")


class Recipe(ModelRecipe):
    """A run's whole recipe: what a trained model needs, and the settings of training."""

    model_config = ConfigDict(extra="forbid")
    optimiser: Optimiser
    schedule: Annotated[FallingSchedule | StepSchedule, Field(discriminator="kind")]
    scoring: Scoring
    learning_rate: float | None = None
    """The learning rate, if the spec has none because it depends on the network."""
    method: dict[str, Any] = {}
    """A built-in method's settings."""

"""The settings of the fair decision's method, which a recipe stores as its `method`."""

from typing import Literal

from gmooar.schema.base import Spec
from gmooar.schema.strategies import EmaSettings, PerObjective, VectorSettings


class PathSettings(Spec):
    """How the path of multipliers is solved. A pair is for the searches during the run, and for the last one."""

    searches: int
    """How many times the path is solved in a run."""
    rows: tuple[int, int]
    """The most training rows that a search uses."""
    levels: tuple[int, int]
    """About how many solutions it solves for, beside the accurate end."""
    steps: tuple[int, int] = (4, 12)
    """How many steps the solver takes."""
    matches_members: bool = True
    """Whether the members' mean gets multipliers that give it their rates. If not, only its volume is set anew."""
    errors_past: float
    """How many standard errors the path goes on after the gap has closed."""
    most_past: float
    """The largest reversed gap at its end."""
    curve: Literal["plotted", "objectives"]
    """The curve that the reference vectors cover: expected error against the gap, or the two losses."""


class FairDecisionSettings(Spec):
    """A scorer learns once, and each vector's multipliers are solved for."""

    algorithm: Literal["fair-decision"] = "fair-decision"
    """The name under which the registry finds the method."""
    path: PathSettings
    vectors: VectorSettings
    learned_every: int
    """The reference vectors move once in this many steps."""
    per_objective: PerObjective
    growing_reference: float
    """The normalized stand-in for a reference point that is still growing."""
    ema: EmaSettings

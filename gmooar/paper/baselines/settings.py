"""What the baselines and their conditioners take from the recipe. This module imports no torch."""

from typing import ClassVar

from pydantic import Field

from gmooar.schema.base import Spec
from gmooar.schema.recipe import ConditionerSettings


class ConcatSettings(ConditionerSettings):
    """The network takes the vector beside its input."""

    kind: ClassVar[str] = "concat"
    skips_frozen: bool = False
    """Whether the first layer is the first that trains. The vector is folded into that layer's bias."""


class HypernetworkSettings(ConditionerSettings):
    """Another network makes every weight from the vector."""

    kind: ClassVar[str] = "hypernetwork"
    width: int = Field(ge=1, le=1024)


class EnsembleSettings(ConditionerSettings):
    """Each solution has a network of its own."""

    kind: ClassVar[str] = "ensemble"


class PhnSettings(Spec):
    """How a Pareto hypernetwork draws its vectors."""

    concentration: float
    """The parameter of the symmetric Dirichlet distribution."""


class SvgdSettings(Spec):
    """How MOO-SVGD's solutions move."""

    repulsion: float
    """The factor on the push between solutions."""
    least_weight: float
    """The least weight of one step's losses in their running mean."""

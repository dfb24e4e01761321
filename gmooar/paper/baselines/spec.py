"""Specs of the methods that the paper compares with."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from gmooar import limits
from gmooar.errors import InputError
from gmooar.schema.base import MethodSpec, Preset, ProblemSpec, SpecDefaults
from gmooar.schema.description import Description


def _both_presets(name: str) -> dict[Preset, str]:
    return {"default": f"gmooar.paper.baselines.{name}", "paper": f"gmooar.paper.baselines.{name}"}


class _BaselineSpec(MethodSpec):
    has_own_conditioner = True


class CosmosSpec(_BaselineSpec):
    """One network that takes the vector beside its input, trained on random vectors (Ruchte and Grabocka, 2021)."""

    implementations = _both_presets("cosmos:Cosmos")
    title = "COSMOS"
    kind: Literal["cosmos"] = "cosmos"
    penalty: float | None = Field(None, ge=0, description="How hard a solution is pulled onto its vector (gamma).")
    concentration: list[Annotated[float, Field(ge=0.01, le=1000)]] | None = Field(
        None,
        max_length=limits.OBJECTIVES,
        description="Of the Dirichlet that vectors are drawn from: one an objective.",
    )

    def checked(self, preset: Preset, recipe: SpecDefaults, description: Description) -> Self:
        if self.concentration is not None and len(self.concentration) != len(description.objectives):
            cause = f"needs {len(description.objectives)} numbers, one an objective, but has {len(self.concentration)}"
            raise InputError(("method", "concentration"), cause)
        return self.with_defaults(penalty=recipe.penalty, concentration=recipe.concentration)


class _ManyCopiesSpec(_BaselineSpec):
    copies: ClassVar[str]

    @classmethod
    def why_not(cls, problem: type[ProblemSpec]) -> str | None:
        if problem.large_network:
            return f"{cls.title} holds {cls.copies}, and {problem.title}'s network is too large for that"
        return super().why_not(problem)


class _PhnSpec(_ManyCopiesSpec):
    copies = "a hypernetwork a hundred times the network's size"


class PhnLsSpec(_PhnSpec):
    """A hypernetwork makes every weight from the vector, and follows a weighted sum (Navon et al., 2021)."""

    implementations = _both_presets("phn:PhnLs")
    title = "PHN-LS"
    kind: Literal["phn-ls"] = "phn-ls"


class PhnEpoSpec(_PhnSpec):
    """A hypernetwork makes every weight from the vector, and follows EPO's direction (Navon et al., 2021)."""

    implementations = _both_presets("phn:PhnEpo")
    title = "PHN-EPO"
    kind: Literal["phn-epo"] = "phn-epo"


class _EnsembleSpec(_ManyCopiesSpec):
    copies = "a network for each solution"
    continuous = False


class EpoSpec(_EnsembleSpec):
    """A network for each fixed vector, led to where its weighted losses are equal (Mahapatra and Rajan, 2020)."""

    implementations = _both_presets("epo:Epo")
    title = "EPO"
    kind: Literal["epo"] = "epo"


class MooSvgdSpec(_EnsembleSpec):
    """A network for each solution and no vectors: the solutions descend, and repel one another (Liu et al., 2021)."""

    implementations = _both_presets("svgd:MooSvgd")
    title = "MOO-SVGD"
    kind: Literal["moo-svgd"] = "moo-svgd"
    bandwidth: float | None = Field(
        None, gt=0, description="The kernel's reach, as a multiple of the median squared distance over log n."
    )

    def checked(self, preset: Preset, recipe: SpecDefaults, description: Description) -> Self:
        return self.with_defaults(bandwidth=recipe.bandwidth)

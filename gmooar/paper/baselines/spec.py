"""Specs of the methods that the paper compares with, and how each changes a problem's defaults."""

from dataclasses import replace
from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field

from gmooar import limits
from gmooar.errors import InputError
from gmooar.paper.baselines.settings import (
    ConcatSettings,
    EnsembleSettings,
    HypernetworkSettings,
    PhnSettings,
    SvgdSettings,
)
from gmooar.schema.base import MethodSpec, Preset, ProblemSpec, SpecDefaults
from gmooar.schema.defaults import Defaults
from gmooar.schema.description import Description
from gmooar.schema.run import RunSpec


def _name_implementations(name: str) -> dict[Preset, str]:
    return {"default": f"gmooar.paper.baselines.{name}", "paper": f"gmooar.paper.baselines.{name}"}


def _follows_paper_rate(run: RunSpec) -> bool:
    """Say whether a run takes the paper's learning rates. They are for Adam, and SGD has a rate of its own."""
    return run.preset == "paper" and run.training.optimizer != "sgd"


class _BaselineSpec(MethodSpec):
    has_own_conditioner = True


class CosmosSpec(_BaselineSpec):
    """One network that takes the vector beside its input, trained on random vectors (Ruchte and Grabocka, 2021)."""

    implementations = _name_implementations("cosmos:Cosmos")
    title = "COSMOS"
    kind: Literal["cosmos"] = "cosmos"
    penalty: float | None = Field(None, ge=0, description="How hard a solution is pulled onto its vector (gamma).")
    concentration: list[Annotated[float, Field(ge=0.01, le=1000)]] | None = Field(
        None,
        max_length=limits.OBJECTIVES,
        description="Of the Dirichlet that vectors are drawn from: one an objective.",
    )

    def adjust_defaults(self, defaults: Defaults, run: RunSpec) -> Defaults:
        """Return the defaults with a network that takes the vector as an input."""
        conditioner = ConcatSettings(skips_frozen=run.problem.capabilities.may_freeze_layers)
        return replace(defaults, conditioner=conditioner, method=None)

    def fill_defaults(self, preset: Preset, defaults: SpecDefaults, description: Description) -> Self:
        """Validate the length of `concentration`, and fill in its default and the penalty's."""
        if self.concentration is not None and len(self.concentration) != len(description.objectives):
            cause = f"needs {len(description.objectives)} numbers, one an objective, but has {len(self.concentration)}"
            raise InputError(("method", "concentration"), cause)
        return self.with_defaults(penalty=defaults.penalty, concentration=defaults.concentration)


class ManyCopiesSpec(_BaselineSpec):
    """A baseline that holds many times a network's weights, and so cannot train a large one."""

    copies: ClassVar[str]
    """What it holds, as a phrase for the error message."""

    @classmethod
    def explain_unsupported(cls, problem: type[ProblemSpec]) -> str | None:
        """Refuse a problem with a large network too."""
        if problem.large_network:
            return f"{cls.title} holds {cls.copies}, and {problem.title}'s network is too large for that"
        return super().explain_unsupported(problem)


class _PhnSpec(ManyCopiesSpec):
    copies = "a hypernetwork a hundred times the network's size"

    def adjust_defaults(self, defaults: Defaults, run: RunSpec) -> Defaults:
        """Return the defaults with a hypernetwork, and a lower learning rate."""
        learning_rate = defaults.spec.training.learning_rate
        if run.preset == "default" and learning_rate:
            # A step on the hypernetwork moves each generated weight through a hundred of its own.
            defaults = defaults.with_learning_rate(learning_rate / 10)
        elif _follows_paper_rate(run):
            defaults = defaults.with_learning_rate(1e-4)
        return replace(
            defaults, conditioner=HypernetworkSettings(width=100), method=lambda _: PhnSettings(concentration=0.2)
        )


class PhnLsSpec(_PhnSpec):
    """A hypernetwork makes every weight from the vector, and follows a weighted sum (Navon et al., 2021)."""

    implementations = _name_implementations("phn:PhnLs")
    title = "PHN-LS"
    kind: Literal["phn-ls"] = "phn-ls"


class PhnEpoSpec(_PhnSpec):
    """A hypernetwork makes every weight from the vector, and follows EPO's direction (Navon et al., 2021)."""

    implementations = _name_implementations("phn:PhnEpo")
    title = "PHN-EPO"
    kind: Literal["phn-epo"] = "phn-epo"


class _EnsembleSpec(ManyCopiesSpec):
    copies = "a network for each solution"
    continuous = False

    def adjust_defaults(self, defaults: Defaults, run: RunSpec) -> Defaults:
        """Return the defaults with a network for each solution."""
        return replace(defaults, conditioner=EnsembleSettings(), method=None, vectors_share_a_batch=True)


class EpoSpec(_EnsembleSpec):
    """A network for each fixed vector, led to where its weighted losses are equal (Mahapatra and Rajan, 2020)."""

    implementations = _name_implementations("epo:Epo")
    title = "EPO"
    kind: Literal["epo"] = "epo"

    def adjust_defaults(self, defaults: Defaults, run: RunSpec) -> Defaults:
        """Return an ensemble's defaults, with a learning rate of our own where the paper has none."""
        if _follows_paper_rate(run) and not run.problem.capabilities.has_published_baselines:
            # At a higher constant rate, solutions chatter about their rays.
            defaults = defaults.with_learning_rate(2e-4)
        return super().adjust_defaults(defaults, run)


class MooSvgdSpec(_EnsembleSpec):
    """A network for each solution and no vectors: the solutions descend, and repel one another (Liu et al., 2021)."""

    implementations = _name_implementations("svgd:MooSvgd")
    title = "MOO-SVGD"
    kind: Literal["moo-svgd"] = "moo-svgd"
    bandwidth: float | None = Field(
        None, gt=0, description="The kernel's reach, as a multiple of the median squared distance over log n."
    )

    def adjust_defaults(self, defaults: Defaults, run: RunSpec) -> Defaults:
        """Return an ensemble's defaults, with the kernel's reach and the repulsion."""
        # On noisy losses any reach does harm: networks that differ get little from one another's gradients.
        bandwidth = 1e-5 if run.problem.describe().has_data else 0.015
        ensemble = super().adjust_defaults(defaults, run).with_spec(bandwidth=bandwidth)
        return replace(ensemble, method=lambda _: SvgdSettings(repulsion=0.5, least_weight=0.05))

    def fill_defaults(self, preset: Preset, defaults: SpecDefaults, description: Description) -> Self:
        """Fill in the default bandwidth."""
        return self.with_defaults(bandwidth=defaults.bandwidth)

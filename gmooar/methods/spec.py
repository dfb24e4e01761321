"""Specs of GMOOAR's two methods."""

from typing import ClassVar, Literal, Self

from pydantic import Field

from gmooar.errors import InputError
from gmooar.schema.base import MethodSpec, Preset, ProblemSpec, SpecDefaults
from gmooar.schema.defaults import Defaults
from gmooar.schema.description import Description
from gmooar.schema.region import Region
from gmooar.schema.run import RunSpec


class GmooarSpec(MethodSpec):
    """The options that GMOOAR's two methods share."""

    implementations = dict.fromkeys(("default", "paper"), "gmooar.methods.gmooar:Gmooar")
    adapts_vectors: ClassVar[bool] = True
    start: Literal["random", "even"] | None = Field(None, description="Where the reference vectors start.")
    penalty: float | None = Field(
        None, ge=0, description="Paper preset only: how hard a solution is pulled onto its vector (gamma)."
    )
    region: Region | None = None
    """A region of interest, which confines the reference vectors to a part of the front."""
    scalariser: Literal["weighted-sum", "tchebycheff"] | None = Field(
        None, description="Your own network only: `tchebycheff` also reaches the concave parts of a front."
    )

    @classmethod
    def explain_unsupported(cls, problem: type[ProblemSpec]) -> None:
        """Return None, since GMOOAR runs on every kind of problem."""

    @property
    def region_of_interest(self) -> Region | None:
        """The `region`, if one is given."""
        return self.region

    def adjust_defaults(self, defaults: Defaults, run: RunSpec) -> Defaults:
        """Return the problem's defaults unchanged, since each kind of problem chooses GMOOAR's settings."""
        return defaults

    def check_run(self, run: RunSpec) -> None:
        """Raise InputError if a scalariser is chosen where there is no choice."""
        if self.scalariser is not None and (run.preset == "paper" or not run.problem.capabilities.offers_scalariser):
            raise InputError(
                ("method", "scalariser"), "it is a choice only on your own network, under `preset: default`"
            )

    def fill_defaults(self, preset: Preset, defaults: SpecDefaults, description: Description) -> Self:
        """Validate the region, and fill in `start` and, under the paper's preset, `penalty`."""
        if self.region is not None:
            self.region.check(len(description.objectives))
        if preset == "paper":
            return self.with_defaults(penalty=defaults.penalty, start=defaults.start)
        if self.penalty is not None:
            raise InputError(("method", "penalty"), "only `preset: paper` has a penalty: choose it, or leave this out")
        return self.with_defaults(start=defaults.start)


class GmooarUSpec(GmooarSpec):
    """Moves the reference vectors until the solutions are evenly spread."""

    title: ClassVar[str] = "GMOOAR, uniformity"
    kind: Literal["gmooar-u"] = "gmooar-u"
    kernel: Literal["riesz", "gaussian", "exponential"] | None = Field(
        None, description="How solutions repel one another. Ours is riesz, the paper's gaussian."
    )
    bandwidth: float | None = Field(None, gt=0, description="The reach of the gaussian and exponential kernels (h).")

    def fill_defaults(self, preset: Preset, defaults: SpecDefaults, description: Description) -> Self:
        """Also fill in the kernel and, unless that is the Riesz kernel, its bandwidth."""
        spec = super().fill_defaults(preset, defaults, description)
        spec = spec.with_defaults(kernel=defaults.kernel)
        if spec.kernel != "riesz":
            return spec.with_defaults(bandwidth=defaults.bandwidth)
        if spec.bandwidth is not None:
            raise InputError(("method", "bandwidth"), "the riesz kernel has none: choose gaussian or exponential")
        return spec


class GmooarHvSpec(GmooarSpec):
    """Moves the reference vectors until the solutions enclose the most hypervolume."""

    title: ClassVar[str] = "GMOOAR, hypervolume"
    kind: Literal["gmooar-hv"] = "gmooar-hv"

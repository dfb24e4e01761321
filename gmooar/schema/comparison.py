"""The records of a comparison between runs."""

from typing import Any, Self

from pydantic import BaseModel, Field

from gmooar.schema.algorithms import Algorithm
from gmooar.schema.description import Description, format_significant
from gmooar.schema.results import Matrix, Split, Summary, Values


class Outcome(BaseModel):
    """The part of a finished run's summary that a comparison needs."""

    fronts: dict[Split, Values]
    rows: dict[str, int]
    parameters: int
    steps: int
    seconds: float
    algorithm: Algorithm | None = None

    @classmethod
    def from_summary(cls, summary: Summary) -> Self:
        """Extract the outcome from a trained model's `summary`."""
        fronts = {
            front.split: Values(
                objectives=[point.objectives for point in front.points],
                plotted=[summary.description.plotted(point) for point in front.points],
            )
            for front in summary.fronts
        }
        return cls(fronts=fronts, **summary.model_dump(include={"rows", "parameters", "steps", "seconds", "algorithm"}))


class Mean(BaseModel):
    """A mean over seeds. With one seed it has no deviation and no interval."""

    mean: float
    deviation: float | None
    margin: float | None = Field(description="Half the width of the 95% interval, by Student's t.")

    def format_with_margin(self, digits: int = 3) -> str:
        """Format the mean to `digits` significant digits, followed by "± margin" if it has a margin."""
        mean = format_significant(self.mean, digits)
        return mean if self.margin is None else f"{mean} ± {format_significant(self.margin, 2)}"


class ComparedRun(BaseModel):
    """One run's front and scores in a comparison."""

    id: str
    name: str = ""
    seed: int
    hypervolume: float
    spread: float
    seconds: float
    objectives: Matrix
    plotted: Matrix


class Variant(BaseModel):
    """Runs of one name that differ only in their seeds, or one published model."""

    label: str
    name: str = Field("", description="Its runs', without the seed or what a sweep added.")
    method: str
    algorithm: Algorithm | None = Field(None, description="What ran. Null if that was the method itself.")
    settings: dict[str, Any] = Field(description="Those that tell it from other variants of its method.")
    hypervolume: Mean
    spread: Mean
    seconds: Mean
    parameters: int
    steps: int
    runs: list[ComparedRun]

    @property
    def median_run(self) -> ComparedRun:
        """The run with the median hypervolume. Of two in the middle, it is the lower."""
        return sorted(self.runs, key=lambda run: run.hypervolume)[(len(self.runs) - 1) // 2]


class Comparison(BaseModel):
    """Runs on one problem, grouped into variants and scored against one reference point."""

    description: Description
    split: Split
    reference_point: list[float] = Field(description="Shared: the worst of the runs' own in each objective.")
    variants: list[Variant]
    swept: list[str] = Field(description="The settings whose values are numbers and vary.")
    unfinished: int = Field(description="Runs that are queued or running, and so left out for now.")
    warnings: list[str]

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

    mean: float = Field(description="The mean over the seeds.")
    deviation: float | None = Field(description="The standard deviation over the seeds.")
    margin: float | None = Field(description="Half the width of the 95% interval, by Student's t.")

    def format_with_margin(self, digits: int = 3) -> str:
        """Format the mean to `digits` significant digits, followed by "± margin" if it has a margin."""
        mean = format_significant(self.mean, digits)
        return mean if self.margin is None else f"{mean} ± {format_significant(self.margin, 2)}"


class ComparedRun(BaseModel):
    """One run's front and scores in a comparison."""

    id: str = Field(description="The run's id.")
    name: str = Field(default="", description="The run's name.")
    seed: int = Field(description="The run's seed.")
    hypervolume: float = Field(description="Its hypervolume under the comparison's reference point.")
    spread: float = Field(description="How unevenly its solutions lie, where 0 is even.")
    seconds: float = Field(description="How long it took.")
    objectives: Matrix = Field(description="A row of objectives for each solution.")
    plotted: Matrix = Field(description="The same as they are plotted, such as an error rate in place of a loss.")


class Variant(BaseModel):
    """Runs of one name that differ only in their seeds, or one published model."""

    label: str = Field(description="A name that tells it from the other variants.")
    name: str = Field("", description="The name of its runs, without the seed or what a sweep added.")
    method: str = Field(description="The kind of its method.")
    algorithm: Algorithm | None = Field(None, description="What ran. Null if that was the method itself.")
    settings: dict[str, Any] = Field(description="The settings that tell it from other variants of its method.")
    hypervolume: Mean = Field(description="The mean hypervolume of its runs.")
    spread: Mean = Field(description="The mean spread of its runs.")
    seconds: Mean = Field(description="The mean time of its runs.")
    parameters: int = Field(description="The number of parameters of its conditioned network.")
    steps: int = Field(description="The number of updates in a run.")
    runs: list[ComparedRun] = Field(description="Its runs.")

    @property
    def median_run(self) -> ComparedRun:
        """The run with the median hypervolume. Of two in the middle, it is the lower."""
        return sorted(self.runs, key=lambda run: run.hypervolume)[(len(self.runs) - 1) // 2]


class Comparison(BaseModel):
    """Runs on one problem, grouped into variants and scored against one reference point."""

    description: Description = Field(description="The problem's title, objectives and metrics.")
    split: Split = Field(description="The rows on which the fronts were scored.")
    reference_point: list[float] = Field(
        description="The point that all share, which is the worst of the runs' own in each objective."
    )
    variants: list[Variant] = Field(description="The runs, grouped by all that differs between them but the seed.")
    swept: list[str] = Field(description="The settings whose values are numbers and vary.")
    unfinished: int = Field(description="Runs that are queued or running, and so left out for now.")
    warnings: list[str] = Field(description="What makes the comparison less than fair.")

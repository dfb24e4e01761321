"""Records that the server and its client share."""

from datetime import datetime
from typing import Generic, Literal, TypeVar

from pydantic import BaseModel, Field

from gmooar.schema.base import Groups
from gmooar.schema.goal import Goal
from gmooar.schema.results import Matrix, Point, Prediction, Snapshot
from gmooar.schema.run import StoredSpec

Status = Literal["queued", "running", "succeeded", "failed", "cancelled"]
Order = Literal["newest", "oldest", "name", "hypervolume"]
UNFINISHED: tuple[Status, ...] = ("queued", "running")

T = TypeVar("T")


class Page(BaseModel, Generic[T]):
    """One page of a list, with the length of the whole list."""

    items: list[T]
    total: int


class Run(BaseModel):
    """A run on a server: its spec, its status and its progress."""

    id: str
    name: str
    status: Status
    progress: float
    waiting: str | None = Field(description="Why it does not train yet: no free worker, a download, or encoding.")
    error: str | None
    warnings: list[str]
    attempt: int = Field(description="How many times a worker has taken it.")
    resumed_from_step: int | None = Field(description="Of the checkpoint that it last went on from.")
    checkpoint_step: int | None = Field(None, description="Of the checkpoint that a resume would go on from.")
    worker: str | None = Field(description="The last to take it.")
    spec: StoredSpec
    cannot_predict: str | None = Field(description="Why not, if this server has neither its code nor its slider.")
    from_script: bool = Field(False, description="Whether it was trained elsewhere, or still is, and not by a worker.")
    sweep: str | None
    objective_names: list[str]
    hypervolume: float | None = Field(description="On validation: of the newest snapshot, and then of the front.")
    thumbnail: Matrix | None = Field(description="The same solutions' `plotted` values.")
    created_at: datetime
    started_at: datetime | None
    finished_at: datetime | None


class SubmittedSweep(BaseModel):
    """A sweep's id, and the runs that were queued for it."""

    id: str
    runs: list[Run]


class Checked(BaseModel):
    """A valid spec with its defaults filled in, and the warnings about it."""

    spec: StoredSpec
    warnings: list[str]
    groups: Groups = Field({}, description="For each fairness objective, its groups with their numbers of rows.")


class SnapshotPage(Page[Snapshot]):
    """One page of a run's snapshots."""

    attempt: int = Field(description="When this changes, fetch from the start.")
    reference_point: list[float] | None


class Predictions(BaseModel):
    """One solution's predictions for some inputs."""

    preference: list[float]
    predictions: list[Prediction]
    warnings: list[str] = Field([], description="Columns that are blank throughout, or seem to be in another unit.")


class Pin(BaseModel):
    """A solution that was saved under a name, with the goal that selected it if there was one."""

    id: str
    name: str
    goal: Goal | None
    point: Point
    test: Point | None
    thresholds: dict[str, float] = Field({}, description="The thresholds that were moved, by objective.")


class Worker(BaseModel):
    """A worker that is connected to the server, with its devices."""

    name: str
    device: str = Field(description="`cpu`, or such as `cuda:0`.")
    hardware: str
    processes: int = Field(1, description="How many devices it has for one run. `device` is the first.")
    run: str | None = Field(description="The id of the run that it trains.")

    @property
    def has_gpu(self) -> bool:
        """Whether the worker trains on a GPU."""
        return self.device != "cpu"


class Health(BaseModel):
    """The state of a server and its parts. A caller that lacks the server's token gets `status` alone."""

    status: Literal["ok", "degraded", "down"]
    database: Literal["ok", "down"] | None = None
    broker: Literal["ok", "down"] | None = None
    disk: Literal["ok", "full"] | None = None
    workers: list[Worker] = []

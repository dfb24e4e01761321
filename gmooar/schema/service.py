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

    items: list[T] = Field(description="The items on this page.")
    total: int = Field(description="The number of items on all pages.")


class Run(BaseModel):
    """A run on a server: its spec, its status and its progress."""

    id: str = Field(description="The id by which other calls name the run.")
    name: str = Field(description="Its name in lists.")
    status: Status = Field(description="Where it is in its life.")
    progress: float = Field(description="The share of it that is done, from 0 to 1.")
    waiting: str | None = Field(description="Why it does not train yet: no free worker, a download, or encoding.")
    error: str | None = Field(description="Why it failed, if it did.")
    warnings: list[str] = Field(description="Warnings about its spec, its data or its front.")
    attempt: int = Field(description="How many times a worker has taken it.")
    resumed_from_step: int | None = Field(description="The step of the checkpoint that it last went on from.")
    checkpoint_step: int | None = Field(None, description="The step of the checkpoint that a resume would go on from.")
    worker: str | None = Field(description="The name of the last worker that took it.")
    spec: StoredSpec = Field(description="Its spec, with the defaults filled in.")
    cannot_predict: str | None = Field(
        description="Why it cannot predict, if this server has neither its code nor its slider."
    )
    from_script: bool = Field(False, description="Whether it was trained elsewhere, or still is, and not by a worker.")
    sweep: str | None = Field(description="The id of the sweep that it belongs to, if any.")
    objective_names: list[str] = Field(description="The names, in the order of a preference's numbers.")
    hypervolume: float | None = Field(
        description="Its hypervolume on validation: that of the newest snapshot, and at the end that of the front."
    )
    thumbnail: Matrix | None = Field(
        description="The plotted objectives of those solutions, for a small picture of the front."
    )
    created_at: datetime = Field(description="When it was submitted.")
    started_at: datetime | None = Field(description="When it began to train.")
    finished_at: datetime | None = Field(description="When it ended.")


class SubmittedSweep(BaseModel):
    """A sweep's id, and the runs that were queued for it."""

    id: str = Field(description="The sweep's id.")
    runs: list[Run] = Field(description="Its runs.")


class Checked(BaseModel):
    """A valid spec with its defaults filled in, and the warnings about it."""

    spec: StoredSpec = Field(description="The spec as it would run.")
    warnings: list[str] = Field(description="What would train, but might give misleading results.")
    groups: Groups = Field({}, description="For each fairness objective, its groups with their numbers of rows.")


class SnapshotPage(Page[Snapshot]):
    """One page of a run's snapshots."""

    attempt: int = Field(
        description="The run's present attempt. When this changes, fetch the snapshots from the start."
    )
    reference_point: list[float] | None = Field(
        description="The reference point of the run's hypervolume, once it is known."
    )


class Predictions(BaseModel):
    """One solution's predictions for some inputs."""

    preference: list[float] = Field(description="The position of the slider that answered.")
    predictions: list[Prediction] = Field(
        description="One prediction for each input: by objective for a table, and by output for a network."
    )
    warnings: list[str] = Field([], description="Columns that are blank throughout, or seem to be in another unit.")


class Pin(BaseModel):
    """A solution that was saved under a name, with the goal that selected it if there was one."""

    id: str = Field(description="The pin's id.")
    name: str = Field(description="The name that it was saved under.")
    goal: Goal | None = Field(description="The goal that selected it, if any.")
    point: Point = Field(description="Its figures on the validation rows.")
    test: Point | None = Field(description="Its figures on the test rows, if it has any.")
    thresholds: dict[str, float] = Field({}, description="The thresholds that were moved, by objective.")


class Worker(BaseModel):
    """A worker that is connected to the server, with its devices."""

    name: str = Field(description="The worker's name.")
    device: str = Field(description="`cpu`, or such as `cuda:0`.")
    hardware: str = Field(description="The name of its processor or GPU.")
    processes: int = Field(1, description="How many devices it has for one run. `device` is the first.")
    run: str | None = Field(description="The id of the run that it trains.")

    @property
    def has_gpu(self) -> bool:
        """Whether the worker trains on a GPU."""
        return self.device != "cpu"


class Health(BaseModel):
    """The state of a server and its parts. A caller that lacks the server's token gets `status` alone."""

    status: Literal["ok", "degraded", "down"] = Field(description="The state of the server as a whole.")
    database: Literal["ok", "down"] | None = Field(default=None, description="Whether the database answers.")
    broker: Literal["ok", "down"] | None = Field(default=None, description="Whether the queue's broker answers.")
    disk: Literal["ok", "full"] | None = Field(default=None, description="Whether there is room to write.")
    workers: list[Worker] = Field(default=[], description="The workers that are connected.")

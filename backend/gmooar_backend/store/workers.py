"""Workers announce themselves, so that a run goes to the right queue and can say why it waits."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from gmooar.schema.run import RunSpec
from gmooar.schema.service import Worker
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.tables import RunRow, WorkerRow

_MAX_DEVICES_LISTED = 8


def announce(database: Database, worker: Worker, seconds: float) -> None:
    """Record in `database` that `worker` counts as connected for the next `seconds`."""
    with database.write() as session:
        session.merge(WorkerRow(**worker.model_dump(exclude={"run"}), expires_at=Now() + seconds))


def forget_silent(session: Session) -> None:
    """Delete, in the transaction `session`, the rows of workers that have been silent for an hour."""
    session.execute(delete(WorkerRow).where(WorkerRow.expires_at < Now() - 3_600))


def list_connected(session: Session) -> list[Worker]:
    """Return the connected workers that `session` sees, sorted by name, each with the run that it trains."""
    busy = session.execute(select(RunRow.worker, RunRow.id).where(RunRow.status == "running"))
    runs = {row.worker: row.id for row in busy}
    rows = session.scalars(select(WorkerRow).where(WorkerRow.expires_at > Now()).order_by(WorkerRow.name))
    stored = Worker.model_fields.keys() - {"run"}
    workers = []
    for row in rows:
        fields = {field: getattr(row, field) for field in stored}
        workers.append(Worker(**fields, run=runs.get(row.name)))
    return workers


class WorkerRequirement(NamedTuple):
    """What a queued run requires of a worker.

    Attributes:
        device: "auto", "cpu" or "cuda", as in the spec.
        processes: How many devices the run asks for.
        has_checkpoint: Whether the run has a checkpoint, in which case it takes fewer devices if it must.
    """

    device: str
    processes: int
    has_checkpoint: bool = False

    @classmethod
    def from_row(cls, row: RunRow) -> "WorkerRequirement":
        """Return the requirement of the stored run `row`."""
        return cls(row.device, row.processes, row.checkpoint_path is not None)

    @classmethod
    def from_spec(cls, spec: RunSpec) -> "WorkerRequirement":
        """Return the requirement of a new run with `spec`."""
        return cls(spec.device, spec.training.processes or 1)

    def _choose_devices(self, workers: Sequence[Worker]) -> tuple[bool, int]:
        """Return whether the run goes to a GPU, and to how many devices, given the connected `workers`."""
        suited = [worker for worker in workers if worker.has_gpu or self.device != "cuda"]
        most = max((worker.processes for worker in suited), default=self.processes)
        processes = min(self.processes, most) if self.has_checkpoint else self.processes
        has_enough_gpus = any(worker.has_gpu and worker.processes >= processes for worker in workers)
        on_gpu = self.device == "cuda" or (self.device == "auto" and has_enough_gpus)
        return on_gpu, processes

    def runs_on_gpu(self, workers: Sequence[Worker]) -> bool:
        """Return whether the run goes to a GPU, given the connected `workers`."""
        on_gpu, _ = self._choose_devices(workers)
        return on_gpu

    def choose_queue(self, workers: Sequence[Worker]) -> str:
        """Return the name of the queue for the run, given the connected `workers`."""
        on_gpu, processes = self._choose_devices(workers)
        return format_queue_name(on_gpu, processes)

    def filter_eligible(self, workers: Sequence[Worker]) -> list[Worker]:
        """Return those of the connected `workers` that read the run's queue, whether busy or not."""
        queue = self.choose_queue(workers)
        return [worker for worker in workers if queue in list_queues(worker)]

    def explain_wait(self, workers: Sequence[Worker]) -> str:
        """Tell the user why none of the connected `workers` has taken the run yet, and what to do about it."""
        on_gpu, processes = self._choose_devices(workers)
        candidates = self.filter_eligible(workers)
        if not candidates and processes > 1:
            devices = [f"cuda:{index}" if self.device != "cpu" else "cpu" for index in range(processes)]
            example = ",".join(devices) if processes <= _MAX_DEVICES_LISTED else f"{devices[0]},{devices[1]},…"
            cpu_hint = " For the CPU, name `cpu` as many times." if self.device == "auto" else ""
            return (
                f"It asks for {processes} processes, and no worker with {processes} {'GPUs' if on_gpu else 'devices'} "
                f"is connected. Run `gmooar worker --device {example}`, or submit with fewer.{cpu_hint}"
            )
        if not candidates and on_gpu:
            return "No GPU worker is connected. Run `gmooar worker --device cuda:0`, or submit with `device: auto`."
        if not candidates:
            return "No worker is connected. One may be starting; if not, run `gmooar worker`."
        if all(worker.run for worker in candidates):
            kind = "GPU worker" if on_gpu else "worker"
            if processes > 1:
                kind += " with enough devices"
            return f"Every {kind} is busy with another run."
        return "A worker is free, and takes it when the broker passes it on."


def format_queue_name(gpu: bool, processes: int) -> str:
    """Return the name of the queue for runs on so many `processes`, with or without a `gpu`: "cpu" or "gpu-2"."""
    name = "gpu" if gpu else "cpu"
    return f"{name}-{processes}" if processes > 1 else name


def list_queues(worker: Worker) -> list[str]:
    """Return the queues that `worker` reads, which include those of runs that need fewer devices or no GPU."""
    queues = []
    for processes in range(worker.processes, 0, -1):
        queues.append(format_queue_name(gpu=False, processes=processes))
        if worker.has_gpu:
            queues.append(format_queue_name(gpu=True, processes=processes))
    return queues

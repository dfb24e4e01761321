"""Workers announce themselves, so that a run goes to the right queue and can say why it waits."""

from collections.abc import Sequence
from typing import NamedTuple

from sqlalchemy import delete, select
from sqlalchemy.orm import Session

from gmooar.schema.run import RunSpec
from gmooar.schema.service import Worker
from gmooar_backend.store.database import Database, Now
from gmooar_backend.store.tables import RunRow, WorkerRow

_SPELT_OUT = 8


def announce(database: Database, worker: Worker, seconds: float) -> None:
    with database.write() as session:
        session.merge(WorkerRow(**worker.model_dump(exclude={"run"}), expires_at=Now() + seconds))


def forget_silent(session: Session) -> None:
    session.execute(delete(WorkerRow).where(WorkerRow.expires_at < Now() - 3_600))


def connected(session: Session) -> list[Worker]:
    busy = session.execute(select(RunRow.worker, RunRow.id).where(RunRow.status == "running"))
    runs = {row.worker: row.id for row in busy}
    rows = session.scalars(select(WorkerRow).where(WorkerRow.expires_at > Now()).order_by(WorkerRow.name))
    stored = Worker.model_fields.keys() - {"run"}
    return [Worker(**{field: getattr(row, field) for field in stored}, run=runs.get(row.name)) for row in rows]


class Need(NamedTuple):
    """What a queued run asks of a worker."""

    device: str
    processes: int
    has_checkpoint: bool = False

    @classmethod
    def of(cls, row: RunRow) -> "Need":
        return cls(row.device, row.processes, row.checkpoint_path is not None)

    @classmethod
    def of_new(cls, spec: RunSpec) -> "Need":
        return cls(spec.device, spec.training.processes or 1)

    def _terms(self, workers: Sequence[Worker]) -> tuple[bool, int]:
        """Whether it goes to a GPU, and to how many devices. A run that has begun takes fewer if it must."""
        suited = [worker for worker in workers if worker.has_gpu or self.device != "cuda"]
        most = max((worker.processes for worker in suited), default=self.processes)
        processes = min(self.processes, most) if self.has_checkpoint else self.processes
        gpus = any(worker.has_gpu and worker.processes >= processes for worker in workers)
        return self.device == "cuda" or (self.device == "auto" and gpus), processes

    def on_gpu(self, workers: Sequence[Worker]) -> bool:
        return self._terms(workers)[0]

    def queue(self, workers: Sequence[Worker]) -> str:
        return queue_name(*self._terms(workers))

    def able(self, workers: Sequence[Worker]) -> list[Worker]:
        queue = self.queue(workers)
        return [worker for worker in workers if queue in queues_of(worker)]

    def why_it_waits(self, workers: Sequence[Worker]) -> str:
        (on_gpu, processes), candidates = self._terms(workers), self.able(workers)
        if not candidates and processes > 1:
            devices = [f"cuda:{index}" if self.device != "cpu" else "cpu" for index in range(processes)]
            example = ",".join(devices) if processes <= _SPELT_OUT else f"{devices[0]},{devices[1]},…"
            other = " For the CPU, name `cpu` as many times." * (self.device == "auto")
            return (
                f"It asks for {processes} processes, and no worker with {processes} {'GPUs' if on_gpu else 'devices'} "
                f"is connected. Run `gmooar worker --device {example}`, or submit with fewer.{other}"
            )
        if not candidates and on_gpu:
            return "No GPU worker is connected. Run `gmooar worker --device cuda:0`, or submit with `device: auto`."
        if not candidates:
            return "No worker is connected. One may be starting; if not, run `gmooar worker`."
        if all(worker.run for worker in candidates):
            return f"Every {'GPU ' * on_gpu}worker{' with enough devices' * (processes > 1)} is busy with another run."
        return "A worker is free, and takes it when the broker passes it on."


def queue_name(gpu: bool, processes: int) -> str:
    return ("gpu" if gpu else "cpu") + f"-{processes}" * (processes > 1)


def queues_of(worker: Worker) -> list[str]:
    """It also takes the runs that need fewer devices, or no GPU."""
    return [queue_name(gpu, count) for count in range(worker.processes, 0, -1) for gpu in {False, worker.has_gpu}]

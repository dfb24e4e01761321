"""The schema. Times are seconds since 1970, which no database turns into another zone."""

import re
import secrets
from typing import Any, ClassVar, TypeVar

from sqlalchemy import JSON, Dialect, Double, ForeignKey, MetaData, Text, TypeDecorator, UniqueConstraint
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from gmooar.storage.upgrade import upgrade_outcome, upgrade_spec
from gmooar_backend.store.database import NotFoundError, Now


def new_id() -> str:
    return secrets.token_hex(6)


def is_id(text: str) -> bool:
    """Whatever is no id, a NUL included, stays away from the database."""
    return bool(re.fullmatch("[0-9a-f]{12}", text))


class SpecJson(TypeDecorator[dict[str, Any]]):
    """A column for a run's spec, which is brought up to the current format as it is read."""

    impl = JSON
    cache_ok = True

    def process_result_value(self, value: dict[str, Any] | None, dialect: Dialect) -> dict[str, Any] | None:
        """Upgrade a spec that the database gave."""
        return upgrade_spec(value)


class Base(DeclarativeBase):
    metadata = MetaData(
        naming_convention={
            "ix": "ix_%(column_0_label)s",
            "uq": "uq_%(table_name)s_%(column_0_name)s",
            "fk": "fk_%(table_name)s_%(column_0_name)s",
            "pk": "pk_%(table_name)s",
        }
    )
    type_annotation_map: ClassVar[dict[Any, Any]] = {str: Text, float: Double, dict[str, Any]: JSON, list[Any]: JSON}


class Identified(Base):
    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id, sort_order=-1)
    name: Mapped[str] = mapped_column(index=True)
    created_at: Mapped[float] = mapped_column(default=Now(), index=True)


class DatasetRow(Identified):
    __tablename__ = "datasets"

    rows: Mapped[int]
    profile: Mapped[dict[str, Any]]
    """How the file is read, and its columns' kinds. It holds no cell."""
    preview: Mapped[list[Any]]
    """Empty, unless `description_path` is null."""
    table_path: Mapped[str]
    description_path: Mapped[str | None]
    """The file with the whole profile and the preview. Null while they are still here, where format 2 kept them."""


class RunRow(Identified):
    __tablename__ = "runs"

    spec: Mapped[dict[str, Any]] = mapped_column(SpecJson)
    recipe: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """Null until training starts, and for a run that ended in format 1."""
    dataset_id: Mapped[str | None] = mapped_column(ForeignKey("datasets.id"), index=True)
    test_dataset_id: Mapped[str | None] = mapped_column(index=True)
    """No foreign key, which SQLite could add only by copying the table. A dataset's row is locked while it is taken."""
    sweep: Mapped[str | None] = mapped_column(index=True)
    objective_names: Mapped[list[Any]]
    warnings: Mapped[list[Any]]
    device: Mapped[str]
    processes: Mapped[int] = mapped_column(server_default="1")
    """Both as the spec asks for them."""
    idempotency_key: Mapped[str | None] = mapped_column(unique=True)
    request_digest: Mapped[str | None]

    status: Mapped[str] = mapped_column(default="queued", index=True)
    progress: Mapped[float] = mapped_column(default=0)
    activity: Mapped[str | None]
    """What a running run does while it does not train."""
    hypervolume: Mapped[float | None] = mapped_column(index=True)
    thumbnail: Mapped[list[Any] | None]
    error: Mapped[str | None]
    log: Mapped[str] = mapped_column(default="", deferred=True)
    model_path: Mapped[str | None]
    outcome: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]

    attempt: Mapped[int] = mapped_column(default=0)
    deaths: Mapped[int] = mapped_column(default=0)
    """Attempts in a row that ended without a word, and left no later checkpoint."""
    worker: Mapped[str | None]
    due_at: Mapped[float]
    """When a running run's lease ends, a queued run's message is sent again, or a cancelled run's worker is done."""
    sent_at: Mapped[float] = mapped_column(default=Now())
    resends: Mapped[int] = mapped_column(default=0)

    checkpoint_path: Mapped[str | None]
    checkpoint_snapshots: Mapped[int] = mapped_column(default=0)
    """How many snapshots came before the checkpoint."""
    resumed_from_step: Mapped[int | None]

    def read_outcome(self) -> dict[str, Any] | None:
        """Return the outcome in the current format, or None if the run has not succeeded."""
        return upgrade_outcome(self.outcome, self.recipe) if self.outcome else None

    @property
    def from_script(self) -> bool:
        """Whether it was trained elsewhere, or still is: it has started, and no worker has taken it."""
        return self.attempt == 0 and self.started_at is not None


class SnapshotRow(Base):
    __tablename__ = "snapshots"

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    content: Mapped[dict[str, Any]]


class PinRow(Identified):
    __tablename__ = "pins"
    __table_args__ = (UniqueConstraint("run_id", "name"),)

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    content: Mapped[dict[str, Any]]


class WorkerRow(Base):
    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str]
    hardware: Mapped[str]
    processes: Mapped[int] = mapped_column(server_default="1")
    expires_at: Mapped[float]


class SessionRow(Base):
    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[float]


class RemovalRow(Base):
    __tablename__ = "removals"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    path: Mapped[str | None]
    """In the file store. Null if only the database holds something to erase."""
    due_at: Mapped[float]
    being_written: Mapped[bool] = mapped_column(default=False)
    """Whether the writer of its files may still keep them."""


R = TypeVar("R", bound=Identified)


def fetch(session: Session, table: type[R], row_id: str, lock: bool = False) -> R:
    row = session.get(table, row_id, with_for_update=lock) if is_id(row_id) else None
    if row is None:
        raise NotFoundError(f"there is no {table.__tablename__.removesuffix('s')} with the id {row_id[:40]!r}")
    return row

"""The schema. Times are seconds since 1970, which no database turns into another zone."""

import re
import secrets
from typing import Any, ClassVar, TypeVar

from sqlalchemy import JSON, Dialect, Double, ForeignKey, MetaData, Text, TypeDecorator, UniqueConstraint, false
from sqlalchemy.orm import DeclarativeBase, Mapped, Session, mapped_column

from gmooar.storage.upgrade import upgrade_outcome, upgrade_spec
from gmooar_backend.store.database import NotFoundError, Now


def new_id() -> str:
    """Return a random id of 12 hexadecimal digits."""
    return secrets.token_hex(6)


def is_id(text: str) -> bool:
    """Return whether `text` has the form of an id. Other text, which may hold a NUL, must not reach the database."""
    return bool(re.fullmatch("[0-9a-f]{12}", text))


class SpecJson(TypeDecorator[dict[str, Any]]):
    """A column for a run's spec, which is brought up to the current format as it is read."""

    impl = JSON
    cache_ok = True

    def process_result_value(self, value: dict[str, Any] | None, dialect: Dialect) -> dict[str, Any] | None:
        """Upgrade the spec that was read from the database."""
        return upgrade_spec(value)


class Base(DeclarativeBase):
    """The base of all tables, which fixes the names of constraints and the types of columns."""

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
    """The base of the tables whose rows have an id, a name and a time of creation."""

    __abstract__ = True

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id, sort_order=-1)
    name: Mapped[str] = mapped_column(index=True)
    created_at: Mapped[float] = mapped_column(default=Now(), index=True)


class DatasetRow(Identified):
    """An uploaded dataset, whose content is in the file store."""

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
    """A run: what was asked for, its progress and results, its lease, and its checkpoint."""

    __tablename__ = "runs"

    spec: Mapped[dict[str, Any]] = mapped_column(SpecJson)
    recipe: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    """Null until training starts, and for a run that ended in format 1."""
    dataset_id: Mapped[str | None] = mapped_column(ForeignKey("datasets.id"), index=True)
    test_dataset_id: Mapped[str | None] = mapped_column(index=True)
    """Not a foreign key, which SQLite could add only by copying the table. Creating a run locks the dataset's row."""
    sweep: Mapped[str | None] = mapped_column(index=True)
    objective_names: Mapped[list[Any]]
    warnings: Mapped[list[Any]]
    device: Mapped[str]
    processes: Mapped[int] = mapped_column(server_default="1")
    """Like `device`, as the spec asks for it."""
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
    has_slider: Mapped[bool] = mapped_column(server_default=false())
    """Whether the model's folder also holds its exported slider, from which the server can predict."""
    outcome: Mapped[dict[str, Any] | None] = mapped_column(deferred=True)
    started_at: Mapped[float | None]
    finished_at: Mapped[float | None]

    attempt: Mapped[int] = mapped_column(default=0)
    deaths: Mapped[int] = mapped_column(default=0)
    """How many attempts in a row crashed or fell silent, and left no later checkpoint."""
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
        """Whether the run is or was trained elsewhere: it has started, and no worker has taken it."""
        return self.attempt == 0 and self.started_at is not None


class SnapshotRow(Base):
    """One snapshot of a run's front during training, numbered from 0 by `seq`."""

    __tablename__ = "snapshots"

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"), primary_key=True)
    seq: Mapped[int] = mapped_column(primary_key=True)
    content: Mapped[dict[str, Any]]


class PinRow(Identified):
    """A named point of a run's front."""

    __tablename__ = "pins"
    __table_args__ = (UniqueConstraint("run_id", "name"),)

    run_id: Mapped[str] = mapped_column(ForeignKey("runs.id", ondelete="CASCADE"))
    content: Mapped[dict[str, Any]]


class WorkerRow(Base):
    """A worker that has announced itself. It counts as connected until `expires_at`."""

    __tablename__ = "workers"

    name: Mapped[str] = mapped_column(primary_key=True)
    device: Mapped[str]
    hardware: Mapped[str]
    processes: Mapped[int] = mapped_column(server_default="1")
    expires_at: Mapped[float]


class SessionRow(Base):
    """A browser's sign-in session, known by the digest of its secret."""

    __tablename__ = "sessions"

    digest: Mapped[str] = mapped_column(primary_key=True)
    expires_at: Mapped[float]


class RemovalRow(Base):
    """A note that files must be removed, and deleted rows erased, once `due_at` has passed."""

    __tablename__ = "removals"

    id: Mapped[str] = mapped_column(primary_key=True, default=new_id)
    path: Mapped[str | None]
    """The path in the file store. Null if only the database holds something to erase."""
    due_at: Mapped[float]
    being_written: Mapped[bool] = mapped_column(default=False)
    """Whether the writer of its files may still keep them."""


R = TypeVar("R", bound=Identified)


def fetch(session: Session, table: type[R], row_id: str, lock: bool = False) -> R:
    """Return a row by its id.

    Args:
        session: An open session.
        table: The row's class.
        row_id: The id, which may be any text that a caller sent.
        lock: Whether to lock the row until the transaction ends.

    Raises:
        NotFoundError: If there is no such row.
    """
    row = session.get(table, row_id, with_for_update=lock) if is_id(row_id) else None
    if row is None:
        raise NotFoundError(f"there is no {table.__tablename__.removesuffix('s')} with the id {row_id[:40]!r}")
    return row

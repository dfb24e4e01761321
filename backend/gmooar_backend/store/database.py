"""Connections and transactions, alike on SQLite and PostgreSQL."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from sqlalchemy import Connection, Double, create_engine, event, make_url
from sqlalchemy.exc import DBAPIError, OperationalError
from sqlalchemy.ext.compiler import compiles
from sqlalchemy.orm import Session
from sqlalchemy.sql.expression import FunctionElement

from gmooar.runtime.private_files import make_private_file, restrict


class NotFoundError(LookupError):
    """A run, dataset, pin or sweep that does not exist."""

    pass


class ConflictError(RuntimeError):
    """A valid request that conflicts with the current state, such as resuming a run that has succeeded."""


class QueueFullError(RuntimeError):
    """A request that would queue more runs than the limit."""

    pass


def is_outage(error: DBAPIError) -> bool:
    """Return whether `error` is temporary, so that the same statement may work later."""
    return isinstance(error, OperationalError) or error.connection_invalidated


class Now(FunctionElement[float]):
    """Seconds since 1970 by the database's clock, the only one that all machines share."""

    type = Double()
    inherit_cache = True


@compiles(Now, "sqlite")
def _sqlite_now(*_: Any, **__: Any) -> str:
    return "((julianday('now') - 2440587.5) * 86400.0)"


@compiles(Now, "postgresql")
def _postgresql_now(*_: Any, **__: Any) -> str:
    return "CAST(extract(epoch FROM clock_timestamp()) AS double precision)"


def make_sqlite_private(file: Path | None) -> None:
    """Make the SQLite database `file`, if there is one, readable by its owner alone.

    Call this before the file is opened. SQLite gives new side files the same mode.
    """
    if file is None:
        return
    with suppress(OSError):  # SQLite then reports that it cannot open the file
        file = file.resolve()  # the side files lie beside a link's target
        make_private_file(file)
        for suffix in ("-wal", "-shm", "-journal"):
            restrict(file.with_name(file.name + suffix))


class Database:
    """A connection pool for SQLite or PostgreSQL.

    Its errors leave out a statement's values, which would put people's data in the log.

    Args:
        url: The SQLAlchemy address.

    Attributes:
        engine: The SQLAlchemy engine.
        file: The database's file, or None unless it is an SQLite file.
    """

    def __init__(self, url: str) -> None:
        self.file: Path | None = None
        address = make_url(url)
        if address.get_backend_name() == "sqlite":
            self.file = Path(address.database).absolute() if address.database else None
            options = {"timeout": 30, "isolation_level": None}
            self.engine = create_engine(url, connect_args=options, max_overflow=-1, hide_parameters=True)
            event.listen(self.engine, "do_connect", lambda *_: make_sqlite_private(self.file))
            event.listen(self.engine, "connect", _configure_sqlite)
            event.listen(self.engine, "begin", _begin_sqlite)
        else:
            timeouts = "-c lock_timeout=15s -c idle_in_transaction_session_timeout=15s"
            self.engine = create_engine(
                url, pool_pre_ping=True, connect_args={"options": timeouts, "connect_timeout": 5}, hide_parameters=True
            )
        self._writer = self.engine.execution_options(writes=True)

    def read(self) -> Session:
        """Open a session for reading, which commits nothing."""
        return Session(self.engine)

    @contextmanager
    def write(self) -> Iterator[Session]:
        """Yield a session whose transaction commits when the block ends. On SQLite it takes the write lock at once."""
        with Session(self._writer, expire_on_commit=False) as session, session.begin():
            yield session


def _configure_sqlite(connection: Any, _record: Any) -> None:
    for pragma in ("journal_mode = WAL", "foreign_keys = ON", "secure_delete = ON"):
        connection.execute(f"PRAGMA {pragma}")


def _begin_sqlite(connection: Connection) -> None:
    # A writer takes the lock before it reads. With the driver's lazy transactions, concurrent updates are lost.
    connection.exec_driver_sql("BEGIN IMMEDIATE" if connection.get_execution_options().get("writes") else "BEGIN")

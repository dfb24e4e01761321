"""Erases deleted rows from the database's own files, where a DELETE only marks their space as free."""

import sqlite3
import time
from collections.abc import Iterator
from contextlib import closing, contextmanager

from sqlalchemy.exc import DBAPIError

from gmooar_backend.store.database import Database

_TABLES = ("datasets", "runs", "pins")
"""The tables that can quote a cell, such as a class's label. Snapshots, the bulk of a database, hold only numbers."""
_READERS_WAIT_MS = 500
_LOG_TRIES = 3
_VACUUMED = 1
"""SQLite's `user_version` once the file has no free page that was left unerased."""


class ScrubError(Exception):
    """The database is busy, full or out of reach. A later try may work."""


def scrub(database: Database) -> None:
    """Rewrite the tables of `database` that can quote a cell, so that no deleted row or old version stays in them.

    Raises:
        ScrubError: If it cannot be done now, as while a backup reads.
    """
    try:
        if database.engine.dialect.name == "sqlite":
            _scrub_sqlite(database)
        else:
            _scrub_postgresql(database)
    except (sqlite3.OperationalError, DBAPIError) as error:
        raise ScrubError(str(getattr(error, "orig", error))) from error


def vacuum_once(database: Database) -> None:
    """Rewrite `database` in full if it is an SQLite file in which an earlier release freed pages without erasing them.

    Raises:
        ScrubError: If it cannot be done now. The next call tries again.
    """
    if database.file is None:
        return
    try:
        with _connect_sqlite(database) as connection:
            if connection.execute("PRAGMA user_version").fetchone()[0] != _VACUUMED:
                connection.execute("VACUUM")
                _empty_log(connection)
                connection.execute(f"PRAGMA user_version = {_VACUUMED}")
    except sqlite3.OperationalError as error:
        raise ScrubError(str(error)) from error


@contextmanager
def _connect_sqlite(database: Database) -> Iterator[sqlite3.Connection]:
    """Open a connection outside any transaction. It is not handed back to the pool, so its settings may change."""
    pooled = database.engine.raw_connection()
    connection = pooled.driver_connection
    assert isinstance(connection, sqlite3.Connection)
    pooled.detach()
    with closing(pooled):
        yield connection


def _scrub_sqlite(database: Database) -> None:
    """Empty and refill each table, which frees and so erases all its pages.

    `secure_delete` erases a freed page, but not the stale copies that moving rows leaves in pages still in use.
    VACUUM would work too, but would hold up every writer while it copied the snapshots.
    """
    with _connect_sqlite(database) as connection:
        connection.execute("PRAGMA foreign_keys = OFF")  # or emptying the runs would delete their snapshots
        connection.execute("PRAGMA temp_store = MEMORY")
        _empty_log(connection)  # while a reader prevents this, each rewrite would only make the log longer
        with connection:
            connection.execute("BEGIN IMMEDIATE")
            for table in _TABLES:
                connection.execute(f"CREATE TEMP TABLE kept_{table} AS SELECT * FROM main.{table}")
                connection.execute(f"DELETE FROM main.{table}")
                connection.execute(f"INSERT INTO main.{table} SELECT * FROM kept_{table}")
        _empty_log(connection)


def _empty_log(connection: sqlite3.Connection) -> None:
    """Copy the write-ahead log into the file and truncate the log, since it holds earlier versions of pages."""
    (usual_wait,) = connection.execute("PRAGMA busy_timeout").fetchone()
    connection.execute(f"PRAGMA busy_timeout = {_READERS_WAIT_MS}")  # writers are held up meanwhile
    for _ in range(_LOG_TRIES):
        is_busy, *_pages = connection.execute("PRAGMA main.wal_checkpoint(TRUNCATE)").fetchone()
        if not is_busy:
            connection.execute(f"PRAGMA busy_timeout = {usual_wait}")
            return
        time.sleep(0.1)
    raise sqlite3.OperationalError("another connection is reading it")


def _scrub_postgresql(database: Database) -> None:
    """Rewrite each table with VACUUM FULL, since a plain VACUUM leaves a dead row's bytes in its page.

    The write-ahead log is beyond a client's reach.
    """
    with database.engine.connect().execution_options(isolation_level="AUTOCOMMIT") as connection:
        try:
            connection.exec_driver_sql(f"SET lock_timeout = {_READERS_WAIT_MS}")  # all others queue behind us
            for table in _TABLES:
                connection.exec_driver_sql(f"VACUUM FULL {table}")
        finally:
            connection.invalidate()  # so that the pool does not reuse it with this timeout

"""The database's schema, as Alembic migrations."""

from alembic import command
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import Connection, Engine

from gmooar.errors import InputError

_LOCK = int.from_bytes(b"gmooar")


def _config() -> Config:
    config = Config()
    config.set_main_option("script_location", "gmooar_migrations:.")
    return config


def revisions() -> list[str]:
    """Return the schema revisions that this release knows, newest first."""
    return [script.revision for script in ScriptDirectory.from_config(_config()).walk_revisions()]


def revision_of(connection: Connection) -> str | None:
    """Return the schema revision of the database behind `connection`, or None if it is empty.

    Raises:
        InputError: If a later release has migrated the database.
    """
    revision = MigrationContext.configure(connection).get_current_revision()
    if revision is not None and revision not in revisions():
        cause = f"its schema ({revision}) is newer than this gmooar's ({revisions()[0]}), so it was left as it is"
        raise InputError("database", f"{cause}: upgrade gmooar")
    return revision


def upgrade(engine: Engine, revision: str = "head") -> None:
    """Migrate a database in one transaction. Several processes may try at once.

    Args:
        engine: The database's engine.
        revision: The revision to stop at, by default the newest.

    Raises:
        InputError: If a later release has migrated the database.
    """
    config = _config()
    with engine.execution_options(writes=True).connect() as connection:
        if engine.dialect.name == "sqlite":
            # With them on, rebuilding a table deletes its children. This must precede the transaction.
            connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
        try:
            with connection.begin():
                if engine.dialect.name == "postgresql":
                    connection.exec_driver_sql(f"SELECT pg_advisory_xact_lock({_LOCK})")
                revision_of(connection)
                config.attributes["connection"] = connection  # as an address, a % in it would break
                command.upgrade(config, revision)
        finally:
            connection.invalidate()  # so that nobody else is handed it

"""The database's schema, as Alembic migrations."""

from alembic import command
from alembic.config import Config
from sqlalchemy import Engine


def upgrade(engine: Engine) -> None:
    """Brings the database up to date, in one transaction."""
    config = Config()
    config.set_main_option("script_location", "gmooar_migrations:.")
    with engine.execution_options(writes=True).connect() as connection:
        if engine.dialect.name == "sqlite":
            # With them on, rebuilding a table deletes its children. This must precede the transaction.
            connection.connection.cursor().execute("PRAGMA foreign_keys = OFF")
        try:
            with connection.begin():
                config.attributes["connection"] = connection  # as an address, a % in it would break
                command.upgrade(config, "head")
        finally:
            connection.invalidate()  # so that nobody else is handed it

"""Opens the stores for commands that run beside a server, or before one."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer
from sqlalchemy.exc import ArgumentError, OperationalError

from gmooar.errors import InputError
from gmooar_backend.settings import Settings
from gmooar_backend.store.database import Database
from gmooar_backend.store.files import Files
from gmooar_backend.store.home import create_home


@contextmanager
def translate_database_errors() -> Iterator[None]:
    """Turn a bad database address into an InputError, and an outage into an OSError, which print as one line."""
    try:
        yield
    except ArgumentError as error:
        raise InputError("GMOOAR_DATABASE_URL", str(error)) from None
    except OperationalError as error:
        raise OSError(f"the database does not answer: {error.orig}") from None


@contextmanager
def open_stores() -> Iterator[tuple[Database, Files]]:
    """Yield the database and the file store that the settings name, creating the home folder if it is missing."""
    settings = Settings()
    create_home(settings.home)
    files = Files(settings.storage_url)
    files.restrict()
    with translate_database_errors():
        database = Database(settings.database_url)
        try:
            yield database, files
        finally:
            database.engine.dispose()


def warn_of_lost_files(paths: list[str]) -> None:
    """Print a warning for each of `paths`, which a backup lacks."""
    for path in paths:
        typer.echo(f"Warning: the backup lacks {path}, which was lost from the file store.", err=True)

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
def plain_database_errors() -> Iterator[None]:
    try:
        yield
    except ArgumentError as error:
        raise InputError("GMOOAR_DATABASE_URL", str(error)) from None
    except OperationalError as error:
        raise OSError(f"the database does not answer: {error.orig}") from None


@contextmanager
def stores() -> Iterator[tuple[Database, Files]]:
    settings = Settings()
    create_home(settings.home)
    files = Files(settings.storage_url)
    files.restrict()
    with plain_database_errors():
        database = Database(settings.database_url)
        try:
            yield database, files
        finally:
            database.engine.dispose()


def warn_of_lost(paths: list[str]) -> None:
    for path in paths:
        typer.echo(f"Warning: the backup lacks {path}, which was lost from the file store.", err=True)

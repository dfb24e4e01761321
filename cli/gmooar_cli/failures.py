"""How a command ends when it cannot do its job."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

FAILURE, MISTAKE, LIMITS_NOT_MET, NOT_SUCCEEDED = 1, 2, 3, 4


@contextmanager
def plain_errors() -> Iterator[None]:
    """A foreseen failure gets one line and an exit code, and no traceback."""
    from pydantic import ValidationError

    from gmooar.client import ApiError
    from gmooar.errors import InputError, TrainingError, explain

    try:
        yield
    except (InputError, ValidationError, TrainingError, OSError, ApiError) as error:
        typer.echo(f"Error: {explain(error)}", err=True)
        refused = isinstance(error, ApiError) and error.status < 500
        raise typer.Exit(MISTAKE if refused or isinstance(error, ValueError | FileNotFoundError) else FAILURE) from None

"""How a command ends when it cannot do its job."""

from collections.abc import Iterator
from contextlib import contextmanager

import typer

# Exit codes.
FAILURE = 1
USAGE_ERROR = 2
LIMITS_NOT_MET = 3
NOT_SUCCEEDED = 4


@contextmanager
def report_errors() -> Iterator[None]:
    """Turn an expected error in the block into one line on standard error and an exit code, with no traceback."""
    from pydantic import ValidationError

    from gmooar.client import ApiError
    from gmooar.errors import InputError, TrainingError, format_error

    try:
        yield
    except (InputError, ValidationError, TrainingError, OSError, ApiError) as error:
        typer.echo(f"Error: {format_error(error)}", err=True)
        is_refused = isinstance(error, ApiError) and error.status < 500
        is_usage_error = is_refused or isinstance(error, ValueError | FileNotFoundError)
        raise typer.Exit(USAGE_ERROR if is_usage_error else FAILURE) from None

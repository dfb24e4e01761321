"""The error for a caller's mistake, and the error for a run that cannot go on."""

from pydantic import ValidationError


class InputError(ValueError):
    """Something the caller can fix. `loc` is the path to the field at fault, such as `("problem", "ignore")`."""

    def __init__(self, loc: str | tuple[str | int, ...], cause: str) -> None:
        self.loc = (loc,) if isinstance(loc, str) else loc
        self.cause = cause
        super().__init__(f"{dotted(self.loc)}: {cause}")


class TrainingError(RuntimeError):
    """Training stopped, for a reason that the message gives together with what to try."""


class UnusualInputWarning(UserWarning):
    """Rows were answered, but are unlike those that the model learned from."""


class LimitNotMetWarning(UserWarning):
    """No model meets an estimator's goal, and it answers as the nearest."""


class NotInStateDictWarning(UserWarning):
    """A frozen module is right as it stands, but saving its weights in the usual way would lose part of it."""


def dotted(loc: tuple[str | int, ...] | list[str | int]) -> str:
    return ".".join(map(str, loc))


def explain(error: Exception) -> str:
    """One line a fault, without pydantic's links and echoed input."""
    if isinstance(error, ValidationError):
        return "\n".join(f"{dotted(fault['loc']) or 'spec'}: {fault['msg']}" for fault in error.errors())
    return str(error)

"""The errors and warnings that callers get."""

import sys
import warnings

from pydantic import ValidationError


class InputError(ValueError):
    """Something the caller can fix. `loc` is the path to the field at fault, such as `("problem", "ignore")`."""

    def __init__(self, loc: str | tuple[str | int, ...], cause: str) -> None:
        self.loc = (loc,) if isinstance(loc, str) else loc
        self.cause = cause
        super().__init__(f"{dotted(self.loc)}: {cause}")


class TrainingError(RuntimeError):
    """Training stopped, for a reason that the message gives together with what to try."""


class MissingDataError(InputError):
    """A loaded model was asked for something that needs the rows, which were not saved with it."""

    def __init__(self, task: str) -> None:
        remedy = "give the data that it was trained on, with `gmooar.load(folder, data=...)` or `--data`"
        super().__init__("data", f"{task} needs the validation and test rows, which the model does not hold: {remedy}")


class WrongDataError(InputError):
    """The data that was given to a loaded model is not what the model was trained on."""

    def __init__(self, difference: str) -> None:
        super().__init__("data", f"this is not the data that the model was trained on: {difference}")


class FitWarning(UserWarning):
    """Something about a run's data or its front may mislead. The model's `summary.notes` keeps the message."""


class UnusualInputWarning(UserWarning):
    """Rows were answered, but are unlike those that the model learned from."""


class LimitNotMetWarning(UserWarning):
    """No model meets an estimator's goal, and it answers as the nearest."""


class NotInStateDictWarning(UserWarning):
    """A frozen module is right as it stands, but saving its weights in the usual way would lose part of it."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """Raises a warning that points to the first line on the stack that is outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "gmooar":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def dotted(loc: tuple[str | int, ...] | list[str | int]) -> str:
    return ".".join(map(str, loc))


def explain(error: Exception) -> str:
    """One line a fault, without pydantic's links and echoed input."""
    if isinstance(error, ValidationError):
        return "\n".join(f"{dotted(fault['loc']) or 'spec'}: {fault['msg']}" for fault in error.errors())
    return str(error)

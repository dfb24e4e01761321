"""The errors and warnings that callers get."""

import sys
import warnings
from collections.abc import Sequence

from pydantic import ValidationError


class InputError(ValueError):
    """A mistake in the caller's input.

    Args:
        loc: The name of the field at fault, or the path to it, such as `("problem", "ignore")`.
        cause: What is wrong with the field.
        code: A name for the rule that is broken, by which a program can tell the mistake without reading `cause`.
        fields: If the mistake lies in some parts of the field, their dotted paths below `loc`.
        choices: The values that the field may take, if only the input shows them, such as a workbook's sheets.

    Attributes:
        loc: The path to the field, always as a tuple.
        cause: The message without the path.
        code: As given.
        fields: As given.
        choices: As given.
    """

    def __init__(
        self,
        loc: str | tuple[str | int, ...],
        cause: str,
        *,
        code: str = "value_error",
        fields: Sequence[str] = (),
        choices: Sequence[str] = (),
    ) -> None:
        self.loc = (loc,) if isinstance(loc, str) else loc
        self.cause = cause
        self.code = code
        self.fields = list(fields)
        self.choices = list(choices)
        super().__init__(f"{format_loc(self.loc)}: {cause}")

    def __reduce__(self) -> tuple[object, ...]:
        """Pickle the message and the attributes, so that the error can leave a pool's process."""
        return _restore_error, (type(self), self.args), self.__dict__


def _restore_error(kind: type[InputError], args: tuple[object, ...]) -> InputError:
    """Make an error without its `__init__`, whose arguments are not the `args` that an exception keeps."""
    return kind.__new__(kind, *args)


class TrainingError(RuntimeError):
    """A failure that stopped training. The message gives the reason and what to try."""


class MissingDataError(InputError):
    """A request that needs the validation and test rows, made of a model that was loaded without them.

    Args:
        task: What was asked for, as the subject of "needs the validation and test rows".
    """

    def __init__(self, task: str) -> None:
        remedy = "give the data that it was trained on, with `gmooar.load(folder, data=...)` or `--data`"
        super().__init__("data", f"{task} needs the validation and test rows, which the model does not hold: {remedy}")


class WrongDataError(InputError):
    """Data given to a loaded model that is not what the model was trained on.

    Args:
        difference: How the data differs, in words.
    """

    def __init__(self, difference: str) -> None:
        super().__init__("data", f"this is not the data that the model was trained on: {difference}")


class FitWarning(UserWarning):
    """A warning that a run's data or its front may mislead.

    The model's `summary.notes` keeps the message, unless it is about the reading of a file or the machine's memory.
    """


class UnusualInputWarning(UserWarning):
    """A warning that the rows given for prediction are unlike those that the model was trained on."""


class LimitNotMetWarning(UserWarning):
    """A warning that no solution is shown to meet an estimator's goal, so it predicts with the nearest."""


class LimitNotMetError(ValueError):
    """An error that no solution meets an estimator's limits, even as measured."""


class OutOfRangeWarning(UserWarning):
    """A warning that a model was not trained for some loss weights, so it answers with its nearest solution."""


class NotInStateDictWarning(UserWarning):
    """A warning that a frozen module is correct, but that its `state_dict` does not hold all of it."""


def warn_caller(message: str, category: type[Warning]) -> None:
    """Issue `message` as a warning of `category`, attributed to the nearest calling line outside this package."""
    frame, level = sys._getframe(), 1
    while frame.f_back is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "gmooar":
        frame, level = frame.f_back, level + 1
    warnings.warn(message, category, stacklevel=level)


def format_loc(loc: tuple[str | int, ...] | list[str | int]) -> str:
    """Format the path `loc` with dots, such as "training.epochs"."""
    return ".".join(map(str, loc))


def format_error(error: Exception) -> str:
    """Format `error` for a user. A validation error gets one line a field, without pydantic's links and input."""
    if isinstance(error, ValidationError):
        return "\n".join(f"{format_loc(fault['loc']) or 'spec'}: {fault['msg']}" for fault in error.errors())
    return str(error)

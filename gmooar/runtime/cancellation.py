"""Cancellation of long work when the client that asked for it has left."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class CallerLeftError(Exception):
    """The work was stopped, since nobody waits for its result."""


@dataclass(eq=False)
class Caller:
    """The state of one request, which its work and the server that watches it share.

    Attributes:
        has_left: Whether the client no longer waits for the answer.
        is_answered: Whether the request has been answered.
        runs_a_model: Whether the work has got as far as a call of `stop_if_caller_left`.
    """

    has_left: bool = False
    is_answered: bool = False
    runs_a_model: bool = False


_current: ContextVar[Caller | None] = ContextVar("caller", default=None)


@contextmanager
def bind_caller(caller: Caller) -> Iterator[None]:
    """Set the `caller` of the work inside, including threads that start with a copy of this context."""
    token = _current.set(caller)
    try:
        yield
    finally:
        _current.reset(token)


def stop_if_caller_left() -> None:
    """Raise CallerLeftError if the caller has left. Loops call this between passes, and in a script it does nothing."""
    caller = _current.get()
    if caller is not None:
        caller.runs_a_model = True
        if caller.has_left:
            raise CallerLeftError

"""Stopping long work when whoever asked for it has left."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass


class CallerLeftError(Exception):
    """The work was stopped, since nobody waits for its result."""


@dataclass(eq=False)
class Caller:
    """What a request's work and the server that watches it know of each other."""

    has_left: bool = False
    is_answered: bool = False
    runs_a_model: bool = False
    """Whether the work has got as far as a call of `stop_if_caller_left`."""


_current: ContextVar[Caller | None] = ContextVar("caller", default=None)


@contextmanager
def working_for(caller: Caller) -> Iterator[None]:
    """Name the caller of the work inside, which includes threads that start with a copy of this context."""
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

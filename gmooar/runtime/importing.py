"""Large imports in a process that lives long."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def lasting_imports() -> Iterator[None]:
    """What they make is never garbage. Looking through it would take a fifth of their time, and pause us later."""
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

"""Faster imports of large libraries in a long-running process."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def freeze_imports() -> Iterator[None]:
    """Pause the garbage collector for the imports inside, and then exempt all existing objects from collection.

    What imports create is never garbage. Scanning it would take a fifth of their time, and cause pauses later.
    """
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()

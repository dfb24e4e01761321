"""The consoles that commands print to. They never read users' names as markup, and give a file or a pipe wide lines."""

import sys
import warnings
from collections.abc import Iterator
from contextlib import contextmanager

from rich.console import Console

out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160)
err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)


@contextmanager
def print_warnings() -> Iterator[None]:
    """Print each warning in the block as a plain note, without Python's file and line."""
    with warnings.catch_warnings():
        warnings.showwarning = lambda message, *_: err.print(f"Note: {message}")
        yield

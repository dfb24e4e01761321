"""Where commands print. Users' names stay text, and a file or a pipe gets lines that are not wrapped early."""

import sys

from rich.console import Console

out = Console(markup=False, emoji=False, highlight=False, width=None if sys.stdout.isatty() else 160)
err = Console(markup=False, emoji=False, highlight=False, stderr=True, soft_wrap=True)

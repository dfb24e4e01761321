"""A progress bar for a terminal or a notebook."""

import sys
from typing import Any, Self

from tqdm.auto import tqdm

_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {elapsed}, {remaining} left{postfix}"


class Bar:
    """A progress bar, used as a context manager. It shows nothing where standard error is a file or a pipe.

    Args:
        label: The text before the bar.
        shown: Whether to show the bar at all.
    """

    def __init__(self, label: str, shown: bool = True) -> None:
        self._label = label
        disable: bool | None = None  # tqdm then shows the bar only on a terminal
        if not shown:
            disable = True
        elif "ipykernel" in sys.modules:  # a notebook's standard error is not a terminal
            disable = False
        self._bar = tqdm(
            total=1,
            desc=label,
            bar_format=_FORMAT,
            leave=False,
            miniters=0,
            disable=disable,
        )

    def show(self, share: float, note: str | None = None, label: str | None = None) -> None:
        """Update the bar.

        Args:
            share: The share of the work that is done, from 0 to 1.
            note: The text after the bar. None keeps the last one.
            label: The text before the bar, by default the bar's own. A change of label restarts the clock.
        """
        if self._bar.disable:
            return
        label = label or self._label
        if label != self._bar.desc:
            self._bar.set_description_str(label, refresh=False)
            self._bar.reset()
        if note is not None:
            self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(share - self._bar.n)

    def prepare(self, activity: str, share: float) -> None:
        """Show the `share` that is done of an `activity` before training, such as a download. This is a `Report`."""
        self.show(share, label=activity)

    def clear(self) -> None:
        """Take the bar off its line, so that a message can be printed there. The next update draws it again."""
        self._bar.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._bar.close()

"""A progress bar for a terminal or a notebook."""

import sys
from typing import Any, Self

from tqdm.auto import tqdm

_FORMAT = "{desc} {percentage:3.0f}% |{bar}| {elapsed}, {remaining} left{postfix}"


class Bar:
    """Shows nothing where standard error is a file or a pipe."""

    def __init__(self, label: str, shown: bool = True) -> None:
        self._label = label
        in_notebook = "ipykernel" in sys.modules  # whose standard error is no terminal
        self._bar = tqdm(
            total=1,
            desc=label,
            bar_format=_FORMAT,
            leave=False,
            miniters=0,
            disable=(False if in_notebook else None) if shown else True,
        )

    def show(self, share: float, note: str | None = None, label: str | None = None) -> None:
        if self._bar.disable:
            return
        if (label := label or self._label) != self._bar.desc:
            self._bar.set_description_str(label, refresh=False)
            self._bar.reset()
        if note is not None:
            self._bar.set_postfix_str(note, refresh=False)
        self._bar.update(share - self._bar.n)

    def prepare(self, activity: str, share: float) -> None:
        self.show(share, label=activity)

    def clear(self) -> None:
        """Takes the bar off its line, so that a message can be printed there. The next update draws it again."""
        self._bar.clear()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: Any) -> None:
        self._bar.close()

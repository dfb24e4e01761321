"""What the New run form was told so far. Each part is drawn from it, so drawing a part again loses nothing.

assets/forms.js keeps it, in the store `new-answers` and in the address.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from typing import Any, Self
from urllib.parse import quote

Path = tuple[str, ...]


def key_of(*path: str | int) -> str:
    """Percent-encoded, as a part may be a column's name."""
    return "/".join(quote(str(part), safe="") for part in path)


def _flat(value: Any, path: Path) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flat(inner, (*path, str(name)))
    elif isinstance(value, list):
        yield key_of(*path), json.dumps([str(item) for item in value])
    else:
        yield key_of(*path), str(value).lower() if isinstance(value, bool) else str(value)


class Answers(dict[str, str]):
    """Text by the field's key. Several choices are a JSON list."""

    @classmethod
    def of(cls, nested: Mapping[str, Any]) -> Self:
        return cls(_flat(nested, ()))

    def text(self, *path: str | int) -> str:
        return self.get(key_of(*path), "")

    def has(self, at: Path, names: Iterable[str]) -> bool:
        """Whether one of these fields, or any below them, is filled in. Its fold then opens, or it would act unseen."""
        starts = tuple(f"{key_of(*at, name)}/" for name in names)
        return any(f"{key}/".startswith(starts) for key, text in self.items() if text not in ("", "[]"))

    def choice(self, options: Sequence[Any], *path: str | int, default: Any = None) -> Any:
        """The answer, if it is still among the options."""
        return next((option for option in options if str(option) == self.text(*path)), default)

    def listed(self, *path: str | int) -> list[str] | None:
        with suppress(ValueError, RecursionError):
            if isinstance(items := json.loads(self.text(*path)), list):
                return [str(item) for item in items]
        return None

    def choices(self, options: Sequence[str], *path: str | int) -> list[str]:
        return [item for item in self.listed(*path) or [] if item in options]

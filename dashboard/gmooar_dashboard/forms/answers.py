"""The answers given so far on the New run form. Each part is built from them, so rebuilding a part loses nothing.

assets/forms.js keeps them, in the store `new-answers` and in the query string.
"""

import json
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, Self
from urllib.parse import quote

Path = tuple[str, ...]
"""A field's place in the form's nested values, such as ("training", "epochs")."""


def make_key(*path: str | int) -> str:
    """Join a path with slashes. The parts are percent-encoded, since one may be a column's name."""
    return "/".join(quote(str(part), safe="") for part in path)


def _flatten(value: Any, path: Path) -> Iterator[tuple[str, str]]:
    if isinstance(value, Mapping):
        for name, inner in value.items():
            yield from _flatten(inner, (*path, str(name)))
    elif isinstance(value, list):
        yield make_key(*path), json.dumps([str(item) for item in value])
    else:
        yield make_key(*path), str(value).lower() if isinstance(value, bool) else str(value)


class Answers(dict[str, str]):
    """Each field's text, by its key. A field with several choices holds a JSON list.

    The query string is a source of answers, so any text may be wrong or out of date.
    """

    @classmethod
    def from_nested(cls, nested: Mapping[str, Any]) -> Self:
        """Flatten nested values, such as a spec, into answers."""
        return cls(_flatten(nested, ()))

    def get_text(self, *path: str | int) -> str:
        """Return a field's text, which is empty if there is no answer."""
        return self.get(make_key(*path), "")

    def get_choice(self, options: Sequence[Any], *path: str | int, default: Any = None) -> Any:
        """Return the option that a field names.

        Args:
            options: The values to choose from, which are compared as text.
            *path: The field's path.
            default: What to return if the field names none of them.
        """
        text = self.get_text(*path)
        return next((option for option in options if str(option) == text), default)

    def get_list(self, *path: str | int) -> list[str] | None:
        """Return a field's items, or None if its text is no JSON list."""
        try:
            items = json.loads(self.get_text(*path))
            return [str(item) for item in items] if isinstance(items, list) else None
        except (ValueError, RecursionError):
            return None

    def get_choices(self, options: Sequence[str], *path: str | int) -> list[str]:
        """Return those of a field's items that are among the options."""
        return [item for item in self.get_list(*path) or [] if item in options]

    def has_any(self, parent: Path, names: Iterable[str]) -> bool:
        """Tell whether one of a parent's named fields, or any field below them, is filled in.

        A collapsed section opens if so, since the answer would otherwise act unseen.
        """
        prefixes = tuple(f"{make_key(*parent, name)}/" for name in names)
        return any(f"{key}/".startswith(prefixes) for key, text in self.items() if text not in ("", "[]"))

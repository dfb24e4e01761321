"""Specs by kind: ours, and those that installed packages name in an entry point."""

import functools
import logging
from collections.abc import Callable, Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any, TypeVar

from gmooar.schema.base import Spec

logger = logging.getLogger(__name__)

S = TypeVar("S", bound=Spec)


class Kinds(Mapping[str, type[S]]):
    """Plug-ins load on first need, since they import gmooar and torch themselves."""

    def __init__(self, group: str, spec_of: Callable[[str, Any], type[S]], *built_in: type[S]) -> None:
        self.built_in: dict[str, type[S]] = {spec.model_fields["kind"].default: spec for spec in built_in}
        self._group = group
        self._spec_of = spec_of

    @functools.cached_property
    def _plugged_in(self) -> dict[str, type[S]]:
        specs = {}
        for entry in entry_points(group=self._group):
            try:
                if entry.name in (*self.built_in, "own"):
                    raise ValueError("the name is taken")
                spec = self._spec_of(entry.name, entry.load())
                spec.model_json_schema()
                specs[entry.name] = spec
            except Exception as error:  # one broken package must not take the others with it
                logger.warning("The plug-in %r (%s) is left out: %r", entry.name, entry.value, error)
        return specs

    def __getitem__(self, kind: str) -> type[S]:
        return self.built_in.get(kind) or self._plugged_in[kind]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.built_in, *self._plugged_in])

    def __len__(self) -> int:
        return len(self.built_in) + len(self._plugged_in)

"""The loaders of a problem, each set with the objectives that are measured on it."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from gmooar.errors import InputError
from gmooar.network.batches import moved
from gmooar.network.loaders import Loader
from gmooar.network.objective import Objective


class Feed(NamedTuple):
    loaders: dict[str, Loader]
    objectives: list[str]

    def example(self, device: torch.device) -> Any:
        return moved(self.loaders["validation"].example, device)


def _loaders(loc: tuple[str, ...], *given: Iterable[Any] | None) -> dict[str, Loader]:
    splits = dict(zip(("train", "validation", "test"), given, strict=True))
    if missing := [split for split in ("train", "validation") if splits[split] is None]:
        raise InputError((*loc, missing[0]), "loaders come as `train` and `validation` together")
    return {split: Loader(batches, (*loc, split)) for split, batches in splits.items() if batches is not None}


def feeds(objectives: Mapping[str, Objective], *shared: Iterable[Any] | None) -> list[Feed]:
    """The problem's own come first, even if no objective reads them: they say how long an epoch is."""
    own = {name: (o.train, o.validation, o.test) for name, o in objectives.items()}
    own = {name: given for name, given in own.items() if any(loader is not None for loader in given)}
    return [
        Feed(_loaders((), *shared), [name for name in objectives if name not in own]),
        *(Feed(_loaders(("objectives", name), *given), [name]) for name, given in own.items()),
    ]

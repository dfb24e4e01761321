"""Groups a problem's loaders with the objectives that are measured on them."""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import torch

from gmooar.errors import InputError
from gmooar.network.batches import move_to_device
from gmooar.network.loaders import Loader
from gmooar.network.objective import Objective


class Feed(NamedTuple):
    """One set of loaders, and the objectives that are measured on it.

    Attributes:
        loaders: A loader for "train", for "validation" and, if there is one, for "test".
        objectives: The objectives' names.
    """

    loaders: dict[str, Loader]
    objectives: list[str]

    def load_example(self, device: torch.device) -> Any:
        """Return the first validation batch on `device`."""
        return move_to_device(self.loaders["validation"].example, device)


def _wrap_loaders(
    loc: tuple[str, ...], train: Iterable[Any] | None, validation: Iterable[Any] | None, test: Iterable[Any] | None
) -> dict[str, Loader]:
    splits = {"train": train, "validation": validation, "test": test}
    for split in ("train", "validation"):
        if splits[split] is None:
            raise InputError((*loc, split), "loaders come as `train` and `validation` together")
    return {split: Loader(batches, (*loc, split)) for split, batches in splits.items() if batches is not None}


def build_feeds(
    objectives: Mapping[str, Objective], train: Iterable[Any], validation: Iterable[Any], test: Iterable[Any] | None
) -> list[Feed]:
    """Build a feed of the problem's loaders, and one for each objective that has loaders of its own.

    Args:
        objectives: The objectives by name.
        train: The problem's training batches.
        validation: The problem's validation batches.
        test: The problem's test batches, if any.

    Returns:
        The feeds. The problem's comes first even if no objective reads it, since it sets the length of an epoch.

    Raises:
        InputError: If a feed lacks a training or validation loader, or a loader cannot be used.
    """
    own_loaders = {}
    for name, objective in objectives.items():
        loaders = (objective.train, objective.validation, objective.test)
        if any(loader is not None for loader in loaders):
            own_loaders[name] = loaders
    feeds = [Feed(_wrap_loaders((), train, validation, test), [name for name in objectives if name not in own_loaders])]
    for name, loaders in own_loaders.items():
        feeds.append(Feed(_wrap_loaders(("objectives", name), *loaders), [name]))
    return feeds

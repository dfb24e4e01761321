"""Cut-offs that are moved after training, as a caller gives them and as a query or a flag spells them."""

from collections.abc import Mapping, Sequence

from gmooar.errors import InputError

Thresholds = float | Mapping[str, float]
"""By classification objective. One number serves where only one has a cut-off."""


def spell(thresholds: Thresholds) -> list[str]:
    if isinstance(thresholds, Mapping):
        return [f"{name}={float(value)!r}" for name, value in thresholds.items()]
    return [repr(float(thresholds))]


def parse(texts: Sequence[str]) -> Thresholds:
    try:
        named = {name: float(value) for name, _, value in (text.rpartition("=") for text in texts)}
    except ValueError:
        raise InputError(
            "threshold", "give a number such as 0.7, or an objective's name with one: approved=0.7"
        ) from None
    return named[""] if list(named) == [""] else named

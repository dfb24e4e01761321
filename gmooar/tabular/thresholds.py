"""Decision thresholds that are moved after training, and their text form in a query string or a flag."""

from collections.abc import Mapping, Sequence

from gmooar.errors import InputError

Thresholds = float | Mapping[str, float]
"""A threshold for each classification's name. One number is enough if only one objective has a threshold."""


def format_thresholds(thresholds: Thresholds) -> list[str]:
    """Return `thresholds` as texts: `name=value` for each objective, or one bare number."""
    if isinstance(thresholds, Mapping):
        return [f"{name}={float(value)!r}" for name, value in thresholds.items()]
    return [repr(float(thresholds))]


def parse_thresholds(texts: Sequence[str]) -> Thresholds:
    """Read thresholds from `texts`, which are `name=value` for each objective, or one bare number.

    Raises:
        InputError: If a value is not a number.
    """
    by_name = {}
    for text in texts:
        name, _, value = text.rpartition("=")
        try:
            by_name[name] = float(value)
        except ValueError:
            raise InputError(
                "threshold", "give a number such as 0.7, or an objective's name with one: approved=0.7"
            ) from None
    return by_name[""] if list(by_name) == [""] else by_name

"""Picks a run's defaults from the rules in defaults.toml."""

import math
import tomllib
from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from importlib.resources import files
from typing import Any, NamedTuple

from gmooar.schema.base import Preset, SpecDefaults

Rules = Sequence[Mapping[str, Any]]

RULES: Rules = tomllib.loads((files("gmooar.schema") / "defaults.toml").read_text("utf-8"))["rule"]


class Situation(NamedTuple):
    """All that a default may depend on."""

    domain: str
    problem: str
    protocol: str
    preset: Preset
    method: str
    objectives: int
    rows: float
    fair_decision: bool = False
    """Whether it is one yes-or-no decision against one gap."""
    conditioning: str = ""
    scalariser: str = ""
    optimizer: str = ""
    encoders: str = "none"

    def meets(self, condition: str, wanted: Any) -> bool:
        if condition.startswith("from_"):
            return getattr(self, condition.removeprefix("from_")) >= wanted
        if condition.startswith("below_"):
            return getattr(self, condition.removeprefix("below_")) < wanted
        if isinstance(wanted, bool):
            return getattr(self, condition) == wanted
        patterns = [wanted] if isinstance(wanted, str) else wanted
        return any(fnmatchcase(getattr(self, condition), pattern) for pattern in patterns)


def _merged(earlier: Any, later: Any) -> Any:
    if not isinstance(later, Mapping):
        return None if later is False and isinstance(earlier, dict) else later
    kept = earlier if isinstance(earlier, dict) and "kind" not in later else {}
    return kept | {key: _merged(kept.get(key), value) for key, value in later.items()}


def defaults(situation: Situation, rules: Rules | None = None) -> dict[str, Any]:
    """`rules` are an earlier release's, or else today's."""
    chosen: dict[str, Any] = {}
    for rule in rules or RULES:
        if all(situation.meets(*condition) for condition in rule.get("when", {}).items()):
            chosen = _merged(chosen, {key: value for key, value in rule.items() if key != "when"})
    return chosen


def _length(rows: float, steps: int, batches_an_epoch: int, batch_size: list[int], epochs: list[int]) -> dict[str, int]:
    """A small table needs many passes to make enough steps; a huge one is learned in a few."""
    size = min(max(2 ** round(math.log2(rows / batches_an_epoch)), batch_size[0]), batch_size[1])
    return {"batch_size": size, "epochs": round(min(max(steps * size / rows, epochs[0]), epochs[1]))}


def spec_defaults(situation: Situation, rules: Rules | None = None) -> SpecDefaults:
    chosen = defaults(situation, rules)["spec"]
    if length := chosen.pop("length", None):
        chosen["training"] |= _length(situation.rows, **length)
    chosen["training"]["learning_rate"] /= chosen.pop("learning_rate_divisor", 1)
    if chosen.pop("learning_rate_by_size", None):  # which is known only once the network is made
        chosen["training"]["learning_rate"] = None
    for name in ("reference_point", "concentration"):
        if isinstance(chosen.get(name), int | float):
            chosen[name] = [chosen[name]] * situation.objectives
    return SpecDefaults.model_validate(chosen)

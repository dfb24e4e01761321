"""Format 1 stored no recipe. This supplies the one that its release followed, and its checkpoints' names."""

import json
from collections.abc import Mapping
from importlib.resources import files

from torch import Tensor

from gmooar.schema.defaults import Rules

RULES: Rules = json.loads((files("gmooar.storage") / "format_1.json").read_text("utf-8"))
"""That release's defaults. They never change."""

_RENAMED = {"untrained": "normaliser/untrained", "scouted_range": "normaliser/scouted_range"}


def method_state(state: Mapping[str, Tensor]) -> dict[str, Tensor]:
    """Its names were those of the method's attributes. They stay, since a plug-in's method still goes by them."""
    return {new: state[old] for old, new in _RENAMED.items() if old in state} | dict(state)

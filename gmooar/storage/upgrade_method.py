"""Converts a recipe's `method`, and the names of tensors, from formats 1 and 2.

Those formats stored GMOOAR as a mix of parts. Each mix that a release wrote is one of today's strategies.
"""

import re
from collections.abc import Mapping
from typing import Any

_CORNER_SHARE = 0.7  # format 1 had none, and drew corners from the pool instead

_WEIGHT_NAMES = [
    (r"^plain\.", "base_model."),
    (r"^normaliser\.", "normalizer."),
    (r"^(updates\.\d+(?:\.factors\.\d+)?)\.down$", r"\1.lora_A"),
    (r"^(updates\.\d+(?:\.factors\.\d+)?)\.up$", r"\1.lora_B"),
]
_STATE_NAMES = [
    (r"^optimiser/", "optimizer/"),
    (r"^vector_optimiser/", "vector_optimizer/"),
    (r"^(normaliser/)?untrained$", "untrained_losses"),
    (r"^(normaliser/)?scouted_range$", "scouted_range"),
    (r"^normaliser/steepness$", "objective_gradient_norms"),
    (r"^normaliser/", "normalizer/"),
    (r"^average/", "ema/"),
    (r"^usual_lengths$", "usual_gradient_norms"),
]


def upgrade_weight_name(name: str) -> str:
    """Gives today's name for an entry of a conditioner's `state_dict`."""
    for old, new in _WEIGHT_NAMES:
        name = re.sub(old, new, name)
    return name


def upgrade_state_name(name: str, built_in: bool) -> str:
    """Gives today's name for a tensor of a method's state.

    Args:
        name: As in a checkpoint, without the leading "method/".
        built_in: Whether the method is ours. A plug-in's own attributes keep their names.
    """
    for old, new in _STATE_NAMES if built_in else _STATE_NAMES[:1]:
        name = re.sub(old, new, name)
    owner, _, weight = name.partition("/")
    return f"{owner}/{upgrade_weight_name(weight)}" if owner in ("network", "ema") else name


def upgrade_method_settings(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Gives today's `method` for a stored one. A baseline's or a plug-in's stays as it is."""
    if "sampler" not in parts:
        return dict(parts)
    if parts["loss"]["kind"] == "on_path":
        return _upgrade_fair_decision(parts)
    shared = {"vectors": parts["vectors"], "per_objective": parts["per_objective"]}
    return _upgrade_strategy(parts) | shared


def _drop_kind(part: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in part.items() if key != "kind"}


def _upgrade_fair_decision(parts: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "algorithm": "fair-decision",
        "path": _drop_kind(parts["loss"]),
        "vectors": parts["vectors"],
        "learned_every": parts["sampler"]["learned_every"],
        "smallest_range": parts["per_objective"]["smallest_range"],
        "ideal_is_zero": parts["per_objective"]["ideal_is_zero"],
        "growing_reference": parts["normalisation"]["growing_reference"],
        "ema": parts["average"],
    }


def _upgrade_moves(sampler: Mapping[str, Any]) -> dict[str, Any]:
    return {
        "count": sampler["moves"],
        "steps_a_moved_vector": sampler["steps_a_moved_vector"],
        "first": sampler["first_move"],
        "over": sampler["moves_over"],
    }


def _upgrade_strategy(parts: Mapping[str, Any]) -> dict[str, Any]:
    kind, sampler = parts["sampler"]["kind"], _drop_kind(parts["sampler"])
    if kind == "learned":
        return {"strategy": "paper"}
    if kind in ("round_robin", "per_row"):
        return {"strategy": kind.replace("_", "-"), **sampler}
    if kind == "per_text":
        return {
            "strategy": "per-text",
            "corner_repeats": sampler["corner_repeats"],
            "moves": _upgrade_moves(sampler),
            "reference_at": parts["normalisation"]["reference_at"],
        }
    common = {
        "random_vectors": sampler["random_vectors"],
        "scalarizer": parts["scalariser"],
        "ranges": _drop_kind(parts["normalisation"]),
    }
    if kind == "per_batch":
        return common | {
            "strategy": "per-batch",
            "corner_share": sampler.get("corner_share", _CORNER_SHARE),
            "moves": _upgrade_moves(sampler),
            "gradient_normalization": parts.get("levelling"),
            "frozen_batch_norm": parts["frozen_statistics"],
        }
    if parts["loss"]["kind"] == "best_expert":
        return common | {"strategy": "experts", "reseeding": parts["reseeding"], "restarts": parts["loss"]["restarts"]}
    return common | {
        "strategy": "joint",
        "learned_every": sampler["learned_every"],
        "reseeding": parts["reseeding"],
        "ema": parts.get("average"),
    }

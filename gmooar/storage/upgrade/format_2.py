"""The conversion of format 2's recipe, and the names of its tensors, to format 3's.

Format 2 stored GMOOAR as a mix of parts. Each mix that a release wrote is one of today's strategies or algorithms.
"""

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

T = TypeVar("T")

_HEADER_LENGTH_BYTES = 8

_WEIGHT_NAMES = [
    (r"^plain\.", "base_model."),
    (r"^normaliser\.", "normalizer."),
    (r"^(updates\.\d+(?:\.factors\.\d+)?)\.down$", r"\1.lora_A"),
    (r"^(updates\.\d+(?:\.factors\.\d+)?)\.up$", r"\1.lora_B"),
]
_SHARED_STATE_NAMES = [(r"^optimiser/", "optimizer/")]
_GMOOAR_STATE_NAMES = [
    (r"^vector_optimiser/", "vector_optimizer/"),
    (r"^normaliser/", "normalizer/"),
    (r"^average/", "ema/"),
]


def upgrade_weight_name(name: str) -> str:
    """Convert the `name` of an entry in a conditioner's `state_dict` to the current one."""
    for old, new in _WEIGHT_NAMES:
        name = re.sub(old, new, name)
    return name


def upgrade_weights(file: bytes) -> bytes:
    """Rename the tensors in the bytes of a safetensors `file`. Only its header changes, so torch is not needed."""
    header_end = _HEADER_LENGTH_BYTES + int.from_bytes(file[:_HEADER_LENGTH_BYTES], "little")
    entries = json.loads(file[_HEADER_LENGTH_BYTES:header_end])
    header = json.dumps({upgrade_weight_name(name): entries[name] for name in entries}).encode()
    header += b" " * (-len(header) % 8)  # which keeps the tensors aligned
    return len(header).to_bytes(_HEADER_LENGTH_BYTES, "little") + header + file[header_end:]


def upgrade_checkpoint_names(entries: Mapping[str, T]) -> dict[str, T]:
    """Convert the names in a checkpoint to the current ones.

    A checkpoint does not say whether its method is built in or a plug-in's, whose own attributes keep their names. So a
    method's entry is returned under both names, and the method restores those that it knows.

    Args:
        entries: The checkpoint's tensors, or the references that stand in for some of them, by name.
    """
    upgraded = {}
    for name, entry in entries.items():
        section, _, inner = name.partition("/")
        if section == "method":
            upgraded[f"method/{_rename_state(inner, _SHARED_STATE_NAMES)}"] = entry
            upgraded[f"method/{_rename_state(inner, _SHARED_STATE_NAMES + _GMOOAR_STATE_NAMES)}"] = entry
        elif section == "best":
            upgraded[f"best/{upgrade_weight_name(inner)}"] = entry
        else:
            upgraded[name] = entry
    return upgraded


def _rename_state(name: str, renamings: list[tuple[str, str]]) -> str:
    for old, new in renamings:
        name = re.sub(old, new, name)
    owner, slash, weight = name.partition("/")
    return owner + slash + upgrade_weight_name(weight)


def upgrade_recipe(recipe: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the JSON of a `recipe`: a checkpoint's whole one, or the part that a model of format 1 is given."""
    upgraded = {key: value for key, value in recipe.items() if key != "tuning"}
    if "fairness_objective" in recipe.get("conditioner", {}):  # the scorer now knows its gaps
        upgraded["conditioner"] = {
            key: value for key, value in recipe["conditioner"].items() if key != "fairness_objective"
        }
    if "method" in recipe:
        upgraded["method"] = _upgrade_method(recipe["method"])
    return upgraded


def upgrade_table(table: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the JSON of a model's `table`, whose one forest was that of its one task."""
    upgraded = {key: value for key, value in table.items() if key != "forest"}
    if table.get("forest"):
        (task,) = (head["name"] for head in table["heads"] if "classes" in head)
        upgraded["scorer"] = {"forests": {task: [[table["forest"]]]}}
    return upgraded


def _upgrade_method(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Convert GMOOAR's parts to a strategy's settings. A baseline's or a plug-in's settings stay as they are."""
    if "sampler" not in parts:
        return dict(parts)
    if parts["loss"]["kind"] == "on_path":
        return _upgrade_fair_decision(parts)
    if parts["sampler"]["kind"] == "per_batch":
        return _upgrade_network_loop(parts)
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
        "per_objective": parts["per_objective"],
        "growing_reference": parts["normalisation"]["growing_reference"],
        "ema": parts["average"],
    }


def _upgrade_network_loop(parts: Mapping[str, Any]) -> dict[str, Any]:
    """Convert the parts of a user's network. Its smallest ranges were a fixed share of the losses' gradient norms."""
    if parts["scalariser"]["kind"] == "tchebycheff":
        return {"algorithm": "conditioned-loop", "loss_unit": 1}
    share = 1e-3 if parts["scalariser"]["kind"] == "balanced_sum" else 0.1
    return {"algorithm": "conditioned-loop", "loss_unit": parts["per_objective"]["smallest_range"][0] / share}


def supply_sampler_state(tensors: Mapping[str, "Tensor"], batches_done: int) -> dict[str, "Tensor"]:
    """Return the state of the sampler that a user's network now trains with: its step and vectors, and no more.

    Args:
        tensors: A checkpoint's upgraded tensors. A method without a sampler ignores the result.
        batches_done: The number of batches that the run has trained on.
    """
    vectors = tensors.get("method/vectors")
    if vectors is None:
        return {}
    values = [*vectors.shape, batches_done, 0, batches_done, *vectors.flatten().tolist()]
    return {"method/sampler/_extra_state": vectors.double().new_tensor(values)}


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
    if parts["loss"]["kind"] == "best_expert":
        return common | {"strategy": "experts", "reseeding": parts["reseeding"], "restarts": parts["loss"]["restarts"]}
    return common | {
        "strategy": "joint",
        "learned_every": sampler["learned_every"],
        "reseeding": parts["reseeding"],
        "ema": parts.get("average"),
    }

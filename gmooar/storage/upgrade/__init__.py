"""Upgrades of what earlier releases stored, so that the rest of the code knows only the current format.

Each function takes stored JSON or tensors, and returns what this release would have stored. An upgraded model predicts
what it did. An upgraded checkpoint goes on from its step and weights, with its own split and network, under today's
training code.

- Format 1 has no recipe, which `format_1` supplies as format 2 would have held it. Its specs have no `conditioning`,
  and a checkpoint's record is only its position.
- Format 2 lays out GMOOAR's recipe and names tensors otherwise, which `format_2` converts. `pretrained` knows its
  checksums. Its tables and language models have no `design_version`, and without test data it repeats validation's
  figures as the test's.
"""

import json
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from gmooar.schema.algorithms import FAIR_DECISION, FAIR_DECISION_WITHOUT_TREES
from gmooar.storage.upgrade import format_1, format_2

if TYPE_CHECKING:
    from torch import Tensor

FORMAT_VERSION = 3
"""The current format of saved models and checkpoints."""

Json = dict[str, Any]

_TABLE_FILE = "table.json"
_LANGUAGE_FILE = "language.json"
_WEIGHTS_FILE = "weights.safetensors"
_NO_TEST_NOTE = "There is no test loader"


def upgrade_spec(spec: Any) -> Any:
    """Upgrade a stored run spec of any format, since a server's database does not record which it has.

    Args:
        spec: The spec's JSON. Anything that is not a spec is returned as it is, for validation to refuse.

    Returns:
        The JSON in the current format.
    """
    problem = spec.get("problem") if isinstance(spec, dict) else None
    if not isinstance(problem, dict) or not isinstance(problem.get("outline"), dict):
        return spec
    outline = {key: value for key, value in problem["outline"].items() if key != "names_layers"}
    upgraded = spec | {"problem": problem | {"outline": outline}}
    method = spec.get("method")
    is_gmooar = isinstance(method, dict) and str(method.get("kind")).startswith("gmooar-")
    if is_gmooar and not outline.get("bounds"):
        upgraded.setdefault("conditioning", "film")  # format 1 had no other
    return upgraded


def upgrade_manifest(manifest: Json) -> Json:
    """Upgrade the JSON of a saved model's `manifest`, as its `model.json` holds it.

    Raises:
        LookupError, TypeError or AttributeError: If a part of the manifest is missing or malformed.
    """
    version = manifest["format_version"]
    if version == FORMAT_VERSION:
        return manifest
    spec, summary = upgrade_spec(manifest["spec"]), dict(manifest["summary"])
    if version == 1:
        objectives = len(summary["description"]["objectives"])
        recipe = format_1.build_model_recipe(format_1.Run(spec, objectives, summary["rows"].get("train", 0)))
    else:
        recipe = manifest["recipe"]
    recipe = format_2.upgrade_recipe(recipe)
    summary["algorithm"] = _name_algorithm(recipe)
    if summary.get("base_model"):  # a language model trained on its preference as the losses' weights
        scales = [1.0] * len(summary["description"]["objectives"])
        summary["weight_map"] = {"kind": "exact", "scales": scales}
    notes = [note for note in summary["notes"] if not note.startswith(_NO_TEST_NOTE)]
    if notes != summary["notes"]:
        summary |= {"notes": notes, "test": None}
    return manifest | {"format_version": FORMAT_VERSION, "spec": spec, "recipe": recipe, "summary": summary}


def upgrade_model_files(files: Mapping[str, bytes], version: int) -> dict[str, bytes]:
    """Upgrade the `files`, given by name, that lie beside a manifest of format `version`."""
    upgraded = dict(files)
    if version == FORMAT_VERSION:
        return upgraded
    upgraded[_WEIGHTS_FILE] = format_2.upgrade_weights(files[_WEIGHTS_FILE])
    if _TABLE_FILE in files:
        table = format_2.upgrade_table(json.loads(files[_TABLE_FILE]))
        upgraded[_TABLE_FILE] = json.dumps({"design_version": 1} | table).encode()
    if _LANGUAGE_FILE in files:
        upgraded[_LANGUAGE_FILE] = json.dumps({"design_version": 1} | json.loads(files[_LANGUAGE_FILE])).encode()
    return upgraded


def upgrade_checkpoint(record: Json, tensors: Mapping[str, "Tensor"]) -> tuple[Json, dict[str, "Tensor"]]:
    """Upgrade a checkpoint.

    Args:
        record: The JSON of its record, as it was stored.
        tensors: Its tensors, under their stored names.

    Returns:
        Both in the current format. A record of format 1 is left without a recipe, since that depends on the run's
        data: see `supply_recipe`.
    """
    version = record["format_version"]
    if version == FORMAT_VERSION:
        return record, dict(tensors)
    if version == 1:
        record = {"position": record, "spec": {}, "recipe": None}
    upgraded = record | {"format_version": FORMAT_VERSION, "spec": {"design_version": 1} | record["spec"]}
    if record["recipe"] is not None:
        upgraded["recipe"] = format_2.upgrade_recipe(record["recipe"])
    upgraded["frozen"] = {
        name: [format_2.upgrade_weight_name(weight), checksum]
        for name, (weight, checksum) in format_2.upgrade_checkpoint_names(record.get("frozen", {})).items()
    }
    if record.get("script") is not None:
        script = dict(record["script"])
        script["fingerprint"] = script.pop("witness")
        script["asked"] = _add_loss_weights(script["asked"])
        upgraded["script"] = script
    renamed = format_2.upgrade_checkpoint_names(tensors)
    batches_per_step = record["spec"].get("training", {}).get("gradient_accumulation_steps") or 1
    return upgraded, format_2.supply_sampler_state(renamed, record["position"]["step"] * batches_per_step) | renamed


def _add_loss_weights(asked: Json) -> Json:
    """Add to the arguments of `fit` that no objective of a user's code had a weight."""
    outline = asked.get("problem", {}).get("outline")
    if not outline:
        return asked
    objectives = [{"weight": None} | objective for objective in outline["objectives"]]
    return asked | {"problem": asked["problem"] | {"outline": outline | {"objectives": objectives}}}


def supply_recipe(spec: Json, training_rows: int, tensors: Mapping[str, "Tensor"]) -> Json:
    """Work out the recipe of a checkpoint that stored none.

    Args:
        spec: The JSON of the run's spec, with its defaults filled in.
        training_rows: The size of the training split, or 0 for a problem without data.
        tensors: The checkpoint's upgraded tensors.

    Returns:
        The recipe's JSON in the current format.
    """
    objectives = tensors["best vectors"].shape[1]
    return format_2.upgrade_recipe(format_1.build_recipe(format_1.Run(spec, objectives, training_rows), tensors))


def upgrade_outcome(outcome: Json, recipe: Json | None) -> Json:
    """Upgrade what a server's database keeps of a finished run for comparisons, of any format.

    Args:
        outcome: Its JSON.
        recipe: The run's recipe as it was stored, or None for a run of format 1.
    """
    upgraded = dict(outcome)
    if "algorithm" not in outcome and recipe is not None:
        upgraded["algorithm"] = _name_algorithm(recipe)
    fronts, rows = outcome["fronts"], outcome["rows"]
    if rows and "test" not in rows and fronts.get("test") == fronts["validation"]:
        upgraded["fronts"] = {"validation": fronts["validation"]}
    return upgraded


def _name_algorithm(recipe: Json) -> Json | None:
    """Return the fair decision's `Algorithm` if a recipe ran it, since format 2 reported it as GMOOAR."""
    if recipe.get("conditioner", {}).get("kind") != "multipliers":
        return None
    return (FAIR_DECISION if recipe["problem"].get("boosting") else FAIR_DECISION_WITHOUT_TREES).model_dump()


def upgrade_pin(pin: Json, outcome: Json | None) -> Json:
    """Upgrade the JSON of a `pin` of any format, given its run's upgraded `outcome` if there is one."""
    if pin.get("goal") and "format_version" not in pin and not _was_chosen_by_bounds(pin):
        pin = pin | {"goal": pin["goal"] | {"confidence": 0}}
    if outcome is not None and "test" not in outcome["fronts"]:
        return pin | {"test": None}
    return pin


def _was_chosen_by_bounds(pin: Json) -> bool:
    """Tell whether a pin before format 3 was chosen by bounds: it had to ask, and every key had to have one."""
    goal, metrics = pin["goal"], pin["point"]["metrics"]

    def had_bound(key: str, upper: bool) -> bool:
        objective, _, metric = key.rpartition(".") if key in metrics else (key, "", "gap")
        if metric in ("gap", "ratio"):  # only a classification's gap has a ratio
            return f"{objective}.ratio" in metrics and upper == (metric == "gap")
        return metric not in ("auc", "log_loss", "cost", "rmse")

    keys = [(key, True) for key in goal.get("at_most", {})] + [(key, False) for key in goal.get("at_least", {})]
    return bool(goal.get("confidence")) and not goal.get("within") and all(had_bound(*each) for each in keys)

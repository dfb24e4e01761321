"""A language model's solution in PEFT's format for LoRA, which needs nothing of ours to run."""

import json
import posixpath
import re
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, cast

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from gmooar.core.report import load_template
from gmooar.language.adapters import Adapters
from gmooar.language.problem import LanguageProblem
from gmooar.language.tokens import PLAIN_TEMPLATE
from gmooar.runtime.folders import replace_files
from gmooar.runtime.version import find_version
from gmooar.schema.goal import Selection
from gmooar.schema.results import Summary

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_CARD, _TEMPLATE = "README.md", "chat_template.jinja"
_OUR_CARD = re.compile(r"^gmooar \S+ trained it for ", re.MULTILINE)


def lora_files(problem: LanguageProblem, adapters: Adapters, vector: Tensor) -> dict[str, bytes]:
    factors, tensors = adapters.adapter(vector), {}
    rank = max(len(down) for _, down in factors.values())  # a narrow layer's is lower
    for name, (up, down) in factors.items():
        tensors[f"base_model.model.{name}.lora_A.weight"] = functional.pad(down, (0, 0, 0, rank - len(down)))
        tensors[f"base_model.model.{name}.lora_B.weight"] = functional.pad(up, (0, rank - len(down)))
    config = {
        "peft_type": "LORA",
        "task_type": "CAUSAL_LM",
        "base_model_name_or_path": problem.base_model.model,
        "revision": problem.base_model.revision,
        "r": rank,
        "lora_alpha": rank,
        "lora_dropout": 0.0,
        "bias": "none",
        "fan_in_fan_out": problem.base.transposed,
        "target_modules": list(factors),
        "inference_mode": True,
    }
    weights = safetensors.torch.save({name: each.contiguous() for name, each in tensors.items()}, {"format": "pt"})
    return {_CONFIG: json.dumps(config, indent=2).encode(), _WEIGHTS: weights}


def _as_text(text: object) -> str:
    """In Markdown."""
    return re.sub(r"[\\`*_\[\]<>|&#!~$]", r"\\\g<0>", " ".join(str(text).split()))


def write_adapter(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replaces the adapter in a folder as one step."""
    replace_files(folder, files, _list_adapter_files, _CONFIG)


def _list_adapter_files(folder: Path) -> list[str]:
    """Lists the files of the adapter that we wrote to a folder, which its model card shows to be ours."""
    card, template = folder / _CARD, folder / _TEMPLATE
    if not card.is_file() or not _OUR_CARD.search(text := card.read_text("utf-8", errors="replace")):
        return []
    subfolders = ["", *re.findall(r"`(objectives/[a-z0-9-]+)`", text)]
    names = [_CARD, *(posixpath.join(subfolder, name) for subfolder in subfolders for name in (_CONFIG, _WEIGHTS))]
    if template.is_file() and template.read_bytes() == PLAIN_TEMPLATE.encode():
        names.append(_TEMPLATE)
    return [name for name in names if (folder / name).is_file()]


def files(
    problem: LanguageProblem,
    family: "ConditionedModel",
    summary: Summary,
    preference: list[float],
    selection: Selection,
) -> dict[str, bytes]:
    """Makes the adapter at a preference. Its card gives the figures of `selection`, which may be of a point nearby."""
    adapters, names = cast(Adapters, family.network), summary.description.objective_names
    words = ("-".join(re.findall("[a-z0-9]+", name.lower()))[:40] for name in names)
    folders = [f"objectives/{place}-{name}".rstrip("-") for place, name in enumerate(words, 1)]
    found = lora_files(problem, adapters, family.vectors([preference])[0])
    for folder, corner in zip(folders, family.vectors(torch.eye(len(names)).tolist()), strict=True):
        found |= {f"{folder}/{name}": data for name, data in lora_files(problem, adapters, corner).items()}
    if own_template := problem.stored.chat and not problem.base.tokenizer.chat_template:
        found[_TEMPLATE] = PLAIN_TEMPLATE.encode()
    card = load_template("gmooar.language", "model_card.md")
    facts = {"summary": summary, "selection": selection, "folders": folders, "version": find_version()}
    facts["preference"] = preference
    prompting = {"chat": problem.stored.chat, "own_template": own_template}
    return found | {_CARD: card.render(facts | prompting, text=_as_text, base=problem.base_model).encode()}

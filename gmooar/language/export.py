"""Writes a language model's solution in PEFT's format for LoRA, which runs without gmooar."""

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
from gmooar.errors import InputError
from gmooar.language.adapters import Adapters
from gmooar.language.chat_template import PLAIN_TEMPLATE
from gmooar.language.problem import LanguageProblem
from gmooar.runtime.folders import replace_files
from gmooar.runtime.version import find_version
from gmooar.schema.goal import Selection
from gmooar.schema.results import Summary

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel

_CONFIG, _WEIGHTS = "adapter_config.json", "adapter_model.safetensors"
_CARD, _TEMPLATE = "README.md", "chat_template.jinja"
_VLLM_RANKS = (8, 16, 32, 64, 128, 256, 320, 512)
"""The values that `--max-lora-rank` takes: `MaxLoRARanks` in `vllm/config/lora.py` of vLLM 0.14, but for its 1."""
_OUR_CARD_PATTERN = re.compile(r"^gmooar \S+ trained it for ", re.MULTILINE)


def build_lora_files(problem: LanguageProblem, adapters: Adapters, vector: Tensor) -> dict[str, bytes]:
    """Build the config and the weights file of one solution as a PEFT adapter.

    Args:
        problem: Names the base model.
        adapters: The trained adapters.
        vector: The solution's preference, shape (objectives,).

    Returns:
        The files' contents by name.

    Raises:
        InputError: If the adapters update a layer that PEFT refuses, as those of an earlier release may.
    """
    factors, tensors = adapters.adapter(vector), {}
    refused = [name for name in factors if not problem.base.can_export(name)]
    if refused:
        raise InputError("model", f"it adapts {refused[0]}, which PEFT refuses to load: train it again to ship it")
    rank = max(len(lora_a) for _, lora_a in factors.values())
    for name, (lora_b, lora_a) in factors.items():
        missing_rank = rank - len(lora_a)  # a narrow layer has a lower rank, and is padded with zeros
        tensors[f"base_model.model.{name}.lora_A.weight"] = functional.pad(lora_a, (0, 0, 0, missing_rank))
        tensors[f"base_model.model.{name}.lora_B.weight"] = functional.pad(lora_b, (0, missing_rank))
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


def _escape_markdown(text: object) -> str:
    """Return `text` on one line, with Markdown's special characters escaped."""
    return re.sub(r"[\\`*_\[\]<>|&#!~$]", r"\\\g<0>", " ".join(str(text).split()))


def write_adapter(folder: Path, files: Mapping[str, bytes]) -> None:
    """Replace the adapter in `folder` by `files`, as one step."""
    replace_files(folder, files, _list_adapter_files, _CONFIG)


def _list_adapter_files(folder: Path) -> list[str]:
    """List the files of an adapter that gmooar wrote to a folder, or none unless its model card shows that it did."""
    card = folder / _CARD
    if not card.is_file():
        return []
    text = card.read_text("utf-8", errors="replace")
    if not _OUR_CARD_PATTERN.search(text):
        return []
    subfolders = ["", *re.findall(r"`(objectives/[a-z0-9-]+)`", text)]
    names = [_CARD]
    for subfolder in subfolders:
        names += [posixpath.join(subfolder, _CONFIG), posixpath.join(subfolder, _WEIGHTS)]
    if f'open("{_TEMPLATE}")' in text:
        names.append(_TEMPLATE)
    return [name for name in names if (folder / name).is_file()]


def _name_subfolder(number: int, objective: str) -> str:
    slug = "-".join(re.findall("[a-z0-9]+", objective.lower()))[:40]
    return f"objectives/{number}-{slug}".rstrip("-")


def build_adapter_files(
    problem: LanguageProblem,
    conditioned: "ConditionedModel",
    summary: Summary,
    preference: list[float],
    selection: Selection,
) -> dict[str, bytes]:
    """Build the adapter at a preference, an adapter for each objective, and the model card.

    Args:
        problem: Names the base model, and says how prompts are formatted.
        conditioned: Holds the trained adapters.
        summary: The trained model's summary.
        preference: One weight for each objective, with a sum of 1.
        selection: The solution whose figures the card gives, which may be a nearby one.

    Returns:
        The files' contents by relative path, with a chat template if the base model needs one and has none.
    """
    adapters, names = cast(Adapters, conditioned.network), summary.description.objective_names
    folders = [_name_subfolder(number, name) for number, name in enumerate(names, 1)]
    files = build_lora_files(problem, adapters, conditioned.vectors([preference])[0])
    corners = conditioned.vectors(torch.eye(len(names)).tolist())
    for folder, corner in zip(folders, corners, strict=True):
        files |= {f"{folder}/{name}": data for name, data in build_lora_files(problem, adapters, corner).items()}
    rank = max(json.loads(data)["r"] for name, data in files.items() if name.endswith(_CONFIG))
    own_template = problem.own_template
    if own_template:
        files[_TEMPLATE] = own_template.encode()
    card = load_template("gmooar.language", "model_card.md").render(
        summary=summary,
        selection=selection,
        folders=folders,
        version=find_version(),
        preference=preference,
        chat=problem.stored.chat,
        own_template=own_template,
        plain_template=PLAIN_TEMPLATE,
        dropped_prefill=problem.stored.dropped_prefill,
        opens_prompts=problem.stored.opens_prompts,
        start_token=problem.format.start_token,
        end_tokens=sorted(problem.base.end_tokens | problem.format.find_end_tokens()),
        rank=rank,
        vllm_rank=next((allowed for allowed in _VLLM_RANKS if allowed >= rank), None),
        text=_escape_markdown,
        base=problem.base_model,
    )
    return files | {_CARD: card.encode()}

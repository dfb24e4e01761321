"""A language model's solution in PEFT's format for LoRA, which needs nothing of ours to run."""

import json
import re
from importlib.metadata import version
from typing import TYPE_CHECKING, cast

import safetensors.torch
import torch
from torch import Tensor
from torch.nn import functional

from gmooar.conditioners.adapters import Adapters
from gmooar.problems.language.problem import LanguageProblem
from gmooar.problems.language.tokens import PLAIN_TEMPLATE
from gmooar.shipping.report import TEMPLATES
from gmooar.spec.choice import Selection
from gmooar.spec.results import Summary

if TYPE_CHECKING:
    from gmooar.model.family import Family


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
    return {"adapter_config.json": json.dumps(config, indent=2).encode(), "adapter_model.safetensors": weights}


def _as_text(text: object) -> str:
    """In Markdown."""
    return re.sub(r"[\\`*_\[\]<>|&#!~$]", r"\\\g<0>", " ".join(str(text).split()))


def files(problem: LanguageProblem, family: "Family", summary: Summary, selection: Selection) -> dict[str, bytes]:
    adapters, names = cast(Adapters, family.network), summary.description.objective_names
    words = ("-".join(re.findall("[a-z0-9]+", name.lower()))[:40] for name in names)
    folders = [f"objectives/{place}-{name}".rstrip("-") for place, name in enumerate(words, 1)]
    found = lora_files(problem, adapters, family.vectors([selection.point.preference])[0])
    for folder, corner in zip(folders, family.vectors(torch.eye(len(names)).tolist()), strict=True):
        found |= {f"{folder}/{name}": data for name, data in lora_files(problem, adapters, corner).items()}
    if own_template := problem.stored.chat and not problem.base.tokenizer.chat_template:
        found["chat_template.jinja"] = PLAIN_TEMPLATE.encode()
    card = TEMPLATES.overlay(autoescape=False, trim_blocks=True).get_template("model_card.md")
    facts = {"summary": summary, "selection": selection, "folders": folders, "version": version("gmooar")}
    prompting = {"chat": problem.stored.chat, "own_template": own_template}
    return found | {"README.md": card.render(facts | prompting, text=_as_text, base=problem.base_model).encode()}

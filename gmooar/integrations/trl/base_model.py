"""Finds the files of the base model that a trainer holds, since a saved model refers to its base by name."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch
from safetensors import safe_open
from torch import Tensor

from gmooar.errors import InputError
from gmooar.runtime.hub import ModelFiles, fetch_model_files
from gmooar.runtime.pretrained_loading import guard_loading, load_tokenizer
from gmooar.schema.pretrained import UsedModel

if TYPE_CHECKING:
    from gmooar.integrations.trl.trainer import GRPOTrainer

COPY_FOLDER = "base-model"


def _get_base_weights(model: Any) -> dict[str, Tensor]:
    """Return the `state_dict` that `model` had before PEFT put its layers in."""
    state = model.state_dict()
    return {name.replace(".base_layer.", "."): weight for name, weight in state.items() if ".lora_" not in name}


def _has_same_weights(model: Any, files: ModelFiles) -> bool:
    """Say whether the weights in memory are those of the files. Most must be there under names that can be matched."""
    wrappers = ("model", "language_model", model.base_model_prefix)  # which differ between a file and a class

    def shorten(name: str) -> str:
        return ".".join(part for part in name.split(".") if part not in wrappers)

    weights = {shorten(name): weight for name, weight in _get_base_weights(model).items()}
    if getattr(model, "is_quantized", False):  # its matrices are rounded, so only the norms can be compared
        weights = {name: weight for name, weight in weights.items() if "norm" in name or "ln_" in name}
    matches = 0
    for path in files.weight_files:
        with safe_open(path, "pt") as opened:
            for name in opened.keys():  # noqa: SIM118
                weight = weights.get(shorten(name))
                if weight is not None and not torch.equal(opened.get_tensor(name).to(weight.dtype), weight.cpu()):
                    return False
                matches += weight is not None
    return 2 * matches >= len(weights)


def _find_unchanged_files(name: str, revision: str | None, model: Any, tokenizer: Any) -> tuple[ModelFiles, Any] | None:
    """Return the files that the model came from and their tokenizer, or None if they lack or the model has changed."""
    try:
        files = fetch_model_files(name, revision)
        with guard_loading(name):
            stored_tokenizer = load_tokenizer(files)
    except InputError:
        return None
    is_unchanged = stored_tokenizer.get_vocab() == tokenizer.get_vocab() and _has_same_weights(model, files)
    return (files, stored_tokenizer) if is_unchanged else None


def find_base_model(trainer: "GRPOTrainer", tokenizer: Any) -> tuple[UsedModel, str | None]:
    """Find the base model's files. If it was made or changed in memory, save it in the trainer's `output_dir`.

    Args:
        trainer: The trainer. All its processes must call this together.
        tokenizer: The tokenizer that it trains with.

    Returns:
        The record that pins the files, and their chat template if they have one.
    """
    model = trainer.model.get_base_model()
    name = model.name_or_path
    revision = getattr(model.config, "_commit_hash", None) or (trainer.args.model_init_kwargs or {}).get("revision")
    found = _find_unchanged_files(name, revision, model, tokenizer) if name else None
    if found is None:
        name = str(Path(trainer.args.output_dir, COPY_FOLDER).resolve())
        with trainer.accelerator.main_process_first():
            if trainer.args.should_save:
                model.save_pretrained(name, state_dict=_get_base_weights(model))
                tokenizer.save_pretrained(name)
        found = fetch_model_files(name), tokenizer
    files, stored_tokenizer = found
    template = stored_tokenizer.get_chat_template() if stored_tokenizer.chat_template else None
    return UsedModel(model=name, revision=files.revision, checksum=files.checksum()), template

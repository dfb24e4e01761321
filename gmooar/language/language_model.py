"""A frozen causal language model, whose linear layers take an update for the length of one pass."""

import re
import threading
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gmooar import limits
from gmooar.runtime.hub import ModelFiles, refusal
from gmooar.runtime.pretrained_loading import loading, tokenizer_in, weights_in

Updates = Mapping[str, Callable[[Tensor], Tensor]]
"""By layer, from its inputs to what is added to its outputs. Both have the shape (rows, tokens, features)."""

_ROUTED = re.compile(r"\bexperts\.|\brouter\b|\.gate$")  # these do not see a row's tokens in order


class _Pass(threading.local):
    """Each thread's own, so that many can run one model at once, each as another solution."""

    updates: Updates = {}
    rows = 0
    wanted: Tensor | None = None


class LanguageModel:
    """It is no module, so that nothing which holds it saves, copies or moves it."""

    def __init__(self, name: str, files: ModelFiles, device: torch.device) -> None:
        halved = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with loading(name):
            from transformers.pytorch_utils import Conv1D

            kinds = files.settings("config.json").get("architectures") or ["ForCausalLM"]
            if not kinds[0].endswith(("ForCausalLM", "LMHeadModel")) or kinds[0].startswith("Bert"):
                raise refusal(f"{name} is a {kinds[0]}, and no causal language model: choose one that writes text")
            model, _ = weights_in(files, "AutoModelForCausalLM", torch.bfloat16 if halved else torch.float32)
            self.tokenizer = tokenizer_in(files)
            if self.tokenizer.eos_token_id is None or len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
                raise ValueError("it has no tokenizer with a token that ends a text")
        self.model, self.device, self._pass = model.eval().requires_grad_(False).to(device), device, _Pass()
        self.context: int = min(getattr(model.config, "max_position_embeddings", 0) or limits.TOKENS, limits.TOKENS)
        ends = model.generation_config.eos_token_id
        self.ends = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
        head = model.get_output_embeddings()
        layers = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, nn.Linear | Conv1D) and layer is not head and not _ROUTED.search(name)
        }
        self.transposed = any(isinstance(layer, Conv1D) for layer in layers.values())
        """Whether its matrices are stored as GPT-2's are, with the inputs first."""
        self.matrices = {
            name: tuple(layer.weight.shape[:: -1 if self.transposed else 1]) for name, layer in layers.items()
        }
        """The outputs and inputs of each layer that takes an update."""
        for name, layer in layers.items():
            layer.register_forward_hook(partial(_updated, self._pass, name))
        head.register_forward_pre_hook(partial(_narrowed, self._pass))

    def run(self, tokens: Tensor, updates: Updates, wanted: Tensor | None = None, **options: Any) -> Any:
        """Rows are padded at their ends, which no earlier token sees. `wanted` marks the places that need logits."""
        self._pass.updates, self._pass.rows, self._pass.wanted = updates, len(tokens), wanted
        try:
            return self.model(input_ids=tokens.to(self.device), **{"use_cache": False} | options)
        finally:
            vars(self._pass).clear()


def _updated(now: _Pass, name: str, _: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if name not in now.updates:
        return output
    inputs = args[0].reshape(now.rows, -1, args[0].shape[-1])  # some models lay all rows end to end
    return output + now.updates[name](inputs).view(output.shape).to(output.dtype)


def _narrowed(now: _Pass, _: nn.Module, args: tuple[Tensor, ...]) -> tuple[Tensor, ...]:
    """The head is half of a small model's cost, and a prompt's or the padding's logits are not needed."""
    return args if now.wanted is None else (args[0][now.wanted][None],)

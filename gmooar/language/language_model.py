"""A frozen causal language model, whose linear layers take an update for the length of one pass."""

import re
import threading
import weakref
from collections.abc import Callable, Mapping
from contextlib import nullcontext
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from gmooar import limits
from gmooar.language.precision import Float32Mode, InFloat32
from gmooar.runtime.hub import ModelFiles, make_problem_error
from gmooar.runtime.pretrained_loading import guard_loading, load_pretrained, load_tokenizer

Updates = Mapping[str, Callable[[Tensor], Tensor]]
"""By layer name, a function from its inputs to what is added to its outputs, both of shape (rows, tokens, features)."""

# The routed layers of a mixture of experts take no update, since they do not see a row's tokens in order.
ROUTED_LAYERS = re.compile(r"\bexperts\.|\brouter\b|\.gate$")
# Mamba's fused kernels read the weights of these layers without calling them, so PEFT refuses to adapt them.
_MAMBA_TYPES = ("mamba", "mamba2", "falcon_mamba", "falcon_h1", "nemotron_h")
_FUSED_LAYER = "out_proj"


class _PassState(threading.local):
    """The present pass's arguments for the hooks. Each thread has its own, so threads can run different solutions."""

    updates: Updates = {}
    rows = 0
    logits_mask: Tensor | None = None
    widens_head = False


def require_causal_model(name: str, files: ModelFiles) -> None:
    """Raise InputError unless the config among the `files` of the model `name` is that of a model that writes text.

    One that also takes images, such as Gemma 3, will do if `AutoModelForCausalLM` loads it.
    """
    from transformers.models.auto.modeling_auto import MODEL_FOR_CAUSAL_LM_MAPPING_NAMES

    config = files.settings("config.json")
    (architecture, *_) = config.get("architectures") or ["ForCausalLM"]
    is_decoder = architecture.endswith(("ForCausalLM", "LMHeadModel")) and not architecture.startswith("Bert")
    holds_decoder = "text_config" in config and config.get("model_type") in MODEL_FOR_CAUSAL_LM_MAPPING_NAMES
    if not is_decoder and not (holds_decoder and architecture.endswith("ForConditionalGeneration")):
        raise make_problem_error(
            f"{name} is a {architecture}, and no causal language model: choose one that writes text"
        )


class LanguageModel:
    """A frozen causal language model and its tokenizer, with hooks that add updates to its linear layers.

    It is no `nn.Module`, so that nothing which holds it saves, copies or moves it.

    Args:
        name: The model's name, for messages.
        files: Its config, weights and tokenizer.
        device: Where it runs. It is in bfloat16 on a CUDA GPU that has that type, and otherwise in float32.

    Attributes:
        context: The most tokens that it reads.
        end_tokens: The ids of the tokens that end a text.
        transposed: Whether its matrices are stored as GPT-2's are, with the inputs first.
        matrices: The numbers of outputs and inputs of each layer that takes an update, by name.
    """

    def __init__(self, name: str, files: ModelFiles, device: torch.device) -> None:
        use_bfloat16 = device.type == "cuda" and torch.cuda.is_bf16_supported(including_emulation=False)
        with guard_loading(name):
            from transformers.pytorch_utils import Conv1D

            require_causal_model(name, files)
            model, _ = load_pretrained(files, "AutoModelForCausalLM", torch.bfloat16 if use_bfloat16 else torch.float32)
            self.tokenizer = load_tokenizer(files)
            if self.tokenizer.eos_token_id is None or len(self.tokenizer) <= len(self.tokenizer.all_special_ids):
                raise ValueError("it has no tokenizer with a token that ends a text")
        self.model, self.device, self._pass = model.eval().requires_grad_(False).to(device), device, _PassState()
        positions = getattr(model.config.get_text_config(), "max_position_embeddings", 0)
        self.context: int = min(positions or limits.TOKENS, limits.TOKENS)
        configured = model.generation_config.eos_token_id
        configured_ends = configured if isinstance(configured, list) else [configured]
        self.end_tokens = {self.tokenizer.eos_token_id, *configured_ends} - {None}
        head = model.get_output_embeddings()
        layers = {
            name: layer
            for name, layer in model.named_modules()
            if isinstance(layer, nn.Linear | Conv1D) and layer is not head and not ROUTED_LAYERS.search(name)
        }
        self.transposed = any(isinstance(layer, Conv1D) for layer in layers.values())
        shapes = {name: tuple(layer.weight.shape) for name, layer in layers.items()}

        for name, layer in layers.items():
            layer.register_forward_hook(partial(_add_update, self._pass, name))
        head.forward = partial(_run_head, self._pass, weakref.proxy(head))  # a cycle would delay freeing its weight
        with guard_loading(name):
            called = self._list_called_layers(shapes)
        self.matrices = {
            name: shape[::-1] if self.transposed else shape
            for name, shape in shapes.items()
            if name in called and self.can_export(name)
        }

    @torch.no_grad()
    def _list_called_layers(self, shapes: Mapping[str, tuple[int, ...]]) -> set[str]:
        """List the layers that a text passes through. An image's do not count, nor one whose weight is only read."""
        called = set()

        def record(name: str, inputs: Tensor) -> Tensor:
            called.add(name)
            return inputs.new_zeros(*inputs.shape[:-1], shapes[name][int(self.transposed)])

        self.run(torch.full((1, 2), self.tokenizer.eos_token_id), {name: partial(record, name) for name in shapes})
        return called

    def can_export(self, layer: str) -> bool:
        """Tell whether PEFT loads an adapter that updates the `layer` of this name."""
        return self.model.config.model_type not in _MAMBA_TYPES or layer.rpartition(".")[2] != _FUSED_LAYER

    def run(
        self,
        tokens: Tensor,
        updates: Updates,
        logits_mask: Tensor | None = None,
        in_float32: InFloat32 = "nothing",
        **options: Any,
    ) -> Any:
        """Run the model once, with one set of updates.

        Args:
            tokens: Token ids, shape (rows, tokens). Padding must be at the rows' ends, where no earlier token sees it.
            updates: What to add to the layers' outputs.
            logits_mask: Marks the positions that need logits, shape (rows, tokens). By default, all do.
            in_float32: What to compute in float32, if the model is in bfloat16.
            **options: Further arguments of the model's `forward`.

        Returns:
            The model's output. With a mask, its logits have the shape (1, marked positions, vocabulary).
        """
        self._pass.updates, self._pass.rows, self._pass.logits_mask = updates, len(tokens), logits_mask
        is_narrow = in_float32 != "nothing" and self.model.dtype == torch.bfloat16
        self._pass.widens_head = is_narrow and in_float32 == "logits"
        try:
            with Float32Mode() if is_narrow and in_float32 == "everything" else nullcontext():
                return self.model(input_ids=tokens.to(self.device), **{"use_cache": False} | options)
        finally:
            vars(self._pass).clear()


def _add_update(state: _PassState, name: str, _: nn.Module, args: tuple[Tensor, ...], output: Tensor) -> Tensor:
    if name not in state.updates:
        return output
    inputs = args[0].reshape(state.rows, -1, args[0].shape[-1])  # some models lay all rows end to end
    return output + state.updates[name](inputs).view(output.shape).to(output.dtype)


def _run_head(state: _PassState, head: Any, hidden: Tensor) -> Tensor:
    """Pass only the masked positions to the head, which is half of a small model's cost.

    The logits of a prompt or of padding are not needed.
    """
    with Float32Mode() if state.widens_head else nullcontext():
        return head.__class__.forward(head, hidden if state.logits_mask is None else hidden[state.logits_mask][None])

"""The modules and settings around a text encoder's transformer, as sentence-transformers saves them.

We reproduce the usual modules in plain torch, so that they fine-tune and export with the transformer, and refuse any
module or setting that we do not know. The tests compare the result with that library's.
"""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

import safetensors.torch
import torch
from torch import Tensor, nn
from torch.nn import functional

from gmooar.runtime.hub import TRANSFORMER_SETTINGS, WEIGHTS, ModelFiles

# Each mode under its flag in older files, in the order in which their results are joined.
_MODE_OF_FLAG = {
    "pooling_mode_cls_token": "cls",
    "pooling_mode_max_tokens": "max",
    "pooling_mode_mean_tokens": "mean",
    "pooling_mode_mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "pooling_mode_weightedmean_tokens": "weightedmean",
    "pooling_mode_lasttoken": "lasttoken",
}
# Settings that we reproduce at these values alone.
_USUAL_SETTINGS = {
    "transformer_task": "feature-extraction",
    "modality_config": {"text": {"method": "forward", "method_output_name": "last_hidden_state"}},
}
_SENTENCE_LEVEL_SETTINGS = {"module_input_name": "sentence_embedding", "module_output_name": "sentence_embedding"}


class Pooling(nn.Module):
    """A module that pools the states of a text's tokens into one vector for each mode, and concatenates those.

    Args:
        modes: The pooling modes, as sentence-transformers names them.
        skipped: How many tokens at the start are left out, because they are a prompt's.
    """

    def __init__(self, modes: Sequence[str], skipped: int = 0) -> None:
        super().__init__()
        self.modes, self._skipped = modes, skipped

    def forward(self, states: Tensor, mask: Tensor) -> Tensor:
        """Pool the states of a batch of texts.

        Args:
            states: The tokens' states, shape (rows, tokens, width).
            mask: 0 for the padding, which is at the end, and else 1. Shape (rows, tokens).

        Returns:
            A tensor of shape (rows, modes * width).
        """
        positions = torch.ones_like(mask).cumsum(dim=1)  # from 1
        counted = mask * (positions > self._skipped)
        return torch.cat([self._pool(mode, states, counted, positions) for mode in self.modes], dim=1)

    def _pool(self, mode: str, states: Tensor, counted: Tensor, positions: Tensor) -> Tensor:
        if mode == "max":
            return states.masked_fill(counted[..., None] == 0, torch.finfo(states.dtype).min).amax(dim=1)
        if mode == "cls":
            weights = counted * (positions == self._skipped + 1)
        elif mode == "lasttoken":
            weights = counted * (positions == (positions * counted).amax(dim=1, keepdim=True))
        elif mode == "weightedmean":
            weights = counted * positions
        else:
            weights = counted
        total = weights.sum(dim=1, keepdim=True).float().clamp(min=1)
        return (states * weights[..., None]).sum(dim=1) / (total.sqrt() if mode == "mean_sqrt_len_tokens" else total)


class _Normalize(nn.Module):
    def forward(self, embeddings: Tensor) -> Tensor:
        return functional.normalize(embeddings)


class _Truncate(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self._width = width

    def forward(self, embeddings: Tensor) -> Tensor:
        return embeddings[:, : self._width]


class SentenceModules(NamedTuple):
    """How a text is prepared for the transformer, and how its tokens' states become one embedding.

    Attributes:
        pooling_modes: The ways in which the states are pooled.
        layers: The modules that follow the pooling.
        prompt: The text that goes before every text.
        pools_prompt: Whether the prompt's tokens count in the pooling.
        lower_case: Whether texts are put in lower case.
        most_tokens: The publisher's limit on a text's tokens, if any.
    """

    pooling_modes: Sequence[str]
    layers: Sequence[nn.Module] = ()
    prompt: str = ""
    pools_prompt: bool = True
    lower_case: bool = False
    most_tokens: int | None = None


def read_sentence_modules(files: ModelFiles) -> SentenceModules:
    """Read a model's modules and settings from its `files`.

    Raises:
        ValueError: If it has one that we do not reproduce.
    """
    modules = files.settings("modules.json")
    if files.basic_embedding:
        return _read_basic_modules(files)
    if not modules:
        config = files.settings("config.json")
        is_causal = (config.get("architectures") or [""])[0].endswith("ForCausalLM") and config.get("is_causal", True)
        return SentenceModules(["lasttoken" if is_causal else "mean"])
    kinds = [_get_module_kind(module) for module in modules]
    if kinds[:2] != ["Transformer", "Pooling"] or modules[0]["path"]:
        raise _build_unsupported_error(f"the sequence of modules {', '.join(kinds)}")

    model_settings = files.settings("config_sentence_transformers.json")
    if model_settings.get("model_type", "SentenceTransformer") != "SentenceTransformer":
        raise _build_unsupported_error(f"the model type {model_settings['model_type']}")
    transformer: Mapping[str, Any] = next(filter(None, map(files.settings, TRANSFORMER_SETTINGS)), {})
    usual = _USUAL_SETTINGS | {"module_output_name": "token_embeddings"}
    _require_known("Transformer", transformer, ("max_seq_length", "do_lower_case", "unpad_inputs"), usual)
    pooling = _read_settings(files, modules[1])
    layers = [_read_layer(files, module) for module in modules[2:]]
    if model_settings.get("truncate_dim"):
        layers.append(_Truncate(model_settings["truncate_dim"]))
    prompt_name = model_settings.get("default_prompt_name")
    return SentenceModules(
        pooling_modes=_read_pooling_modes(pooling),
        layers=layers,
        prompt=(model_settings["prompts"][prompt_name] or "") if prompt_name else "",
        pools_prompt=pooling.get("include_prompt", True),
        lower_case=transformer.get("do_lower_case", False),
        most_tokens=transformer.get("max_seq_length"),
    )


def _read_basic_modules(files: ModelFiles) -> SentenceModules:
    """Pool by the first token or the mean, and perhaps normalise, whatever else the publisher does."""
    first_token = files.settings("1_Pooling/config.json").get("pooling_mode_cls_token", False)
    normalised = any(module["type"].endswith("Normalize") for module in files.settings("modules.json"))
    return SentenceModules(["cls" if first_token else "mean"], [_Normalize()] if normalised else [])


def _build_unsupported_error(what: str) -> ValueError:
    return ValueError(f"it has {what}, which gmooar does not reproduce. Choose another encoder")


def _get_module_kind(module: Mapping[str, Any]) -> str:
    """Return a module's class name: short for the library's own, which have moved between its packages, else full."""
    name: str = module["type"]
    return name.rpartition(".")[2] if name.startswith("sentence_transformers.") else name


def _read_settings(files: ModelFiles, module: Mapping[str, Any]) -> Any:
    file = f"{module['path']}/config.json"
    if not files.has(file):
        raise ValueError(f"it lacks the file {file}, which its modules.json names")
    return files.settings(file)


def _require_known(
    kind: str, settings: Mapping[str, Any], supported: Collection[str], usual: Mapping[str, Any]
) -> None:
    """Refuse a setting that is switched on, unless it is among the `supported` or has its `usual` value."""
    for key, value in settings.items():
        if value and key not in supported and value != usual.get(key):
            raise _build_unsupported_error(f"a {kind} module with `{key}` set to {str(value)[:80]}")


def _read_pooling_modes(settings: Mapping[str, Any]) -> list[str]:
    supported = ("pooling_mode", "include_prompt", "embedding_dimension", "word_embedding_dimension", *_MODE_OF_FLAG)
    _require_known("Pooling", settings, supported, {})
    flagged = [mode for flag, mode in _MODE_OF_FLAG.items() if settings.get(flag)]
    named = settings.get("pooling_mode") or flagged or "mean"
    modes = [named] if isinstance(named, str) else list(named)
    for mode in modes:
        if mode not in _MODE_OF_FLAG.values():
            raise _build_unsupported_error(f"the pooling mode {mode!r}")
    return modes


def _read_layer(files: ModelFiles, module: Mapping[str, Any]) -> nn.Module:
    kind = _get_module_kind(module)
    if kind == "Dropout":
        return nn.Identity()
    if kind == "Normalize":  # older releases of the library saved no file for it
        _require_known(kind, files.settings(f"{module['path']}/config.json"), (), _SENTENCE_LEVEL_SETTINGS)
        return _Normalize()
    if kind == "LayerNorm":
        norm = nn.LayerNorm(_read_settings(files, module)["dimension"])
        norm.load_state_dict(_read_weights(files, module, "norm."))
        return norm
    if kind == "Dense":
        settings = _read_settings(files, module)
        _require_known(
            kind, settings, ("in_features", "out_features", "bias", "activation_function"), _SENTENCE_LEVEL_SETTINGS
        )
        # On the meta device, so that building it draws none of the run's random numbers.
        linear = nn.Linear(settings["in_features"], settings["out_features"], settings.get("bias", True), device="meta")
        linear.load_state_dict(_read_weights(files, module, "linear."), assign=True)
        return nn.Sequential(linear, _build_activation(settings.get("activation_function", "torch.nn.Tanh")))
    raise _build_unsupported_error(f"a {kind} module")


def _read_weights(files: ModelFiles, module: Mapping[str, Any], prefix: str) -> dict[str, Tensor]:
    file = f"{module['path']}/{WEIGHTS}"
    if not files.has(file):
        raise ValueError(f"it has no {file}, and other formats can hold code: save it as safetensors")
    stored = safetensors.torch.load((files.folder / file).read_bytes())
    return {name.removeprefix(prefix): weight.float() for name, weight in stored.items()}


def _build_activation(name: str) -> nn.Module:
    """Look a name up among torch's activations. Nothing that a file names is imported."""
    short = name.rpartition(".")[2]
    if not name.startswith("torch.nn.") or short not in ("Identity", *nn.modules.activation.__all__):
        raise _build_unsupported_error(f"the activation {name}")
    return getattr(nn, short)()

"""How large a pretrained model is, and what a backward pass through it keeps, from its files' headers and settings.

Sizes count elements, not bytes. They are lower bounds, which `benchmarks.scaling.step_memory` sets beside real peaks.
"""

import math
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from gmooar.runtime.hub import ModelFiles, find_local_files

_ACTIVATIONS_PER_PIXEL = 60  # of a small convolutional network
_ACTIVATIONS_PER_PIXEL_BY_RESNET_FEATURE = 0.18
_USUAL_SIDE = 224
_CHARACTERS_PER_TOKEN = 8  # more than usual text has, so no more than this is tokenised


class ModelSize(NamedTuple):
    """The size of a pretrained model that is on this machine, read without loading it.

    Attributes:
        files: The model's files.
        config: Its `config.json`, with the nested vision or text config merged in.
        weights: Its number of parameters.
    """

    files: ModelFiles
    config: dict[str, Any]
    weights: int

    def get_setting(self, *names: str) -> int:
        """Return the first integer in the config under any of `names`, or 0. Model families use different names."""
        return next((self.config[name] for name in names if isinstance(self.config.get(name), int)), 0)

    @property
    def activations_per_token(self) -> int:
        """The activations that a transformer keeps of one token, when all its matrices take low-rank updates."""
        width = self.get_setting("hidden_size", "n_embd", "d_model", "dim")
        layers = self.get_setting("num_hidden_layers", "n_layer", "n_layers", "num_layers")
        inner = self.get_setting("intermediate_size", "n_inner", "ffn_dim", "hidden_dim") or 4 * width
        # A feed-forward block keeps its activation's input and output. A gated one, or GPT-2's GELU, keeps more.
        activation = self.config.get("hidden_act") or self.config.get("activation_function")
        inner_tensors = {"silu": 4, "gelu_new": 5}.get(str(activation), 2)
        # Attention keeps its input, queries, keys, values and output, and each norm and the feed-forward their inputs.
        return layers * (8 * width + inner_tensors * inner)

    def estimate_image_activations(self, side: int) -> int:
        """Estimate the activations that an image model keeps of one square image, which is `side` pixels wide."""
        patch = self.get_setting("patch_size")
        if patch:
            return (side // patch) ** 2 * self.activations_per_token
        # A convolutional network's config says little, but a ResNet's activations go by its last width.
        is_resnet = str(self.config.get("architecture")).startswith("resnet")
        by_features = _ACTIVATIONS_PER_PIXEL_BY_RESNET_FEATURE * self.get_setting("num_features") if is_resnet else 0
        return int(side**2 * max(_ACTIVATIONS_PER_PIXEL, by_features))

    @property
    def native_image_size(self) -> int:
        """A lower bound on the model's native image size in pixels. Only timm's configs reliably give the real one."""
        size = self.config.get("pretrained_cfg", {}).get("input_size")
        return size[-1] if size else min(self.get_setting("image_size") or _USUAL_SIDE, _USUAL_SIDE)

    def clip_to_context(self, most: int) -> int:
        """Return how many tokens the model reads of a text that is cut to `most` tokens."""
        return min(most, self.get_setting("max_position_embeddings", "n_positions") or most)

    def count_tokens(self, texts: Sequence[str], most: int) -> list[int]:
        """Count each text's tokens. Without a tokenizer file, each word counts as one.

        Args:
            texts: The texts.
            most: The cap on each count. The model's context length is another.
        """
        most = self.clip_to_context(most)
        starts = tuple(text[: most * _CHARACTERS_PER_TOKEN] for text in texts)
        return [min(count, most) for count in _count_tokens(self.files.folder / "tokenizer.json", starts)]


@lru_cache(maxsize=16)  # a sweep asks about the same texts for each of its runs
def _count_tokens(tokenizer_file: Path, texts: tuple[str, ...]) -> list[int]:
    try:
        from tokenizers import Tokenizer

        tokenizer = Tokenizer.from_file(str(tokenizer_file))
    except Exception:  # the library has no exception class of its own; loading the model reports a broken file
        return [len(text.split()) for text in texts]
    tokenizer.no_padding()
    tokenizer.no_truncation()
    return [len(tokenizer.encode(text).ids) for text in texts]


def find_size(name: str) -> ModelSize | None:
    """Read the size of the model `name` without the network. Return None if its files are missing or unreadable."""
    import safetensors

    files = find_local_files(name)
    if files is None:
        return None
    try:
        config, weights = files.settings("config.json"), 0
        for path in files.weight_files:
            with safetensors.safe_open(path, "numpy") as file:
                weights += sum(math.prod(file.get_slice(key).get_shape()) for key in file.keys())  # noqa: SIM118
    except (OSError, ValueError, safetensors.SafetensorError):
        return None
    part = "text_config" if files.reads_text else "vision_config"
    return ModelSize(files, config | (config.get(part) or {}), weights)

"""Pretrained models of transformers and timm, as networks that give one vector for an image or a text."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmooar.machine.pretrained import ModelFiles, refusal
from gmooar.networks.loading import loading, tokenizer_in, weights_in
from gmooar.spec.encoders import EncodedKind

_MOST_TOKENS = 256
_USUAL_SIDE = 224


class ImageEncoder(nn.Module):
    """Takes RGBA bytes of shape (rows, side, side, 4), and lays them on white."""

    means: Tensor
    deviations: Tensor

    def __init__(self, body: nn.Module, settings: dict[str, Any], pooled: bool | None) -> None:
        """`pooled` says whether a model of transformers has a pooler that was trained, and is None for timm's."""
        super().__init__()
        self.body, self._pooled = body, pooled
        self.own_side: int = settings["side"]
        self.register_buffer("means", torch.tensor(settings["mean"]).view(-1, 1, 1))
        self.register_buffer("deviations", torch.tensor(settings["std"]).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        scaled = pixels.permute(0, 3, 1, 2).float() / 255
        inputs = ((scaled[:, :3] - 1) * scaled[:, 3:] + 1 - self.means) / self.deviations
        if self._pooled is None:
            return self.body(inputs)
        found = self.body(pixel_values=inputs)
        if self._pooled and getattr(found, "pooler_output", None) is not None:
            return found.pooler_output.flatten(1)
        return found.last_hidden_state.mean(dim=1 if found.last_hidden_state.ndim == 3 else (2, 3))


class TextEncoder(nn.Module):
    """Takes token numbers of shape (rows, tokens)."""

    def __init__(self, body: nn.Module, tokenizer: Any, padding: int, first_token: bool, normalised: bool) -> None:
        super().__init__()
        self.body, self.tokenizer = body, tokenizer
        self._padding, self._first_token, self._normalised = padding, first_token, normalised

    @property
    def most_tokens(self) -> int:
        return self.tokenizer.truncation["max_length"]

    def tokens(self, texts: Sequence[str]) -> Tensor:
        return torch.tensor([each.ids for each in self.tokenizer.encode_batch(texts)])

    def count_cut(self, texts: Sequence[str]) -> int:
        return sum(bool(self.tokenizer.encode(text).overflowing) for text in texts if len(text) > self.most_tokens / 4)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = (tokens != self._padding).long()
        states = self.body(input_ids=tokens, attention_mask=mask).last_hidden_state
        pooled = states[:, 0] if self._first_token else (states * mask[..., None]).sum(1) / mask.sum(1, keepdim=True)
        return functional.normalize(pooled) if self._normalised else pooled


Encoder = ImageEncoder | TextEncoder


def load_encoder(name: str, files: ModelFiles, kind: EncodedKind, blanks: str) -> Encoder:
    """Frozen, and in eval mode. `blanks` is a pattern for the texts that count as empty."""
    with loading(name):
        is_timm = "pretrained_cfg" in files.settings("config.json")
        if (is_timm or bool(files.settings("preprocessor_config.json"))) != (kind == "image"):
            raise refusal(f"{name} does not read {'images' if kind == 'image' else 'text'}: choose a model that does")
        encoder = _of_timm(files) if is_timm else _for_images(files) if kind == "image" else _for_text(files, blanks)
    return encoder.eval().requires_grad_(False)


def _of_timm(files: ModelFiles) -> ImageEncoder:
    import timm

    body: Any = timm.create_model(f"local-dir:{files.folder}", pretrained=True, num_classes=0)
    return ImageEncoder(body, body.pretrained_cfg | {"side": body.pretrained_cfg["input_size"][-1]}, None)


def _of_transformers(files: ModelFiles) -> tuple[Any, bool]:
    """The model, and whether its pooler was trained."""
    body, untrained = weights_in(files, "AutoModel", torch.float32, may_lack="pooler")
    return body, not untrained


def _for_images(files: ModelFiles) -> ImageEncoder:
    (body, pooled), given = _of_transformers(files), files.settings("preprocessor_config.json")
    size = given.get("crop_size") or given.get("size") or _USUAL_SIDE
    settings = {"mean": given.get("image_mean", [0.5]), "std": given.get("image_std", [0.5])}
    settings["side"] = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
    return ImageEncoder(getattr(body, "vision_model", body), settings, pooled)


def _for_text(files: ModelFiles, blanks: str) -> TextEncoder:
    from tokenizers import Regex, normalizers

    (body, _), given = _of_transformers(files), tokenizer_in(files)
    tokenizer = given.backend_tokenizer
    if given.pad_token_id is None or not given("").input_ids or len(given) <= len(given.all_special_ids):
        raise ValueError("it has no tokenizer of the kind that encoders such as BERT have")
    # Inside the tokenizer, so that an export tidies a text as reading a table does.
    tidying = [normalizers.NFC(), normalizers.Strip(), normalizers.Replace(Regex(blanks), "")]
    tokenizer.normalizer = normalizers.Sequence([*tidying, *filter(None, [tokenizer.normalizer])])
    positions = getattr(body.config, "max_position_embeddings", _MOST_TOKENS)
    tokenizer.enable_truncation(min(given.model_max_length, positions, _MOST_TOKENS))
    tokenizer.enable_padding(pad_id=given.pad_token_id, pad_token=given.pad_token)
    first_token = files.settings("1_Pooling/config.json").get("pooling_mode_cls_token", False)
    normalised = any(module["type"].endswith("Normalize") for module in files.settings("modules.json"))
    return TextEncoder(body, tokenizer, given.pad_token_id, first_token, normalised)

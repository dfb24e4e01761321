"""Pretrained models of transformers and timm, as networks that give one vector for an image or a text."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors
import torch
from PIL import Image
from torch import Tensor, nn

from gmooar.runtime.hub import WEIGHTS, ModelFiles, refusal
from gmooar.runtime.long_texts import shorten
from gmooar.runtime.pretrained_loading import image_processor_in, loading, tokenizer_in, weights_in
from gmooar.schema.pretrained import EncodedKind
from gmooar.tabular.encoders.sentence_modules import Pooling, SentenceModules, read_sentence_modules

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
        self._blue_first: bool = settings.get("blue_first", False)
        self.register_buffer("means", torch.tensor(settings["mean"]).view(-1, 1, 1))
        self.register_buffer("deviations", torch.tensor(settings["std"]).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        scaled = pixels.permute(0, 3, 1, 2).float() / 255
        colours = scaled[:, :3].flip(1) if self._blue_first else scaled[:, :3]
        inputs = ((colours - 1) * scaled[:, 3:] + 1 - self.means) / self.deviations
        if self._pooled is None:
            return self.body(inputs)
        found = self.body(pixel_values=inputs, **self._patch_order(inputs))
        if self._pooled and getattr(found, "pooler_output", None) is not None:
            return found.pooler_output.flatten(1)
        return found.last_hidden_state.mean(dim=1 if found.last_hidden_state.ndim == 3 else (2, 3))

    def _patch_order(self, inputs: Tensor) -> dict[str, Tensor]:
        """ViT-MAE sorts its patches by random `noise`, even when it masks none. Rising numbers keep their order."""
        body: Any = self.body
        if body.config.model_type != "vit_mae":
            return {}
        places = torch.arange(body.embeddings.patch_embeddings.num_patches, device=inputs.device).float()
        return {"noise": places.expand(inputs.shape[0], -1)}


class TextEncoder(nn.Module):
    """Takes token numbers of shape (rows, tokens), with any padding at the end of each row."""

    def __init__(self, body: Any, given: Any, modules: SentenceModules, blanks: str, hides_inner_padding: bool) -> None:
        """Join a transformer, its tokenizer and its publisher's modules.

        Args:
            body: A model of transformers.
            given: Its tokenizer, whose backend is changed to tidy, cut and pad.
            modules: What the publisher does before and after `body`.
            blanks: A pattern for the texts that count as empty.
            hides_inner_padding: Whether a text that spells the padding token has it masked.
        """
        from tokenizers import normalizers

        super().__init__()
        self.body, self.tokenizer, self.prompt = body, given.backend_tokenizer, modules.prompt
        own = [normalizers.Lowercase()] if modules.lower_case else []
        own += filter(None, [self.tokenizer.normalizer])
        # Inside the tokenizer, so that an export tidies a text as reading a table does.
        self.tokenizer.normalizer = normalizers.Sequence([*_tidying(modules.prompt, blanks), *own])
        self.pooling = Pooling(modules.pooling_modes, 0 if modules.pools_prompt else _count_prompt(given, self.prompt))
        self.layers = nn.Sequential(*modules.layers)

        self._own_padding = self._padding = given.pad_token_id
        self._hides_inner_padding = hides_inner_padding
        if given.pad_token_id in given("").input_ids and not hides_inner_padding:
            self._padding = len(given)  # every text ends with the model's own, so a number that is no token pads
        positions = getattr(body.config, "max_position_embeddings", _MOST_TOKENS)
        self.tokenizer.enable_truncation(min(modules.most_tokens or given.model_max_length, positions, _MOST_TOKENS))
        self.tokenizer.enable_padding(pad_id=self._padding, pad_token=given.pad_token)

    @property
    def most_tokens(self) -> int:
        return self.tokenizer.truncation["max_length"]

    def _count_tokens(self, text: str) -> int:
        first = self.tokenizer.encode(text)
        return sum(part.special_tokens_mask.count(0) for part in (first, *first.overflowing))

    def _shorten(self, text: str) -> str:
        return shorten(text, self.most_tokens, self._count_tokens)

    def tokens(self, texts: Sequence[str]) -> Tensor:
        encoded = self.tokenizer.encode_batch([self.prompt + self._shorten(text) for text in texts])
        return torch.tensor([each.ids for each in encoded])

    def count_cut(self, texts: Sequence[str]) -> int:
        """Count the texts that are not read to their end."""

        def is_cut(text: str) -> bool:
            return len(self._shorten(text)) < len(text) or bool(self.tokenizer.encode(self.prompt + text).overflowing)

        return sum(is_cut(text) for text in texts if len(self.prompt) + len(text) > self.most_tokens / 4)

    def forward(self, tokens: Tensor) -> Tensor:
        mask = (tokens != self._padding).long()
        tokens = tokens.masked_fill(mask == 0, self._own_padding)
        if not self._hides_inner_padding:
            places = torch.ones_like(mask).cumsum(dim=1)
            mask = (places <= (places * mask).amax(dim=1, keepdim=True)).long()
        states = self.body(input_ids=tokens, attention_mask=mask).last_hidden_state
        return self.layers(self.pooling(states, mask))


def _tidying(prompt: str, blanks: str) -> list[Any]:
    """Make the normalizers that strip the text after a prompt, and empty it if it is one of the `blanks`."""
    from tokenizers import Regex, normalizers

    if not prompt:
        return [normalizers.NFC(), normalizers.Strip(), normalizers.Replace(Regex(rf"(?i)\A(?:{blanks})\z"), "")]

    def at_start(text: str) -> str:
        return r"\A" + "".join(rf"\x{{{ord(character):x}}}" for character in text)

    removed = (
        rf"(?<={at_start(prompt)})\s+",
        rf"(?<=\S)(?<!{at_start(prompt.rstrip())})\s+\z",  # the prompt's own last space stays
        rf"(?<={at_start(prompt)})(?i:{blanks})\z",
    )
    return [*(normalizers.Replace(Regex(pattern), "") for pattern in removed), normalizers.NFC()]


def _count_prompt(tokenizer: Any, prompt: str) -> int:
    """Count the tokens that come before a text's own, as sentence-transformers does."""
    if not prompt:
        return 0
    tokens = tokenizer(prompt).input_ids
    return len(tokens) - 1 if tokens[-1] in tokenizer.all_special_ids else len(tokens)


Encoder = ImageEncoder | TextEncoder


def with_weights(encoder: Encoder, weights: Mapping[str, Tensor]) -> Encoder:
    """Copy an encoder's modules, with `weights` in place of those of the same names. All other tensors are shared.

    The encoder itself never changes, so any number of threads may run it and its copies with no lock.
    """
    shared: dict[int, Any] = {id(tensor): tensor for tensor in (*encoder.parameters(), *encoder.buffers())}
    for name, weight in weights.items():
        shared[id(encoder.get_parameter(name))] = nn.Parameter(weight, requires_grad=False)
    if isinstance(encoder, TextEncoder):
        shared[id(encoder.tokenizer)] = encoder.tokenizer
    return copy.deepcopy(encoder, shared)


def load_encoder(name: str, files: ModelFiles, kind: EncodedKind, blanks: str) -> Encoder:
    """Frozen, and in eval mode. `blanks` is a pattern for the texts that count as empty."""
    with loading(name):
        if files.reads_images != (kind == "image"):
            raise refusal(f"{name} does not read {'images' if kind == 'image' else 'text'}: choose a model that does")
        encoder = (
            _of_timm(files) if files.is_timm else _for_images(files) if kind == "image" else _for_text(files, blanks)
        )
    return encoder.eval().requires_grad_(False)


def _of_timm(files: ModelFiles) -> ImageEncoder:
    import timm

    source = f"local-dir:{files.folder}"
    body: Any = timm.create_model(source, pretrained=True, num_classes=0)
    # Told to drop the classifier, timm lets any weight be missing.
    with safetensors.safe_open(files.folder / WEIGHTS, "pt") as file:
        absent = sorted(set(body.state_dict()) - set(file.keys()))
    if absent:
        try:  # it may be there under an older name, which timm translates. With the classifier, timm is strict.
            timm.create_model(source, pretrained=True)
        except RuntimeError:
            raise ValueError(f"its file lacks the weight {absent[0]}, which would be random") from None
    return ImageEncoder(body, body.pretrained_cfg | {"side": body.pretrained_cfg["input_size"][-1]}, None)


def _of_transformers(files: ModelFiles) -> tuple[Any, bool]:
    """The model, and whether its pooler was trained."""
    body, untrained = weights_in(files, "AutoModel", torch.float32, may_lack="pooler")
    return body, not untrained


def _for_images(files: ModelFiles) -> ImageEncoder:
    (body, pooled), given = _of_transformers(files), files.settings("preprocessor_config.json")
    if body.config.model_type == "vit_mae":
        body.config.mask_ratio = 0.0  # masking is how it was pretrained, and it masks in eval mode too
    if files.basic_embedding:
        settings = {"mean": given.get("image_mean", [0.5]), "std": given.get("image_std", [0.5])}
    else:
        settings = _measure_colour_scaling(image_processor_in(files))
    size = given.get("crop_size") or given.get("size") or _USUAL_SIDE
    settings["side"] = size if isinstance(size, int) else size.get("height") or size["shortest_edge"]
    return ImageEncoder(getattr(body, "vision_model", body), settings, pooled)


def _measure_colour_scaling(processor: Any) -> dict[str, Any]:
    """Find what a publisher's processor does to colours, by giving it images of one colour each.

    Its file of settings does not tell: each class of processor has defaults and switches of its own.
    """
    images = [Image.new("RGB", (_USUAL_SIDE, _USUAL_SIDE), colour) for colour in ("black", "white", "red")]
    pixels = processor(images, return_tensors="pt")["pixel_values"].double()
    if pixels.shape[:-2] != (len(images), 3):
        raise ValueError("its processor gives no plain images of three colours")
    black, white, red = pixels[:, :, pixels.shape[2] // 2, pixels.shape[3] // 2]
    deviations = 1 / (white - black)
    blue_first = int(((red - black) * deviations).argmax()) == 2
    return {"mean": (-black * deviations).tolist(), "std": deviations.tolist(), "blue_first": blue_first}


def _for_text(files: ModelFiles, blanks: str) -> TextEncoder:
    modules = read_sentence_modules(files)
    (body, _), given = _of_transformers(files), tokenizer_in(files)
    if given.pad_token_id is None or not given("").input_ids or len(given) <= len(given.all_special_ids):
        raise ValueError("it has no tokenizer of the kind that encoders such as BERT have")
    if given.truncation_side != "right" and not files.basic_embedding:
        raise ValueError("its tokenizer keeps the end of a long text, and gmooar keeps the start")
    return TextEncoder(body, given, modules, blanks, hides_inner_padding=files.basic_embedding)

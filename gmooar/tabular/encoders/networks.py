"""Pretrained models of transformers and timm, as networks that give one vector for an image or a text."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

import safetensors
import torch
from PIL import Image
from torch import Tensor, nn

from gmooar.runtime.hub import WEIGHTS, ModelFiles, make_problem_error
from gmooar.runtime.long_texts import shorten
from gmooar.runtime.pretrained_loading import guard_loading, load_image_processor, load_pretrained, load_tokenizer
from gmooar.schema.pretrained import EncodedKind
from gmooar.tabular.encoders.sentence_modules import Pooling, SentenceModules, read_sentence_modules

_MOST_TOKENS = 256
_USUAL_SIDE = 224


class ImageEncoder(nn.Module):
    """A pretrained image model with its preprocessing, which gives one vector for each image.

    Args:
        body: A model of timm or of transformers.
        settings: The `side` that it was trained at, each colour's `mean` and `std`, and optionally `blue_first`.
        pooled: Whether a model of transformers has a pooler that was trained. None for a model of timm.

    Attributes:
        own_side: The side in pixels that the model was trained at.
    """

    means: Tensor
    deviations: Tensor

    def __init__(self, body: nn.Module, settings: dict[str, Any], pooled: bool | None) -> None:
        super().__init__()
        self.body, self._pooled = body, pooled
        self.own_side: int = settings["side"]
        self._blue_first: bool = settings.get("blue_first", False)
        self.register_buffer("means", torch.tensor(settings["mean"]).view(-1, 1, 1))
        self.register_buffer("deviations", torch.tensor(settings["std"]).view(-1, 1, 1))

    def forward(self, pixels: Tensor) -> Tensor:
        """Lay `pixels`, RGBA bytes of shape (rows, side, side, 4), on white and embed them: shape (rows, width)."""
        scaled = pixels.permute(0, 3, 1, 2).float() / 255
        colours = scaled[:, :3].flip(1) if self._blue_first else scaled[:, :3]
        on_white = (colours - 1) * scaled[:, 3:] + 1
        inputs = (on_white - self.means) / self.deviations
        if self._pooled is None:
            return self.body(inputs)
        outputs = self.body(pixel_values=inputs, **self._keep_patch_order(inputs))
        if self._pooled and getattr(outputs, "pooler_output", None) is not None:
            return outputs.pooler_output.flatten(1)
        return outputs.last_hidden_state.mean(dim=1 if outputs.last_hidden_state.ndim == 3 else (2, 3))

    def _keep_patch_order(self, inputs: Tensor) -> dict[str, Tensor]:
        """Build the `noise` that keeps ViT-MAE's patches in order. Without it they are shuffled, even if unmasked."""
        body: Any = self.body
        if body.config.model_type != "vit_mae":
            return {}
        positions = torch.arange(body.embeddings.patch_embeddings.num_patches, device=inputs.device).float()
        return {"noise": positions.expand(inputs.shape[0], -1)}


class TextEncoder(nn.Module):
    """A transformer with its tokenizer and its publisher's modules, which gives one vector for each text.

    Args:
        body: A model of transformers.
        tokenizer: Its tokenizer, whose backend is changed in place to normalize, truncate and pad.
        modules: What the publisher does before and after `body`.
        blanks: A pattern for the texts that count as empty.
        hides_inner_padding: Whether the padding token is masked where a text itself contains it.
    """

    def __init__(
        self, body: Any, tokenizer: Any, modules: SentenceModules, blanks: str, hides_inner_padding: bool
    ) -> None:
        from tokenizers import normalizers

        super().__init__()
        self.body, self.tokenizer, self.prompt = body, tokenizer.backend_tokenizer, modules.prompt
        own_normalizers = [normalizers.Lowercase()] if modules.lower_case else []
        if self.tokenizer.normalizer:
            own_normalizers.append(self.tokenizer.normalizer)
        # Inside the tokenizer, so that an export tidies a text as reading a table does.
        self.tokenizer.normalizer = normalizers.Sequence(
            [*_build_normalizers(modules.prompt, blanks), *own_normalizers]
        )
        skipped = 0 if modules.pools_prompt else _count_prompt_tokens(tokenizer, self.prompt)
        self.pooling = Pooling(modules.pooling_modes, skipped)
        self.layers = nn.Sequential(*modules.layers)

        self._model_padding = self._padding = tokenizer.pad_token_id
        self._hides_inner_padding = hides_inner_padding
        if tokenizer.pad_token_id in tokenizer("").input_ids and not hides_inner_padding:
            # Every text holds the model's padding token, so an id outside the vocabulary marks the real padding.
            self._padding = len(tokenizer)
        positions = getattr(body.config, "max_position_embeddings", _MOST_TOKENS)
        published_limit = modules.most_tokens or tokenizer.model_max_length
        self.tokenizer.enable_truncation(min(published_limit, positions, _MOST_TOKENS))
        self.tokenizer.enable_padding(pad_id=self._padding, pad_token=tokenizer.pad_token)

    @property
    def most_tokens(self) -> int:
        """The number of tokens after which a text is cut off."""
        return self.tokenizer.truncation["max_length"]

    def _count_tokens(self, text: str) -> int:
        first = self.tokenizer.encode(text)
        return sum(part.special_tokens_mask.count(0) for part in (first, *first.overflowing))

    def _shorten(self, text: str) -> str:
        return shorten(text, self.most_tokens, self._count_tokens)

    def tokenize(self, texts: Sequence[str]) -> Tensor:
        """Tokenize `texts`, each after the prompt, into ids of shape (rows, tokens) with the padding at the end."""
        encoded = self.tokenizer.encode_batch([self.prompt + self._shorten(text) for text in texts])
        return torch.tensor([each.ids for each in encoded])

    def count_cut(self, texts: Sequence[str]) -> int:
        """Count the `texts` that are not read to their end."""

        def is_cut(text: str) -> bool:
            return len(self._shorten(text)) < len(text) or bool(self.tokenizer.encode(self.prompt + text).overflowing)

        return sum(is_cut(text) for text in texts if len(self.prompt) + len(text) > self.most_tokens / 4)

    def forward(self, tokens: Tensor) -> Tensor:
        """Embed token ids of shape (rows, tokens) with any padding at the end of each row: shape (rows, width)."""
        mask = (tokens != self._padding).long()
        tokens = tokens.masked_fill(mask == 0, self._model_padding)
        if not self._hides_inner_padding:
            positions = torch.ones_like(mask).cumsum(dim=1)
            mask = (positions <= (positions * mask).amax(dim=1, keepdim=True)).long()
        states = self.body(input_ids=tokens, attention_mask=mask).last_hidden_state
        return self.layers(self.pooling(states, mask))


def _build_normalizers(prompt: str, blanks: str) -> list[Any]:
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


def _count_prompt_tokens(tokenizer: Any, prompt: str) -> int:
    """Count the tokens that come before a text's own, as sentence-transformers does."""
    if not prompt:
        return 0
    tokens = tokenizer(prompt).input_ids
    return len(tokens) - 1 if tokens[-1] in tokenizer.all_special_ids else len(tokens)


Encoder = ImageEncoder | TextEncoder


def copy_with_weights(encoder: Encoder, weights: Mapping[str, Tensor]) -> Encoder:
    """Copy an encoder's modules with some weights replaced. All other tensors are shared.

    The encoder itself never changes, so any number of threads may run it and its copies with no lock.

    Args:
        encoder: The pretrained encoder.
        weights: The new weights, by parameter name.
    """
    shared: dict[int, Any] = {id(tensor): tensor for tensor in (*encoder.parameters(), *encoder.buffers())}
    for name, weight in weights.items():
        shared[id(encoder.get_parameter(name))] = nn.Parameter(weight, requires_grad=False)
    if isinstance(encoder, TextEncoder):
        shared[id(encoder.tokenizer)] = encoder.tokenizer
    return copy.deepcopy(encoder, shared)


def load_encoder(name: str, files: ModelFiles, kind: EncodedKind, blanks: str) -> Encoder:
    """Load a pretrained encoder, frozen and in eval mode.

    Args:
        name: The model's name, for messages.
        files: Its files.
        kind: Whether it is to read images or text.
        blanks: A pattern for the texts that count as empty.

    Raises:
        InputError: If the model cannot be loaded, or does not read that kind of input.
    """
    with guard_loading(name):
        if files.reads_images != (kind == "image"):
            raise make_problem_error(
                f"{name} does not read {'images' if kind == 'image' else 'text'}: choose a model that does"
            )
        encoder: Encoder
        if files.is_timm:
            encoder = _load_timm_encoder(files)
        elif kind == "image":
            encoder = _load_image_encoder(files)
        else:
            encoder = _load_text_encoder(files, blanks)
    return encoder.eval().requires_grad_(False)


def _load_timm_encoder(files: ModelFiles) -> ImageEncoder:
    import timm

    source = f"local-dir:{files.folder}"
    # Left to search the folder, older versions of timm read safetensors with `torch.load`, which torch 2.7 cannot do.
    from_file = {"source": "", "file": str(files.folder / WEIGHTS)}
    body: Any = timm.create_model(source, pretrained=True, pretrained_cfg_overlay=from_file, num_classes=0)
    # Told to drop the classifier, timm lets any weight be missing.
    with safetensors.safe_open(files.folder / WEIGHTS, "pt") as file:
        absent = sorted(set(body.state_dict()) - set(file.keys()))
    if absent:
        try:  # it may be there under an older name, which timm translates. With the classifier, timm is strict.
            timm.create_model(source, pretrained=True, pretrained_cfg_overlay=from_file)
        except RuntimeError:
            raise ValueError(f"its file lacks the weight {absent[0]}, which would be random") from None
    return ImageEncoder(body, body.pretrained_cfg | {"side": body.pretrained_cfg["input_size"][-1]}, None)


def _load_transformer(files: ModelFiles) -> tuple[Any, bool]:
    """Load a model of transformers, and tell whether its pooler was trained."""
    body, untrained = load_pretrained(files, "AutoModel", torch.float32, may_lack="pooler")
    return body, not untrained


def _load_image_encoder(files: ModelFiles) -> ImageEncoder:
    body, pooled = _load_transformer(files)
    config = files.settings("preprocessor_config.json")
    if body.config.model_type == "vit_mae":
        body.config.mask_ratio = 0.0  # masking is how it was pretrained, and it masks in eval mode too
    if files.basic_embedding:
        settings = {"mean": config.get("image_mean", [0.5]), "std": config.get("image_std", [0.5])}
    else:
        settings = _measure_colour_scaling(load_image_processor(files))
    size = config.get("crop_size") or config.get("size") or _USUAL_SIDE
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


def _load_text_encoder(files: ModelFiles, blanks: str) -> TextEncoder:
    modules = read_sentence_modules(files)
    body, _ = _load_transformer(files)
    tokenizer = load_tokenizer(files)
    if (
        tokenizer.pad_token_id is None
        or not tokenizer("").input_ids
        or len(tokenizer) <= len(tokenizer.all_special_ids)
    ):
        raise ValueError("it has no tokenizer of the kind that encoders such as BERT have")
    if tokenizer.truncation_side != "right" and not files.basic_embedding:
        raise ValueError("its tokenizer keeps the end of a long text, and gmooar keeps the start")
    return TextEncoder(body, tokenizer, modules, blanks, hides_inner_padding=files.basic_embedding)

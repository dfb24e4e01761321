"""Pretrained models: those that read a column of images or text, and those that write."""

import math
from collections.abc import Sequence
from typing import Annotated, Literal, NamedTuple

from pydantic import BaseModel, Field, StringConstraints

from gmooar import limits
from gmooar.errors import InputError

EncodedKind = Literal["image", "text"]
ModelName = Annotated[str, StringConstraints(strip_whitespace=True, pattern=r"^[^\x00]+$", max_length=4096)]

USUAL_MODELS: dict[str, EncodedKind | Literal["language"]] = {
    "timm/resnet18.a1_in1k": "image",
    "facebook/dinov2-small": "image",
    "sentence-transformers/all-MiniLM-L6-v2": "text",
    "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2": "text",
    "distilbert/distilgpt2": "language",
    "HuggingFaceTB/SmolLM2-135M-Instruct": "language",
}
"""A server's list, unless it has its own. The first of each kind is the default."""

HELD_OUT = "held-out:"
"""Before a held-out image's name, it makes a cell that a model answers as it did in its figures."""

SAMPLED_ROWS = 128
"""How many of a table's rows an estimate of memory looks at."""


class PretrainedBytes(NamedTuple):
    """The least memory that one step takes for a problem's pretrained models."""

    weights: int = 0
    """Each process holds all of these."""
    activations: int = 0
    """Of a whole batch, which processes share."""


def count_rows_in_batch(rows: float, batch_size: int) -> float:
    """Gives the real size of a batch. An epoch's batches are equal, so they may be smaller than `batch_size`."""
    return rows / math.ceil(rows / batch_size) if rows and batch_size else batch_size


def default_model(kind: EncodedKind, offered: Sequence[str] | None) -> str | None:
    """None if a server offers no model that is known to be of this kind."""
    return next((name for name in offered or USUAL_MODELS if USUAL_MODELS.get(name) == kind), None)


def require_offered(model: str | None, offered: Sequence[str] | None, loc: str | tuple[str, ...]) -> None:
    """`offered` is a server's list. Elsewhere any model or folder may be named."""
    if offered is not None and model not in offered:
        asked = "name a model" if model is None else f"{model[:200]!r} is not offered: name one"
        raise InputError(loc, f"{asked} from this server's list (GMOOAR_MODELS), which has {', '.join(offered)}")


def encoded_kind(column_kind: str) -> EncodedKind:
    """A column of categories can be read as text."""
    return "image" if column_kind == "image" else "text"


class UsedModel(BaseModel):
    model: ModelName
    revision: str | None = Field(pattern="^[0-9a-f]{40}$", description="Its commit on the hub; null for a folder.")
    checksum: str = Field(pattern="^[0-9a-f]{64}$", description="Of its weights and settings, wherever they lie.")


class UsedEncoder(UsedModel):
    """All that decides what a column's encoder gives, before any fine-tuning."""

    kind: EncodedKind
    size: int = Field(
        ge=1, le=limits.IMAGE_SIZE[1], description="An image's side in pixels, or the most tokens of a text."
    )
    width: int = Field(ge=1, le=65_536, description="How many numbers it gives.")

"""Records and defaults for pretrained models: encoders of image or text columns, and language models."""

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
"""The models that a server offers, unless it has its own list. The first of each kind is the default."""

HELD_OUT = "held-out:"
"""The prefix of a cell that names a held-out image. A model answers such a cell as it did when it was scored."""

SAMPLED_ROWS = 128
"""How many of a table's rows an estimate of memory looks at."""


class PretrainedBytes(NamedTuple):
    """The least memory that one step takes for a problem's pretrained models."""

    weights: int = 0
    """The bytes of the weights, all of which each process holds."""
    activations: int = 0
    """The bytes of a whole batch's activations, which are divided among the processes."""


def count_rows_in_batch(rows: float, batch_size: int) -> float:
    """Compute the real size of a batch. An epoch's `rows` are cut into equal batches of at most `batch_size`."""
    return rows / math.ceil(rows / batch_size) if rows and batch_size else batch_size


def choose_default_model(kind: EncodedKind, offered: Sequence[str] | None) -> str | None:
    """Choose the first model that is known to be of a kind.

    Args:
        kind: What the model must encode.
        offered: A server's list of models, or None to choose from `USUAL_MODELS`.

    Returns:
        The model's name, or None if the list has no such model.
    """
    return next((name for name in offered or USUAL_MODELS if USUAL_MODELS.get(name) == kind), None)


def require_offered(model: str | None, offered: Sequence[str] | None, loc: str | tuple[str, ...]) -> None:
    """Refuse a model that a server does not offer.

    Args:
        model: The model's name, or None if none was chosen.
        offered: The server's list. Outside a server it is None, and any model or folder may be named.
        loc: The field that names the model, for the error.

    Raises:
        InputError: If there is a list, and the model is not in it.
    """
    if offered is not None and model not in offered:
        asked = "name a model" if model is None else f"{model[:200]!r} is not offered: name one"
        raise InputError(loc, f"{asked} from this server's list (GMOOAR_MODELS), which has {', '.join(offered)}")


def get_encoded_kind(column_kind: str) -> EncodedKind:
    """Return the kind of encoder for a `column_kind`. All but images, including categories, are read as text."""
    return "image" if column_kind == "image" else "text"


class UsedModel(BaseModel):
    """The exact pretrained model that a run used."""

    model: ModelName = Field(description="Its name on the hub, or its folder.")
    revision: str | None = Field(pattern="^[0-9a-f]{40}$", description="Its commit on the hub; null for a folder.")
    checksum: str = Field(pattern="^[0-9a-f]{64}$", description="A SHA-256 checksum of its weights and settings.")


class UsedEncoder(UsedModel):
    """Everything that decides the output of a column's encoder, before any fine-tuning."""

    kind: EncodedKind
    size: int = Field(
        ge=1, le=limits.IMAGE_SIZE[1], description="An image's side in pixels, or the most tokens of a text."
    )
    width: int = Field(ge=1, le=65_536, description="How many numbers it gives.")

"""The records with which a page draws a network's outputs on its sample inputs."""

from typing import Literal

from pydantic import BaseModel, Field

View = Literal["image", "segments", "classes", "curve", "numbers"]


class TensorLayout(BaseModel):
    """One of a network's inputs or outputs, and the ways in which it can be drawn."""

    name: str = Field(description="The input's or output's name.")
    shape: list[int] = Field(description="The shape of one sample's part, or of the whole if it is not `per_sample`.")
    per_sample: bool = Field(
        description="Whether each sample has its own part. If not, it is one value for a page, such as a mean."
    )
    views: dict[View, str] = Field(description="The views that fit it, best first, each with how to read it.")
    range: tuple[float, float] = Field(description="The least and greatest value seen along the slider, for an axis.")


class PreviewLayout(BaseModel):
    """What a server can show of a network."""

    fault: str | None = Field(None, description="Why it cannot run the network. All else is then empty.")
    has_slider: bool = Field(False, description="Whether it holds the exported slider.")
    input_names: list[str] = Field([], description="What each row of `predict` must hold.")
    samples: int = Field(0, description="How many sample inputs it has. Without any, nothing can be drawn.")
    page_size: int = Field(0, description="How many of them one preview draws.")
    inputs: list[TensorLayout] = Field(default=[], description="The inputs that can be drawn.")
    outputs: list[TensorLayout] = Field(default=[], description="The outputs that can be drawn.")


class Drawing(BaseModel):
    """One tensor of one sample, ready to draw. Only the fields of its `view` are set. Null is a NaN or an infinity."""

    view: View = Field(description="How it is drawn.")
    image: str | None = Field(None, description="For `image` and `segments`: a BMP, as a data URL.")
    classes: list[tuple[str, float | None]] | None = Field(None, description="The likeliest, with their probabilities.")
    series: list[list[float | None]] | None = Field(None, description="For `curve`: the values of each line.")
    x: list[float | None] | None = Field(None, description="The lines' inputs, if the samples together are one curve.")
    numbers: list[float | None] | None = Field(None, description="For `numbers`: the first few.")
    spread: list[float | None] | None = Field(None, description="The least, mean and greatest, if there are more.")


class Preview(BaseModel):
    """A network's outputs on one page of its samples, at one preference."""

    preference: list[float] = Field(description="The position of the slider that was drawn.")
    inputs: dict[str, list[Drawing]] = Field(
        description="The drawings of each input by name, one for each sample. Empty unless asked for."
    )
    outputs: dict[str, list[Drawing]] = Field(
        description="The drawings of each output by name: one for each sample, or one for them all."
    )

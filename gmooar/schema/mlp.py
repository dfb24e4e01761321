"""The shape of a multilayer perceptron, as a recipe stores it."""

from typing import Annotated, Literal

from pydantic import Field

from gmooar.schema.base import Spec


class MlpShape(Spec):
    """The widths of a multilayer perceptron's hidden layers, and their activation."""

    widths: list[Annotated[int, Field(ge=1, le=1024)]] = Field(min_length=1, max_length=8)
    activation: Literal["relu", "silu"]

"""What the problems on pairs of pictures take from the recipe. This module imports no torch."""

from pydantic import Field

from gmooar.schema.base import Spec


class LeNetShape(Spec):
    """The size of LeNet's first kernel, and what is taken from a pixel before it is divided by `pixel_scale`."""

    first_kernel: int = Field(ge=1, le=15)
    pixel_offset: float
    pixel_scale: float = Field(gt=0)

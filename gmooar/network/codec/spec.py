"""The spec of the demo's image codec. It needs no torch, so a server can queue the run at once."""

from dataclasses import replace
from typing import TYPE_CHECKING, Literal, Self

from gmooar.schema.defaults import DataFacts, Defaults, with_changes
from gmooar.schema.description import Description, Metric
from gmooar.schema.user_code import ObjectiveSignature, Signature, SignatureSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table
    from gmooar.network.problem import Problem
    from gmooar.schema.run import RunSpec

TRAINING_BATCHES = 400
_VALIDATION_PICTURES = 4
_SNAPSHOTS = (60, 80)

_SIZE = Metric(
    key="size",
    label="Size (bits a pixel)",
    explanation="What an ideal arithmetic coder would need. Uncompressed, a pixel takes 24 bits.",
)
_ERROR = Metric(
    key="error", label="Error", explanation="The mean squared error of the pixels, which run from 0 to 255."
)
_QUALITY = Metric(
    key="error.psnr",
    label="Quality (PSNR, dB)",
    better="higher",
    explanation="The same error on a log scale. Under 25 looks blurred, and over 35 is hard to tell from the original.",
)


class CodecSpec(SignatureSpec):
    """Compress photographs: a smaller file against a sharper picture. It needs no download."""

    title = "Image codec"
    kind: Literal["image-codec"] = "image-codec"

    def fill_defaults(self, table: "Table | None") -> Self:
        """Return a copy that holds the codec's signature."""
        return self.model_copy(update={"outline": _SIGNATURE})

    def choose_defaults(self, run: "RunSpec", facts: DataFacts) -> Defaults:
        """Choose any network's defaults, but for a run that is there to be watched.

        It takes more snapshots, and its reference point is fixed, so that their hypervolumes compare.
        """
        defaults = super().choose_defaults(run, facts).with_spec(reference_point=[12, 1_000])
        return replace(defaults, scoring=with_changes(defaults.scoring, snapshots=_SNAPSHOTS))

    def describe(self) -> Description:
        """Describe the two objectives in a photographer's words."""
        description = _SIGNATURE.describe()
        size, error = description.objectives
        size.goal, error.goal = "Smallest file", "Sharpest picture"
        size.loss = size.plotted = size.headline = _SIZE
        error.loss = error.plotted = error.headline = _ERROR
        error.beside = _QUALITY
        return description

    def build_problem(self) -> "Problem":
        """Build the network, its losses and its batches."""
        from gmooar.network.codec.problem import build_problem  # which needs torch

        return build_problem()


_SIGNATURE = Signature(
    title=CodecSpec.title,
    objectives=[ObjectiveSignature(name="size"), ObjectiveSignature(name="error", metrics=["psnr"])],
    validation_rows=_VALIDATION_PICTURES,
    training_batches=TRAINING_BATCHES,
)

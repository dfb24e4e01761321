"""A small learned image codec, and its two losses. No weight is given for either, so training finds their range."""

import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, interpolate, mse_loss

from gmooar.network.codec.pictures import TrainingPatches, cut_held_out, load_photographs
from gmooar.network.objective import Objective
from gmooar.network.problem import Problem

_BLOCK = 8
_CHANNELS = 96
_THUMBNAIL_BITS = 5  # for each colour of each block
_GAIN = 4
"""How much finer than a pixel's whole range the rounding starts."""

Output = dict[str, Tensor]
Batch = tuple[Tensor]


class Codec(nn.Module):
    """Stores a thumbnail, and then the detail of each block of 8 x 8 pixels as whole numbers.

    For the detail it is JPEG's scheme with every part learned: the transform, how finely each channel is rounded, and
    how likely each number is. Rounding has no gradient, so training adds noise to estimate the bits, and passes the
    decoder's gradient straight through.
    """

    def __init__(self) -> None:
        super().__init__()
        self.encoder = nn.Conv2d(3, _CHANNELS, _BLOCK, stride=_BLOCK, bias=False)
        self.decoder = nn.ConvTranspose2d(_CHANNELS, 3, _BLOCK, stride=_BLOCK, bias=False)
        self.log_fineness = nn.Parameter(torch.zeros(_CHANNELS, 1, 1))
        self.log_spread = nn.Parameter(torch.zeros(_CHANNELS, 1, 1))

    def forward(self, original: Tensor) -> Output:
        """Compress and restore the pictures `original`, and return them with the size of each."""
        levels = 2**_THUMBNAIL_BITS - 1
        thumbnail = (avg_pool2d(original, _BLOCK) * levels).round() / levels
        blurred = interpolate(thumbnail, scale_factor=_BLOCK, mode="bilinear")

        fineness = _GAIN * (_GAIN * self.log_fineness).exp()
        code = self.encoder(original - blurred) * fineness
        rounded = code.round()
        coded = rounded
        if self.training:
            coded = code + torch.rand_like(code) - 0.5
            rounded = code + (rounded - code).detach()
        restored = blurred + self.decoder(rounded / fineness)

        # Each channel's numbers follow a logistic distribution. Its lower tail keeps small chances precise.
        spread, tail = (_GAIN * (self.log_spread + self.log_fineness)).exp(), -coded.abs()
        chances = torch.sigmoid((tail + 0.5) / spread) - torch.sigmoid((tail - 0.5) / spread)
        bits = -(chances + 1e-9).log2().sum(dim=(1, 2, 3)) + _THUMBNAIL_BITS * thumbnail[0].numel()
        return {"restored": restored, "bits a pixel": bits / (original.shape[2] * original.shape[3])}


def _measure_size(output: Output, batch: Batch) -> Tensor:
    return output["bits a pixel"].mean()


def _measure_error(output: Output, batch: Batch) -> Tensor:
    return 255**2 * mse_loss(output["restored"], batch[0])


def _measure_psnr(output: Output, batch: Batch) -> Tensor:
    return -10 * mse_loss(output["restored"], batch[0]).log10()


def build_problem() -> Problem:
    """Build the codec's problem, as a user would."""
    photographs = load_photographs()
    return Problem(
        Codec,
        {"size": _measure_size, "error": Objective(_measure_error, metrics={"psnr": _measure_psnr})},
        train=TrainingPatches(photographs),
        validation=[(cut_held_out(photographs, "validation"),)],
        test=[(cut_held_out(photographs, "test"),)],
    )

"""Turn a table's numbers and category codes into features."""

import itertools
from collections.abc import Sequence

import torch
from torch import Tensor, nn


class TableEncoder(nn.Module):
    """Piecewise-linear numbers (Gorishniy et al., 2022), a flag for each missing number, and one-hot categories.

    An input row holds the numbers (NaN if missing), then the category codes (0 if unknown, else from 1), and then any
    embeddings. Encoding each batch, not the table, keeps memory at one float for each cell.

    Args:
        edges: Each number column's bin edges. A bin's feature is `(x - start) / width`.
        fills: Each number column's value for a missing cell.
        flagged: The indices of the number columns that get a feature which says that the cell is missing.
        categories: How many known categories each category column has.
        bounds: The range that a bin's feature is clamped to. The middle of the range is then subtracted.
        shares: Each category's share of the rows, if the one-hot features are to be standardised.
        embedded: The centre and the scale of each embedding dimension, whose feature is `(x - centre) * scale`.
        unused_codes: How many further category codes follow those of `categories`, and give no feature.

    Attributes:
        width: The number of features.
    """

    fills: Tensor
    sources: Tensor
    starts: Tensor
    widths: Tensor
    flagged: Tensor
    offsets: Tensor
    means: Tensor
    deviations: Tensor
    centres: Tensor
    scales: Tensor

    def __init__(
        self,
        edges: Sequence[Sequence[float]],
        fills: Sequence[float],
        flagged: Sequence[int],
        categories: Sequence[int],
        bounds: tuple[float, float],
        shares: Sequence[float] = (),
        embedded: Sequence[tuple[float, float]] = (),
        unused_codes: int = 0,
    ) -> None:
        super().__init__()
        bins = [(source, start, end) for source, cuts in enumerate(edges) for start, end in itertools.pairwise(cuts)]
        offsets = [0, *itertools.accumulate(categories)]
        for name, values, dtype in (
            ("fills", fills, torch.float32),
            ("sources", [source for source, _, _ in bins], torch.int64),
            ("starts", [start for _, start, _ in bins], torch.float32),
            ("widths", [end - start for _, start, end in bins], torch.float32),
            ("flagged", flagged, torch.int64),
            ("offsets", offsets[:-1], torch.int64),
            ("means", shares, torch.float32),
            ("deviations", [(share * (1 - share)) ** 0.5 or 1 for share in shares], torch.float32),
            ("centres", [centre for centre, _ in embedded], torch.float32),
            ("scales", [scale for _, scale in embedded], torch.float32),
        ):
            self.register_buffer(name, torch.tensor(values, dtype=dtype), persistent=False)
        self.bounds = bounds
        self.cell_count = len(fills) + len(categories) + unused_codes
        self.one_hot_width = offsets[-1]
        self.width = len(bins) + len(flagged) + self.one_hot_width + len(embedded)

    def forward(self, inputs: Tensor) -> Tensor:
        """Turn `inputs` of shape (rows, cells + embedding dimensions) into features of shape (rows, width)."""
        cells = self.cell_count
        numbers, codes = (
            inputs[:, : len(self.fills) + len(self.offsets)].detach().tensor_split([len(self.fills)], dim=1)
        )
        missing = numbers.isnan()
        filled = torch.where(missing, self.fills, numbers).index_select(1, self.sources)
        pieces = filled.sub_(self.starts).div_(self.widths).clamp_(*self.bounds)
        # Code 0 sets nothing, so that an unknown category has no effect.
        one_hot = inputs.new_zeros(len(inputs), self.one_hot_width)
        one_hot.scatter_(1, (codes.long() - 1).clamp_(min=0) + self.offsets, codes.sign())
        if len(self.means):
            one_hot.sub_(self.means).div_(self.deviations)
        features = [pieces.sub_(sum(self.bounds) / 2), missing[:, self.flagged].to(inputs.dtype), one_hot]
        if len(self.centres):
            features.append((inputs[:, cells : cells + len(self.centres)] - self.centres) * self.scales)
        return torch.cat(features, dim=1)

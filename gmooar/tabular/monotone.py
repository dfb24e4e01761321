"""An MLP whose outputs can only rise, or only fall, with some of its inputs."""

from collections.abc import Collection, Mapping, Sequence

import torch
from torch import Tensor, nn

from gmooar.core.mlp import Mlp
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.preprocessing.table_encoder import TableEncoder

_FIRST_RISE = 1.0  # over a column's whole range


class MonotoneMlp(Mlp):
    """An MLP that does not see the monotone columns, plus a monotone piecewise-linear function of each.

    No conditioner can undo the order, since the function's slopes are absolute values.

    Args:
        mlp: A new MLP, whose layers are taken over.
        encoding: The encoding that made its encoder.
        directions: By column, 1 if a rise is favourable, and -1 if it is not.
        tasks: The tasks, whose outputs come first.
        scores: The score columns. They are hidden too, so that no estimate of a group moves with them. A task that is
            learned beside them may rise or fall with them, unless they are in `directions`.

    Attributes:
        signs: For each feature, its column's direction, or 0 if it is not a bin of a monotone column.
        bins: The indices of those bins. A score column counts as one that rises.
        is_free: For each of those bins, whether its slopes may have either sign.
        favourable: How each task's outputs move as its outcome becomes more favourable, shape (tasks, outputs).
        slopes: A weight for each of those bins and each task. It is flat, so that it gets no weight decay.
    """

    signs: Tensor
    bins: Tensor
    is_free: Tensor
    favourable: Tensor

    def __init__(
        self,
        mlp: Mlp,
        encoding: Encoding,
        directions: Mapping[str, int],
        tasks: Sequence[Task],
        scores: Collection[str] = (),
    ) -> None:
        nn.Module.__init__(self)
        self.encoder, self.hidden, self.activation, self.head = mlp.encoder, mlp.hidden, mlp.activation, mlp.head
        self._widths = mlp._widths
        encoder = mlp.encoder
        assert isinstance(encoder, TableEncoder)
        signs = torch.zeros(encoder.width)
        names = [number.name for number in encoding.numbers]
        by_column = torch.tensor([float(directions.get(name, name in scores)) for name in names])
        signs[: len(encoder.sources)] = by_column[encoder.sources]
        bins = signs.nonzero()[:, 0]
        is_free = torch.tensor([name not in directions for name in names], dtype=torch.bool)[encoder.sources[bins]]
        favourable = torch.block_diag(*(torch.tensor(task.favourable_direction) for task in tasks))
        favourable = nn.functional.pad(favourable, (0, mlp.head.out_features - favourable.shape[1]))
        for name, values in (("signs", signs), ("bins", bins), ("is_free", is_free), ("favourable", favourable)):
            self.register_buffer(name, values, persistent=False)
        bins_in_column = encoder.sources.bincount()[encoder.sources[bins]]
        self.slopes = nn.Parameter((_FIRST_RISE * ~is_free / bins_in_column).repeat_interleave(len(tasks)))

    def hide_monotone(self, features: Tensor) -> Tensor:
        """Return `features` with 0 for the monotone columns' bins."""
        return features * (self.signs == 0)

    def compute_monotone_weights(self) -> Tensor:
        """Return what each monotone bin adds to each output, shape (bins, outputs)."""
        slopes = self.slopes.view(len(self.bins), len(self.favourable))
        slopes = slopes.where(self.is_free[:, None], slopes.abs())
        return self.signs[self.bins, None] * slopes @ self.favourable

    def compute_monotone_term(self, features: Tensor) -> Tensor:
        """Return what the monotone columns among `features` add to the outputs, shape (rows, outputs)."""
        return features[:, self.bins] @ self.compute_monotone_weights()

    def forward(self, inputs: Tensor) -> Tensor:
        """Compute the outputs for `inputs`."""
        features = self.encoder(inputs)
        hidden = self.hide_monotone(features)
        for layer in self.hidden:
            hidden = self.activation(layer(hidden))
        # A conditioner may have repeated the rows for each of its vectors.
        by_vector = self.head(hidden).unflatten(0, (-1, len(inputs)))
        return (by_vector + self.compute_monotone_term(features)).flatten(0, 1)

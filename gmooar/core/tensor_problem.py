"""Problems whose batches and outputs are plain tensors, so that many vectors can share one pass."""

import itertools
import math
from abc import abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmooar.core.capabilities import Distributable
from gmooar.core.problem import BaseProblem, Scores
from gmooar.runtime.cancellation import stop_if_caller_left
from gmooar.schema.results import Prediction, Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

_OUTPUTS_HELD = 1_000_000
_SAMPLED_ROWS = 256


class Batch(NamedTuple):
    """Rows along the first axis of both."""

    inputs: Tensor
    targets: Tensor

    def to(self, device: torch.device) -> "Batch":
        return Batch(self.inputs.to(device), self.targets.to(device))

    def take(self, rows: Tensor | slice) -> "Batch":
        return Batch(self.inputs[rows], self.targets[rows])


def shuffled_rows(rows: int, batch_size: int, seed: int, start: int, device: torch.device) -> Iterator[Tensor]:
    """The rows of each batch, epoch after epoch, from step `start`."""
    per_epoch = math.ceil(rows / batch_size)
    for epoch in itertools.count(start // per_epoch):
        order = torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(rows)).to(device)
        # Equal parts, since a group's rate over a last few rows would be noise.
        yield from order.tensor_split(per_epoch)[max(start - epoch * per_epoch, 0) :]


class TensorProblem(BaseProblem, Distributable):
    """Network outputs have shape (vectors, rows, outputs) throughout."""

    rows_at_once = 4_096
    """Vectors times rows in one pass of scoring: few enough to stay in the processor's cache."""

    @abstractmethod
    def held_out(self, split: Split) -> Batch:
        """In random order, so that its first rows are a sample."""

    def loaded(self, inputs: Tensor) -> Iterable[Tensor]:
        """Held-out inputs as the network takes them, in pieces if they come from disk."""
        return [inputs]

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor: ...

    @abstractmethod
    def scores(self, outputs: Tensor, targets: Tensor) -> Scores: ...

    @abstractmethod
    def encode(self, inputs: Any) -> Tensor:
        """A caller's inputs as the network takes them. Raises InputError if they are unfit."""

    @abstractmethod
    def decode(self, outputs: Tensor) -> list[Prediction]:
        """One solution's outputs, shape (rows, outputs), as predictions."""

    @torch.no_grad()
    def outputs(self, network: "Conditioner", vectors: Tensor, inputs: Tensor) -> Tensor:
        """Computed on the device and in the precision of `vectors`."""
        outputs = []
        for piece in inputs.split(max(self.rows_at_once // len(vectors), 1)):
            stop_if_caller_left()
            outputs.append(network(piece.to(vectors), vectors))
        return torch.cat(outputs, dim=1)

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Batch) -> Tensor:
        """The loss is taken on all processes' outputs, since a gap between groups is no mean over rows."""
        with self.processes.own_noise():
            outputs = self.processes.by_rows(len(batch.inputs), lambda own: network(batch.inputs[own], vectors), 1)
        return self.losses(outputs, batch.targets)

    def sample_data(self) -> list[Tensor]:
        return list(self.held_out("validation").take(slice(_SAMPLED_ROWS)))

    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        return self.scores_on(network, vectors, self.held_out(split).take(slice(rows)))

    def scores_on(
        self,
        network: "Conditioner",
        vectors: Tensor,
        rows: Batch,
        scores: Callable[[Tensor, Tensor], Scores] | None = None,
    ) -> Scores:
        inputs, targets = rows
        parts = [
            (scores or self.scores)(
                torch.cat([self.outputs(network, group, piece) for piece in self.loaded(inputs)], dim=1),
                targets.to(vectors.device),
            )
            for group in vectors.split(max(_OUTPUTS_HELD // len(inputs), 1))
        ]
        return Scores(
            objectives=torch.cat([part.objectives for part in parts]),
            metrics={key: torch.cat([part.metrics[key] for part in parts]) for key in parts[0].metrics},
            constant=torch.cat([part.constant for part in parts]),
        )

    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> list[Prediction]:
        return self.decode(self.outputs(network, vector[None], self.encode(inputs))[0])

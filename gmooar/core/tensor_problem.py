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

_MAX_OUTPUTS_HELD = 1_000_000
_SAMPLED_ROWS = 256


class Batch(NamedTuple):
    """The inputs and targets of some rows, which lie along the first axis of both."""

    inputs: Tensor
    targets: Tensor

    def to(self, device: torch.device) -> "Batch":
        """Return the batch on `device`."""
        return Batch(self.inputs.to(device), self.targets.to(device))

    def take(self, rows: Tensor | slice) -> "Batch":
        """Return the batch of the `rows` that an index or a slice picks."""
        return Batch(self.inputs[rows], self.targets[rows])


def iterate_shuffled_rows(rows: int, batch_size: int, seed: int, start: int, device: torch.device) -> Iterator[Tensor]:
    """Yield the row indices of each batch without end, in a new random order for each epoch.

    Args:
        rows: The number of training rows.
        batch_size: The most rows in a batch.
        seed: Fixes the order.
        start: The number of batches to skip.
        device: The device of the indices.
    """
    per_epoch = math.ceil(rows / batch_size)
    for epoch in itertools.count(start // per_epoch):
        order = torch.from_numpy(np.random.default_rng([seed, epoch]).permutation(rows)).to(device)
        skipped = max(start - epoch * per_epoch, 0)
        # The batches have nearly equal sizes, since a group's rate in a small last batch would be noise.
        yield from order.tensor_split(per_epoch)[skipped:]


class TensorProblem(BaseProblem, Distributable):
    """A problem whose batches are `Batch`es, and whose network outputs have shape (vectors, rows, outputs)."""

    rows_at_once = 4_096
    """Vectors times rows in one pass of scoring: few enough to stay in the processor's cache."""

    @abstractmethod
    def held_out(self, split: Split) -> Batch:
        """Return the rows of `split` in a fixed random order, so that the first rows are a sample."""

    def load_inputs(self, inputs: Tensor) -> Iterable[Tensor]:
        """Return held-out `inputs` as the network takes them, in several pieces if they come from disk."""
        return [inputs]

    @abstractmethod
    def losses(self, outputs: Tensor, targets: Tensor) -> Tensor:
        """Compute differentiable losses, shape (vectors, objectives), from the `outputs` and the rows' `targets`."""

    @abstractmethod
    def scores(self, outputs: Tensor, targets: Tensor) -> Scores:
        """Compute each vector's reported objectives and metrics from the `outputs` and the rows' `targets`."""

    @abstractmethod
    def encode(self, inputs: Any) -> Tensor:
        """Convert a caller's `inputs` to the tensor that the network takes.

        Raises:
            InputError: If the inputs are not what this problem takes.
        """

    @abstractmethod
    def decode(self, outputs: Tensor) -> list[Prediction]:
        """Convert one solution's `outputs`, shape (rows, outputs), to a prediction for each row."""

    @torch.no_grad()
    def outputs(self, network: "Conditioner", vectors: Tensor, inputs: Tensor) -> Tensor:
        """Run every vector on every row without gradients, a few rows at a time.

        Args:
            network: The conditioned network.
            vectors: Preferences, shape (vectors, objectives). The inputs are moved to their device and dtype.
            inputs: The rows, along the first axis.

        Returns:
            The outputs, shape (vectors, rows, outputs).
        """
        outputs = []
        for piece in inputs.split(max(self.rows_at_once // len(vectors), 1)):
            stop_if_caller_left()
            outputs.append(network(piece.to(vectors), vectors))
        return torch.cat(outputs, dim=1)

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Batch) -> Tensor:
        """Compute the losses on all processes' outputs together, since a gap between groups is no mean over rows."""
        with self.processes.fork_rng_per_rank():
            outputs = self.processes.by_rows(len(batch.inputs), lambda own: network(batch.inputs[own], vectors), 1)
        return self.losses(outputs, batch.targets)

    def sample_data(self) -> list[Tensor]:
        """Return the inputs and targets of the first validation rows."""
        return list(self.held_out("validation").take(slice(_SAMPLED_ROWS)))

    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score solutions on a held-out split, or on its first `rows` rows."""
        return self.score_rows(network, vectors, self.held_out(split).take(slice(rows)))

    def score_rows(
        self,
        network: "Conditioner",
        vectors: Tensor,
        rows: Batch,
        scores: Callable[[Tensor, Tensor], Scores] | None = None,
    ) -> Scores:
        """Score solutions on some rows, a group of vectors at a time, so that few outputs are held at once.

        Args:
            network: The conditioned network.
            vectors: One preference for each solution, shape (vectors, objectives).
            rows: The rows to score on.
            scores: A function of the outputs and targets, to use in place of the problem's `scores`.
        """
        inputs, targets = rows
        compute_scores = scores or self.scores

        def score_group(group: Tensor) -> Scores:
            outputs = torch.cat([self.outputs(network, group, piece) for piece in self.load_inputs(inputs)], dim=1)
            return compute_scores(outputs, targets.to(vectors.device))

        group_size = max(_MAX_OUTPUTS_HELD // len(inputs), 1)
        parts = [score_group(group) for group in vectors.split(group_size)]
        return Scores(
            objectives=torch.cat([part.objectives for part in parts]),
            metrics={key: torch.cat([part.metrics[key] for part in parts]) for key in parts[0].metrics},
            constant=torch.cat([part.constant for part in parts]),
        )

    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> list[Prediction]:
        """Encode the inputs, run one solution on them, and decode its outputs."""
        return self.decode(self.outputs(network, vector[None], self.encode(inputs))[0])

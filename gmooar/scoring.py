"""Runs a conditioned network over held-out rows, in pieces small enough to stay in the processor's cache."""

import torch
from torch import Tensor, nn

from gmooar.problems.base import BaseProblem, Batch, Scores

_VECTORS_TIMES_ROWS = 4_096
_OUTPUTS_HELD = 1_000_000


@torch.no_grad()
def outputs_of(network: nn.Module, inputs: Tensor, vectors: Tensor) -> Tensor:
    """Shape (vectors, rows, outputs), computed in the precision of `vectors`."""
    pieces = inputs.split(max(_VECTORS_TIMES_ROWS // len(vectors), 1))
    return torch.cat([network(piece.to(vectors.dtype), vectors) for piece in pieces], dim=1)


def score(problem: BaseProblem, network: nn.Module, batch: Batch, vectors: Tensor) -> Scores:
    groups = vectors.split(max(_OUTPUTS_HELD // len(batch.inputs), 1))
    parts = [problem.scores(outputs_of(network, batch.inputs, group), batch.targets) for group in groups]
    return Scores(
        objectives=torch.cat([part.objectives for part in parts]),
        metrics={key: torch.cat([part.metrics[key] for part in parts]) for key in parts[0].metrics},
        constant=torch.cat([part.constant for part in parts]),
    )

"""Losses that are taken to compare vectors, and not to train on."""

from typing import Any

import torch
from torch import Tensor

from gmooar.core.method import Method
from gmooar.runtime.devices import eval_mode, seeded


def probed(run: Method, batch: Any, vectors: Tensor) -> Tensor:
    """With dropout off and batch norm's statistics left alone, so that only the vectors differ."""
    with eval_mode(run.network):
        return run.losses(batch, vectors)


def probed_singly(run: Method, batch: Any, vectors: Tensor, step: int) -> Tensor:
    """A network that draws random numbers even so gets the same ones for each vector."""
    losses = []
    for vector in vectors[:, None]:
        with seeded(step, run.device):
            losses.append(probed(run, batch, vector))
    return torch.cat(losses)

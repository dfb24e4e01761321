"""Where a batch trains one vector, the steepest preference would set the optimiser's scale and drown the others."""

import torch
from torch import Tensor, nn

from gmooar.schema.base import Spec


class Levelling(Spec):
    """Divides a gradient by the usual length at its vector. Its own length would bias it against hard batches.

    The usual length is a running mean of logarithms at each corner and at the centre, and is linear in between.
    """

    weight: float
    most_boost: float
    """Over the steepest vector's. A penalty that has been met has no gradient left, and must not push on."""
    longest: float
    """Of a levelled gradient, for a corner that had come to rest and is then disturbed."""

    def start(self, objectives: int, device: torch.device) -> Tensor:
        """For each corner and the centre, a decaying sum of log lengths and one of their weights."""
        return torch.zeros(2, objectives + 1, device=device)

    @torch.no_grad()
    def level(self, usual: Tensor, weights: list[nn.Parameter], vector: Tensor) -> None:
        gradients = [weight.grad for weight in weights if weight.grad is not None]
        length = torch.stack(torch._foreach_norm(gradients)).float().norm()
        least = vector.amin(dim=0, keepdim=True)
        shares = torch.cat([vector - least, len(vector) * least]) * (length > 0)
        log_length = length.clamp(min=1e-30).log()
        usual.lerp_(torch.stack([log_length, torch.ones_like(length)])[:, None], self.weight * shares)
        logs = torch.where(usual[1] > 0, usual[0] / usual[1], log_length)
        expected = torch.maximum((shares @ logs).exp(), logs.amax().exp() / self.most_boost)
        torch._foreach_div_(gradients, torch.maximum(expected, length / self.longest))

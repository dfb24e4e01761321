"""A classifier whose decisions move between groups, though it is never told a row's group.

It estimates each row's chance of every cell, which is a group with a label, and each cell has a multiplier: what it
costs to select one of its rows. A row is selected if its expected gain is above its expected cost. For any limit on a
gap between rates, the most accurate classifier has this form.
"""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from gmooar.core.mlp import Mlp
from gmooar.tabular.postprocessing.trees import TreeLayer

NEARLY_NONE = 1e-12
REACH = 1.0
"""How far a shift may carry a logit before it is damped. More changes no decision, and spoils the probability."""


class ShiftedClassifier(nn.Module):
    def __init__(
        self, mlp: Mlp, trees: TreeLayer | None, trees_share: float, threshold: float, favourable: int
    ) -> None:
        """`mlp` gives the second class's logit, and then the groups' logits given each label, unfavourable first."""
        super().__init__()
        self.mlp, self.trees = mlp, trees
        self.trees_share, self.threshold = trees_share, threshold
        self.sign = 1.0 if favourable == 1 else -1.0
        self.cut = math.log(threshold / (1 - threshold))

    def forward(self, inputs: Tensor) -> Tensor:
        """What gradients train."""
        return self.mlp(inputs)

    def beliefs(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """The favourable class's logit, shape (rows,), and each group's chance given a label, (rows, 2, groups)."""
        outputs = self(inputs)
        logit = outputs[:, 0] if self.trees is None else outputs[:, 0].lerp(self.trees(inputs), self.trees_share)
        return self.sign * logit, outputs[:, 1:].unflatten(1, (2, -1)).softmax(dim=2)

    def shifted(self, logit: Tensor, groups: Tensor, multipliers: Tensor) -> Tensor:
        """The second class's logit, shape (vectors, rows, 1), for multipliers of shape (vectors, 2, groups)."""
        if_bad, if_good = torch.einsum("nlg,vlg->lvn", groups, multipliers)
        gain, loss = logit.sigmoid() * (1 - self.threshold - if_good), (-logit).sigmoid() * (self.threshold + if_bad)
        margin = (gain.relu() + (-loss).relu() + NEARLY_NONE).log() - (loss.relu() + (-gain).relu() + NEARLY_NONE).log()
        before = logit - self.cut
        near = margin.clamp(before.clamp(max=0) - REACH, before.clamp(min=0) + REACH)
        return self.sign * (near + functional.softsign(margin - near) + self.cut)[..., None]


class FixedShift(nn.Module):
    """One solution."""

    multipliers: Tensor

    def __init__(self, classifier: ShiftedClassifier, multipliers: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("multipliers", multipliers)

    def forward(self, inputs: Tensor) -> Tensor:
        return self.classifier.shifted(*self.classifier.beliefs(inputs), self.multipliers[None])[0]

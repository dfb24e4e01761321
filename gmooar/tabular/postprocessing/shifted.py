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

EPSILON = 1e-12
UNDAMPED_SHIFT = 1.0
"""How far a shift may carry a logit before it is damped. More changes no decision, and spoils the probability."""


class ShiftedClassifier(nn.Module):
    """A two-class classifier that also estimates each row's group, so that multipliers can shift its decisions.

    Args:
        mlp: Returns the second class's logit, and then the groups' logits given each label, unfavourable first.
        trees: Boosted trees whose logit is averaged with the MLP's, if there are any.
        trees_share: Their weight in that average.
        threshold: The probability above which the unshifted classifier gives the favourable outcome.
        favourable: The index of the favourable class, 0 or 1.
    """

    def __init__(
        self, mlp: Mlp, trees: TreeLayer | None, trees_share: float, threshold: float, favourable: int
    ) -> None:
        super().__init__()
        self.mlp, self.trees = mlp, trees
        self.trees_share, self.threshold = trees_share, threshold
        self.sign = 1.0 if favourable == 1 else -1.0
        self.threshold_logit = math.log(threshold / (1 - threshold))

    def forward(self, inputs: Tensor) -> Tensor:
        """Run the MLP alone on `inputs`. It is the only part that gradients train."""
        return self.mlp(inputs)

    def predict_logit_and_groups(self, inputs: Tensor) -> tuple[Tensor, Tensor]:
        """Estimate the label and the group of each row of `inputs`.

        Returns:
            The favourable class's logit, shape (rows,), and each group's probability given each label, shape
            (rows, 2, groups).
        """
        outputs = self(inputs)
        logit = outputs[:, 0] if self.trees is None else outputs[:, 0].lerp(self.trees(inputs), self.trees_share)
        return self.sign * logit, outputs[:, 1:].unflatten(1, (2, -1)).softmax(dim=2)

    def shift(self, logit: Tensor, groups: Tensor, multipliers: Tensor) -> Tensor:
        """Shift each row's logit by the expected cost of selecting it.

        Args:
            logit: The favourable class's logit, shape (rows,).
            groups: Each group's probability given each label, shape (rows, 2, groups).
            multipliers: The cost of selecting a row of each cell, shape (vectors, 2, groups).

        Returns:
            The second class's shifted logit, shape (vectors, rows, 1).
        """
        cost_if_bad, cost_if_good = torch.einsum("nlg,vlg->lvn", groups, multipliers)
        gain = logit.sigmoid() * (1 - self.threshold - cost_if_good)
        loss = (-logit).sigmoid() * (self.threshold + cost_if_bad)
        # A negative loss counts as a gain, and a negative gain as a loss.
        log_gain = (gain.relu() + (-loss).relu() + EPSILON).log()
        log_loss = (loss.relu() + (-gain).relu() + EPSILON).log()
        margin = log_gain - log_loss
        unshifted = logit - self.threshold_logit
        undamped = margin.clamp(unshifted.clamp(max=0) - UNDAMPED_SHIFT, unshifted.clamp(min=0) + UNDAMPED_SHIFT)
        return self.sign * (undamped + functional.softsign(margin - undamped) + self.threshold_logit)[..., None]


class FixedShift(nn.Module):
    """One solution: a shifted classifier with fixed multipliers.

    Args:
        classifier: The classifier.
        multipliers: The cost of selecting a row of each cell, shape (2, groups).
    """

    multipliers: Tensor

    def __init__(self, classifier: ShiftedClassifier, multipliers: Tensor) -> None:
        super().__init__()
        self.classifier = classifier
        self.register_buffer("multipliers", multipliers)

    def forward(self, inputs: Tensor) -> Tensor:
        """Return the second class's shifted logit for `inputs`, shape (rows, 1)."""
        logit, groups = self.classifier.predict_logit_and_groups(inputs)
        return self.classifier.shift(logit, groups, self.multipliers[None])[0]

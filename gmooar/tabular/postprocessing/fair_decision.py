"""One yes-or-no decision against one gap: the network that learns it, its loss, and its path of multipliers."""

from typing import Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gmooar.core.mlp import Mlp
from gmooar.tabular.objectives.fairness import FairnessObjective
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.multiplier_path import GapCloser
from gmooar.tabular.postprocessing.shifted import ShiftedClassifier
from gmooar.tabular.postprocessing.trees import Forest, TreeLayer

_ROWS_AT_ONCE = 2_048


class PathSearch(NamedTuple):
    """How to solve for one path of multipliers. `PathSettings` describes the fields that it shares."""

    levels: int
    errors_past: float
    most_past: float
    knot_count: int
    """How many points of the path are stored."""
    curve: Literal["plotted", "objectives"]


class FairDecision(NamedTuple):
    """A problem with one two-class task and one gap between groups.

    Attributes:
        fairness: The gap's objective, which holds the task.
        fairness_index: Its index among the two objectives.
    """

    fairness: FairnessObjective
    fairness_index: int

    @property
    def outputs(self) -> int:
        """The number of the MLP's outputs: the label's logit, and a logit for each group given each label."""
        return 1 + 2 * len(self.fairness.groups)

    def build_classifier(
        self, mlp: Mlp, forest: Forest | None, trees_share: float, threshold: float
    ) -> ShiftedClassifier:
        """Wrap an MLP as the decision's classifier.

        Args:
            mlp: A new MLP, whose last bias is set to the label's log odds, and to 0 for the groups.
            forest: Boosted trees whose logit is averaged with the MLP's, if there are any.
            trees_share: Their weight in that average.
            threshold: The probability above which the favourable outcome is given.
        """
        task = self.fairness.of
        mlp.head.bias.data = functional.pad(torch.tensor(task.constant_outputs), (0, self.outputs - 1))
        trees = TreeLayer(forest) if forest else None
        return ShiftedClassifier(mlp, trees, trees_share, threshold, self.fairness.favourable)

    def compute_loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the cross-entropy of the label, plus that of the group given the label.

        Args:
            outputs: The MLP's outputs, shape (rows, outputs).
            target: The fairness objective's target.
        """
        cells, labels = target.values.long(), target.tasks[self.fairness.of.name].values
        logits_if_bad, logits_if_good = outputs[:, 1:].chunk(2, dim=1)
        group_logits = torch.where((cells % 2 == 1)[:, None], logits_if_good, logits_if_bad)
        label_loss = functional.binary_cross_entropy_with_logits(outputs[:, 0], labels, reduction="none")
        group_loss = functional.cross_entropy(group_logits, cells // 2, reduction="none")
        return target.mean_loss(label_loss + group_loss)

    @torch.no_grad()
    def solve_path(
        self, network: ShiftedClassifier, inputs: Tensor, target: Target, search: PathSearch
    ) -> tuple[Tensor, Tensor]:
        """Solve for the multipliers at even steps of the gap's weight, from 0 to 1.

        Args:
            network: The classifier.
            inputs: Encoded training rows.
            target: The fairness objective's target for them.
            search: How finely and how far to solve.

        Returns:
            The multipliers, shape (knots, 2, groups), and their solutions' points on the curve, shape (knots, 2).
            Both are 0 if the classifier's outputs are not finite.
        """
        device, fairness = network.mlp.head.bias.device, self.fairness
        chunks = [network.predict_logit_and_groups(chunk.to(device)) for chunk in inputs.split(_ROWS_AT_ONCE)]
        logit, groups = (torch.cat(parts).cpu().double() for parts in zip(*chunks, strict=True))
        if not (logit.isfinite().all() and groups.isfinite().all()):  # the training loop reports this
            return torch.zeros(search.knot_count, *groups.shape[1:]), torch.zeros(search.knot_count, 2)

        probability, cells = logit.sigmoid(), target.values.long()
        label_probabilities = torch.stack([1 - probability, probability], dim=1)
        cell_probabilities = (groups * label_probabilities[..., None]).transpose(1, 2)
        expected = fairness.to_compared_rates(cell_probabilities)
        # Rates are numbered from 1, since `to_cells` gives 0 to a cell that counts in none. Its rows end up with -1.
        rate_numbers = torch.arange(1, expected[0].numel() + 1).view_as(expected[0])
        member = fairness.to_cells(rate_numbers).flatten()[cells] - 1
        weights = None if target.weights is None else target.weights.numpy()
        closer = GapCloser((probability - network.threshold).numpy(), expected.numpy(), member.numpy(), weights)
        knots = closer.solve(search.levels, search.errors_past, search.most_past)

        multipliers = fairness.to_cells(torch.from_numpy(knots.multipliers)).transpose(1, 2)
        outputs = network.shift(logit, groups, multipliers)
        if search.curve == "plotted":
            # The error that the model expects has none of the labels' noise.
            errors = target.mean((fairness.is_selected(outputs).double() - probability).abs())
        else:
            errors = fairness.of.loss(outputs, target.tasks[fairness.of.name])
        gaps = torch.from_numpy(knots.gaps)
        curve = torch.stack([gaps, errors] if self.fairness_index == 0 else [errors, gaps], dim=1)
        return (
            _resample_evenly(multipliers, knots.weights, search.knot_count),
            _resample_evenly(curve, knots.weights, search.knot_count),
        )


def _resample_evenly(values: Tensor, weights: np.ndarray, count: int) -> Tensor:
    """Interpolate `values`, which are given at `weights` along their first axis, at `count` even steps from 0 to 1."""
    columns = [np.interp(np.linspace(0, 1, count), weights, column) for column in values.flatten(1).T.numpy()]
    return torch.from_numpy(np.stack(columns, axis=1)).float().view(count, *values.shape[1:])

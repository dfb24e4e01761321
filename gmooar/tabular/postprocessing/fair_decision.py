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
    """How to solve for one path of multipliers. `PathSettings` describes the fields."""

    levels: int
    errors_past: float
    most_past: float
    knots: int
    """How many points of the path are stored."""
    curve: Literal["plotted", "objectives"]


class FairDecision(NamedTuple):
    fairness: FairnessObjective
    place: int
    """Of `fairness` among the two objectives."""

    @property
    def outputs(self) -> int:
        return 1 + 2 * len(self.fairness.groups)

    def network(self, mlp: Mlp, forest: Forest | None, trees_share: float, threshold: float) -> ShiftedClassifier:
        task = self.fairness.of
        mlp.head.bias.data = functional.pad(torch.tensor(task.constant_outputs), (0, self.outputs - 1))
        return ShiftedClassifier(
            mlp, TreeLayer(forest) if forest else None, trees_share, threshold, self.fairness.favourable
        )

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """The label's cross-entropy, and the group's given the label."""
        cells, labels = target.values.long(), target.tasks[self.fairness.of.name].values
        if_bad, if_good = outputs[:, 1:].chunk(2, dim=1)
        groups = torch.where((cells % 2 == 1)[:, None], if_good, if_bad)
        label_loss = functional.binary_cross_entropy_with_logits(outputs[:, 0], labels, reduction="none")
        return target.mean_loss(label_loss + functional.cross_entropy(groups, cells // 2, reduction="none"))

    @torch.no_grad()
    def path(
        self, network: ShiftedClassifier, inputs: Tensor, target: Target, search: PathSearch
    ) -> tuple[Tensor, Tensor]:
        """The multipliers at even weights of the gap, and where their solutions lie."""
        device, fairness = network.mlp.head.bias.device, self.fairness
        beliefs = [network.beliefs(piece.to(device)) for piece in inputs.split(_ROWS_AT_ONCE)]
        logit, groups = (torch.cat(parts).cpu().double() for parts in zip(*beliefs, strict=True))
        if not (logit.isfinite().all() and groups.isfinite().all()):  # the loop reports it
            return torch.zeros(search.knots, *groups.shape[1:]), torch.zeros(search.knots, 2)
        good, cells = logit.sigmoid(), target.values.long()
        chances = (groups * torch.stack([1 - good, good], dim=1)[..., None]).transpose(1, 2)
        compared = fairness.compared(chances)
        numbered = torch.arange(1, compared[0].numel() + 1).view_as(compared[0])
        member = fairness.to_cells(numbered).flatten()[cells] - 1
        weights = None if target.weights is None else target.weights.numpy()
        knots = GapCloser((good - network.threshold).numpy(), compared.numpy(), member.numpy(), weights).knots(
            search.levels, search.errors_past, search.most_past
        )
        multipliers = fairness.to_cells(torch.from_numpy(knots.multipliers)).transpose(1, 2)
        outputs = network.shifted(logit, groups, multipliers)
        if search.curve == "plotted":
            # The error that the model expects has none of the labels' noise.
            task = target.mean((fairness.selected(outputs).double() - good).abs())
        else:
            task = fairness.of.loss(outputs, target.tasks[fairness.of.name])
        gaps = torch.from_numpy(knots.gaps)
        curve = torch.stack([gaps, task] if self.place == 0 else [task, gaps], dim=1)
        return _at_even_weights(multipliers, knots.weights, search.knots), _at_even_weights(
            curve, knots.weights, search.knots
        )


def _at_even_weights(values: Tensor, weights: np.ndarray, count: int) -> Tensor:
    columns = [np.interp(np.linspace(0, 1, count), weights, column) for column in values.flatten(1).T.numpy()]
    return torch.from_numpy(np.stack(columns, axis=1)).float().view(count, *values.shape[1:])

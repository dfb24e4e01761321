"""The scorer, which gives each row calibrated predictions and an estimate of its groups. No preference changes it."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, cast

import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from gmooar.core.mlp import Mlp
from gmooar.tabular.monotone import MonotoneMlp
from gmooar.tabular.objectives.base import TableObjective, Task
from gmooar.tabular.objectives.fair_regression import FairRegression
from gmooar.tabular.objectives.fairness import FairnessObjective
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.calibration import Calibration
from gmooar.tabular.postprocessing.rules import BinaryRule, Rule
from gmooar.tabular.postprocessing.trees import Forest, TreeLayer
from gmooar.tabular.preprocessing.known_groups import KnownGroups
from gmooar.tabular.preprocessing.table_encoder import TableEncoder

GapObjective = FairnessObjective | FairRegression


class ScorerParts(BaseModel):
    """The parts of a scorer that are fitted before its network trains.

    Attributes:
        forests: By task, each member's boosted trees: one forest or, with several classes, one for each class.
        calibrations: By task, the calibration of its `score_column`.
        group_shares: By gap, each group's share of the rows, which stands for a group that should be known and is not.
    """

    forests: dict[str, list[list[Forest]]] = {}
    calibrations: dict[str, Calibration] = {}
    group_shares: dict[str, list[float]] = {}


class Gap(NamedTuple):
    """A fairness objective, and where its groups come from.

    Attributes:
        objective: The objective.
        position: Its index among the problem's objectives.
        logits: The MLP's outputs that estimate the groups, which are none if they are `known`.
        by_label: Whether those are one estimate for each of two labels, with the unfavourable first.
        known: Finds the groups in a row's cells, if the decision is told them.
    """

    objective: GapObjective
    position: int
    logits: slice
    by_label: bool
    known: KnownGroups | None


class Estimates(NamedTuple):
    """What the scorer says of some rows.

    Attributes:
        outputs: The tasks' outputs, shape (rows, outputs).
        groups: For each gap, each group's probability given a miss and given a hit, shape (rows, 2, groups).
    """

    outputs: Tensor
    groups: list[Tensor]


def lay_out_gaps(
    heads: Sequence[TableObjective], rules: Mapping[str, Rule], known: Mapping[str, KnownGroups]
) -> list[Gap]:
    """Give each fairness objective its outputs of the MLP, which follow the tasks'.

    Args:
        heads: The problem's objectives.
        rules: The decision rule of each task that has a gap, by name.
        known: How each objective's groups are read, if they are known.
    """
    start = sum(len(head.constant_outputs) for head in heads if isinstance(head, Task))
    gaps = []
    for position, head in enumerate(heads):
        if not isinstance(head, Task):
            head = cast(GapObjective, head)
            rule = rules[head.of.name]
            # Through the label's probability, an estimate by label would depend on the monotone columns.
            by_label = isinstance(rule, BinaryRule) and not rule.monotone
            width = 0 if head.name in known else len(head.groups) * (2 if by_label else 1)
            gaps.append(Gap(head, position, slice(start, start + width), by_label, known.get(head.name)))
            start += width
    return gaps


class Scorer(nn.Module):
    """The mean of one or more members, each an MLP with boosted trees. A `score_column` replaces both for its task.

    With several members, each learns from all folds but its own. A row that carries its fold, in one more column at
    its end, is scored by that fold's member alone.

    Args:
        mlps: Each member's MLP, which returns the tasks' outputs and then the groups' logits.
        parts: The trees and calibrations.
        trees_shares: By task, the trees' weight in its outputs.
        tasks: The problem's tasks.
        gaps: Its fairness objectives.
        rules: The decision rule of each task that has a gap, by name.
    """

    def __init__(
        self,
        mlps: Sequence[Mlp],
        parts: ScorerParts,
        trees_shares: Mapping[str, float],
        tasks: Sequence[Task],
        gaps: Sequence[Gap],
        rules: Mapping[str, Rule],
    ) -> None:
        super().__init__()
        self.mlp, self.other_mlps = mlps[0], nn.ModuleList(mlps[1:])
        self.tasks, self.gaps, self.rules, self.trees_shares = tasks, gaps, rules, trees_shares
        self.calibrations, self.group_shares = parts.calibrations, parts.group_shares
        self.trees = nn.ModuleList(
            nn.ModuleList(nn.ModuleList(map(TreeLayer, forests)) for forests in parts.forests.get(task.name, []))
            for task in tasks
        )

    @property
    def mlps(self) -> list[Mlp]:
        """Each member's MLP."""
        return cast(list[Mlp], [self.mlp, *self.other_mlps])

    def get_trees(self, task_index: int, member: int) -> list[TreeLayer]:
        """Return one `member`'s forests for the task with this index, which may be none."""
        members = cast(list[list[TreeLayer]], self.trees[task_index])
        return list(members[member]) if len(members) else []

    def forward(self, inputs: Tensor) -> Tensor:
        """Run the MLPs, which are all that gradients train, on `inputs`: shape (members, rows, outputs)."""
        if not self.other_mlps:
            return self.mlp(inputs)[None]
        mlps, features = self.mlps, self.mlp.encoder(inputs)
        hidden = self.mlp.hide_monotone(features) if isinstance(self.mlp, MonotoneMlp) else features
        hidden = hidden.expand(len(mlps), -1, -1)
        for depth, layers in enumerate(zip(*([*mlp.hidden, mlp.head] for mlp in mlps), strict=True)):
            weights, biases = torch.stack([each.weight for each in layers]), torch.stack([each.bias for each in layers])
            hidden = torch.baddbmm(biases[:, None], self.mlp.activation(hidden) if depth else hidden, weights.mT)
        if isinstance(self.mlp, MonotoneMlp):
            hidden = hidden + torch.stack([cast(MonotoneMlp, mlp).compute_monotone_term(features) for mlp in mlps])
        return hidden

    @property
    def _encoder(self) -> TableEncoder:
        return cast(TableEncoder, self.mlp.encoder)

    def has_folds(self, inputs: Tensor) -> bool:
        """Return whether the encoded rows `inputs` carry their folds."""
        return bool(self.other_mlps) and inputs.shape[1] > self._encoder.cell_count + len(self._encoder.centres)

    def _mark_folds(self, inputs: Tensor) -> Tensor | None:
        """Return 1 for each row's own fold and else 0, shape (members, rows), or None if the rows carry no fold."""
        if not self.has_folds(inputs):
            return None
        return (inputs[:, -1] == torch.arange(len(self.mlps), device=inputs.device)[:, None]).to(inputs.dtype)

    def compute_loss(self, outputs: Tensor, inputs: Tensor, targets: Sequence[tuple[TableObjective, Target]]) -> Tensor:
        """Return the sum of the tasks' and the groups' losses, over each member's own training rows.

        Args:
            outputs: What `forward` returned.
            inputs: The rows that it was given, which carry their folds if there are several members.
            targets: Each objective with its target for those rows.
        """
        own_fold = self._mark_folds(inputs)
        learns = outputs.new_ones(outputs.shape[:2]) if own_fold is None else 1 - own_fold
        losses = [_sum_task_losses(head, outputs, target, learns) for head, target in targets if isinstance(head, Task)]
        for gap in self.gaps:
            if gap.known is None:
                _, target = targets[gap.position]
                logits = outputs[..., gap.logits]
                if gap.by_label:
                    if_miss, if_hit = logits.chunk(2, dim=2)
                    logits = torch.where((target.values % 2 == 1)[:, None], if_hit, if_miss)
                groups = gap.objective.find_groups(target).expand(len(outputs), -1)
                by_row = functional.cross_entropy(logits.mT, groups, reduction="none")
                losses.append(target.mean_loss(by_row * learns).sum())
        return torch.stack(losses).sum()

    def estimate(self, inputs: Tensor) -> Estimates:
        """Return the predictions and the groups of the encoded rows `inputs`."""
        own_fold = self._mark_folds(inputs)
        by_member = self(inputs)
        network = by_member.mean(dim=0) if own_fold is None else (by_member * own_fold[..., None]).sum(dim=0)
        outputs = [self._predict_task(index, network, inputs, own_fold) for index in range(len(self.tasks))]
        return Estimates(torch.cat(outputs, dim=1), [self._estimate_groups(gap, network, inputs) for gap in self.gaps])

    def _predict_task(self, index: int, network: Tensor, inputs: Tensor, own_fold: Tensor | None) -> Tensor:
        task = self.tasks[index]
        if task.name in self.calibrations:
            return task.favourable_direction[0] * self.calibrations[task.name].apply(inputs)[:, None]
        outputs = network[:, task.start : task.start + len(task.constant_outputs)]
        if not self.get_trees(index, 0):
            return outputs
        cells, trees = inputs[:, : self._encoder.cell_count], torch.zeros_like(outputs)
        for member in range(len(self.mlps)):
            if own_fold is None:
                trees += _run_forests(self.get_trees(index, member), cells) / len(self.mlps)
            else:
                rows = own_fold[member] > 0
                trees[rows] = _run_forests(self.get_trees(index, member), cells[rows])
        return outputs.lerp(trees, self.trees_shares[task.name])

    def _estimate_groups(self, gap: Gap, network: Tensor, inputs: Tensor) -> Tensor:
        if gap.known is None:
            groups = network[:, gap.logits].unflatten(1, (2 if gap.by_label else 1, -1)).softmax(dim=2)
        else:
            marks, shares = gap.known.find(inputs), inputs.new_tensor(self.group_shares[gap.objective.name])
            groups = (marks + (1 - marks.sum(dim=1, keepdim=True)) * shares)[:, None]
        return groups.expand(-1, 2, -1)


def _sum_task_losses(task: Task, outputs: Tensor, target: Target, learns: Tensor) -> Tensor:
    """Sum a task's losses over the members. `learns` is 1 for each member's own training rows, and else 0."""
    by_row = task.compute_row_losses(outputs, target)
    if by_row is not None:
        return target.mean_loss(by_row * learns).sum()
    by_member = [task.loss(own[None], target.restrict_to(rows)) for own, rows in zip(outputs, learns, strict=True)]
    return torch.cat(by_member).sum() / task.loss_scale


def _run_forests(forests: Sequence[TreeLayer], cells: Tensor) -> Tensor:
    """Return a task's outputs from one forest, or from one for each class against the rest."""
    values = torch.stack([forest(cells) for forest in forests], dim=1)
    if len(forests) == 1:
        return values
    log_probabilities = functional.logsigmoid(values)
    return log_probabilities[:, 1:] - log_probabilities[:, :1]

"""Fits the parts of a scorer that need no gradient steps, and builds the scorer around them."""

import copy
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from gmooar.core.mlp import Mlp
from gmooar.core.tensor_problem import Batch
from gmooar.errors import InputError
from gmooar.tabular.cross_fitting import iterate_folds
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.boosting import fit_forest
from gmooar.tabular.postprocessing.calibration import Calibration
from gmooar.tabular.postprocessing.rules import Rule
from gmooar.tabular.postprocessing.scorer import Gap, GapObjective, Scorer, ScorerParts, lay_out_gaps
from gmooar.tabular.postprocessing.trees import Forest
from gmooar.tabular.settings import Boosting, TableSettings

if TYPE_CHECKING:
    from gmooar.tabular.fitted import FittedTable

_CALIBRATION_ROWS = 65_536
_MOST_MULTIPLIERS = 1_000


def fit_scorer_parts(fitted: "FittedTable", settings: TableSettings, train: Batch) -> ScorerParts:
    """Fit each task's trees or calibration, and count the groups that are known.

    Args:
        fitted: The table's encoding and objectives.
        settings: The `problem` part of the recipe.
        train: The encoded training rows, in the order of their folds.

    Raises:
        InputError: If a task's gaps have too many groups and classes to solve for.
    """
    rules, gaps = _lay_out(fitted)
    _require_few_multipliers(rules, gaps)
    parts, specs = ScorerParts(), {task.name: task for task in fitted.spec.tasks}
    for task, target in fitted.pair_task_targets(train.targets):
        score_column, boosting = specs[task.name].score_column, _get_boosting(settings, task)
        if score_column:
            cell, rows = list(fitted.encoding.cell_kinds).index(score_column), slice(_CALIBRATION_ROWS)
            compute_loss = partial(_compute_score_loss, task, target.take(rows))
            parts.calibrations[task.name] = Calibration.fit(train.inputs[rows], cell, compute_loss)
        elif boosting and task.list_tree_targets(target):
            parts.forests[task.name] = [
                _fit_forests(fitted, boosting, task, train.inputs[rows], target.take(rows))
                for rows, _ in iterate_folds(len(train.inputs), fitted.fold_sizes)
            ]
    targets = fitted.pair_targets(train.targets)
    for gap in gaps:
        if gap.known is not None:
            _, target = targets[gap.position]
            marks = gap.objective.find_groups(target) == torch.arange(len(gap.objective.groups))[:, None]
            parts.group_shares[gap.objective.name] = target.mean(marks.float()).tolist()
    return parts


def build_scorer(fitted: "FittedTable", settings: TableSettings, build_mlp: Callable[[int], Mlp]) -> Scorer:
    """Build an untrained scorer.

    Args:
        fitted: The table's encoding and objectives, with the scorer's fitted parts.
        settings: The `problem` part of the recipe.
        build_mlp: Builds an MLP, given how many outputs it needs for the groups.
    """
    rules, gaps = _lay_out(fitted)
    tasks = [head for head in fitted.heads if isinstance(head, Task)]
    # Members that start alike differ only by their folds, so one of them is a fair stand-in for their mean.
    first = build_mlp(gaps[-1].logits.stop - gaps[0].logits.start)
    mlps = [first, *(copy.deepcopy(first) for _ in range(settings.folds - 1))]
    boostings = {task.name: _get_boosting(settings, task) for task in tasks}
    trees_shares = {name: boosting.share for name, boosting in boostings.items() if boosting}
    return Scorer(mlps, fitted.scorer, trees_shares, tasks, gaps, rules)


def _lay_out(fitted: "FittedTable") -> tuple[dict[str, Rule], list[Gap]]:
    """Return the decision rule of each task that has a gap, by name, and the gaps."""
    thresholds = {task.name: task.cut_off for task in fitted.spec.tasks}
    monotone = {task.name: bool(fitted.spec.monotone or task.score_column) for task in fitted.spec.tasks}
    judged = [cast(GapObjective, head).of for head in fitted.heads if not isinstance(head, Task)]
    rules = {task.name: task.build_rule(monotone[task.name], thresholds[task.name]) for task in judged}
    return rules, lay_out_gaps(fitted.heads, rules, fitted.encoding.known_groups)


def _require_few_multipliers(rules: dict[str, Rule], gaps: list[Gap]) -> None:
    for name, rule in rules.items():
        groups = sum(len(gap.objective.groups) for gap in gaps if gap.objective.of.name == name)
        if groups * rule.options > _MOST_MULTIPLIERS:
            cause = f"the gaps of {name!r} compare {groups * rule.options:,} rates, and the limit is"
            remedy = "name some groups in `compare`, or give some groups or classes one name in the file"
            raise InputError(("problem", "objectives"), f"{cause} {_MOST_MULTIPLIERS:,}: {remedy}")


def _get_boosting(settings: TableSettings, task: Task) -> Boosting | None:
    return settings.boosting if task.decides else settings.regression_boosting


def _compute_score_loss(task: Task, target: Target, values: Tensor) -> Tensor:
    """Return a task's mean loss when its calibrated score has these `values`."""
    outputs = torch.nn.functional.pad(task.favourable_direction[0] * values[None, :, None], (task.start, 0)).float()
    by_row = task.compute_row_losses(outputs, target)
    assert by_row is not None
    return target.mean_loss(by_row)[0]


def _fit_forests(fitted: "FittedTable", settings: Boosting, task: Task, inputs: Tensor, target: Target) -> list[Forest]:
    """Fit one member's trees: one forest or, with several classes, one for each class against the rest."""
    encoding = fitted.encoding
    if target.mask.any() and not target.mask.all():
        inputs, target = inputs[target.mask > 0], target.take(target.mask > 0)
    weights = None if target.weights is None or not target.mask.any() else target.weights.numpy()
    cells = encoding.hide_groups(inputs)
    directions = torch.tensor([fitted.spec.monotone.get(name, 0) for name in encoding.cell_kinds])
    forests = []
    for labels, loss, sign in task.list_tree_targets(target):
        own_cells = cells if sign else cells.where(directions == 0, 0)
        constraints = (sign * directions).tolist()
        forests.append(fit_forest(settings, encoding, own_cells.numpy(), labels.numpy(), weights, loss, constraints))
    return forests

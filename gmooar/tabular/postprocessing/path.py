"""Solves a decision layer's whole path of multipliers, on the rows that it is given."""

from collections.abc import Sequence
from typing import Literal, NamedTuple, cast

import torch
from torch import Tensor

from gmooar.tabular.objectives.base import TableObjective, Task
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.gaps import GapCloser, Overshoot, Volume
from gmooar.tabular.postprocessing.knots import Knots, choose_knots, list_candidates, place_knots
from gmooar.tabular.postprocessing.multipliers import Multipliers
from gmooar.tabular.postprocessing.rules import RegressionRule
from gmooar.tabular.postprocessing.scorer import Estimates

_ROWS_AT_ONCE = 2_048
_CURVE_ROWS = 4_096
_CANDIDATES_PER_KNOT = 7
_MOST_OVERSHOOT = 2  # as a share of the gap at the accurate end
_MOST_REGRESSION_OVERSHOOT = 0.04


class PathSearch(NamedTuple):
    """How to solve for one path of multipliers. `PathSettings` describes the fields that it shares."""

    levels: int
    errors_past: float
    most_past: float
    curve: Literal["plotted", "objectives"]
    matches_members: bool
    steps: int
    """The solver's steps."""
    is_last: bool
    """Whether the path is kept, so that the volume must be exact at every stored knot."""


class _Solved(NamedTuple):
    """One task's multipliers at the knots that were solved for, with their solver."""

    closer: GapCloser
    multipliers: Tensor


@torch.no_grad()
def solve_path(
    network: Multipliers, inputs: Tensor, targets: Sequence[tuple[TableObjective, Target]], search: PathSearch
) -> None:
    """Solve for a network's `path` and `curve`, in place. They stay as they are if the scorer's outputs are not finite.

    Args:
        network: The scorer with its decision layer.
        inputs: Encoded training rows, with their folds if the scorer has several members.
        targets: Each objective with its target for those rows, on the CPU.
        search: How finely and how far to solve.
    """
    scorer, estimates = network.base_model, _estimate(network, inputs)
    in_sample = _estimate_in_sample(network, inputs) if search.is_last and scorer.has_folds(inputs) else []
    if not all(each.isfinite().all() for each in (estimates.outputs, *estimates.groups)):
        return  # the training loop reports this
    knots = place_knots(len(scorer.gaps), search.levels + 1)

    curve = torch.zeros(len(knots.points), len(targets))
    out_of_fold: list[_Solved] = []
    stored: list[_Solved] = []
    for name, rule in scorer.rules.items():
        indices = network.list_gaps_of(name)
        gaps = [(scorer.gaps[index], targets[scorer.gaps[index].position][1]) for index in indices]
        task = rule.task.choose_volume(estimates.outputs, gaps[0][1].tasks[name], has_gap=True)
        volume = Volume(task.held_shares, task.share_slack) if task.held_shares else None
        closer = GapCloser(rule, estimates.outputs, network.join_groups(estimates, name), gaps, volume)
        is_regression = isinstance(rule, RegressionRule)
        most_share = _MOST_REGRESSION_OVERSHOOT if is_regression else _MOST_OVERSHOOT
        overshoot = Overshoot(search.errors_past, search.most_past, most_share)
        multipliers, left = closer.solve(knots.points[:, indices].numpy(), overshoot, search.steps)
        curve[:, [gap.position for gap, _ in gaps]] = rule.unit * torch.from_numpy(left).float()
        out_of_fold.append(_Solved(closer, multipliers))
        if in_sample and not is_regression:
            # The members' mean is less noisy than one member, so the same multipliers would move more of its decisions.
            mean, *members = [(each.outputs, network.join_groups(each, name)) for each in in_sample]
            closer = GapCloser(rule, *mean, gaps, closer.carry_volume(members))
            if search.matches_members:
                multipliers = closer.match(multipliers, members, search.steps)
                if task.share_slack:  # the members keep the bounds on new rows, which on these rows lie elsewhere
                    closer = GapCloser(rule, *mean, gaps, None)
            else:
                multipliers = torch.cat([closer.start, multipliers[1:]])
        stored.append(_Solved(closer, multipliers))
    if search.is_last:
        _move_knots(network, knots, stored)
    network.path.copy_(_fill_knots(network, knots, stored, search.is_last))
    if network.fold_path is not None:
        network.fold_path.copy_(_fill_knots(network, knots, out_of_fold, search.is_last))

    sample = Estimates(estimates.outputs[:_CURVE_ROWS], [groups[:_CURVE_ROWS] for groups in estimates.groups])
    outputs = network.decide(sample, torch.cat([each.multipliers.flatten(2) for each in out_of_fold], dim=2))
    for position, (head, target) in enumerate(targets):
        if isinstance(head, Task):
            curve[:, position] = _measure_error(network, head, outputs, target.take(slice(_CURVE_ROWS)), search)
    network.curve.copy_(knots.interpolate(curve, network.knots.points))


def _move_knots(network: Multipliers, knots: Knots, tasks: list[_Solved]) -> None:
    """Keep the solved `knots`, and move a network's others to where its volume would stray most.

    The cost that holds a volume bends sharply where a gap's multipliers pass through 0, which a grid of several
    dimensions is too coarse to follow.
    """
    held, count = [task for task in tasks if task.closer.has_exact_cut], len(network.path)
    if not held or network.knot_points is None or count <= len(knots.points):
        return
    candidates = list_candidates(knots, _CANDIDATES_PER_KNOT * count)
    measured = [task.closer.measure_cuts(knots.interpolate(task.multipliers, candidates)) for task in held]
    cuts, widths = (torch.stack(columns, dim=1) for columns in zip(*measured, strict=True))
    network.move_knots(choose_knots(candidates, cuts, widths, len(knots.points), count))


def _fill_knots(network: Multipliers, knots: Knots, tasks: list[_Solved], holds_volume: bool) -> Tensor:
    """Interpolate the tasks' multipliers from the solved `knots` to a network's own, in the shape of its path."""
    parts = []
    for closer, multipliers in tasks:
        filled = knots.interpolate(multipliers, network.knots.points)
        if holds_volume:
            filled[1:] = closer.hold_shares(filled[1:])
        parts.append(filled.flatten(2))
    return torch.cat(parts, dim=2)


def _estimate(network: Multipliers, inputs: Tensor) -> Estimates:
    """Run the scorer in chunks, and return its estimates on the CPU."""
    chunks = [network.base_model.estimate(chunk.to(network.path.device)) for chunk in inputs.split(_ROWS_AT_ONCE)]
    groups = [torch.cat(parts).cpu().float() for parts in zip(*(chunk.groups for chunk in chunks), strict=True)]
    return Estimates(torch.cat([chunk.outputs for chunk in chunks]).cpu().float(), groups)


def _estimate_in_sample(network: Multipliers, inputs: Tensor) -> list[Estimates]:
    """Return the estimates of the members' mean and then, for each row, those of each member that learned from it."""
    rows, folds, count = inputs[:, :-1], inputs[:, -1:], len(network.base_model.mlps)
    by_member = [torch.cat([rows, (folds + turn) % count], dim=1) for turn in range(1, count)]
    return [_estimate(network, each) for each in (rows, *by_member)]


def _measure_error(network: Multipliers, task: Task, outputs: Tensor, target: Target, search: PathSearch) -> Tensor:
    """Return a task's coordinate of the curve, for each solution in `outputs`."""
    rule = network.base_model.rules.get(task.name)
    if search.curve == "objectives" or rule is None or not rule.classes:
        return task.loss(outputs, target)
    task = cast(ClassificationObjective, task).with_thresholds(network.find_cut_offs())
    # The error that the scorer expects has none of the labels' noise.
    own = outputs[0, :, outputs.shape[2] // 2 :]
    probabilities = task.logits(own).softmax(dim=1)
    return 1 - target.all_rows.mean(probabilities.T.gather(0, task.decisions(outputs)))

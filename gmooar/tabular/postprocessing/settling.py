"""Completes a fitted table with what only its trained network can say: thresholds, offsets, and where its scorer is."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.tensor_problem import Batch
from gmooar.pareto.simplex import build_even_vectors
from gmooar.schema.results import Point
from gmooar.tabular.fitted import FittedTable
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.postprocessing.multipliers import Multipliers
from gmooar.tabular.postprocessing.volume import VolumeOffsets, find_offsets, list_held_tasks, move_offsets_to_cut_offs

if TYPE_CHECKING:
    from gmooar.tabular.problem import TabularProblem

_KNOTS_ON_A_LINE, _KNOTS_ON_A_SURFACE = 33, 231
_KNOTS_AT_ONCE = 32
_LEAST_KNOT_DISTANCE = 0.005
_LEAST_LOG_LIKELIHOOD_RATIO = 3  # against a constant: a model that knows nothing reaches it about once in e**3 at most


def find_all_offsets(fitted: FittedTable, outputs: Tensor, targets: Tensor) -> Tensor:
    """Find what to add to `outputs`, shape (vectors, rows, outputs), so that every held volume holds on these rows.

    Args:
        fitted: The table's objectives.
        outputs: The tasks' outputs.
        targets: The rows' stacked targets.

    Returns:
        Shape (vectors, outputs), with 0 for a task whose volume is free.
    """
    offsets = outputs.new_zeros(len(outputs), outputs.shape[2])
    for task, target in list_held_tasks(fitted.pair_targets(targets)):
        offsets[:, task.start : task.start + len(task.constant_outputs)] = find_offsets(task, outputs, target)
    return offsets


def hold_on_rows(fitted: FittedTable, outputs: Tensor, targets: Tensor) -> tuple[FittedTable, Tensor]:
    """Hold the volumes of a penalized network that is still training, on the very rows that it is scored on.

    Args:
        fitted: The table's objectives.
        outputs: Shape (vectors, rows, outputs).
        targets: The rows' stacked targets.

    Returns:
        The objectives at the thresholds that do so, and the shifted outputs.
    """
    tasks = [task for task, _ in list_held_tasks(fitted.pair_targets(targets))]
    if not tasks or not outputs.isfinite().all():
        return fitted, outputs
    offsets = find_all_offsets(fitted, outputs, targets)
    offsets, cut_offs = move_offsets_to_cut_offs(tasks, offsets, offsets.mean(dim=0))
    return fitted.with_thresholds(cut_offs), outputs + offsets[:, None]


def settle_decision_layer(fitted: FittedTable, network: Conditioner) -> FittedTable:
    """Return `fitted` with the thresholds and the held shares of a `network` that has a decision layer."""
    assert isinstance(network, Multipliers)
    held = network.list_held_tasks()
    chosen = [
        cast(ClassificationObjective, head).with_labels_shares()
        for head in fitted.heads
        if isinstance(head, Task) and head.name in held and head.held_shares is None
    ]
    cut_offs = {name: cut_off for name, cut_off in network.find_cut_offs().items() if name in held}
    return fitted.with_tasks(chosen).with_learned_thresholds(cut_offs)


def settle(problem: "TabularProblem", network: Conditioner) -> FittedTable:
    """Return a problem's fitted table as its trained model keeps it.

    Args:
        problem: The problem as it was trained.
        network: The trained network.
    """
    fitted = problem.fitted
    weights = [float(isinstance(head, Task)) for head in fitted.heads]
    accurate = [weight / sum(weights) for weight in weights]
    if isinstance(network, Multipliers):
        return _mark_scorer_outputs(settle_decision_layer(fitted, network))
    if any(task.held_shares for task in problem.tasks):
        fitted = _measure_offsets(problem, network, problem.take_volume_rows(network), accurate)
    if problem.settings.reports_accurate_end and any(task.decides for task in problem.tasks):
        return _mark_scorer_outputs(fitted).model_copy(update={"accurate_preference": accurate})
    return fitted


def _mark_scorer_outputs(fitted: FittedTable) -> FittedTable:
    """Tell each task that the scorer's own outputs follow the adjusted ones."""
    tasks = [head for head in fitted.heads if isinstance(head, Task)]
    count = sum(len(task.constant_outputs) for task in tasks)
    return fitted.with_tasks(task.model_copy(update={"scorer_start": count + task.start}) for task in tasks)


def _measure_offsets(
    problem: "TabularProblem", network: Conditioner, rows: Batch, accurate: list[float]
) -> FittedTable:
    """Find a penalized network's offsets all over the simplex, and the thresholds of its `accurate` preference."""
    fitted, like = problem.fitted, next(network.parameters())
    # A conditioner with vectors of its own has separate networks, and answers a preference with the nearest.
    own_vectors = getattr(network, "vectors", None)
    if own_vectors is None:
        count = _KNOTS_ON_A_LINE if problem.objectives == 2 else _KNOTS_ON_A_SURFACE
        even = build_even_vectors(count, problem.objectives).double()
        # Solutions change fastest where a weight nears 0, so half of the knots crowd there.
        crowded = even.square() / even.square().sum(dim=1, keepdim=True)
        knots = torch.cat([even, crowded[torch.cdist(crowded, even).amin(dim=1) > _LEAST_KNOT_DISTANCE]]).to(like)
    else:
        knots = own_vectors
    network.eval()
    # A pilot's bounds served in training. Those that stay are set by the accurate end itself.
    at_accurate_end = problem.outputs(network, like.new_tensor([accurate]), rows.inputs)[0]
    bounded = [
        task.with_bounded_volume(at_accurate_end, target)
        for task, target in list_held_tasks(fitted.pair_targets(rows.targets))
        if task.share_slack
    ]
    fitted = fitted.with_tasks(bounded)
    offsets = torch.cat(
        [
            find_all_offsets(fitted, problem.outputs(network, vectors, rows.inputs), rows.targets)
            for vectors in torch.cat([knots, like.new_tensor([accurate])]).split(_KNOTS_AT_ONCE)
        ]
    )
    tasks = [task for task, _ in list_held_tasks(fitted.pair_targets(rows.targets))]
    offsets, cut_offs = move_offsets_to_cut_offs(tasks, offsets[:-1], offsets[-1])
    volume = VolumeOffsets(preferences=knots.tolist(), offsets=offsets.tolist(), continuous=own_vectors is None)
    fitted = fitted.with_tasks(task.with_free_volume() for task in bounded)  # the offsets now keep the bounds
    return fitted.with_learned_thresholds(cut_offs).model_copy(update={"volume_offsets": volume})


def describe_unlearned_tasks(fitted: FittedTable, targets: Tensor, points: Sequence[Point]) -> list[str]:
    """Return a note for each task whose held volume hides that no point beats the model that ignores its inputs.

    Args:
        fitted: The table's objectives.
        targets: The validation rows' stacked targets.
        points: The solutions, scored on those rows.
    """
    notes, outputs = [], fitted.constant_outputs.double().expand(1, len(targets), -1)
    for task, target in list_held_tasks(fitted.pair_targets(targets.double())):
        constant_loss = target.mean(task.compute_row_losses(outputs, target)).item()
        margin = _LEAST_LOG_LIKELIHOOD_RATIO / max(int(target.mask.sum()), 1)
        losses = [point.metrics.get(f"{task.name}.log_loss") for point in points]
        if all(loss is not None and loss > constant_loss - margin for loss in losses):
            notes.append(
                f"No model on this front predicts {task.name!r} clearly better, on validation, than one that "
                "ignores its inputs. So its answers may be chance. Add more telling columns, or more rows."
            )
    return notes

"""Completes a fitted table with what only its trained network can say: cut-offs, offsets, and where its scorer is."""

from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, cast

import torch
from torch import Tensor

from gmooar.core.conditioner import Conditioner
from gmooar.core.tensor_problem import Batch
from gmooar.pareto.simplex import build_even_vectors
from gmooar.tabular.fitted import FittedTable
from gmooar.tabular.objectives.base import TableObjective, Task
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.multipliers import Multipliers
from gmooar.tabular.postprocessing.volume import VolumeOffsets, find_offsets, move_offsets_to_cut_offs

if TYPE_CHECKING:
    from gmooar.tabular.problem import TabularProblem

_KNOTS_ON_A_LINE, _KNOTS_ON_A_SURFACE = 33, 231
_KNOTS_AT_ONCE = 32
_LEAST_KNOT_DISTANCE = 0.005


def list_held_tasks(pairs: Sequence[tuple[TableObjective, Target]]) -> list[tuple[ClassificationObjective, Target]]:
    """Pick the classifications whose volume is held from `pairs` of an objective and its target."""
    held = [(head, target) for head, target in pairs if isinstance(head, Task) and head.held_shares]
    return cast(list[tuple[ClassificationObjective, Target]], held)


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
        The objectives at the cut-offs that do so, and the shifted outputs.
    """
    tasks = [task for task, _ in list_held_tasks(fitted.pair_targets(targets))]
    if not tasks or not outputs.isfinite().all():
        return fitted, outputs
    offsets = find_all_offsets(fitted, outputs, targets)
    offsets, cut_offs = move_offsets_to_cut_offs(tasks, offsets, offsets.mean(dim=0))
    return fitted.with_thresholds(cut_offs), outputs + offsets[:, None]


def settle_decision_layer(fitted: FittedTable, network: Conditioner) -> FittedTable:
    """Return `fitted` with the cut-offs and the held shares of a `network` that has a decision layer."""
    assert isinstance(network, Multipliers)
    held = network.list_held_tasks()
    chosen = [
        cast(ClassificationObjective, head).with_labels_shares()
        for head in fitted.heads
        if isinstance(head, Task) and head.name in held and head.held_shares is None
    ]
    cut_offs = {name: cut_off for name, cut_off in network.find_cut_offs().items() if name in held}
    return fitted.with_tasks(chosen).with_learned_thresholds(cut_offs)


def settle(problem: "TabularProblem", network: Conditioner, take_rows: Callable[[], Batch]) -> FittedTable:
    """Return a problem's fitted table as its trained model keeps it.

    Args:
        problem: The problem as it was trained.
        network: The trained network.
        take_rows: Returns training rows, on which a penalized network's volume is measured.
    """
    fitted = problem.fitted
    weights = [float(isinstance(head, Task)) for head in fitted.heads]
    accurate = [weight / sum(weights) for weight in weights]
    if isinstance(network, Multipliers):
        return _mark_scorer_outputs(settle_decision_layer(fitted, network))
    if any(task.held_shares for task in problem.tasks):
        fitted = _measure_offsets(problem, network, take_rows(), accurate)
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
    """Find a penalized network's offsets all over the simplex, and the cut-offs of its `accurate` preference."""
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
    offsets = torch.cat(
        [
            find_all_offsets(fitted, problem.outputs(network, vectors, rows.inputs), rows.targets)
            for vectors in torch.cat([knots, like.new_tensor([accurate])]).split(_KNOTS_AT_ONCE)
        ]
    )
    tasks = [task for task, _ in list_held_tasks(fitted.pair_targets(rows.targets))]
    offsets, cut_offs = move_offsets_to_cut_offs(tasks, offsets[:-1], offsets[-1])
    volume = VolumeOffsets(preferences=knots.tolist(), offsets=offsets.tolist(), continuous=own_vectors is None)
    return fitted.with_learned_thresholds(cut_offs).model_copy(update={"volume_offsets": volume})

"""Warnings that a solution looks fairer than it is, which come from comparing it with the most accurate one."""

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gmooar.schema.results import Point, Split
from gmooar.tabular.problem import TabularProblem

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner


def find_warnings(
    problem: TabularProblem, network: "Conditioner", vector: Tensor, curve: Sequence[Point], split: Split
) -> list[str]:
    """Return the warnings about one solution.

    Args:
        problem: The model's problem, with its held-out rows.
        network: The conditioned network.
        vector: The solution's preference, shape (objectives,).
        curve: The stored points, whose best at each task the solution is compared with.
        split: The rows to measure on.
    """
    if not any(objective.met_by_constant for objective in problem.fitted.heads):
        return []
    best = run_best_at_tasks(problem, network, vector, curve, split)
    outputs = problem.outputs(network, vector[None], problem.held_out(split).inputs)
    return find_warnings_in_outputs(problem, outputs, best, split)


def run_best_at_tasks(
    problem: TabularProblem, network: "Conditioner", like: Tensor, curve: Sequence[Point], split: Split
) -> dict[str, Tensor]:
    """Run the curve's best point at each task whose constant answer could pass for fair.

    Args:
        problem: The model's problem, with its held-out rows.
        network: The conditioned network.
        like: A tensor with the device and precision to run in.
        curve: The stored points.
        split: The rows to run on.

    Returns:
        By task, outputs of shape (1, rows, outputs).
    """
    outputs = {}
    for task in {task for objective in problem.fitted.heads for task in objective.met_by_constant}:
        index = problem.description.objective_names.index(task)
        best = min(curve, key=lambda point: point.objectives[index])
        outputs[task] = problem.outputs(network, like.new_tensor([best.preference]), problem.held_out(split).inputs)
    return outputs


def find_warnings_in_outputs(
    problem: TabularProblem, outputs: Tensor, best: Mapping[str, Tensor], split: Split
) -> list[str]:
    """Return what `find_warnings` does, from outputs that are already computed.

    Args:
        problem: The model's problem, with its held-out rows.
        outputs: One solution's outputs on the split, shape (1, rows, outputs).
        best: What `run_best_at_tasks` returned for the same rows.
        split: The split's name.
    """
    warnings = []
    for objective, target in problem.fitted.pair_targets(problem.held_out(split).targets.double()):
        for task in objective.met_by_constant:
            warnings += objective.find_warnings(torch.cat([outputs, best[task]]), target, split)
    return warnings

"""Short pilot runs of a table's base model, which choose its weight decay and whether its volume is held.

A small noisy table is memorised within a hundred steps, and a small exact one needs every step it can get. Size does
not tell the two apart, but the loss on held-back rows does.
"""

import math

import torch

from gmooar.core.problem import BaseProblem
from gmooar.runtime.devices import CPU, fork_seeded_rng
from gmooar.tabular.base_training import iterate_base_batches, train_base_model
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.postprocessing.volume import describe_held_shares
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.settings import PilotSettings, WarmStart

_JUDGED_ROWS = 4_096
_FIRST_RUN_SHARE = 0.2


def choose_weight_decay(problem: BaseProblem, settings: PilotSettings) -> float:
    """Return the candidate weight decay with the lowest loss on training rows that were held back.

    Args:
        problem: A table problem that holds its training rows.
        settings: The candidates, the share of rows to hold back, and how each pilot run trains.
    """
    assert isinstance(problem, TabularProblem)
    held_back_count = math.ceil(settings.judged_share * len(problem.train.inputs))
    training_rows = problem.train.take(slice(held_back_count, None))
    held_back_rows = problem.train.take(slice(held_back_count))
    batches = iterate_base_batches(settings, training_rows)

    def measure_held_back_loss(weight_decay: float) -> float:
        with fork_seeded_rng(0, CPU):
            network = problem.build_network()
        train_base_model(settings, problem, network, batches, weight_decay)
        return problem.compute_base_loss(network, held_back_rows).item()

    return min(settings.weight_decays, key=measure_held_back_loss)


def decide_volumes(problem: TabularProblem, settings: WarmStart) -> TabularProblem:
    """Hold or bound the volume of each task whose spec leaves it open, by a pilot's decisions.

    Args:
        problem: A table problem that holds its training rows, and whose network is penalized.
        settings: How the pilot trains. Most tasks without a gap are cleared by a far shorter run, which comes first.
    """
    tasks, rows = problem.list_undecided_tasks(), problem.train.take(slice(_JUDGED_ROWS))
    targets = {task.name: target for task, target in problem.fitted.pair_task_targets(rows.targets)}
    with_gaps = {name for head in problem.fitted.heads for name in head.met_by_constant}
    held: list[ClassificationObjective] = []
    for steps in (round(_FIRST_RUN_SHARE * settings.steps), settings.steps):
        if not tasks:
            break
        with fork_seeded_rng(0, CPU):
            network = problem.build_network()
        batches = iterate_base_batches(settings, problem.train)
        train_base_model(settings.model_copy(update={"steps": steps}), problem, network, batches, settings.weight_decay)
        with torch.no_grad():
            outputs = network(rows.inputs)
        chosen = [task.choose_volume(outputs, targets[task.name], task.name in with_gaps) for task in tasks]
        held = [task for task in chosen if task.held_shares]
        tasks = [task.with_free_volume() for task in held]
    fitted = problem.fitted.with_tasks(held)
    fitted.notes = [*fitted.notes, *(describe_held_shares(task) for task in held if not task.share_slack)]
    return problem.with_fitted(fitted)

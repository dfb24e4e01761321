"""Sets a table's front beside its challengers: fitted on the same folds, and scored at the same volume."""

from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gmooar.core.conditioned_model import ConditionedModel, mark_dominated
from gmooar.core.tensor_problem import Batch
from gmooar.schema.results import Challenger, Front, Point
from gmooar.tabular.analysis.challengers import name_challengers, predict_with_challengers
from gmooar.tabular.cross_fitting import iterate_folds
from gmooar.tabular.fitted import FittedTable
from gmooar.tabular.postprocessing.settling import find_all_offsets
from gmooar.tabular.settings import TableSettings

if TYPE_CHECKING:
    from gmooar.tabular.problem import TabularProblem


def fit_challengers(fitted: FittedTable, settings: TableSettings, train: Batch, held: Tensor) -> Tensor | None:
    """Fit the challengers. They are cross-fitted where the model is.

    Args:
        fitted: The table's encoding and objectives.
        settings: The `problem` part of a recipe that has challengers.
        train: The encoded training rows.
        held: The encoded validation and test rows.

    Returns:
        Their outputs on the held-out rows, shape (challengers, rows, outputs), or None if the tasks have none.
    """
    assert settings.challengers is not None
    folds = list(iterate_folds(len(train.inputs), fitted.fold_sizes if settings.cross_fitted else []))
    by_fold = []
    for rows, _ in folds:
        tasks = fitted.pair_task_targets(train.targets[rows])
        outputs = predict_with_challengers(settings.challengers, fitted.encoding, train.inputs[rows], tasks, held)
        if outputs is None:
            return None
        by_fold.append(outputs)
    outputs = torch.stack(by_fold).mean(dim=0)
    for own_outputs, (_, own_rows) in zip(by_fold, folds, strict=True):
        outputs[:, own_rows] = own_outputs[:, own_rows]
    return outputs


def compare_challengers(problem: "TabularProblem", outputs: Tensor, validation: Front, test: Front) -> list[Challenger]:
    """Score the challengers at the model's volume, and mark each that a front beats.

    Args:
        problem: The trained model's problem, with its held-out rows.
        outputs: What `fit_challengers` returned.
        validation: The model's front on validation.
        test: Its front on test.
    """
    as_trained = problem.fitted.with_thresholds(problem.fitted.trained_thresholds)
    on_validation = outputs[:, problem.held_positions("validation")]
    offsets = find_all_offsets(as_trained, on_validation, problem.held_out("validation").targets)

    def score(own: Tensor, front: Front) -> Point:
        on_split = own[:, problem.held_positions(front.split)].double()
        scores = problem.scores(on_split, problem.held_out(front.split).targets, with_slow_metrics=True)
        return mark_dominated(ConditionedModel.make_points([[]], scores), front.points)[0]

    return [
        Challenger(name=name, validation=score(own, validation), test=score(own, test))
        for name, own in zip(name_challengers(problem.tasks), (outputs + offsets[:, None]).split(1), strict=False)
    ]

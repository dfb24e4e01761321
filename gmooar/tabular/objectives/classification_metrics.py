"""The metrics of a classification, the counts behind their confidence bounds, and their intervals.

Each function takes the fitted `task`, the network's `outputs` with shape (vectors, rows, outputs), and the task's
`target` for the same rows.
"""

from collections.abc import Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gmooar.tabular.analysis.bounds import MeanRate, RateCounts
from gmooar.tabular.analysis.intervals import compute_accuracy_interval
from gmooar.tabular.analysis.ranking import compute_auc, compute_auc_influences
from gmooar.tabular.objective_specs.classification import Costs
from gmooar.tabular.objectives.base import NEARLY_CONSTANT
from gmooar.tabular.objectives.target import Target, as_divisor
from gmooar.tabular.results.evidence import Estimate

if TYPE_CHECKING:
    from gmooar.tabular.objectives.classification import ClassificationObjective

# Of the selected rows' mean probability over the others', in standard deviations. A plain cut gives about 1.6.
_LEAST_LEAD = 1.6 * NEARLY_CONSTANT


def compute_metrics(task: "ClassificationObjective", outputs: Tensor, target: Target) -> dict[str, Tensor]:
    """Compute the accuracy, the error rate, the balanced accuracy, and any selection rate or cost."""
    labels, decisions = target.values.long(), task.decisions(outputs)
    correct = (decisions == labels).to(outputs.dtype)
    sizes = task.sum_by_class(labels, target.apply_weights(torch.ones_like(correct[:1])))[0]
    accuracy = target.mean(correct)
    balanced = target.apply_weights(correct) @ (1 / as_divisor(sizes)[labels]) / sizes.count_nonzero()
    metrics = {"accuracy": accuracy, "error_rate": 1 - accuracy, "balanced_accuracy": balanced}
    if task.favourable is not None:
        metrics["selection_rate"] = target.all_rows.mean((decisions == task.favourable).to(outputs.dtype))
    if task.costs:
        metrics["cost"] = target.mean(_compute_costs(task, outputs, target, task.costs))
    return metrics


def compute_slow_metrics(task: "ClassificationObjective", outputs: Tensor, target: Target) -> dict[str, Tensor]:
    """Compute the mean one-against-the-rest AUC, the log loss, and any precision, recall and F1."""
    areas = torch.stack([compute_auc(*ranking) for ranking in _iterate_rankings(task, outputs, target)])
    metrics = {"auc": areas.nanmean(dim=0), "log_loss": target.mean(task.compute_row_losses(outputs, target))}
    if task.favourable is not None:
        selected, positive = _mark_selected_and_positive(task, outputs, target)
        hits = target.mean(selected * positive)
        metrics["precision"] = hits / target.mean(selected)
        metrics["recall"] = hits / target.mean(positive)
        metrics["f1"] = 2 * hits / target.mean(selected + positive)
    return metrics


def count_rates(task: "ClassificationObjective", outputs: Tensor, target: Target) -> dict[str, RateCounts]:
    """Return the counts behind each metric that is a rate or a mean of rates."""
    labels, decisions = target.values.long(), task.decisions(outputs)
    sums = {
        "accuracy": target.sum_hits(decisions == labels),
        "error_rate": target.sum_hits(decisions != labels),
        "balanced_accuracy": target.sum_hits(decisions == labels, partial(task.sum_by_class, labels)),
    }
    if task.favourable is not None:
        selected, positive = _mark_selected_and_positive(task, outputs, target)
        sums["selection_rate"] = target.all_rows.sum_hits(selected)
        sums["recall"] = target.restrict_to(positive).sum_hits(selected)
        # Each model selects its own rows, so the sizes behind its precision are the hits of its selection rate.
        pairs = zip(target.sum_hits(selected * positive)[::2], target.sum_hits(selected)[::2], strict=True)
        sums["precision"] = [array for pair in pairs for array in pair]
    return {f"{task.name}.{metric}": MeanRate(*arrays) for metric, arrays in sums.items()}


def estimate_intervals(
    task: "ClassificationObjective", outputs: Tensor, target: Target, figures: Mapping[str, float]
) -> dict[str, Estimate]:
    """Return a 95% interval for each metric that has a value."""
    counts = count_rates(task, outputs, target)
    estimates: dict[str, Estimate] = {
        metric: compute_accuracy_interval(figures[metric], counts[f"{task.name}.{metric}"].rows.item())
        for metric in ("accuracy", "error_rate", "selection_rate", "precision", "recall")
        if metric in figures
    }
    if "f1" in figures:
        selected, positive = _mark_selected_and_positive(task, outputs[0], target)
        both = selected + positive
        influences = (2 * selected * positive - figures["f1"] * both) / target.mean(both)
        estimates["f1"] = target.estimate_mean(figures["f1"] + influences, 0, 1)
    if "auc" in figures:  # and so there are rows of two classes
        estimates["balanced_accuracy"] = target.estimate_mean(compute_balanced_hits(task, outputs, target), 0, 1)
        by_class = torch.stack(
            [compute_auc_influences(*ranking) for ranking in _iterate_rankings(task, outputs, target)]
        )
        influences = by_class[by_class.isfinite().all(dim=1)].mean(dim=0)
        estimates["auc"] = target.estimate_mean(figures["auc"] + influences, 0, 1)
    if "log_loss" in figures:
        estimates["log_loss"] = target.estimate_mean(task.compute_row_losses(outputs, target)[0], 0)
    if task.costs and "cost" in figures:
        estimates["cost"] = target.estimate_mean(_compute_costs(task, outputs, target, task.costs)[0], 0)
    return estimates


def is_constant(task: "ClassificationObjective", outputs: Tensor, target: Target) -> Tensor:
    """Return whether far fewer decisions than labels lie outside the commonest class, or they are as if drawn."""
    decisions, weights = task.decisions(outputs), target.all_rows.apply_weights(torch.ones_like(outputs[..., 0]))
    totals = weights.new_zeros(len(outputs), len(task.classes)).scatter_add_(1, decisions, weights)
    minority_share = 1 - totals.amax(dim=1) / totals.sum(dim=1)
    is_one_sided = minority_share <= NEARLY_CONSTANT * (1 - max(task.shares))
    if task.cut_off is None or task.scorer_start is None:
        return is_one_sided
    return is_one_sided | _is_like_lottery(task, outputs, decisions, target.all_rows)


def compute_balanced_hits(task: "ClassificationObjective", outputs: Tensor, target: Target) -> Tensor:
    """Return one solution's balanced accuracy plus each row's influence on it, shape (rows,).

    Their weighted mean is the balanced accuracy, and their spread gives its interval.
    """
    labels = target.values.long()
    correct = (task.decisions(outputs) == labels).to(outputs.dtype)
    hits, sizes = task.sum_by_class(labels, target.apply_weights(torch.cat([correct, torch.ones_like(correct)])))
    recalls, present_classes = hits / as_divisor(sizes), sizes.count_nonzero()
    influences = (correct[0] - recalls[labels]) * sizes.sum() / as_divisor(sizes)[labels]
    return (recalls.sum() + influences) / present_classes


def _is_like_lottery(task: "ClassificationObjective", outputs: Tensor, decisions: Tensor, rows: Target) -> Tensor:
    """Return whether the scorer thinks the selected rows hardly likelier than the others. A lottery has no gap."""
    assert task.favourable is not None
    is_selected = decisions == task.favourable
    probability, selected = task.probabilities(outputs)[..., task.favourable], is_selected.to(outputs.dtype)
    centred, rate = probability - rows.mean(probability)[:, None], rows.mean(selected)
    lead = rows.mean(centred * selected) / (rate * (1 - rate))
    return lead < _LEAST_LEAD * rows.mean(centred.square()).sqrt() - 1e-6


def _iterate_rankings(
    task: "ClassificationObjective", outputs: Tensor, target: Target
) -> Iterator[tuple[Tensor, Tensor, Tensor]]:
    """Yield each class against the rest: the rows' scores, and their weights as positives and as negatives."""
    is_binary = len(task.classes) == 2
    scores = task.logits(outputs) if is_binary else task.logits(outputs).log_softmax(dim=-1)
    for label in task.scored_classes:
        positive = (target.values == label).to(outputs.dtype)
        yield scores[..., label], target.apply_weights(positive), target.apply_weights(1 - positive)


def _compute_costs(task: "ClassificationObjective", outputs: Tensor, target: Target, costs: Costs) -> Tensor:
    """Return the cost of each row's decision, shape (vectors, rows)."""
    selected, positive = _mark_selected_and_positive(task, outputs, target)
    error = selected - positive  # 1 for a false positive, and -1 for a false negative
    return costs.false_positive * error.relu() + costs.false_negative * (-error).relu()


def _mark_selected_and_positive(
    task: "ClassificationObjective", outputs: Tensor, target: Target
) -> tuple[Tensor, Tensor]:
    """Mark the rows that get the favourable outcome, shape (vectors, rows), and those that have it, (rows,)."""
    assert task.favourable is not None
    selected, positive = task.decisions(outputs) == task.favourable, target.values == task.favourable
    return selected.to(outputs.dtype), positive.to(outputs.dtype)

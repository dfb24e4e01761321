"""The classification objective, whose loss is the cross-entropy."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from torch.nn import functional

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.cells import category_key
from gmooar.io.matching import CategoryMatcher
from gmooar.tabular.analysis.bounds import RateCounts
from gmooar.tabular.objective_specs.base import POOLED
from gmooar.tabular.objective_specs.classification import Classification, Costs
from gmooar.tabular.objectives import classification_metrics
from gmooar.tabular.objectives.base import Findings, Fitting, Task, TreeTarget
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.rules import BinaryRule, MulticlassRule, Rule

if TYPE_CHECKING:
    from onnx import ValueInfoProto

    from gmooar.tabular.export.onnx_graph import Graph

_RARE_SHARE = 0.05
_KEPT_SHARE = 0.9  # of how often the accurate end gives each of two outcomes, where the volume is only bounded


class ClassificationObjective(Task):
    """A classification. The first class's logit is fixed at 0, so two classes need one output.

    Attributes:
        classes: The classes' names.
        shares: Each class's smoothed share of the training rows' weight.
        favourable: The index of the good outcome, if there is one.
        threshold: With two classes, the probability above which the good outcome is given.
        costs: What each kind of mistake costs, if that is known.
    """

    decides = has_challengers = True
    type: Literal["classification"] = "classification"
    classes: list[str]
    shares: list[float]
    favourable: int | None
    threshold: float
    costs: Costs | None = None

    @classmethod
    def fit(cls, spec: Classification, fitting: Fitting) -> Self:
        """Learn the classes and their shares."""
        labels = fitting.targets[spec.name]
        classes = list(labels.cat.categories)
        counts = fitting.weights.groupby(labels, observed=False).sum() + 0.5
        task = cls(
            name=spec.name,
            start=fitting.next_output,
            classes=classes,
            shares=(counts / counts.sum()).tolist(),
            favourable=None if spec.favourable is None else classes.index(spec.favourable),
            threshold=spec.cut_off,
            costs=spec.costs,
        )
        return task if spec.selection_rate is None else task.with_selection_rate(spec.selection_rate)

    @property
    def selection_rate(self) -> float | None:
        """The share of rows that gets the good outcome at every preference, if that is held."""
        if self.held_shares is None or self.favourable is None:
            return None
        return self.held_shares[0 if len(self.classes) == 2 else self.favourable]

    def with_selection_rate(self, rate: float) -> Self:
        """Return a copy that holds this selection `rate`. Any other classes divide the rest as their labels do."""
        assert self.favourable is not None
        shares = [share * (1 - rate) / (1 - self.shares[self.favourable]) for share in self.shares]
        shares[self.favourable] = rate
        return self.model_copy(update={"held_shares": [rate] if len(self.classes) == 2 else shares, "share_slack": 0})

    def with_labels_shares(self) -> Self:
        """Return a copy that holds each class's share of the labels."""
        assert self.favourable is not None
        return self.with_selection_rate(self.shares[self.favourable])

    def with_bounded_volume(self, accurate: Tensor, target: Target) -> Self:
        """Return a copy that gives each of two outcomes at least nine tenths as often as the accurate end does.

        Args:
            accurate: That end's outputs, shape (rows, outputs).
            target: The task's target for those rows.
        """
        assert self.favourable is not None
        rate = target.all_rows.mean((self.decisions(accurate) == self.favourable).to(accurate.dtype)).item()
        least, most = _KEPT_SHARE * rate, 1 - _KEPT_SHARE * (1 - rate)
        return self.model_copy(update={"held_shares": [(least + most) / 2], "share_slack": (most - least) / 2})

    def with_free_volume(self) -> Self:
        """Return a copy that holds no share."""
        return self.model_copy(update={"held_shares": None, "share_slack": 0})

    def plan_volume(self, spec: Classification, has_gap: bool) -> Self:
        """Hold the labels' shares of over two classes with a gap. Else allow that, if nothing sets the threshold."""
        if self.favourable is None or self.held_shares is not None:
            return self
        if has_gap and len(self.classes) > 2:
            return self.with_labels_shares()
        return self.model_copy(update={"may_hold_shares": not spec.sets_cut_off})

    def choose_volume(self, accurate: Tensor, target: Target, has_gap: bool) -> Self:
        """Hold the labels' shares if the plain decision would be nearly constant. Else a gap bounds the volume."""
        if self.held_shares is not None or not self.may_hold_shares:
            return self
        if self.is_constant(accurate[None], target).item():
            return self.with_labels_shares()
        return self.with_bounded_volume(accurate, target) if has_gap else self

    @property
    def _monotone_class(self) -> int:
        return len(self.classes) - 1 if self.favourable is None else self.favourable

    @property
    def favourable_direction(self) -> list[float]:
        """The change in the outputs that raises the logit of the favourable class alone, or else of the last."""
        logits = np.arange(len(self.classes)) == self._monotone_class
        return (logits[1:].astype(float) - logits[0]).tolist()

    def list_tree_targets(self, target: Target) -> list[TreeTarget]:
        """List the second of two classes, or each of more against the rest."""
        if len(self.classes) == 2:
            return [TreeTarget(target.values, "log_loss", int(self.favourable_direction[0]))]
        # Only the favourable class may follow the monotone columns, or another could overtake it as they rise.
        return [
            TreeTarget((target.values == label).float(), "log_loss", int(label == self._monotone_class))
            for label in range(len(self.classes))
        ]

    def build_rule(self, monotone: bool, threshold: float | None) -> Rule:
        """Build the rule for two classes, or for more."""
        assert threshold is not None
        return BinaryRule(self, monotone, threshold) if len(self.classes) == 2 else MulticlassRule(self, monotone)

    @property
    def constant_outputs(self) -> list[float]:
        """The log odds of each other class against the first."""
        return [math.log(share / self.shares[0]) for share in self.shares[1:]]

    @property
    def loss_scale(self) -> float:
        """The entropy of the training labels."""
        return -sum(share * math.log(share) for share in self.shares)

    def list_known_labels(self, labels: pd.Series) -> list[str] | None:
        """Return those of `labels` that are a class in any spelling, or None if rare ones go to the pooled class."""
        if POOLED in self.classes:
            return None
        matcher = CategoryMatcher([category_key(name) for name in self.classes])
        return [label for label in labels.cat.categories if matcher.find(category_key(label)) is not None]

    def target(self, targets: pd.DataFrame) -> Tensor:
        """Encode each row's label as its class's index, or NaN if it is blank.

        Raises:
            InputError: If a label is none of the classes, and cannot be pooled with the rare ones.
        """
        labels = targets[self.name].cat
        matcher = CategoryMatcher([category_key(name) for name in self.classes])
        matches = {key: matcher.find(key) for key in map(category_key, labels.categories)}
        indices = {key: index for key, index in matches.items() if index is not None}
        unknown = [label for label in labels.categories if category_key(label) not in indices]
        if POOLED in self.classes:  # a rare label belongs to the pooled class, but a common one is misspelt
            sizes = targets[self.name].value_counts()
            rare = sizes.index[(sizes < limits.FEWEST_ROWS_NAMED) | (sizes <= _RARE_SHARE * sizes.sum())]
            indices |= {category_key(label): self.classes.index(POOLED) for label in unknown if label in rare}
            unknown = [label for label in unknown if label not in rare]
        if unknown:
            cause = (
                f"{self.name!r} has the label {format_list(unknown)}, and the model knows {format_list(self.classes)}"
            )
            raise InputError("file", f"{cause}: spell them alike, or empty the cell")
        index_by_code = [indices[category_key(label)] for label in labels.categories]
        # A blank has the code -1, and so picks the NaN at the end.
        return torch.from_numpy(np.array([*index_by_code, np.nan], np.float32)[labels.codes])

    @property
    def cut_off(self) -> float | None:
        """The threshold, if there are two classes and one of them is favourable."""
        return self.threshold if len(self.classes) == 2 and self.favourable is not None else None

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """Return a copy with this task's threshold from `thresholds`, if they name it."""
        return self.model_copy(update={"threshold": thresholds.get(self.name, self.threshold)})

    def logits(self, outputs: Tensor) -> Tensor:
        """Return every class's logit from `outputs`, shape (..., rows, classes)."""
        return functional.pad(outputs[..., self.start : self.start + len(self.classes) - 1], (1, 0))

    def probabilities(self, outputs: Tensor) -> Tensor:
        """Return the scorer's probability of every class from `outputs`, shape (..., rows, classes)."""
        # A challenger has no decision layer, and so no second set of outputs.
        start = self.start if self.scorer_start is None or self.scorer_start >= outputs.shape[-1] else self.scorer_start
        return functional.pad(outputs[..., start : start + len(self.classes) - 1], (1, 0)).softmax(dim=-1)

    def margin(self, outputs: Tensor, label: int) -> Tensor:
        """Return how far the logit of class `label` lies past the decision boundary: positive where it is chosen."""
        if len(self.classes) == 2:
            threshold_logit = math.log(self.threshold / (1 - self.threshold))
            margin = outputs[..., self.start] - (threshold_logit if self.favourable == 1 else -threshold_logit)
            return margin if label == 1 else -margin
        logits = self.logits(outputs)
        other_logits = torch.cat([logits[..., :label], logits[..., label + 1 :]], dim=-1)
        return logits[..., label] - other_logits.amax(dim=-1)

    def decisions(self, outputs: Tensor) -> Tensor:
        """Return each row's class index: by the threshold for two classes, and else by the highest logit."""
        return (self.margin(outputs, 1) > 0).long() if len(self.classes) == 2 else self.logits(outputs).argmax(dim=-1)

    def compute_row_losses(self, outputs: Tensor, target: Target) -> Tensor:
        """Return each row's negative log-likelihood, shape (vectors, rows)."""
        if len(self.classes) == 2:  # several times faster than a softmax over two
            logit = outputs[..., self.start]
            return functional.softplus(logit) - logit * target.values
        logits, labels = self.logits(outputs).transpose(1, 2), target.values.long().expand(len(outputs), -1)
        return functional.cross_entropy(logits, labels, reduction="none")

    def loss(self, outputs: Tensor, target: Target) -> Tensor:
        """Return the weighted mean cross-entropy."""
        return target.mean_loss(self.compute_row_losses(outputs, target))

    def sum_by_class(self, labels: Tensor, cells: Tensor) -> Tensor:
        """Sum `cells`, shape (vectors, rows), by the rows' `labels`, to shape (vectors, classes)."""
        return cells.new_zeros(len(cells), len(self.classes)).index_add(1, labels, cells)

    def metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the accuracy, the error rate, the balanced accuracy, and any selection rate or cost."""
        return classification_metrics.compute_metrics(self, outputs, target)

    def compute_slow_metrics(self, outputs: Tensor, target: Target) -> dict[str, Tensor]:
        """Compute the AUC, the log loss, and any precision, recall and F1."""
        return classification_metrics.compute_slow_metrics(self, outputs, target)

    def count_rates(self, outputs: Tensor, target: Target, whole: Target) -> dict[str, RateCounts]:
        """Return the counts behind each metric that is a rate or a mean of rates."""
        return classification_metrics.count_rates(self, outputs, target)

    def evidence(self, outputs: Tensor, target: Target, figures: Mapping[str, float], rows: str) -> Findings:
        """Return a 95% interval for each metric that has a value."""
        return Findings(classification_metrics.estimate_intervals(self, outputs, target, figures))

    def is_constant(self, outputs: Tensor, target: Target) -> Tensor:
        """Return whether each solution gives nearly all rows one class, or selects like a lottery."""
        return classification_metrics.is_constant(self, outputs, target)

    @property
    def scored_classes(self) -> list[int]:
        """The classes that need a score of their own. Of two, the second's says everything."""
        return [1] if len(self.classes) == 2 else list(range(len(self.classes)))

    @property
    def _explained_classes(self) -> list[int]:
        return self.scored_classes if self.favourable is None else [self.favourable]

    def scores(self, outputs: Tensor) -> Tensor:
        """Return the favourable class's adjusted score. Without one, return the second of two classes', or all."""
        return self.logits(outputs).softmax(dim=-1)[..., self._explained_classes]

    @property
    def score_names(self) -> list[str]:
        """The label of each number that `scores` returns."""
        is_probability = self.favourable is None and self.scorer_start is None
        return [
            f"{'Probability of' if is_probability else 'Score for'} {self.classes[label]}"
            for label in self._explained_classes
        ]

    def decode(self, outputs: Tensor) -> list[dict[str, Any]]:
        """Return each row's label, the probability of every class and, if one is favourable, that class's score."""
        rows = zip(self.decisions(outputs).tolist(), self.probabilities(outputs).tolist(), strict=True)
        predictions: list[dict[str, Any]] = [
            {"label": self.classes[decision], "probabilities": dict(zip(self.classes, probabilities, strict=True))}
            for decision, probabilities in rows
        ]
        if self.favourable is not None:
            for prediction, score in zip(predictions, self.scores(outputs)[:, 0].tolist(), strict=True):
                prediction["score"] = score
        return predictions

    def mark_declined(self, outputs: Tensor) -> Tensor:
        """Mark the rows that get another class than the favourable one, if there is such a class."""
        return super().mark_declined(outputs) if self.favourable is None else self.decisions(outputs) != self.favourable

    def make_file_columns(self, outputs: Tensor, mark: str) -> dict[str, object]:
        """Return the predicted label, a column for each class's probability, and any score."""
        probabilities = self.probabilities(outputs).numpy()
        labels = [name.replace(".", mark) for name in self.classes]
        columns: dict[str, object] = {
            f"predicted {self.name}": [labels[decision] for decision in self.decisions(outputs).tolist()],
            **{f"P({self.name}: {label})": probabilities[:, index] for index, label in enumerate(self.classes)},
        }
        if self.favourable is not None:
            columns[f"score ({self.name})"] = self.scores(outputs)[:, 0].numpy()
        return columns

    def decode_details(self, outputs: Tensor) -> list[dict[str, Any]]:
        """With over two classes, give every class's score, of which the highest decides."""
        if len(self.classes) == 2:
            return super().decode_details(outputs)
        by_row = self.logits(outputs).softmax(dim=-1).tolist()
        return [{"scores": dict(zip(self.classes, scores, strict=True))} for scores in by_row]

    def export(self, graph: "Graph", outputs: str) -> list[int]:
        """Add an output with every class's adjusted score."""
        graph.add("Softmax", self._add_logits(graph, outputs, self.start), output=self.name)
        return [len(self.classes)]

    def compute_exported(self, outputs: Tensor) -> Tensor:
        """Compute every class's adjusted score."""
        return self.logits(outputs).softmax(dim=-1)

    def _add_logits(self, graph: "Graph", outputs: str, start: int) -> str:
        learned_logits = graph.add("Gather", outputs, start + np.arange(len(self.classes) - 1), axis=1)
        return graph.add("Pad", learned_logits, [0, 1, 0, 0])

    def export_details(self, graph: "Graph", outputs: str) -> list["ValueInfoProto"]:
        """Add the outputs `<name>.label`, with the decision, and `<name>.probabilities`, with the scorer's."""
        logits = self._add_logits(graph, outputs, self.start)
        if len(self.classes) == 2:  # the margin at an output of 0 is what the threshold adds to the second logit
            offset = self.margin(torch.zeros(self.start + 1, dtype=torch.float64), 1)
            logits = graph.add("Add", logits, [0.0, float(offset)])
        names = graph.add_constant(np.array(self.classes, object))
        label = graph.add("Gather", names, graph.add("ArgMax", logits, axis=1, keepdims=0), output=f"{self.name}.label")
        scorer_logits = self._add_logits(graph, outputs, self.start if self.scorer_start is None else self.scorer_start)
        probabilities = graph.add("Softmax", scorer_logits, output=f"{self.name}.probabilities")
        return [graph.declare(label, ["N"], str), graph.declare(probabilities, ["N", len(self.classes)])]

    @property
    def metadata(self) -> dict[str, Any]:
        """The classes in order and, if one is favourable, its name and the threshold."""
        if self.favourable is None:
            return {"classes": self.classes}
        return {"classes": self.classes, "favourable": self.classes[self.favourable], "threshold": self.threshold}

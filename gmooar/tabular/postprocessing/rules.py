"""The decision rules, which charge each row the expected cost of its outcome.

A *cell* is a group together with whether a row's label is the option in question: a *miss* or a *hit*. Each cell has a
multiplier for each option, which is what it costs to give that option to one of its rows. A row gets the option whose
benefit exceeds its expected cost by most. For any bounds on gaps between rates, the best decision has this form.
"""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from gmooar.tabular.postprocessing.responses import Argmax, Prediction, Response, Threshold

if TYPE_CHECKING:
    from gmooar.tabular.objectives.base import Task
    from gmooar.tabular.objectives.classification import ClassificationObjective
    from gmooar.tabular.objectives.regression import RegressionObjective

EPSILON = 1e-12
UNDAMPED_SHIFT = 1.0
"""How far a shift may carry a logit before it is damped. More changes no decision, and spoils the ranking."""
MOST_FLATTENING = 0.99
"""With monotone inputs, the costs may take at most this share of a margin's slope in the scorer's prediction."""
MARGIN_UNIT = 2e-3
"""With several classes, the logit is `asinh(margin / MARGIN_UNIT)`: the margin's logarithm, and defined below 0 too."""
_LEAST_CUT_OFF = 0.001


class Rule(ABC):
    """How one task's predictions become decisions.

    In its methods, `outputs` is the scorer's, shape (rows, outputs). `groups` is the probability of each group of the
    task's gaps, given a miss and given a hit, shape (rows, 2, groups). `multipliers` has the shape
    (vectors, 2, groups, options).

    Args:
        task: The task.
        monotone: Whether a higher prediction must never lead to a worse decision.

    Attributes:
        options: The number of margins that a row has.
        response: The kind of decision, for the solver.
        classes: The class that each option gives. A regression has none.
        unit: The size of a response of 1, in the units of the task's gaps.
    """

    options = 1
    response: Response
    unit = 1.0

    def __init__(self, task: "Task", monotone: bool) -> None:
        self.task, self.monotone = task, monotone
        self.classes: list[int] = []

    @abstractmethod
    def weigh(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the benefits, shape (options, rows), and the factors on a miss's and a hit's cost, stacked."""

    @abstractmethod
    def adjust(self, outputs: Tensor, groups: Tensor, multipliers: Tensor, start: Tensor) -> Tensor:
        """Return the task's adjusted outputs, shape (vectors, rows, the task's outputs).

        `start` is the multipliers of the accurate end, shape (2, groups, options).
        """

    def compute_costs(self, groups: Tensor, multipliers: Tensor) -> tuple[Tensor, Tensor]:
        """Return each row's expected cost as a miss and as a hit, both of shape (vectors, options, rows)."""
        miss, hit = (multipliers[:, label].mT @ groups[:, label].T for label in (0, 1))
        return miss, hit.minimum(self._find_most_hit_cost(miss)) if self.monotone else hit

    def _find_most_hit_cost(self, miss: Tensor) -> Tensor:
        return miss + MOST_FLATTENING

    def compute_margins(self, outputs: Tensor, groups: Tensor, multipliers: Tensor) -> Tensor:
        """Return each option's benefit less its expected cost, shape (vectors, options, rows)."""
        benefits, factors = self.weigh(outputs)
        miss, hit = self.compute_costs(groups, multipliers)
        return torch.addcmul(benefits, factors[0], miss, value=-1).addcmul_(factors[1], hit, value=-1)


class BinaryRule(Rule):
    """The favourable outcome is given where its probability exceeds the threshold plus the expected cost.

    Args:
        task: A classification of two classes, one of them favourable.
        monotone: Whether a higher probability must never lead to a worse decision.
        threshold: The threshold that the task's spec sets.

    Attributes:
        sign: 1 if the task's output is the favourable class's logit, and else -1.
    """

    response = Threshold()

    def __init__(self, task: "ClassificationObjective", monotone: bool, threshold: float) -> None:
        super().__init__(task, monotone)
        assert task.favourable is not None
        self.threshold, self.classes = threshold, [task.favourable]
        (self.sign,) = task.favourable_direction

    def weigh(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the probability less the threshold, and the probabilities of a miss and a hit."""
        probability = (self.sign * outputs[None, :, self.task.start]).sigmoid()
        return probability - self.threshold, torch.stack([1 - probability, probability])

    def find_cut_off(self, start: Tensor) -> Tensor:
        """Return the probability at which the accurate end cuts, given its multipliers, which are all alike."""
        return clamp_cut_off(self.threshold + start[0, 0, 0])

    def adjust(self, outputs: Tensor, groups: Tensor, multipliers: Tensor, start: Tensor) -> Tensor:
        """Return a logit that lies above the threshold's by the log of the expected gain over the expected loss."""
        logit, cut_off_logit = self.sign * outputs[:, self.task.start], self.find_cut_off(start).logit()
        miss, hit = self.compute_costs(groups, multipliers)
        gain = logit.sigmoid() * (1 - self.threshold - hit[:, 0])
        loss = (-logit).sigmoid() * (self.threshold + miss[:, 0])
        # A negative loss counts as a gain, and a negative gain as a loss.
        margin = ((gain.relu() + (-loss).relu() + EPSILON) / (loss.relu() + (-gain).relu() + EPSILON)).log()
        unshifted = logit - cut_off_logit
        undamped = margin.clamp(unshifted.clamp(max=0) - UNDAMPED_SHIFT, unshifted.clamp(min=0) + UNDAMPED_SHIFT)
        return self.sign * (undamped + functional.softsign(margin - undamped) + cut_off_logit)[..., None]


class MulticlassRule(Rule):
    """A row gets the class whose probability exceeds its expected cost by most."""

    task: "ClassificationObjective"
    response = Argmax()

    def __init__(self, task: "ClassificationObjective", monotone: bool) -> None:
        super().__init__(task, monotone)
        self.options, self.classes = len(task.classes), list(range(len(task.classes)))

    def weigh(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return each class's probability, and the probabilities of a miss and a hit."""
        probabilities = self.task.logits(outputs).softmax(dim=1).T
        return probabilities, torch.stack([1 - probabilities, probabilities])

    def adjust(self, outputs: Tensor, groups: Tensor, multipliers: Tensor, start: Tensor) -> Tensor:
        """Return logits in the order of the margins. With no cost, they are nearly the scorer's."""
        margins = self.compute_margins(outputs, groups, multipliers)
        summing_to_one = margins - margins.mean(dim=1, keepdim=True) + 1 / self.options
        logits = (summing_to_one / MARGIN_UNIT).asinh()
        return (logits[:, 1:] - logits[:, :1]).mT


class RegressionRule(Rule):
    """A prediction is lowered by a miss's cost, and shrunk towards the mean by a hit's. Both act before the link."""

    def __init__(self, task: "RegressionObjective", monotone: bool) -> None:
        super().__init__(task, monotone)
        self.response = Prediction(self._standardise)
        self._regression, self.unit = task, task.scale

    def _standardise(self, margins: np.ndarray) -> np.ndarray:
        return self._regression.standardise(torch.from_numpy(margins)).numpy()

    def _find_most_hit_cost(self, miss: Tensor) -> Tensor:
        return miss.new_full((), MOST_FLATTENING)

    def weigh(self, outputs: Tensor) -> tuple[Tensor, Tensor]:
        """Return the scorer's output, and the factors 1 and that output."""
        output = outputs[None, :, self.task.start]
        return output, torch.stack([torch.ones_like(output), output])

    def adjust(self, outputs: Tensor, groups: Tensor, multipliers: Tensor, start: Tensor) -> Tensor:
        """Return the margins."""
        return self.compute_margins(outputs, groups, multipliers).mT


def clamp_cut_off(probability: Tensor) -> Tensor:
    """Keep a learned threshold, which is a `probability`, in the range that a spec's `threshold` may have."""
    return probability.clamp(_LEAST_CUT_OFF, 1 - _LEAST_CUT_OFF)

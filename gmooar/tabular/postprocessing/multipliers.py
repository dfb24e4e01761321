"""The decision layer as a conditioner: a vector picks Lagrange multipliers, and the scorer runs once for all."""

import copy
from typing import Any, ClassVar

import torch
from torch import Tensor, nn

from gmooar.core.conditioner import Conditioner, ConditionerConfig, NetworkFactory, Solution
from gmooar.core.weights import get_trainable_matrices
from gmooar.pareto.slider import take_columns
from gmooar.tabular.postprocessing.knots import Knots, place_knots
from gmooar.tabular.postprocessing.rules import BinaryRule
from gmooar.tabular.postprocessing.scorer import Estimates, Scorer
from gmooar.tabular.settings import MultipliersSettings


class MultipliersConfig(MultipliersSettings, ConditionerConfig):
    """The multipliers' settings, with the number of objectives."""


class Multipliers(Conditioner):
    """A scorer with its decision layer. The outputs are the tasks' adjusted ones, and then the scorer's own.

    Args:
        network: Makes a new `Scorer`.
        config: The number of knots.

    Attributes:
        knots: The points of tightness at which the multipliers are stored. The first is the accurate end.
        knot_points: With several gaps, where the knots lie, since solving the path may move them.
        path: The multipliers at each knot, shape (knots, 2, columns). Each task has a column for each of its groups and
            options.
        fold_path: If the scorer has several members, the multipliers for a row that is scored by one of them alone.
            They give the same rates as `path` does for the members' mean.
        curve: Where each knot's solution lay when the path was solved, shape (knots, objectives). Until then it is
            linear in the tightness.
    """

    Config: ClassVar[type[ConditionerConfig]] = MultipliersConfig
    base_model: Scorer
    knot_points: Tensor | None
    path: Tensor
    fold_path: Tensor | None
    curve: Tensor

    def __init__(self, network: NetworkFactory, config: MultipliersConfig) -> None:
        super().__init__()
        scorer = network()
        assert isinstance(scorer, Scorer)
        self.base_model = scorer
        self.positions = [gap.position for gap in scorer.gaps]
        self.knots = place_knots(len(scorer.gaps), config.knots)
        self.register_buffer("knot_points", self.knots.points.float() if len(scorer.gaps) > 1 else None)
        self._widths = [
            rule.options * sum(len(scorer.gaps[index].objective.groups) for index in self.list_gaps_of(name))
            for name, rule in scorer.rules.items()
        ]
        self.register_buffer("path", torch.zeros(len(self.knots.points), 2, sum(self._widths)))
        self.register_buffer("fold_path", torch.zeros_like(self.path) if scorer.other_mlps else None)
        tightness = self.knots.points.float()
        curve = tightness.mean(dim=1, keepdim=True).repeat(1, config.objectives)
        curve[:, self.positions] = 1 - tightness
        self.register_buffer("curve", curve)

    def move_knots(self, points: Tensor) -> None:
        """Move the knots of several gaps to as many `points`. The paths and the curve must then be filled anew."""
        assert self.knot_points is not None
        self.knot_points.copy_(points.float())
        self._follow_knot_points()

    def _follow_knot_points(self) -> None:
        if self.knot_points is not None and not self.knot_points.cpu().float().equal(self.knots.points.float()):
            with torch.inference_mode(False):  # training may use the spline later
                self.knots = Knots(self.knot_points.to("cpu", copy=True))

    def _load_from_state_dict(self, *args: Any, **kwargs: Any) -> None:
        super()._load_from_state_dict(*args, **kwargs)
        self._follow_knot_points()

    def list_gaps_of(self, task: str) -> list[int]:
        """List the indices, among the scorer's gaps, of those that judge the `task` with this name."""
        return [index for index, gap in enumerate(self.base_model.gaps) if gap.objective.of.name == task]

    def compute_tightness(self, vectors: Tensor) -> Tensor:
        """Return how far each of `vectors` closes each gap, from 0 to 1, shape (vectors, gaps).

        The gap with the most weight closes by the weight of all gaps together, and the others in proportion.
        """
        weights = take_columns(vectors, self.positions)
        return weights * weights.sum(dim=1, keepdim=True) / weights.amax(dim=1, keepdim=True).clamp(min=1e-12)

    def interpolate(self, values: Tensor, vectors: Tensor) -> Tensor:
        """Interpolate `values`, shape (knots, ...), at each of `vectors`, shape (vectors, objectives)."""
        return self.knots.interpolate(values, self.compute_tightness(vectors))

    def split_by_task(self, multipliers: Tensor) -> dict[str, Tensor]:
        """Split `multipliers` of shape (..., 2, columns) by task, each to the shape (..., 2, groups, options)."""
        rules, parts = self.base_model.rules, multipliers.split(self._widths, dim=-1)
        return {name: part.unflatten(-1, (-1, rules[name].options)) for name, part in zip(rules, parts, strict=True)}

    def find_cut_offs(self) -> dict[str, float]:
        """Return the threshold that the adjusted outputs are to be cut at, for each two-class task that has a gap."""
        starts = self.split_by_task(self.path[0].cpu().double())
        rules = self.base_model.rules.items()
        return {name: rule.find_cut_off(starts[name]).item() for name, rule in rules if isinstance(rule, BinaryRule)}

    def list_held_tasks(self) -> list[str]:
        """List the names of the tasks whose volume is held, so that even the accurate end has a cost."""
        return [name for name, start in self.split_by_task(self.path[0]).items() if start.any()]

    def join_groups(self, estimates: Estimates, task: str) -> Tensor:
        """Return the `estimates` of the groups of all gaps of one `task`, shape (rows, 2, groups)."""
        return torch.cat([estimates.groups[index] for index in self.list_gaps_of(task)], dim=2)

    def decide(self, estimates: Estimates, multipliers: Tensor) -> Tensor:
        """Apply `multipliers`, shape (vectors, 2, columns), to `estimates`, giving shape (vectors, rows, outputs)."""
        own = estimates.outputs.expand(len(multipliers), -1, -1)
        by_task, starts = self.split_by_task(multipliers), self.split_by_task(self.path[0].to(multipliers))
        adjusted = []
        for task in self.base_model.tasks:
            rule = self.base_model.rules.get(task.name)
            if rule is None:
                adjusted.append(own[..., task.start : task.start + len(task.constant_outputs)])
            else:
                groups = self.join_groups(estimates, task.name)
                adjusted.append(rule.adjust(estimates.outputs, groups, by_task[task.name], starts[task.name]))
        return torch.cat([*adjusted, own], dim=2)

    def forward(self, inputs: Tensor, vectors: Tensor) -> Tensor:
        """Run the scorer once on `inputs`, and decide for each of `vectors`."""
        path = self.fold_path if self.fold_path is not None and self.base_model.has_folds(inputs) else self.path
        return self.decide(self.base_model.estimate(inputs), self.interpolate(path, vectors))

    def solution(self, vector: Tensor) -> Solution:
        """Raise NotImplementedError, since the decision layer follows the base model and is not inside it."""
        raise NotImplementedError("the decision layer follows the scorer, and is no part of it")

    def at(self, vector: Tensor, /, *args: Any, **kwargs: Any) -> Tensor:
        """Return the outputs of one `vector`'s solution, shape (rows, outputs)."""
        return self(*args, vector[None], **kwargs)[0]

    def frozen(self, vector: Tensor) -> nn.Module:
        """Return a copy that always decides for one `vector`."""
        return _FixedDecision(copy.deepcopy(self), vector)

    def list_decaying_weights(self) -> list[nn.Parameter]:
        """Return the scorer's weight matrices."""
        return get_trainable_matrices(self.base_model)


class _FixedDecision(nn.Module):
    """One solution of a decision layer."""

    vector: Tensor

    def __init__(self, network: Multipliers, vector: Tensor) -> None:
        super().__init__()
        self.network = network
        self.register_buffer("vector", vector.detach().clone())

    def forward(self, inputs: Tensor) -> Tensor:
        return self.network.at(self.vector, inputs)

"""Why a table's model answers as it does. It is asked about mixed rows, so trees and networks are treated alike."""

from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import torch
from torch import Tensor

from gmooar import limits
from gmooar.errors import InputError
from gmooar.runtime.caching import shared_property
from gmooar.schema.results import Matrix, Point
from gmooar.tabular.objectives.base import Task
from gmooar.tabular.problem import TabularProblem
from gmooar.tabular.results.explanations import Importance, Importances, Reasons, RowReasons

if TYPE_CHECKING:
    from gmooar.core.conditioned_model import ConditionedModel

_SAMPLE_ROWS, _FEWEST_ROWS, _SWAPS = 1_024, 64, 20_000
_PATH_POINTS = 11
_TYPICAL_ROWS = 32
_CELLS_AT_ONCE = 50_000  # few enough to stay in the processor's cache
_FIXED_WORK = 20  # a pass costs as much as this many columns do, however few there are


class Effects(NamedTuple):
    """One task's, for each row."""

    task: Task
    explained: Tensor
    """Which of the task's scores."""
    scores: Tensor
    by_column: Tensor

    @property
    def baselines(self) -> Tensor:
        return self.scores - self.by_column.sum(dim=1)


class Explainer:
    def __init__(self, problem: TabularProblem, family: "ConditionedModel", curve: Sequence[Point]) -> None:
        self._problem, self._family = problem, family
        self.columns = list(problem.fitted.encoding.kinds)
        self._owners = problem.fitted.encoding.columns_of(problem.held.batch.inputs)
        places = np.unique(np.linspace(0, len(curve) - 1, _PATH_POINTS).round().astype(int))
        self._path = [curve[place].preference for place in places] if problem.objectives == 2 else []

    @shared_property
    def _sample(self) -> Tensor:
        """Validation rows in random order, each drawn about as often as its weight says."""
        inputs, targets = self._problem.held_out("validation")
        weights = self._problem.fitted.paired(targets.double())[0][1].everyone.weighed(torch.ones(len(inputs)).double())
        marks = (torch.arange(_SAMPLE_ROWS) + 0.5) / _SAMPLE_ROWS * weights.sum()
        return inputs[torch.searchsorted(weights.cumsum(0), marks)[torch.randperm(_SAMPLE_ROWS, generator=_random())]]

    def _scores(self, vectors: Tensor, inputs: Tensor) -> list[Tensor]:
        outputs = self._problem.outputs(self._family.network, vectors, inputs)
        return [task.scores(outputs) for task in self._problem.tasks]

    def _swings(self, preferences: Matrix) -> Tensor:
        """Shape (tasks, columns, preferences)."""
        rows = self._sample[: max(_SWAPS // len(self.columns), _FEWEST_ROWS)]
        vectors, others = self._family.vectors(preferences), rows.roll(1, 0)
        usual, swings = self._scores(vectors, rows), []
        for column in torch.eye(len(self.columns), dtype=torch.bool)[:, self._owners]:
            pairs = zip(self._scores(vectors, others.where(column, rows)), usual, strict=True)
            swings.append(torch.stack([(swapped - own).abs().amax(dim=2).mean(dim=1) for swapped, own in pairs]))
        return torch.stack(swings, dim=1)

    @shared_property
    def _along_path(self) -> Tensor:
        return self._swings(self._path) if self._path else torch.zeros(len(self._problem.tasks), len(self.columns), 0)

    def importances(self, preference: list[float], most_accurate: Sequence[Point]) -> Importances:
        """`most_accurate` has a point for each task."""
        swings, tasks = self._swings([preference, *(point.preference for point in most_accurate)]).tolist(), {}
        for place, task in enumerate(self._problem.tasks):
            columns = [
                Importance(column=name, chosen=own[0], most_accurate=own[1 + place], along=along)
                for name, own, along in zip(self.columns, swings[place], self._along_path[place].tolist(), strict=True)
            ]
            tasks[task.name] = sorted(columns, key=lambda each: -each.chosen)
        probabilities = [task.name for task in self._problem.tasks if task.decides]
        return Importances(preference=preference, path=self._path, tasks=tasks, probabilities=probabilities)

    @shared_property
    def _walks(self) -> tuple[Tensor, Tensor]:
        """Typical rows, and for each the step at which each column becomes the explained row's.

        The rows are picked one by one so that the means of their features, and of their scores at each end of the
        front, stay near the sample's (herding). Each is walked in a random order and in its reverse, which shares what
        two columns do together evenly between them.
        """
        ends = self._scores(self._family.vectors(np.eye(self._problem.objectives).tolist()), self._sample)
        scores = torch.cat([own.transpose(0, 1).flatten(1) for own in ends], dim=1).float()
        parts = [part - part.mean(dim=0) for part in (self._problem.fitted.encoding.encoder()(self._sample), scores)]
        features = torch.cat([part / part.norm().clamp(min=1e-9) for part in parts], dim=1)
        picked = torch.zeros(0, dtype=torch.long)
        for _ in range(_TYPICAL_ROWS):
            picked = torch.cat([picked, (features + features[picked].sum(dim=0)).square().sum(dim=1).argmin()[None]])
        steps = torch.rand(_TYPICAL_ROWS, len(self.columns), generator=_random()).argsort(dim=1)
        return self._sample[picked.repeat(2)], torch.cat([steps, len(self.columns) - 1 - steps])

    def _walked(self, vector: Tensor, inputs: Tensor) -> Iterator[tuple[Tensor, Tensor, list[Tensor]]]:
        """In parts: the row of each walk, its steps, and each task's scores along it."""
        (starts, steps), count = self._walks, len(self.columns)
        for pairs in torch.arange(len(inputs) * len(starts)).split(
            max(_CELLS_AT_ONCE // (len(self._owners) * (count + 1)), 1)
        ):
            rows, walks = pairs // len(starts), pairs % len(starts)
            taken = steps[walks][:, None, self._owners] < torch.arange(count + 1)[:, None]
            scores = self._scores(vector, inputs[rows, None].where(taken, starts[walks, None]).flatten(0, 1))
            yield rows, steps[walks], [own.view(len(pairs), count + 1, -1) for own in scores]

    def effects(self, preference: Sequence[float], inputs: Tensor) -> list[Effects]:
        """Sampled Shapley values. A walk's steps add up to its whole way, so the sum is exact however few are taken."""
        count, vector = len(self.columns), self._family.vectors([preference])
        if len(inputs) > (most := limits.REASONS_WORK // (count * max(count, _FIXED_WORK))):
            cause = (
                f"with {count:,} input columns they are given for {most:,} rows at once, and there are {len(inputs):,}"
            )
            raise InputError("reasons", f"{cause}: send the rows in parts")
        found = []
        for task, scores in zip(self._problem.tasks, self._scores(vector, inputs), strict=True):
            highest, explained = scores[0].max(dim=1)
            found.append(Effects(task, explained, highest, highest.new_zeros(len(inputs), count)))
        for rows, steps, scores_by_task in self._walked(vector, inputs):
            for effects, scores in zip(found, scores_by_task, strict=True):
                moves = scores[torch.arange(len(rows)), :, effects.explained[rows]].diff(dim=1)
                effects.by_column.index_add_(0, rows, moves.gather(1, steps), alpha=1 / len(self._walks[0]))
        return found

    def reasons(self, preference: Sequence[float], inputs: Tensor) -> list[RowReasons]:
        rows: list[RowReasons] = [{} for _ in inputs]
        for effects in self.effects(preference, inputs):
            names, lists = effects.task.score_names, (each.tolist() for each in (*effects[1:], effects.baselines))
            for row, explained, score, by_column, baseline in zip(rows, *lists, strict=True):
                ranked = dict(sorted(zip(self.columns, by_column, strict=True), key=lambda pair: -abs(pair[1])))
                row[effects.task.name] = Reasons(
                    measure=names[explained],
                    is_probability=effects.task.decides,
                    score=score,
                    baseline=baseline,
                    effects=ranked,
                )
        return rows

    def file_columns(self, preference: Sequence[float], inputs: Tensor, reasons: int) -> dict[str, object]:
        """What a scored file gains. The baseline and the effects add up to the score."""
        added: dict[str, object] = {}
        for effects in self.effects(preference, inputs):
            name, order = effects.task.name, effects.by_column.abs().argsort(dim=1, descending=True, stable=True)
            ranked = effects.by_column.gather(1, order).double().numpy()
            added[f"baseline ({name})"] = effects.baselines.double().numpy()
            for place in range(min(reasons, len(self.columns))):
                added[f"reason {place + 1} ({name})"] = np.array(self.columns, object)[order[:, place].numpy()]
                added[f"effect {place + 1} ({name})"] = ranked[:, place]
            added[f"other effects ({name})"] = ranked[:, reasons:].sum(axis=1)
        return added


def _random() -> torch.Generator:
    return torch.Generator().manual_seed(0)  # the same question gets the same answer

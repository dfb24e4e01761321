"""Permutation importances and Shapley values for a table's model.

Both only run the model on rows whose cells are mixed, so trees and networks are treated alike.
"""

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
    """The columns' effects on one task's score, for each row.

    Attributes:
        task: The task.
        explained: Which of the task's scores is explained, shape (rows,).
        scores: That score, shape (rows,).
        by_column: Each column's effect on it, shape (rows, columns).
    """

    task: Task
    explained: Tensor
    scores: Tensor
    by_column: Tensor

    @property
    def baselines(self) -> Tensor:
        """Each row's score without any column's effect, shape (rows,)."""
        return self.scores - self.by_column.sum(dim=1)


class Explainer:
    """Explains the solutions of one model.

    A *walk* starts at a typical row, and replaces its columns one by one with those of the row to explain.

    Args:
        problem: The model's problem, with its held-out rows.
        conditioned: The trained network.
        curve: The model's stored points. With two objectives, importances are also measured along them.
    """

    def __init__(self, problem: TabularProblem, conditioned: "ConditionedModel", curve: Sequence[Point]) -> None:
        self._problem, self._conditioned = problem, conditioned
        self.columns = list(problem.fitted.encoding.kinds)
        self._column_of_input = problem.fitted.encoding.find_source_columns(problem.held.batch.inputs)
        indices = np.unique(np.linspace(0, len(curve) - 1, _PATH_POINTS).round().astype(int))
        self._path = [curve[index].preference for index in indices] if problem.objectives == 2 else []

    @shared_property
    def _sample(self) -> Tensor:
        """Validation rows in random order, each drawn about as often as its weight says."""
        # Not `held_out`, whose cross-fitted rows are scored by other models than new rows are.
        inputs, targets = self._problem.held.batch.take(self._problem.held_positions("validation"))
        _, target = self._problem.fitted.pair_targets(targets.double())[0]
        weights = target.all_rows.apply_weights(torch.ones(len(inputs)).double())
        even_steps = (torch.arange(_SAMPLE_ROWS) + 0.5) / _SAMPLE_ROWS * weights.sum()
        drawn = torch.searchsorted(weights.cumsum(0), even_steps)
        return inputs[drawn[torch.randperm(_SAMPLE_ROWS, generator=_make_generator())]]

    def _compute_scores(self, vectors: Tensor, inputs: Tensor, tasks: Sequence[Task] | None = None) -> list[Tensor]:
        """Return the scores of each task, by default of the problem's own, shape (vectors, rows, scores)."""
        outputs = self._problem.outputs(self._conditioned.network, vectors, inputs)
        return [task.scores(outputs) for task in tasks or self._problem.tasks]

    def _measure_importances(self, preferences: Matrix) -> Tensor:
        """Return the mean change in score when a column is permuted, shape (tasks, columns, preferences)."""
        rows = self._sample[: max(_SWAPS // len(self.columns), _FEWEST_ROWS)]
        vectors, other_rows = self._conditioned.vectors(preferences), rows.roll(1, 0)
        original_scores = self._compute_scores(vectors, rows)
        by_column = []
        for column_mask in torch.eye(len(self.columns), dtype=torch.bool)[:, self._column_of_input]:
            swapped_scores = self._compute_scores(vectors, other_rows.where(column_mask, rows))
            changes = [
                (swapped - original).abs().amax(dim=2).mean(dim=1)
                for swapped, original in zip(swapped_scores, original_scores, strict=True)
            ]
            by_column.append(torch.stack(changes))
        return torch.stack(by_column, dim=1)

    @shared_property
    def _importances_along_path(self) -> Tensor:
        if not self._path:
            return torch.zeros(len(self._problem.tasks), len(self.columns), 0)
        return self._measure_importances(self._path)

    def compute_importances(self, preference: list[float], most_accurate: Sequence[Point]) -> Importances:
        """Measure each column's permutation importance for each task.

        Args:
            preference: The chosen solution's preference.
            most_accurate: Each task's most accurate solution, which is measured too.
        """
        preferences = [preference, *(point.preference for point in most_accurate)]
        importances = self._measure_importances(preferences).tolist()
        tasks = {}
        for index, task in enumerate(self._problem.tasks):
            along_path = self._importances_along_path[index].tolist()
            columns = [
                Importance(column=name, chosen=values[0], most_accurate=values[1 + index], along=along)
                for name, values, along in zip(self.columns, importances[index], along_path, strict=True)
            ]
            tasks[task.name] = sorted(columns, key=lambda each: -each.chosen)
        probabilities = [task.name for task in self._problem.tasks if task.decides]
        return Importances(preference=preference, path=self._path, tasks=tasks, probabilities=probabilities)

    @shared_property
    def _walks(self) -> tuple[Tensor, Tensor]:
        """Each walk's typical row, and the step at which it replaces each column, shape (walks, columns).

        The rows are picked one by one so that the means of their features, and of their scores at each end of the
        front, stay near the sample's (herding). Each is walked in a random order and in its reverse, which shares the
        interaction of two columns evenly between them.
        """
        corners = self._conditioned.vectors(np.eye(self._problem.objectives).tolist())
        corner_scores = [scores.transpose(0, 1).flatten(1) for scores in self._compute_scores(corners, self._sample)]
        all_scores = torch.cat(corner_scores, dim=1).float()
        encoded = self._problem.fitted.encoding.build_encoder()(self._sample)
        centred = [part - part.mean(dim=0) for part in (encoded, all_scores)]
        features = torch.cat([part / part.norm().clamp(min=1e-9) for part in centred], dim=1)
        picked = torch.zeros(0, dtype=torch.long)
        for _ in range(_TYPICAL_ROWS):
            error_if_picked = (features + features[picked].sum(dim=0)).square().sum(dim=1)
            picked = torch.cat([picked, error_if_picked.argmin()[None]])
        steps = torch.rand(_TYPICAL_ROWS, len(self.columns), generator=_make_generator()).argsort(dim=1)
        return self._sample[picked.repeat(2)], torch.cat([steps, len(self.columns) - 1 - steps])

    def _iterate_walks(
        self, vector: Tensor, inputs: Tensor, starts: Tensor, tasks: Sequence[Task]
    ) -> Iterator[tuple[Tensor, Tensor, list[Tensor]]]:
        """Take every walk from its row of `starts` to every row of `inputs`, in chunks.

        Yields:
            The row that each walk ends at, the walk's steps, and each task's scores along it, shape
            (walks, columns + 1, scores).
        """
        _, steps = self._walks
        stops = len(self.columns) + 1
        walks_at_once = max(_CELLS_AT_ONCE // (len(self._column_of_input) * stops), 1)
        for pairs in torch.arange(len(inputs) * len(starts)).split(walks_at_once):
            rows, walks = pairs // len(starts), pairs % len(starts)
            is_replaced = steps[walks][:, None, self._column_of_input] < torch.arange(stops)[:, None]
            mixed_rows = inputs[rows, None].where(is_replaced, starts[walks, None]).flatten(0, 1)
            scores_by_task = self._compute_scores(vector, mixed_rows, tasks)
            yield rows, steps[walks], [scores.view(len(pairs), stops, -1) for scores in scores_by_task]

    def compute_effects(
        self, preference: Sequence[float], inputs: Tensor, starts: Tensor | None = None, *, unshifted: bool = False
    ) -> list[Effects]:
        """Estimate each task's Shapley values by sampling.

        A walk's steps add up to its whole change in score, so the values' sum is exact however few walks are taken.

        Args:
            preference: The solution's preference.
            inputs: The encoded rows to explain.
            starts: A row for each walk to start at, in place of the typical ones.
            unshifted: Whether to add, after those of the tasks, the effects on each shifted task's unshifted score.

        Raises:
            InputError: If there are too many rows for this number of columns.
        """
        count, vector = len(self.columns), self._conditioned.vectors([preference])
        most = limits.REASONS_WORK // (count * max(count, _FIXED_WORK))
        if len(inputs) > most:
            cause = (
                f"with {count:,} input columns they are given for {most:,} rows at once, and there are {len(inputs):,}"
            )
            raise InputError("reasons", f"{cause}: send the rows in parts")
        by_task = []
        for task, scores in zip(self._problem.tasks, self._compute_scores(vector, inputs), strict=True):
            highest, explained = scores[0].max(dim=1)
            by_task.append(Effects(task, explained, highest, highest.new_zeros(len(inputs), count)))
        for shifted in [each for each in by_task if unshifted and each.task.scorer_start is not None]:
            task = shifted.task.model_copy(update={"start": shifted.task.scorer_start})
            (scores,) = self._compute_scores(vector, inputs, [task])
            of_same_class = scores[0].gather(1, shifted.explained[:, None])[:, 0]
            by_task.append(Effects(task, shifted.explained, of_same_class, torch.zeros_like(shifted.by_column)))
        starts, tasks = self._walks[0] if starts is None else starts, [each.task for each in by_task]
        for rows, steps, scores_by_task in self._iterate_walks(vector, inputs, starts, tasks):
            for effects, scores in zip(by_task, scores_by_task, strict=True):
                changes = scores[torch.arange(len(rows)), :, effects.explained[rows]].diff(dim=1)
                effects.by_column.index_add_(0, rows, changes.gather(1, steps), alpha=1 / len(self._walks[0]))
        return by_task

    def compute_reasons(self, preference: Sequence[float], inputs: Tensor) -> list[RowReasons]:
        """Return the reasons for each row of the encoded `inputs`, under the solution of a `preference`."""
        rows: list[RowReasons] = [{} for _ in inputs]
        found, count = self.compute_effects(preference, inputs, unshifted=True), len(self._problem.tasks)
        unshifted = {effects.task.name: self._rank_columns(effects) for effects in found[count:]}
        is_shifted = self._problem.settings.is_shifted
        judged = {getattr(objective, "of", None) for objective in self._problem.fitted.spec.objectives}
        for effects in found[:count]:
            task, ranked = effects.task, self._rank_columns(effects)
            figures = zip(effects.explained.tolist(), effects.scores.tolist(), effects.baselines.tolist(), strict=True)
            for index, (explained, score, baseline) in enumerate(figures):
                rows[index][task.name] = Reasons(
                    measure=task.score_names[explained],
                    is_probability=task.decides and not is_shifted,
                    includes_shift=is_shifted and task.name in judged,
                    score=score,
                    baseline=baseline,
                    effects=ranked[index],
                    effects_without_shift=unshifted[task.name][index] if task.name in unshifted else None,
                )
        return rows

    def _rank_columns(self, effects: Effects) -> list[dict[str, float]]:
        """Return each row's `effects` by column, the largest in size first."""
        return [
            dict(sorted(zip(self.columns, by_column, strict=True), key=lambda pair: -abs(pair[1])))
            for by_column in effects.by_column.tolist()
        ]

    def make_file_columns(self, preference: Sequence[float], inputs: Tensor, reasons: int) -> dict[str, object]:
        """Return the columns of reasons for a scored file. The baseline and the effects add up to the score.

        Args:
            preference: The solution's preference.
            inputs: The file's encoded rows.
            reasons: How many effects to name: a row's largest or, if it is declined, the largest that counted against
                it. A declined row with fewer gets blanks. The rest are summed in one column.
        """
        added: dict[str, object] = {}
        outputs = self._problem.outputs(self._conditioned.network, self._conditioned.vectors([preference]), inputs)
        for index, effects in enumerate(self.compute_effects(preference, inputs)):
            name, declined = effects.task.name, effects.task.mark_declined(outputs)[0]
            unexplained = declined & (effects.by_column >= 0).all(dim=1)
            if unexplained.any():
                self._compare_with_selected(preference, inputs, effects, index, unexplained)
            weights = torch.where(declined[:, None], -effects.by_column, effects.by_column.abs())
            order = weights.argsort(dim=1, descending=True, stable=True)[:, :reasons]
            ranked = effects.by_column.gather(1, order)
            is_named = (~declined[:, None] | (ranked < 0)).numpy()
            names = np.where(is_named, np.array(self.columns, object)[order.numpy()], "")
            named_effects = np.where(is_named, ranked.double().numpy(), np.nan)
            added[f"baseline ({name})"] = effects.baselines.double().numpy()
            for rank in range(order.shape[1]):
                added[f"reason {rank + 1} ({name})"] = names[:, rank]
                added[f"effect {rank + 1} ({name})"] = named_effects[:, rank]
            others = effects.by_column.scatter(1, order, ranked.where(torch.from_numpy(~is_named), 0))
            added[f"other effects ({name})"] = others.double().sum(dim=1).numpy()
        return added

    def _compare_with_selected(
        self, preference: Sequence[float], inputs: Tensor, effects: Effects, task_index: int, rows: Tensor
    ) -> None:
        """Replace the `effects` of some `rows` by those against rows that are selected, if the sample has any.

        Where few are selected, a row can be above the typical one in every column, and still be declined.
        """
        vector = self._conditioned.vectors([preference])
        outputs = self._problem.outputs(self._conditioned.network, vector, self._sample)
        selected = self._sample[~effects.task.mark_declined(outputs)[0]]
        if len(selected):
            starts = selected[torch.arange(_TYPICAL_ROWS).repeat(2) % len(selected)]
            effects.by_column[rows] = self.compute_effects(preference, inputs[rows], starts)[task_index].by_column


def _make_generator() -> torch.Generator:
    return torch.Generator().manual_seed(0)  # the same question gets the same answer

"""The fair decision's method: one scorer learns, and Lagrange multipliers move its decisions between groups.

It runs in place of GMOOAR on tasks with gaps between groups. Its trees were fitted when the table was encoded.
"""

import math

import torch
from torch import Tensor

from gmooar.core.method import BuiltInMethod, State
from gmooar.core.problem import BaseProblem
from gmooar.core.tensor_problem import Batch
from gmooar.methods.ema import Ema
from gmooar.methods.ranges import build_normalizer
from gmooar.methods.reference_vectors import ReferenceVectors
from gmooar.methods.scalarizing import compute_rays
from gmooar.methods.spec import GmooarUSpec
from gmooar.pareto.uniformity import space_evenly
from gmooar.schema.algorithms import FAIR_DECISION, FAIR_DECISION_ON_A_SCORE, FAIR_DECISION_WITHOUT_TREES, Algorithm
from gmooar.schema.results import Rays
from gmooar.schema.run import ResolvedSpec
from gmooar.schema.strategies import WeightedSum
from gmooar.tabular.postprocessing.multipliers import Multipliers
from gmooar.tabular.postprocessing.path import PathSearch, solve_path
from gmooar.tabular.postprocessing.scorer import Scorer
from gmooar.tabular.postprocessing.settings import FairDecisionSettings
from gmooar.tabular.postprocessing.volume import describe_held_shares
from gmooar.tabular.problem import TabularProblem

_LINE_POINTS = 193


class FairDecisionMethod(BuiltInMethod):
    """Trains a scorer that no vector changes, and now and then solves for the whole path of multipliers.

    The reference vectors only choose points on that path. They follow its curve, and so meet no batch's noise.
    """

    problem: TabularProblem
    network: Multipliers

    def __init__(self, problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> None:
        super().__init__(problem, spec, steps, reference_point)
        self.settings = FairDecisionSettings.model_validate(self._recipe.method)
        self.references = ReferenceVectors(spec, self.settings.vectors, problem, steps, reference_point)
        self.vectors = self.references.vectors
        self.normalizer = build_normalizer(self.settings.per_objective, self.device)
        self.ema = Ema(self.network, self.settings.ema, steps)
        searches = self.settings.path.searches
        self._search_after = {round(steps * turn / searches) for turn in range(1, searches + 1)}
        # With a bandwidth, for hypervolume, or on a surface, the vectors follow GMOOAR's gradient instead.
        wants_uniformity = isinstance(spec.method, GmooarUSpec) and spec.method.bandwidth is None
        self._spaces_evenly = wants_uniformity and problem.objectives == 2
        self._even_places: Tensor | None = None  # on the last solved curve

    def step(self, batch: Batch, step: int) -> Tensor:
        """Train the scorer on one `batch`. When this `step` calls for it, move the vectors and solve the path."""
        free = self.references.can_move(step)
        if free and step % self.settings.learned_every == 0 and self._accumulator.is_first_batch:
            self.references.move(self._compute_vector_gradient(step), self.schedule(step))

        loss = self.descend(self.compute_scorer_loss(self.network.base_model, batch), step)
        if not self._accumulator.is_last_batch:
            return loss

        self.ema.update(step)
        ends_run = step + 1 == self.steps
        if step + 1 in self._search_after:
            self._solve_path(ends_run)
        if ends_run and free and self._spaces_evenly:  # the last curve is the most exact, and no step is left
            self.references.place(self._find_even_places())
        return loss

    def compute_scorer_loss(self, scorer: Scorer, batch: Batch) -> Tensor:
        """Return a `scorer`'s losses of the labels and of the groups on a `batch`, as one sum."""
        outputs = self.problem.processes.by_rows(len(batch.inputs), lambda rows: scorer(batch.inputs[rows]), 1)
        return scorer.compute_loss(outputs, batch.inputs, self.problem.fitted.pair_targets(batch.targets))

    def _solve_path(self, ends_run: bool) -> None:
        """Solve for the averaged scorer's multipliers, on more rows and levels at the run's end."""
        settings, network = self.settings.path, self.scored_network
        stage = 1 if ends_run else 0
        rows = self.problem.train_with_folds.take(slice(settings.rows[stage]))
        rows_at_end = min(self.problem.rows["train"], settings.rows[1])
        search = PathSearch(
            levels=settings.levels[stage],
            # A sample goes as far past the gap's closing as all rows will, so that the curve does not jump at the end.
            errors_past=settings.errors_past * math.sqrt(len(rows.inputs) / rows_at_end),
            most_past=settings.most_past,
            curve=settings.curve,
            matches_members=settings.matches_members,
            steps=settings.steps[stage],
            is_last=ends_run,
        )
        solve_path(network, rows.inputs, self.problem.fitted.pair_targets(rows.targets), search)
        self.normalizer.observe(network.curve, weight=1)
        self._even_places = None

    def _compute_points(self, vectors: Tensor) -> Tensor:
        """Compute where the vectors' solutions lie on the last solved curve, in normalized units."""
        network = self.scored_network
        return self.normalizer(network.interpolate(network.curve, vectors))

    def _compute_vector_gradient(self, step: int) -> Tensor:
        references = self.references
        if self._spaces_evenly:
            return self.vectors.detach() - self._find_even_places()
        reference_point = references.normalize_reference_point(self.normalizer, self.settings.growing_reference)
        coverage = references.compute_coverage_loss(self._compute_points(self.vectors), reference_point, step)
        return references.compute_gradient(coverage)

    def _find_even_places(self) -> Tensor:
        """Find each vector's place at even steps along the curve. Repulsion would take thousands of steps."""
        if self._even_places is None:
            first, last = self.references.shrink_to_region(self.references.corners)
            line = first.lerp(last, torch.linspace(0, 1, _LINE_POINTS, device=self.device)[:, None])
            self._even_places = space_evenly(line, self._compute_points(line), len(self.vectors))
        ranks = self.vectors[:, 1].argsort(stable=True).argsort()
        return self._even_places[ranks]

    def named_state(self) -> State:
        """Return the state to checkpoint, which adds the reference vectors, the normalizer and the EMA weights."""
        own: State = {"normalizer": self.normalizer, "ema": self.ema.network}
        return super().named_state() | self.references.named_state() | own

    @property
    def scored_network(self) -> Multipliers:
        """The network with the EMA weights, for which the path is solved."""
        return self.ema.network

    def rays(self) -> Rays:
        """Return the rays of the reference vectors, under a weighted sum."""
        return compute_rays(WeightedSum(), self.vectors.detach(), self.normalizer)

    def describe_algorithm(self) -> Algorithm:
        """Describe the fair decision's algorithm, with or without trees."""
        parts = self.problem.fitted.scorer
        if parts.forests:
            return FAIR_DECISION
        return FAIR_DECISION_ON_A_SCORE if parts.calibrations else FAIR_DECISION_WITHOUT_TREES

    def explain_flat_front(self) -> str:
        """Say why no multiplier changes much. Further training would not tell, since it does not move them."""
        return (
            "The front is nearly a point: either the most accurate model has hardly any gap, or its rows are too "
            "alike for a shift between groups to move them."
        )

    def notes(self) -> list[str]:
        """Say which tasks hold their labels' shares because their plain decisions would be nearly constant."""
        held = self.scored_network.list_held_tasks()
        return [describe_held_shares(task) for task in self.problem.list_undecided_tasks() if task.name in held]

"""Scores a run while it trains: for its snapshots, and to choose its best state."""

from functools import partial

import torch
from torch import Tensor

from gmooar.core.capabilities import get_early_stopping_rows
from gmooar.core.conditioned_model import score_across_processes
from gmooar.core.method import Method
from gmooar.core.problem import Scores
from gmooar.errors import TrainingError
from gmooar.pareto.simplex import to_preferences
from gmooar.pareto.slider import list_loss_weights
from gmooar.pareto.uniformity import compute_spread
from gmooar.runtime import devices
from gmooar.schema.results import Matrix, Snapshot, Values
from gmooar.storage.checkpoint import Position
from gmooar.training.best_state import BestState
from gmooar.training.prepare import PreparedRun
from gmooar.training.scoring_plan import ScoringPlan


def require_finite(values: Tensor, run: PreparedRun, step: int) -> None:
    """Check that some losses or scores are finite.

    Args:
        values: The losses or scores.
        run: The run, for the message.
        step: The step that the run has reached, for the message.

    Raises:
        TrainingError: If a value is NaN or infinite.
    """
    if not values.isfinite().all():
        raise TrainingError(
            f"The loss became NaN or infinite by step {step} of {run.steps}. "
            f"Try a `learning_rate` below {run.spec.training.learning_rate:g}."
        )


class Validator:
    """The scoring of a method's present state on validation rows, which also updates the best state.

    Args:
        run: The run that is training.
        method: Its method.
        plan: When to score, and on how many rows.
        position: Where the run stands.
        best: The best state so far.
    """

    def __init__(
        self, run: PreparedRun, method: Method, plan: ScoringPlan, position: Position, best: BestState
    ) -> None:
        self._run, self._method, self._plan, self._position, self._best = run, method, plan, position, best
        self._early_stopping_rows = get_early_stopping_rows(run.problem)

    def take_snapshot(self) -> Snapshot:
        """Score the present solutions on a sample, update the best state if the plan says so, and describe them."""
        position, method = self._position, self._method
        scores = self._score(method.vectors, self._plan.sample_rows)
        if position.step == 0:
            position.untrained_objectives = scores.objectives.tolist()
        self._update_best_state(scores)
        region = self._score_region()  # first, since it may move the reference point
        return Snapshot(
            seq=position.snapshots,
            step=position.step,
            progress=position.step / self._run.steps,
            vectors=to_preferences(method.vectors),
            objectives=scores.objectives.tolist(),
            plotted=self._get_plotted(scores),
            hypervolume=self._best.compute_hypervolume(scores.objectives),
            spread=float(compute_spread(devices.to_float64(scores.objectives))),
            reference_point=None if self._run.spec.reference_point else self._best.reference_point.tolist(),
            weights=list_loss_weights(method.scored_network, to_preferences(method.vectors)),
            rays=method.rays(),
            region=region,
        )

    def validate(self) -> None:
        """Score the present state on the rows that the best one was scored on, and keep it if it is no worse."""
        if self._position.best_is_from_sample:
            self._validate_on_sample()
        else:
            self._validate_in_full()

    def _update_best_state(self, snapshot_scores: Scores) -> None:
        """Decide at a snapshot whether the present state becomes the best one, with as little scoring as possible.

        A snapshot that scored all validation rows is judged on those scores. Otherwise states are compared on a sample
        until the first full validation, and after it only at the steps that the plan names.
        """
        plan, position, step = self._plan, self._position, self._position.step
        if plan.sample_rows is None and self._early_stopping_rows is None:
            self._best.keep_unless_worse(snapshot_scores.objectives, plan.near_tie)
        elif position.best_is_from_sample:
            self._validate_on_sample(snapshot_scores)
            # Full validations take over at the first one whose state is as good as any before it.
            if position.best_step == step and step in plan.validations and step != self._run.steps:
                position.best_is_from_sample, position.best_volume, position.best_objectives = False, 0, []
                self._validate_in_full()
        elif plan.validations == {step}:  # with nothing to compare it to, it need not be scored
            self._best.keep()
        elif step in plan.validations:
            self._validate_in_full()

    def _validate_in_full(self) -> None:
        scores = self._score(self._method.vectors, self._early_stopping_rows)
        self._best.keep_unless_worse(scores.objectives, self._plan.near_tie)

    def _validate_on_sample(self, snapshot_scores: Scores | None = None) -> None:
        """Judge the present state on a sample of the rows. A snapshot's scores serve if they are of that sample."""
        rows, scores = self._plan.guard_rows, snapshot_scores
        assert rows is not None
        if scores is None or rows != self._plan.sample_rows:
            scores = self._score(self._method.vectors, rows)
        self._best.keep_unless_worse(scores.objectives, max(self._plan.near_tie, rows**-0.5))

    def _score(self, vectors: Tensor, rows: int | None) -> Scores:
        network = self._method.scored_network.eval()
        evaluate = partial(self._run.problem.evaluate, network, split="validation", rows=rows)
        scores = score_across_processes(self._run.training_problem.processes, vectors.detach(), evaluate)
        require_finite(scores.objectives, self._run, self._position.step)
        self._best.grow_reference_point(scores.objectives)
        return scores

    def _score_region(self) -> Values | None:
        if not self._run.region_boundary:
            return None
        scores = self._score(torch.tensor(self._run.region_boundary, device=self._run.device), self._plan.sample_rows)
        return Values(objectives=scores.objectives.tolist(), plotted=self._get_plotted(scores))

    def _get_plotted(self, scores: Scores) -> Matrix:
        columns = [
            scores.metrics.get(objective.plotted.key, scores.objectives[:, index])
            for index, objective in enumerate(self._run.problem.description.objectives)
        ]
        return torch.stack(columns, dim=1).tolist()

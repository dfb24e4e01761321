"""The training loop, which is the same for every problem and every method."""

import math
import time
from collections.abc import Iterator

import torch

from gmooar.core.capabilities import ReservesValidationRows, get_early_stopping_rows
from gmooar.core.optimizers import OwnParts
from gmooar.core.plugins import build_method
from gmooar.runtime import devices
from gmooar.schema.results import Snapshot
from gmooar.storage.checkpoint import Checkpoint, Position, Record, ScriptState
from gmooar.training import checkpoints, replicas
from gmooar.training.acceleration import accelerate
from gmooar.training.best_state import BestState
from gmooar.training.checkpoint_state import CheckpointState
from gmooar.training.prepare import PreparedRun, record_spec
from gmooar.training.scoring_plan import plan_scoring
from gmooar.training.validation import Validator, require_finite

_STEPS_PER_NAN_CHECK = 50  # reading the loss makes a GPU wait
_FINGERPRINT_ROWS = 256


class Trainer:
    """The loop of a prepared run. Iterate over it for the snapshots, or give it to `driver.train` with callbacks.

    At any tick, `build_model` makes a model of the best state so far. A run that was prepared from a checkpoint goes
    on exactly as the trainer that wrote it would have. Where several processes share a run, all must iterate alike,
    and call `validate` and `build_model` together.

    Args:
        run: What `prepare_run` returned.
        own: A caller's own optimizer and scheduler, in place of the recipe's.

    Attributes:
        method: Holds the network and the reference vectors, and takes the steps.
        position: The steps and snapshots that are done, and the best state's scores.
        best: The state that the model will get.
        last_loss: What the last step lowered, or None before the first.

    Raises:
        BrokenCheckpointError: If the run's checkpoint is of another network.
    """

    def __init__(self, run: PreparedRun, own: OwnParts | None = None) -> None:
        self.run, self.spec, self.problem, self.device = run, run.spec, run.problem, run.device
        self.last_loss: torch.Tensor | None = None
        spec, problem, saved = run.spec, run.problem, run.checkpoint

        devices.seed_generators(spec.seed, run.device)
        reference_point = torch.tensor(spec.reference_point or [-math.inf] * problem.objectives, device=run.device)
        with checkpoints.explain_network_mismatch(saved):
            self.method = build_method(run.training_problem, spec.with_recipe(run.recipe), run.steps, reference_point)
        self.method.use_own_optimizer(own or OwnParts())
        accelerate(self.method.network.module_to_accelerate, spec.training, run.device)
        replicas.broadcast_state(run.processes, self.method)

        scored_vectors = len(self.method.vectors) + len(run.region_boundary)
        self._plan = plan_scoring(
            run.recipe.scoring,
            problem.rows,
            run.steps,
            run.rows_per_step,
            scored_vectors,
            get_early_stopping_rows(problem),
        )
        if saved is None:
            self.position = Position(best_is_from_sample=self._plan.guard_rows is not None)
        else:
            self.position = saved.record.position.model_copy()
        self.best = BestState(
            self.method,
            reference_point,
            self.position,
            reference_grows=spec.reference_point is None,
            keeps_last=isinstance(problem, ReservesValidationRows) and problem.has_too_few_labels(),
        )
        self._validator = Validator(run, self.method, self._plan, self.position, self.best)
        self._state = CheckpointState(self.method, self.best)
        if saved is None:
            self.best.keep()
        else:
            self._state.restore(saved)
            saved.tensors.clear()  # or `run` would hold a second copy of the weights for as long as it trains

    @property
    def progress(self) -> float:
        """The share of the steps that is done."""
        return self.position.step / self.run.steps

    @property
    def seconds(self) -> float:
        """The run's time so far, with its preparation and whatever came before its checkpoint."""
        return self.position.seconds + time.perf_counter() - self.run.started_at

    def __iter__(self) -> Iterator[Snapshot]:
        return filter(None, self.ticks())

    def ticks(self) -> Iterator[Snapshot | None]:
        """Train, yielding None after each step and a snapshot whenever one is taken. To cancel, stop iterating.

        Raises:
            TrainingError: If the loss becomes NaN or infinite.
        """
        # Freeing one large block raises glibc's thresholds, so it keeps a step's memory and does not fault it in anew.
        torch.empty(31 << 20, dtype=torch.uint8)
        run, position = self.run, self.position
        first_batch = position.step * run.batches_per_step
        batches = run.training_problem.iterate_batches(
            run.spec.training.batch_size, run.spec.seed, run.device, first_batch
        )
        for snapshot_step in self._plan.snapshots[position.snapshots :]:
            self.method.network.train()
            while position.step < snapshot_step:
                started = time.perf_counter()
                loss = self.method.step_on_batches(batches, position.step)
                replicas.broadcast_buffers(self.method)
                self.last_loss = loss
                position.step += 1
                if position.step % _STEPS_PER_NAN_CHECK == 0 or position.step == snapshot_step:
                    require_finite(loss, run, position.step)
                position.training_seconds += time.perf_counter() - started
                yield None
            replicas.broadcast_state(run.processes, self.method)
            snapshot = self._validator.take_snapshot()
            position.snapshots += 1
            yield snapshot

    def validate(self) -> None:
        """Make the present state the best one if it is no worse. Call this when a run stops between snapshots."""
        replicas.broadcast_state(self.run.processes, self.method)
        self._validator.validate()

    def compute_fingerprint(self) -> list[float]:
        """Return the first solution's objectives, which other losses or data would not give. The run is unaffected."""
        network, first_vector = self.method.scored_network, self.method.vectors.detach()[:1]
        with devices.eval_mode(network):
            scores = self.problem.evaluate(network, first_vector, "validation", _FINGERPRINT_ROWS)
        return scores.objectives[0].tolist()

    def checkpoint(self, script: ScriptState | None = None) -> bytes:
        """Serialize the run's state, for `prepare_run` to resume from.

        Args:
            script: What `fit` needs in order to resume a script's run: its arguments, snapshots and fingerprint.
        """
        tensors, frozen = self._state.collect()
        position = self.position.model_copy(update={"seconds": self.seconds})
        record = Record(
            position=position, spec=record_spec(self.spec), recipe=self.run.recipe, frozen=frozen, script=script
        )
        return Checkpoint(record, tensors).to_bytes()

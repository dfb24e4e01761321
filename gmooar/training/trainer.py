"""The one training loop."""

import copy
import math
import time
from collections.abc import Iterator
from functools import partial

import torch
from torch import Tensor

from gmooar import limits
from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.conditioner import Conditioner
from gmooar.core.model import Model, get_model_class
from gmooar.core.optimizers import OwnParts
from gmooar.core.plugins import new_method
from gmooar.core.problem import BaseProblem, Scores, problem_class, scored_together
from gmooar.errors import InputError, TrainingError
from gmooar.io.table import Table
from gmooar.pareto.hypervolume import hypervolume
from gmooar.pareto.simplex import on_simplex
from gmooar.pareto.uniformity import spread
from gmooar.runtime import devices
from gmooar.runtime.downloads import Report, local_copy, unreported
from gmooar.runtime.processes import ALONE, Processes
from gmooar.schema.recipe import Recipe
from gmooar.schema.results import Matrix, Snapshot, Summary, Values
from gmooar.schema.run import RunSpec
from gmooar.storage.checkpoint import BrokenCheckpointError, Checkpoint, Position, Record, Script, prefixed, under
from gmooar.training import checkpoints, replicas, summary
from gmooar.training.acceleration import accelerate
from gmooar.training.collapse import has_collapsed
from gmooar.training.conflict import flat_front_note
from gmooar.training.frozen_weights import FrozenWeights
from gmooar.training.prepare import checked, filled_in, require_memory, require_memory_for_pretrained, resolved
from gmooar.training.scoring_plan import scoring_plan

_STEPS_A_NAN_CHECK = 50  # reading the loss makes a GPU wait
_WITNESS_ROWS = 256
_CLEAR_GAIN = 1.1  # in hypervolume: a state that is this much better has not collapsed, whatever one objective lost


class Trainer:
    """Iterate over it to train, and call `model` for the best state so far. To cancel, stop iterating."""

    def __init__(
        self,
        spec: RunSpec,
        table: Table | None = None,
        report: Report = unreported,
        problem: BaseProblem | None = None,
        cpu_only: bool = False,
        checkpoint: bytes | None = None,
        own: OwnParts | None = None,
        processes: Processes = ALONE,
    ) -> None:
        """Without `table`, a problem's `dataset` is read as a path. A caller's own is `problem`.

        With `checkpoint`, it goes on exactly as the trainer that wrote it would have. With `processes`, all of
        them must iterate it alike, and call `validate` and `model` together.
        """
        saved = None if checkpoint is None else Checkpoint.read(checkpoint)
        if table is None:
            table = spec.problem.read_table()
        spec = checked(spec, table, saved)
        for remote in spec.problem.remotes:
            local_copy(remote, report)
        self._started = time.perf_counter()
        cpu_only |= processes.count > 1 and processes.nccl is None  # as Apple's GPU cannot be shared
        device = "cpu" if cpu_only and spec.device == "auto" else spec.device
        if saved is None:
            require_memory_for_pretrained(spec, table, device, processes.count, report)
        source = (problem or problem_class(spec.problem).from_spec(spec.problem, table)).working_on(device, report)
        with devices.seeded(spec.seed, devices.CPU):
            self.problem, self.recipe = resolved(spec, source, table, saved)
        replicas.require_one_run(processes, spec, self.problem)
        if processes.count > 1:  # it holds what was measured, on a network that may have had no seed
            self.recipe = Recipe.model_validate(processes.gathered(self.recipe.stored())[0])
        spec = spec.model_copy(
            update={"training": spec.training.with_defaults(learning_rate=self.recipe.learning_rate)}
        )
        self.device = devices.chosen(device, self.problem)
        self.processes = processes.on(self.device)
        memory_warnings = require_memory(spec, table, self.device, processes.count)
        self._shared, notes_on_sharing = replicas.shared(self.processes, spec, self.problem)
        self.notes = [*self._shared.notes, *notes_on_sharing]
        """What is known to be doubtful before training. The model keeps these."""
        self.warnings = [*source.reading_warnings, *memory_warnings]
        """Likewise, but about the files and this machine, so the model does not keep them."""
        self.spec = (
            spec if spec.reference_point else spec.with_defaults(reference_point=self.problem.compute_reference_point())
        )

        training = spec.training
        self._batches_a_step = training.gradient_accumulation_steps or 1
        self.steps = training.steps or (training.epochs or 1) * math.ceil(self._epoch() / self._batches_a_step)
        batch_size = (training.batch_size or self.problem.rows_per_batch) * self._batches_a_step
        self.random_before = devices.random_state(self.device)
        """The caller's, on the run's device."""
        devices.seed_now(spec.seed, self.device)
        self._reference = torch.tensor(
            self.spec.reference_point or [-math.inf] * self.problem.objectives, device=self.device
        )
        with checkpoints.of_this_network(saved):
            self.method = new_method(self._shared, self.spec.resolved(self.recipe), self.steps, self._reference)
        self.method.use_own_optimizer(own or OwnParts())
        accelerate(self.method.network.costliest, training, self.device)
        region = spec.method.region_of_interest
        self._boundary = region.boundary(self.problem.objectives) if region else []
        scored = len(self.method.vectors) + len(self._boundary)
        self._plan = scoring_plan(
            self.recipe.scoring, self.problem.rows, self.steps, batch_size, scored, self.problem.early_stopping_rows
        )
        self.position = Position(best_is_from_sample=self._plan.guard_rows is not None)
        replicas.follow_leader(self.processes, self.method)
        self._frozen = FrozenWeights(self.method.network)
        if saved is None:
            self._keep()
        else:
            self._resume(saved)

    def _epoch(self) -> int:
        if (batches := self.problem.count_batches(self.spec.training.batch_size)) is None:
            cause = f"it has no length, and does not end within {limits.UNSIZED_BATCHES:,} batches"
            raise InputError("train", f"{cause}: give `steps` in place of epochs, or give its dataset a `__len__`")
        return batches

    @property
    def progress(self) -> float:
        return self.position.step / self.steps

    def __iter__(self) -> Iterator[Snapshot]:
        return filter(None, self.ticks())

    def ticks(self) -> Iterator[Snapshot | None]:
        """Each snapshot, and None after each step. A checkpoint may be taken at any of them."""
        # Freeing one large block raises glibc's thresholds, so it keeps a step's memory and does not fault it in anew.
        torch.empty(31 << 20, dtype=torch.uint8)
        position, start = self.position, self.position.step * self._batches_a_step
        batches = self._shared.iterate_batches(self.spec.training.batch_size, self.spec.seed, self.device, start)
        for mark in self._plan.snapshots[position.snapshots :]:
            self.method.network.train()
            while position.step < mark:
                started = time.perf_counter()
                loss = self.method.step_on_batches(batches, position.step)
                replicas.follow_statistics(self.method)
                position.step += 1
                if position.step % _STEPS_A_NAN_CHECK == 0 or position.step == mark:
                    self._check_finite(loss)
                position.training_seconds += time.perf_counter() - started
                yield None
            replicas.follow_leader(self.processes, self.method)
            scores = self._score(self.method.vectors, self._plan.sample_rows)
            if position.step == 0:
                position.untrained_objectives = scores.objectives.tolist()
            if self._plan.sample_rows is None and self.problem.early_stopping_rows is None:
                self._consider(scores.objectives, self._plan.near_tie)
            elif position.best_is_from_sample:
                self._guard(scores)
                # Full validations take over at the first one whose state is as good as any before it.
                if position.best_step == mark and mark in self._plan.validations and mark != self.steps:
                    position.best_is_from_sample, position.best_volume, position.best_objectives = False, 0, []
                    self._validate()
            elif self._plan.validations == {mark}:  # with nothing to compare it to, it need not be scored
                self._keep()
            elif mark in self._plan.validations:
                self._validate()
            snapshot = self._snapshot(scores)
            position.snapshots += 1
            yield snapshot

    def witness(self) -> list[float]:
        """The first solution's objectives. Taking them changes nothing in the run."""
        with devices.eval_mode(network := self.method.scored_network):
            scores = self.problem.evaluate(network, self.method.vectors.detach()[:1], "validation", _WITNESS_ROWS)
        return scores.objectives[0].tolist()

    def checkpoint(self, script: Script | None = None) -> bytes:
        tensors = prefixed("method", checkpoints.tensors_of(self.method.named_state()))
        tensors |= prefixed("best", self._best_weights)
        tensors |= {"best vectors": self._best_vectors, "random": torch.get_rng_state()}
        if self.device != devices.CPU:
            tensors[f"random on {self.device.type}"] = devices.random_state(self.device)
        position, frozen = (
            self.position.model_copy(update={"seconds": self._seconds()}),
            self._frozen.references(tensors),
        )
        record = Record(position=position, spec=filled_in(self.spec), recipe=self.recipe, frozen=frozen, script=script)
        return Checkpoint(record, {name: tensor for name, tensor in tensors.items() if name not in frozen}).packed()

    def _resume(self, saved: Checkpoint) -> None:
        self.position, frozen = saved.record.position, saved.record.frozen
        if changed := [reference.weight for reference in frozen.values() if not self._frozen.has(reference)]:
            raise BrokenCheckpointError("checkpoint", f"the frozen weight {changed[0]!r} is not what it was")
        tensors = saved.tensors | {name: self._frozen.tensor(reference) for name, reference in frozen.items()}
        with checkpoints.of_this_network(saved):
            checkpoints.restore(self.method.named_state(), under("method", tensors))
        self._best_weights, self._best_vectors = under("best", tensors), tensors["best vectors"]
        torch.set_rng_state(tensors["random"])
        if (random := tensors.get(f"random on {self.device.type}")) is not None:
            devices.set_random_state(self.device, random)

    def _seconds(self) -> float:
        return self.position.seconds + time.perf_counter() - self._started

    def _check_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise TrainingError(
                f"The loss became NaN or infinite by step {self.position.step} of {self.steps}. "
                f"Try a `learning_rate` below {self.spec.training.learning_rate:g}."
            )

    def _score(self, vectors: Tensor, rows: int | None) -> Scores:
        score = partial(self.problem.evaluate, self.method.scored_network.eval(), split="validation", rows=rows)
        scores = scored_together(self._shared.processes, vectors.detach(), score)
        self._check_finite(scores.objectives)
        if self.spec.reference_point is None:
            self._grow_reference(scores.objectives)
        return scores

    def _grow_reference(self, objectives: Tensor) -> None:
        """In place, since the method shares it, and so a checkpoint holds it."""
        best, worst = objectives.to(self._reference.dtype).to(self.device).aminmax(dim=0)
        if (overtaken := worst >= self._reference).any():
            margin = 0.1 * torch.maximum(worst.abs(), worst - best).clamp(min=1e-20)
            self._reference.copy_(torch.where(overtaken, worst + margin, self._reference))
            if self.position.best_objectives:
                self.position.best_volume = self._volume(torch.tensor(self.position.best_objectives))

    def _volume(self, objectives: Tensor) -> float:
        volume = hypervolume(objectives, self._reference)
        if not math.isfinite(volume):
            raise TrainingError(
                "The hypervolume is too large to hold. Use larger units, or a nearer `reference_point`."
            )
        return volume

    def validate(self) -> None:
        """Scores the present state on the rows that the best one was scored on, and keeps it if it is no worse."""
        replicas.follow_leader(self.processes, self.method)
        if self.position.best_is_from_sample:
            self._guard()
        else:
            self._validate()

    def _validate(self) -> None:
        self._consider(
            self._score(self.method.vectors, self.problem.early_stopping_rows).objectives, self._plan.near_tie
        )

    def _guard(self, snapshot_scores: Scores | None = None) -> None:
        """Judges the present state on a sample of the rows. A snapshot's scores serve if they are of that sample."""
        rows, scores = self._plan.guard_rows, snapshot_scores
        assert rows is not None
        if scores is None or rows != self._plan.sample_rows:
            scores = self._score(self.method.vectors, rows)
        self._consider(scores.objectives, max(self._plan.near_tie, rows**-0.5))

    def _consider(self, objectives: Tensor, near_tie: float) -> None:
        """Keeps this state unless an earlier one was clearly better: at a near tie, the later is more settled."""
        position, volume = self.position, self._volume(objectives)
        keeps_last = self.method.keeps_last_state or self.problem.too_few_labels_to_steer
        position.collapsed = (
            not keeps_last
            and self.spec.reference_point is None
            and volume <= _CLEAR_GAIN * position.best_volume
            and has_collapsed(position.untrained_objectives, position.best_objectives, objectives.tolist(), near_tie)
        )
        good = keeps_last or (volume >= (1 - near_tie) * position.best_volume and not position.collapsed)
        if position.step > 0 and good:
            if volume >= position.best_volume:
                position.best_volume, position.best_objectives = volume, objectives.tolist()
            self._keep()

    def _keep(self) -> None:
        self.position.best_step = self.position.step
        self._best_weights = copy.deepcopy(self.method.scored_network.state_dict())
        self._best_vectors = self.method.vectors.detach().clone()

    def _plotted(self, scores: Scores) -> Matrix:
        columns = [
            scores.metrics.get(objective.plotted.key, scores.objectives[:, index])
            for index, objective in enumerate(self.problem.description.objectives)
        ]
        return torch.stack(columns, dim=1).tolist()

    def _snapshot(self, scores: Scores) -> Snapshot:
        region = None
        if self._boundary:
            edge = self._score(torch.tensor(self._boundary, device=self.device), self._plan.sample_rows)
            region = Values(objectives=edge.objectives.tolist(), plotted=self._plotted(edge))
        return Snapshot(
            seq=self.position.snapshots,
            step=self.position.step,
            progress=self.progress,
            vectors=on_simplex(self.method.vectors),
            objectives=scores.objectives.tolist(),
            plotted=self._plotted(scores),
            hypervolume=self._volume(scores.objectives),
            spread=float(spread(devices.precise(scores.objectives))),
            reference_point=None if self.spec.reference_point else self._reference.tolist(),
            rays=self.method.rays(),
            region=region,
        )

    def _untrained(self) -> Conditioner:
        with devices.seeded(self.spec.seed, devices.CPU):  # as it was first made, and with no effect on the run
            return self.method.build_network(self.method.problem, self.method.spec)

    def model(self) -> Model:
        network = self._untrained()
        network.load_state_dict(self._best_weights)
        problem = self.problem.trained(network.to(self.device))
        family = ConditionedModel(problem, network, self.recipe, self.device, self._shared.processes)
        preferences = on_simplex(self._best_vectors)
        spec = self.spec.with_defaults(reference_point=self._reference.tolist())
        assert spec.reference_point is not None
        validation = family.front(preferences, "validation", spec.reference_point)
        curve = summary.curve(family, validation.points, self.spec.method.continuous, self.recipe.scoring.curve_points)
        test = family.front(preferences, "test", spec.reference_point) if self.problem.has_test else None
        notes = [*self.notes, *self.method.notes()]
        if self.position.collapsed:
            notes.append(
                f"Training got much worse after step {self.position.best_step:,}, so the model is that step's. "
                f"A `learning_rate` below {spec.training.learning_rate:g} may give a better one."
            )
        else:  # after a collapse, the reference point is too far out to say whether the front is flat
            flat = partial(flat_front_note, self.problem, family, self._untrained, spec, self.position.step)
            notes += summary.notes(spec, self.problem, curve, flat)
        facts = Summary(
            description=self.problem.description,
            validation=validation,
            test=test,
            curve=curve,
            region=family.points(self._boundary, "validation", curve) if self._boundary else [],
            notes=notes,
            rows=self.problem.rows,
            certifying_rows=self.problem.certifying_rows,
            algorithm=self.method.describe_algorithm(),
            parameters=sum(weight.numel() for weight in network.parameters()),
            steps=self.position.step,
            best_step=self.position.best_step,
            seconds=self._seconds(),
            training_seconds=self.position.training_seconds,
            device=devices.name(self.device),
            processes=self.processes.count,
            trained_thresholds=self.problem.thresholds,
            challengers=[] if test is None else family.challengers(validation, test),
            encoders=problem.encoders,
            base_model=problem.base_model,
            prompts=problem.prompts,
        )
        return get_model_class(spec)(spec, facts, ConditionedModel(problem, network, self.recipe))

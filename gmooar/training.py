"""The one training loop."""

import copy
import math
import time
from collections.abc import Iterator
from pathlib import Path

import torch
from torch import Tensor

from gmooar import summary
from gmooar.errors import InputError, TrainingError
from gmooar.family import Family
from gmooar.methods.base import method_class
from gmooar.model import Model
from gmooar.pareto.hypervolume import hypervolume
from gmooar.pareto.uniformity import spread
from gmooar.problems.base import Batch, Scores, problem_class
from gmooar.scoring import score
from gmooar.spec.datasets import ReadOptions
from gmooar.spec.results import Snapshot, Summary
from gmooar.spec.run import RunSpec
from gmooar.spec.table import TableSpec
from gmooar.tables.reading import read_table
from gmooar.tables.table import Table

_SNAPSHOTS = 80
_SNAPSHOTS_A_VALIDATION = 8
_NEAR_TIE = 0.002
_STEPS_A_NAN_CHECK = 50  # reading the loss makes a GPU wait


class Trainer:
    """Iterate over it to train, and call `model` for the best state so far. To cancel, stop iterating."""

    def __init__(self, spec: RunSpec, table: Table | None = None) -> None:
        """Without `table`, a `table` problem's `dataset` is read as a path."""
        self._started = time.perf_counter()
        if table is None and isinstance(spec.problem, TableSpec):
            table = read_table(Path(spec.problem.dataset).read_bytes(), spec.problem.read or ReadOptions())
        spec = spec.checked(table)
        self.device = _device(spec.device)
        self.problem = problem_class(spec.problem).from_spec(spec.problem, spec.preset, table)
        self.reference_point = spec.reference_point or self.problem.reference_point()
        self.spec = spec.with_defaults(reference_point=self.reference_point)

        training = spec.training
        batch_size = training.batch_size or 1
        self.steps = training.steps or (training.epochs or 1) * math.ceil(self.problem.rows["train"] / batch_size)
        torch.manual_seed(spec.seed)
        self._reference = torch.tensor(self.reference_point, device=self.device)
        self.method = method_class(spec)(self.problem, self.spec, self.steps, self._reference)

        self._validation = self.problem.held_out("validation").to(self.device)
        # Sized so that all the snapshots together cost under a tenth of the training.
        affordable = self.steps * batch_size // (len(self.method.vectors) * _SNAPSHOTS // 3)
        self._sample = self._validation.take(slice(min(max(affordable, 256), 4096)))
        self._step = 0
        self._best_volume = 0.0
        # On a small split a chance gap of 0 would otherwise keep an early, untrained state for good.
        self._near_tie = max(self.problem.rows.get("validation", math.inf) ** -0.5, _NEAR_TIE)
        self._keep()

    def __iter__(self) -> Iterator[Snapshot]:
        # Freeing one large block raises glibc's thresholds, so it keeps a step's memory and does not fault it in anew.
        torch.empty(31 << 20, dtype=torch.uint8)
        batches = self.problem.batches(self.spec.training.batch_size, self.spec.seed, self.device, self._step)
        marks = sorted({round(self.steps * index / _SNAPSHOTS) for index in range(_SNAPSHOTS + 1)})
        for seq, mark in enumerate(marks):
            self.method.network.train()
            while self._step < mark:
                loss = self.method.step(next(batches), self._step)
                self._step += 1
                if self._step % _STEPS_A_NAN_CHECK == 0:
                    self._check_finite(loss)
            self.method.scored_network.eval()
            scores = self._score(self._sample)
            if len(self._sample.inputs) == len(self._validation.inputs):
                self._consider(scores.objectives)
            elif (len(marks) - 1 - seq) % _SNAPSHOTS_A_VALIDATION == 0:
                self._consider(self._score(self._validation).objectives)
            yield self._snapshot(seq, scores)

    def _check_finite(self, values: Tensor) -> None:
        if not values.isfinite().all():
            raise TrainingError(
                f"The loss became NaN or infinite by step {self._step} of {self.steps}. "
                f"Try a `learning_rate` below {self.spec.training.learning_rate:g}."
            )

    def _score(self, batch: Batch) -> Scores:
        scores = score(self.problem, self.method.scored_network, batch, self.method.vectors.detach())
        self._check_finite(scores.objectives)
        return scores

    def _volume(self, objectives: Tensor) -> float:
        volume = hypervolume(objectives, self._reference)
        if not math.isfinite(volume):
            raise TrainingError(
                "The hypervolume is too large to hold. Use larger units, or a nearer `reference_point`."
            )
        return volume

    def _consider(self, objectives: Tensor) -> None:
        """Keeps this state unless an earlier one was clearly better: at a near tie, the later is more settled."""
        volume = self._volume(objectives)
        if self._step > 0 and volume >= (1 - self._near_tie) * self._best_volume:
            self._best_volume = max(volume, self._best_volume)
            self._keep()

    def _keep(self) -> None:
        self._best_step = self._step
        self._best_weights = copy.deepcopy(self.method.scored_network.state_dict())
        self._best_vectors = self.method.vectors.detach().clone()

    def _snapshot(self, seq: int, scores: Scores) -> Snapshot:
        plotted = [
            scores.metrics.get(objective.plotted.key, scores.objectives[:, index])
            for index, objective in enumerate(self.problem.description.objectives)
        ]
        return Snapshot(
            seq=seq,
            step=self._step,
            progress=self._step / self.steps,
            vectors=summary.on_simplex(self.method.vectors),
            objectives=scores.objectives.tolist(),
            plotted=torch.stack(plotted, dim=1).tolist(),
            hypervolume=self._volume(scores.objectives),
            spread=float(spread(scores.objectives.double())),
            rays=self.method.rays(),
        )

    def model(self) -> Model:
        with torch.random.fork_rng([]):  # so that asking mid-run does not change the rest of it
            network = self.method.build_network(self.problem, self.spec)
        network.load_state_dict(self._best_weights)
        family, preferences = Family(self.problem, network), summary.on_simplex(self._best_vectors)
        validation = summary.front(family, preferences, "validation", self.reference_point)
        curve = summary.curve(family, validation.points)
        facts = Summary(
            description=self.problem.description,
            validation=validation,
            test=summary.front(family, preferences, "test", self.reference_point),
            curve=curve,
            notes=self.problem.notes + summary.notes(self.problem.description, curve, self.reference_point),
            rows=self.problem.rows,
            parameters=sum(weight.numel() for weight in network.parameters()),
            steps=self._step,
            best_step=self._best_step,
            seconds=time.perf_counter() - self._started,
            device=torch.cuda.get_device_name(self.device) if self.device.type == "cuda" else "CPU",
        )
        return Model(self.spec, family, facts)


def _device(asked: str) -> torch.device:
    if asked == "cuda" and not torch.cuda.is_available():
        raise InputError("device", "no CUDA GPU is available here: use `auto` or `cpu`")
    return torch.device("cuda" if asked != "cpu" and torch.cuda.is_available() else "cpu")

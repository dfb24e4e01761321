"""What conditioning and adapting add to a step, with no scoring."""

import itertools
import os
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import pandas as pd
import torch

from benchmarks.speed.ratios import Ratio, at_most, in_turn
from gmooar.io.table import Table
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support.faces import write_celeba
from tests.support.tables import table_of

CYCLE = 32
"""Steps in which the vectors move a whole number of times."""
FACES_A_BATCH = 32
PAIRS = {"problem": {"kind": "multi-digits"}}
FACES = {"problem": {"kind": "celeba", "tasks": "15"}}


class Stepper:
    """Runs the steps of the middle of a run, on batches that are in memory."""

    def __init__(self, spec: dict[str, Any], table: Table | None = None, **training: float) -> None:
        self.trainer = trainer = Trainer(
            prepare_run(RunSpec.model_validate(spec | {"training": {"steps": 10**5, **training}}), table)
        )
        self.batch_size = trainer.spec.training.batch_size or 1
        self.batches = list(
            itertools.islice(trainer.problem.iterate_batches(self.batch_size, 0, trainer.device, 0), CYCLE)
        )
        self.first = trainer.run.steps // 4 // CYCLE * CYCLE + 1

    def _waited(self) -> None:
        if self.trainer.device.type == "cuda":
            torch.cuda.synchronize()

    def __call__(self, steps: int = CYCLE) -> None:
        for step, batch in enumerate(self.batches[:steps], self.first):
            self.trainer.method.step(batch, step)
        self._waited()

    def plain(self) -> Callable[..., None]:
        """The same batches and optimisers, on the network with no conditioner and the sum of its losses."""
        method, problem = self.trainer.method, self.trainer.problem
        network = method.network.base_model = method.network.copy_without_hooks()
        with mock.patch.object(method, "build_network", return_value=method.network):
            method.__init__(problem, method.spec, method.steps, method.reference_point)

        def run(steps: int = CYCLE) -> None:
            for step, (inputs, targets) in enumerate(self.batches[:steps], self.first):
                method.descend(problem.losses(network(inputs)[None], targets).sum(), step)
            self._waited()

        return run


def _by_method(spec: dict[str, Any], table: Table | None = None, **training: float) -> list[Stepper]:
    return [Stepper(spec | {"method": {"kind": kind}}, table, **training) for kind in ("gmooar-u", "gmooar-hv")]


def on_pairs(tries: int) -> Iterator[Ratio]:
    frozen, plain = Stepper(PAIRS, vector_learning_rate=0), Stepper(PAIRS).plain()
    uniform, volume, still, bare = in_turn(2 * tries, *_by_method(PAIRS), frozen, plain)
    for kind, seconds in (("gmooar-u", uniform), ("gmooar-hv", volume)):
        yield at_most(1.1, f"A step of `{kind}` on pairs", "its vectors frozen", seconds / CYCLE, still / CYCLE)
    yield at_most(1.25, "A conditioned step on pairs", "the plain LeNet's", still / CYCLE, bare / CYCLE)


def on_fifteen_columns(tries: int) -> Iterator[Ratio]:
    random = np.random.default_rng(0)
    inputs = random.normal(size=(30_000, 12))
    targets = np.tanh(inputs @ random.normal(size=(12, 15))) + 0.3 * random.normal(size=(len(inputs), 15))
    table = table_of(pd.DataFrame(np.hstack([inputs, targets]).round(4)).add_prefix("c"))
    objectives = [{"name": f"y{k}", "type": "regression", "column": f"c{k}"} for k in range(12, 27)]
    steppers = _by_method({"problem": {"kind": "table", "dataset": "made up", "objectives": objectives}}, table)
    uniform, volume = in_turn(2 * tries, *steppers)
    yield at_most(
        1.25, "A step of `gmooar-hv`, a table of 15 objectives", "`gmooar-u`", volume / CYCLE, uniform / CYCLE
    )


def on_faces(tries: int, **training: float) -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder, mock.patch.dict(os.environ, GMOOAR_DATA=folder):
        write_celeba(Path(folder), train=256, validation=8, test=8)
        frozen, plain = Stepper(FACES, vector_learning_rate=0, **training), Stepper(FACES, **training).plain()
    still, bare = in_turn(tries, lambda: frozen(2), lambda: plain(2))
    rates = f" ({2 * frozen.batch_size / still:,.0f} and {2 * frozen.batch_size / bare:,.0f} images a second)"
    yield at_most(1.25, "A conditioned step of EfficientNet-B4", f"the plain network's{rates}", still / 2, bare / 2)


def measure(tries: int) -> Iterator[Ratio]:
    yield from on_pairs(tries)
    yield from on_faces(tries, batch_size=FACES_A_BATCH)
    yield from on_fifteen_columns(tries)

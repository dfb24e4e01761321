"""What the benchmarks share."""

import argparse
import time
from collections.abc import Callable, Iterable, Mapping
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np
import torch

from gmooar.core.model import Model
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

if TYPE_CHECKING:
    from gmooar.io.table import Table


Result = TypeVar("Result")


def measure_cpu(work: Callable[[], Result]) -> tuple[Result, float]:
    """Do some `work`, and return its result with the processor's seconds, which other programs do not add to."""
    started = time.process_time()
    return work(), time.process_time() - started


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--seeds", type=int, default=5)
    return options


def train(spec: dict[str, Any], table: "Table | None" = None) -> tuple[Model, list[Snapshot]]:
    torch.set_num_threads(1)  # the last digits depend on it
    trainer = Trainer(prepare_run(RunSpec.model_validate(spec), table))
    snapshots = list(trainer)
    return build_model(trainer), snapshots


def list_training_rows(model: Any, splits: Mapping[Any, np.ndarray]) -> np.ndarray:
    """Return the rows that a table's model learned from, which a rival gets too."""
    return np.append(splits["train"], splits["validation"]) if model.problem.is_cross_fitted else splits["train"]


def print_head(*cells: str) -> None:
    print()
    print_row(cells)
    print_row("---" for _ in cells)


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)

"""What the benchmarks share."""

import argparse
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

import torch

from gmooar.core.model import Model
from gmooar.schema.results import Snapshot
from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

if TYPE_CHECKING:
    from gmooar.io.table import Table


def parser(description: str | None) -> argparse.ArgumentParser:
    options = argparse.ArgumentParser(description=description)
    options.add_argument("--seeds", type=int, default=5)
    return options


def train(spec: dict[str, Any], table: "Table | None" = None) -> tuple[Model, list[Snapshot]]:
    torch.set_num_threads(1)  # the last digits depend on it
    trainer = Trainer(prepare_run(RunSpec.model_validate(spec), table))
    snapshots = list(trainer)
    return build_model(trainer), snapshots


def print_head(*cells: str) -> None:
    print()
    print_row(cells)
    print_row("---" for _ in cells)


def print_row(cells: Iterable[object]) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)

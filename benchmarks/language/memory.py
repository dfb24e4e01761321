"""The peak memory of a whole run, scoring and saving included, beside plain LoRA's steps on batches of the same size.

Each is a new process.
"""

import argparse
import itertools
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import torch

import gmooar
from benchmarks.common import print_head, print_row
from benchmarks.language import lora, soups, summaries
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

_STEPS = 6


def _peak() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def _ours(problem: dict[str, Any], folder: str) -> float:
    gmooar.fit(problem, steps=_STEPS, progress=False).save(Path(folder, "model"))
    return _peak()


def _rows(problem: dict[str, Any]) -> soups.Rows:
    return Trainer(prepare_run(RunSpec.model_validate({"problem": problem}))).problem._tokens["train"]


def _plain(name: str, pair: str, rows: soups.Rows) -> float:
    rival = soups.RIVAL[pair]
    model = lora.new_lora(name, 0, rival["rank"], rival["alpha"])
    optimiser = torch.optim.AdamW(lora.factors(model).values())
    for loss in itertools.islice(soups.losses(model, pair, rows, (1, 0), 4, 0), _STEPS):
        loss.backward()
        optimiser.step()
        optimiser.zero_grad()
    return _peak()


def _apart(function: Any, *arguments: Any) -> Any:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("file", type=Path, help="JSONL, with the columns technical and plain")
    options.add_argument("pairs", nargs="*", default=list(summaries.OBJECTIVES))
    arguments = options.parse_args()
    print_head("Objectives", "Conditioned, MiB", "Plain LoRA, MiB", "Ratio")
    for pair in arguments.pairs:
        with tempfile.TemporaryDirectory() as folder:
            problem = summaries.problem(arguments.file, Path(folder), pair, 0, held_out_rows=4)
            ours, plain = _apart(_ours, problem, folder), _apart(_plain, problem["model"], pair, _apart(_rows, problem))
        print_row([pair, f"{ours:.0f}", f"{plain:.0f}", f"{ours / plain:.2f}"])


if __name__ == "__main__":
    main()

"""One conditioned run beside five tuned separate runs: the weighted loss on test at each of their weights."""

import argparse
import json
import math
import sys
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch

import gmooar
from benchmarks.common import print_head, print_row
from benchmarks.loss_weights.tasks import TASKS, Task
from benchmarks.loss_weights.training import compute_losses, score, train_conditioned, train_separately
from benchmarks.own_networks import timed

OUR_RUNS = {"codec": (4100, 0.0055), "lasso": (1250, 0.013), "hedging": (1650, 0.016)}
"""The steps and the rate of our run with a range. The steps fit in 60% of their time."""


def run_separately(name: str, task: Task, seed: int, cache: Path | None) -> tuple[list[float], float]:
    file = cache and cache / f"{name}-{seed}-{task.steps}-{task.rate}.json"
    if file and file.exists():
        return json.loads(file.read_text())
    networks, seconds = timed(lambda: [train_separately(task, weight, seed, task.rate) for weight in task.weights])
    losses = [score(task, network, task.test, weight) for network, weight in zip(networks, task.weights, strict=True)]
    if file:
        file.write_text(json.dumps([losses, seconds]))
    return losses, seconds


def score_model(task: Task, model: gmooar.Model) -> list[float]:
    """A weight outside the range that was found gets the nearest end."""
    first, second = task.losses
    with warnings.catch_warnings(action="ignore"):
        return [score(task, model.freeze({first: 1, second: weight}), task.test, weight) for weight in task.weights]


def run_with_range(name: str, task: Task, seed: int) -> dict[str, tuple[list[float], float]]:
    """Their loop, around `condition`. The time includes `to_model`."""
    first, second = task.losses
    validation = tuple(map(torch.cat, zip(*task.validation, strict=True)))

    def train() -> gmooar.Model:
        objectives = {first: 1, second: (task.weights[0], task.weights[-1])}
        net = train_conditioned(task, objectives, seed, *OUR_RUNS[name])
        return net.to_model(torch.no_grad()(lambda module: compute_losses(task, module, validation)))

    model, seconds = timed(train)
    refine = partial(
        model.refine, steps=task.steps // 4, train=task.train, losses=partial(compute_losses, task), progress=False
    )
    with warnings.catch_warnings(action="ignore"):
        refined, more = timed(lambda: [refine({first: 1, second: weight}) for weight in task.weights])
    losses = [score(task, network, task.test, weight) for network, weight in zip(refined, task.weights, strict=True)]
    return {"with a range": (score_model(task, model), seconds), "then `refine`": (losses, more / len(refined))}


def run_with_defaults(task: Task, seed: int) -> tuple[list[float], float]:
    problem = gmooar.Problem(task.make, task.losses, task.train, task.validation)
    model, seconds = timed(partial(gmooar.fit, problem, seed=seed, progress=False))
    ends = [list(model.evaluate(position).weights.values())[1] for position in ([1, 0], [0, 1])]
    print(f"{model.summary.steps} steps found the range {ends[0]:.2g} to {ends[1]:.2g}", file=sys.stderr, flush=True)
    return score_model(task, model), seconds


def main(tasks: list[str], seeds: list[int], cache: Path | None = None) -> None:
    torch.set_num_threads(1)
    rows = []
    for name in tasks:
        task, runs = TASKS[name](), []
        with warnings.catch_warnings(action="ignore"):  # a run for the late imports alone
            gmooar.fit(gmooar.Problem(task.make, task.losses, task.train, task.validation), steps=2)
        for seed in seeds:
            theirs = {"five runs": run_separately(name, task, seed, cache)}
            runs.append(theirs | run_with_range(name, task, seed) | {"`fit`, no range": run_with_defaults(task, seed)})
            print(name, seed, runs[-1], file=sys.stderr, flush=True)
        means = {
            row: [np.mean(part, axis=0) for part in zip(*(run[row] for run in runs), strict=True)] for row in runs[0]
        }
        their_losses, their_seconds = means.pop("five runs")
        rows.append([name, "five runs", *(f"{loss:.3g}" for loss in their_losses), "", f"{their_seconds:.0f} s"])
        for row, (losses, seconds) in means.items():
            ratios = losses / their_losses
            cells = [f"{ratio:.3f}" for ratio in (*ratios, math.fsum(ratios) / len(ratios))]
            rows.append([name, row, *cells, f"{seconds / their_seconds:.0%}"])
    print_head("Task", "Trained as", "Lowest weight", "Second", "Third", "Fourth", "Highest", "Mean", "CPU time")
    for cells in rows:
        print_row(cells)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--tasks", nargs="+", choices=TASKS, default=list(TASKS))
    options.add_argument("--seeds", nargs="+", type=int, default=[0, 1, 2])
    options.add_argument("--cache", type=Path, help="A folder that keeps the separate runs' results.")
    main(**vars(options.parse_args()))

"""Our default recipe beside COSMOS as published, on Multi-MNIST. At 50 epochs, COSMOS takes about 20 minutes."""

import argparse
import statistics
import time

import torch

from benchmarks.common import print_head, print_row, train
from gmooar.spec.results import Summary
from gmooar.spec.run import RunSpec
from gmooar.training import Trainer

PROBLEM = {"kind": "multi-mnist"}
LEVEL = 0.02


def published_cosmos(epochs: int) -> tuple[Summary, float, float]:
    """Its summary, and the epoch and the time at which its validation hypervolume came within 0.02 of its last.

    That time includes the final scoring, as every other time here does.
    """
    torch.set_num_threads(1)
    started = time.perf_counter()
    trainer = Trainer(RunSpec(problem=PROBLEM, method={"kind": "cosmos"}, preset="paper", training={"epochs": epochs}))
    history = [(trainer.position.best_volume, s.progress * epochs, time.perf_counter() - started) for s in trainer]
    summary = trainer.model().summary
    _, epoch, seconds = next(entry for entry in history if entry[0] >= history[-1][0] - LEVEL)
    return summary, epoch, seconds + summary.seconds - history[-1][2]


def main(epochs: int, seeds: int) -> None:
    cosmos, level_epoch, level_seconds = published_cosmos(epochs)
    print_head("Multi-MNIST", "Test hypervolume", "Seconds", "Faster than it levels off", "Faster than it ends")
    print_row(
        [f"`cosmos`, `paper`, {epochs} epochs", f"{cosmos.test.hypervolume:.3f}", f"{cosmos.seconds:.0f}", "", ""]
    )
    print_row([f"the same, up to epoch {level_epoch:.0f}", "", f"{level_seconds:.0f}", "", ""])
    for method, length, tries in (("gmooar-u", 1, seeds), ("cosmos", 1, seeds), ("gmooar-u", 3, 1), ("cosmos", 3, 1)):
        spec = {"problem": PROBLEM, "method": {"kind": method}, "training": {"epochs": length}}
        runs = [train(spec | {"seed": seed})[0].summary for seed in range(tries)]
        volume, seconds = map(
            statistics.median, zip(*((run.test.hypervolume, run.seconds) for run in runs), strict=True)
        )
        ratios = [f"{whole / seconds:.1f}x" for whole in (level_seconds, cosmos.seconds)]
        print_row(
            [f"`{method}`, `default`, epochs: {length}, seeds: {tries}", f"{volume:.3f}", f"{seconds:.0f}", *ratios]
        )


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--epochs", type=int, default=50)
    options.add_argument("--seeds", type=int, default=3)
    main(**vars(options.parse_args()))

"""Our default recipe beside COSMOS as published, on Multi-MNIST. Every time includes the final scoring."""

import statistics
import time
from collections.abc import Iterator

from benchmarks.common import train
from benchmarks.speed.ratios import Ratio, duration
from gmooar.schema.results import Summary
from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

PROBLEM = {"kind": "multi-mnist"}
LEVEL = 0.02


def published_cosmos() -> tuple[Summary, float, float]:
    """Its summary, and the epoch and the time at which its validation hypervolume came within 0.02 of its last."""
    started = time.perf_counter()
    trainer = Trainer(prepare_run(RunSpec(problem=PROBLEM, method={"kind": "cosmos"}, preset="paper")))
    history = [(trainer.position.best_volume, s.progress * 50, time.perf_counter() - started) for s in trainer]
    summary = build_model(trainer).summary
    _, epoch, seconds = next(entry for entry in history if entry[0] >= history[-1][0] - LEVEL)
    return summary, epoch, seconds + summary.seconds - history[-1][2]


def measure(tries: int) -> Iterator[Ratio]:
    cosmos, level_epoch, level_seconds = published_cosmos()
    goal = cosmos.test.hypervolume
    whole = f"`cosmos`, `paper`, 50 epochs, one try: {goal:.3f} in {duration(cosmos.seconds)}"
    for method in ("gmooar-u", "cosmos"):
        spec = {"problem": PROBLEM, "method": {"kind": method}, "training": {"epochs": 1}}
        runs = [train(spec | {"seed": seed})[0].summary for seed in range(tries)]
        volume = statistics.median(run.test.hypervolume for run in runs)
        seconds = statistics.median(run.seconds for run in runs)
        work = f"Multi-MNIST, `{method}`, `default`, 1 epoch: hypervolume {volume:.3f} in {duration(seconds)}"
        for beside, slow in (
            (whole, cosmos.seconds),
            (f"the same until it levels off, at epoch {level_epoch:.0f}: {duration(level_seconds)}", level_seconds),
        ):
            verdict = ("10", volume >= goal and slow >= 10 * seconds) if method == "gmooar-u" else ()
            yield Ratio(work, beside, f"{slow / seconds:.1f} times faster", *verdict)
            work = "the same"

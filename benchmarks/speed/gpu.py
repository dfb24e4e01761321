"""The cost of each method's step on pairs of images, and what a GPU's options and a second GPU gain."""

from collections.abc import Iterator
from functools import partial

import torch

from benchmarks.speed import processes, steps
from benchmarks.speed.ratios import Ratio, duration, in_turn
from benchmarks.speed.steps import CYCLE, PAIRS, Stepper
from gmooar.registry import METHODS


def _beside_first(steppers: dict[str, Stepper], tries: int) -> Iterator[Ratio]:
    in_turn(2, *(partial(stepper, 4) for stepper in steppers.values()))  # compiling, and choosing kernels
    times = in_turn(tries, *steppers.values())
    for name, seconds in zip(steppers, times, strict=True):
        yield Ratio(name, next(iter(steppers)), f"{seconds / times[0]:.2f} times ({duration(seconds / CYCLE)})")


def measure(tries: int) -> Iterator[Ratio]:
    yield from steps.on_pairs(tries)
    paper = PAIRS | {"preset": "paper"}
    kinds = dict.fromkeys(["cosmos", *METHODS])
    yield from _beside_first({f"`{k}`, `paper`": Stepper(paper | {"method": {"kind": k}}) for k in kinds}, tries)
    yield from _beside_first({"A step on pairs": Stepper(PAIRS), "compiled": Stepper(PAIRS, compile=True)}, tries)
    for mixed in (False, True):
        for ratio in steps.on_faces(tries, batch_size=steps.FACES_A_BATCH, mixed_precision=mixed):
            yield ratio._replace(work=f"{ratio.work}{', in mixed precision' * mixed}")
    if torch.cuda.device_count() > 1:
        yield from processes.measure(tries, batch_size=4_096, device="cuda")

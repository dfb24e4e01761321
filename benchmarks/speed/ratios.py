"""A row of the table, and timing two things in turn."""

import statistics
import time
from collections.abc import Callable
from typing import NamedTuple, TypeVar

Result = TypeVar("Result")


class Ratio(NamedTuple):
    work: str
    beside: str
    measured: str
    target: str = ""
    met: bool | None = None


def at_most(limit: float, work: str, beside: str, ours: float, theirs: float) -> Ratio:
    measured = f"{ours / theirs:.2f} times ({duration(ours)}, {duration(theirs)})"
    return Ratio(work, beside, measured, f"at most {limit:g}", ours <= limit * theirs)


def duration(seconds: float) -> str:
    return (
        f"{1000 * seconds:.3g} ms" if seconds < 0.999 else f"{seconds:.3g} s" if seconds < 999 else f"{seconds:.0f} s"
    )


def timed(work: Callable[[], Result]) -> tuple[Result, float]:
    started = time.perf_counter()
    return work(), time.perf_counter() - started


def in_turn(tries: int, *works: Callable[[], object]) -> list[float]:
    """Each one's median seconds. They take turns, so that a busy moment falls on all alike."""
    rounds = [[timed(work)[1] for work in works] for _ in range(tries)]
    return [statistics.median(seconds) for seconds in zip(*rounds, strict=True)]

"""How a default run's time grows at ten times the solutions and the objectives. benchmarks.scaling has the rows."""

from collections.abc import Iterator
from functools import partial

from benchmarks.common import train
from benchmarks.speed.ratios import Ratio, duration, in_turn

ADULT = {"problem": {"kind": "adult"}}
PAIRS = {
    ("Adult, 100 solutions", "10 solutions"): [ADULT | {"solutions": count} for count in (100, 10)],
    ("DTLZ2, 40 objectives", "4 objectives"): [{"problem": {"kind": "dtlz2", "objectives": m}} for m in (40, 4)],
}


def measure(tries: int) -> Iterator[Ratio]:
    for names, specs in PAIRS.items():
        large, small = in_turn(min(tries, 3), *(partial(train, spec) for spec in specs))
        yield Ratio(*names, f"{large / small:.1f} times ({duration(large)}, {duration(small)})")

"""How a run's time and peak memory grow with its images, from reading the zip file to saving the model.

Each size runs in a new process with an empty cache.
"""

import argparse
import multiprocessing
import resource
import tempfile
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import NamedTuple

from benchmarks.common import print_head, print_row
from benchmarks.fashion import LABEL, SHIRTS, fashion_zip


class Cost(NamedTuple):
    seconds: float
    peak_bytes: int
    embedding_bytes: int


def _run(folder: Path, steps: int | None) -> Cost:
    import timm  # noqa: F401 (or the smaller run's time would be mostly imports)
    import torch

    import gmooar

    torch.set_num_threads(1)
    started = time.process_time()
    problem = gmooar.TableProblem(folder / "images.zip", [LABEL, SHIRTS])
    (model := gmooar.fit(problem, steps=steps, progress=False)).save(folder / "model")
    embeddings = 4 * sum(model.summary.rows.values()) * model.summary.encoders["image"].width
    return Cost(time.process_time() - started, 1024 * resource.getrusage(resource.RUSAGE_SELF).ru_maxrss, embeddings)


def cost(images: int, steps: int | None) -> Cost:
    with tempfile.TemporaryDirectory() as folder, ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        Path(folder, "images.zip").write_bytes(fashion_zip(images))
        return pool.submit(_run, Path(folder), steps).result()


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--images", type=int, nargs=2, default=[2_000, 20_000])
    options.add_argument("--steps", type=int)
    arguments = options.parse_args()
    (few, many), (small, large) = arguments.images, (cost(count, arguments.steps) for count in arguments.images)
    print_head("Images", "CPU seconds", "Peak memory, MB", "Embeddings, MB")
    for count, (seconds, *sizes) in ((few, small), (many, large)):
        print_row([count, f"{seconds:.0f}", *(f"{size / 1e6:.0f}" for size in sizes)])
    more = (f"{(after - before) / 1e6:+.0f}" for before, after in zip(small[1:], large[1:], strict=True))
    print_row([f"x {many / few:g}", f"x {large.seconds / small.seconds:.1f}", *more])


if __name__ == "__main__":
    main()

"""One conditioned autoencoder on MNIST beside five trained separately, with fixed weights, for 8 epochs each."""

import argparse
import functools
import gzip
import statistics
import time
from collections.abc import Callable

import moocore
import numpy as np
import torch

import gmooar
from benchmarks.common import print_head, print_row
from examples.autoencoder import OBJECTIVES, Autoencoder
from gmooar.paper.datasets.image_specs import MultiMnistSpec
from gmooar.runtime.downloads import fetch_file

REFERENCE = [210, 110]
BETAS = (0.05, 0.3, 1, 3, 10)
"""The weight of code length. They span the front within the reference point."""
BATCH, THEIR_EPOCHS = 128, 8
make = functools.partial(Autoencoder, 784)


class Shuffled:
    """A loader that costs next to nothing, so that both sides' times are their own."""

    def __init__(self, images: torch.Tensor) -> None:
        self.images = images

    def __iter__(self) -> object:
        return (self.images[rows] for rows in torch.randperm(len(self.images)).split(BATCH))


def mnist(part: str) -> torch.Tensor:
    path = fetch_file(next(remote for remote in MultiMnistSpec.remotes if f"{part}-images" in remote.path))
    return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=16)).view(-1, 784) / 255


@torch.no_grad()
def losses(network: Callable[[torch.Tensor], object], images: torch.Tensor) -> list[float]:
    torch.manual_seed(0)
    coded = network(images)
    return [float(loss(coded, images)) for loss in OBJECTIVES.values()]


def separate(train: Shuffled, beta: float, seed: int, scheduled: bool) -> Autoencoder:
    torch.manual_seed(seed)
    network, steps = make(), THEIR_EPOCHS * -(-len(train.images) // BATCH)
    optimiser = torch.optim.Adam(network.parameters(), 1e-3, fused=True)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 3e-3, steps, pct_start=0.1) if scheduled else None
    for images in (batch for _ in range(THEIR_EPOCHS) for batch in train):
        coded = network(images)
        optimiser.zero_grad()
        (OBJECTIVES["reconstruction"](coded, images) + beta * OBJECTIVES["code length"](coded, images)).backward()
        optimiser.step()
        schedule and schedule.step()
    return network


def main(seeds: int, epochs: int | None) -> None:
    torch.set_num_threads(1)
    images, test = mnist("train"), mnist("t10k")
    train, validation = Shuffled(images[:57_000]), images[57_000:].split(250)
    separate(Shuffled(images[:BATCH]), 1, 0, True)  # torch's late imports
    results: dict[str, list[tuple[float, float]]] = {}

    def record(name: str, points: list[list[float]], seconds: float) -> None:
        results.setdefault(name, []).append((moocore.hypervolume(points, ref=REFERENCE), seconds))

    for seed in range(seeds):
        for name, scheduled in (("five networks, Adam at 0.001", False), ("five networks, one cycle to 0.003", True)):
            started = time.process_time()
            networks = [separate(train, beta, seed, scheduled) for beta in BETAS]
            seconds = time.process_time() - started
            record(name, [losses(network, test) for network in networks], seconds)
        started = time.process_time()
        problem = gmooar.Problem(make, OBJECTIVES, train, validation)
        model = gmooar.fit(problem, "gmooar-hv", epochs=epochs, seed=seed, reference_point=REFERENCE)
        seconds = time.process_time() - started
        chosen = [min(model.summary.curve, key=lambda p, b=b: p.objectives[0] + b * p.objectives[1]) for b in BETAS]
        for name, points in (("15 solutions", model.front().points), ("at their five weights", chosen)):
            record(f"ours, {name}", [losses(model.freeze(point.preference), test) for point in points], seconds)
    print_head("MNIST, test", f"Hypervolume at {REFERENCE}", "Share of the first", "CPU seconds", "Share of the first")
    medians = {name: [statistics.median(part) for part in zip(*own, strict=True)] for name, own in results.items()}
    first_volume, first_seconds = next(iter(medians.values()))
    for name, (volume, seconds) in medians.items():
        print_row(
            [name, f"{volume:,.0f}", f"{volume / first_volume:.1%}", f"{seconds:.0f}", f"{seconds / first_seconds:.0%}"]
        )


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--epochs", type=int, help="Ours. By default, those of `fit`.")
    main(**vars(options.parse_args()))

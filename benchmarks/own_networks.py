"""Fashion-MNIST with two heads on a code of 8 numbers: one `fit` beside five separate runs, in their time or half."""

import argparse
import gzip
import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial
from typing import NamedTuple

import moocore
import numpy as np
import torch
from torch import Tensor, nn
from torch.nn.functional import avg_pool2d, cross_entropy, mse_loss

import gmooar
from benchmarks.common import print_head, print_row
from gmooar.paper.datasets.image_specs import MultiFashionSpec
from gmooar.pareto.uniformity import compute_spread
from gmooar.runtime.downloads import fetch_file

REFERENCE = [1, 0.04]
WEIGHTS = [(1, 0), (0.75, 5), (0.5, 10), (0.25, 15), (0, 20)]
"""Even steps, with the squared error brought to the cross-entropy's scale."""
BATCH = 128
OBJECTIVES = {
    "class": lambda out, batch: cross_entropy(out[0], batch[1]),
    "pixels": lambda out, batch: mse_loss(out[1], batch[0].flatten(1)),
}


class TwoHeads(nn.Module):
    def __init__(self, trunk: nn.Module, width: int) -> None:
        super().__init__()
        self.trunk, self.code, self.label = trunk, nn.Linear(width, 8), nn.Linear(8, 10)
        self.pixels = nn.Sequential(nn.Linear(8, 64), nn.ReLU(), nn.Linear(64, 196))

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        code = self.code(self.trunk(images))
        return self.label(code), self.pixels(code)


class Recurrent(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.lstm = nn.LSTM(14, 48, batch_first=True)

    def forward(self, images: Tensor) -> Tensor:
        return self.lstm(images[:, 0])[0][:, -1]


class Attending(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.strips, self.places = nn.Linear(28, 32), nn.Parameter(0.02 * torch.randn(7, 32))
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(32, 2, 64, 0, batch_first=True), 2)

    def forward(self, images: Tensor) -> Tensor:
        return self.encoder(self.strips(images.view(-1, 7, 28)) + self.places).mean(dim=1)


def convolutional() -> TwoHeads:
    return TwoHeads(
        nn.Sequential(nn.Conv2d(1, 16, 3, 2, 1), nn.ReLU(), nn.Conv2d(16, 32, 3, 2, 1), nn.ReLU(), nn.Flatten()), 512
    )


NETWORKS = {
    "CNN": convolutional,
    "LSTM": lambda: TwoHeads(Recurrent(), 48),
    "transformer": lambda: TwoHeads(Attending(), 32),
}


class Rows:
    """A loader that costs next to nothing, so that both sides' times are their own."""

    def __init__(self, images: Tensor, labels: Tensor) -> None:
        self.images, self.labels = images, labels

    def __len__(self) -> int:
        return -(-len(self.labels) // BATCH)

    def __iter__(self) -> Iterator[tuple[Tensor, Tensor]]:
        return ((self.images[rows], self.labels[rows]) for rows in torch.randperm(len(self.labels)).split(BATCH))


class Data(NamedTuple):
    train: Rows
    validation: list[tuple[Tensor, Tensor]]
    test: tuple[Tensor, Tensor]


def read_fashion(name: str, offset: int) -> Tensor:
    path = fetch_file(next(remote for remote in MultiFashionSpec.remotes if name in remote.path))
    return torch.tensor(np.frombuffer(gzip.decompress(path.read_bytes()), np.uint8, offset=offset))


def fashion(rows: int) -> Data:
    """At 14 x 14 pixels."""
    (images, labels), test = (
        (
            avg_pool2d(read_fashion(f"{part}-images", 16).view(-1, 1, 28, 28) / 255, 2),
            read_fashion(f"{part}-labels", 8).long(),
        )
        for part in ("train", "t10k")
    )
    validation = list(zip(images[-2000:].split(250), labels[-2000:].split(250), strict=True))
    return Data(Rows(images[:rows], labels[:rows]), validation, test)


@torch.no_grad()
def losses(network: nn.Module, batch: tuple[Tensor, Tensor]) -> list[float]:
    output = network.eval()(batch[0])
    return [float(loss(output, batch)) for loss in OBJECTIVES.values()]


def separate(name: str, train: Rows, weights: tuple[float, float], epochs: int, rate: float, seed: int) -> nn.Module:
    torch.manual_seed(seed)
    network = NETWORKS[name]()
    optimiser = torch.optim.Adam(network.parameters(), betas=(0.9, 0.99), fused=True)
    steps = epochs * len(train)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, rate, steps, pct_start=0.1, cycle_momentum=False)
    for batch in (batch for _ in range(epochs) for batch in train):
        output = network(batch[0])
        optimiser.zero_grad()
        sum(w * loss(output, batch) for w, loss in zip(weights, OBJECTIVES.values(), strict=True) if w).backward()
        optimiser.step()
        schedule.step()
    return network


def timed(work: Callable[[], object]) -> tuple[object, float]:
    started = time.process_time()
    return work(), time.process_time() - started


class Plan(NamedTuple):
    epochs: int
    rates: list[float]
    our_epochs: list[int]
    conditionings: list[str]


def one_seed(name: str, data: Data, seed: int, plan: Plan) -> dict[str, tuple]:
    """By row of the table, the test losses and the seconds."""
    results = {}
    for rate in plan.rates:
        networks, seconds = timed(
            lambda rate=rate: [separate(name, data.train, w, plan.epochs, rate, seed) for w in WEIGHTS]
        )
        results[f"five runs at {rate}"] = [losses(network, data.test) for network in networks], seconds
    problem = gmooar.Problem(NETWORKS[name], OBJECTIVES, data.train, data.validation)
    for conditioning, longer in itertools.product(plan.conditionings, plan.our_epochs):
        row = f"{conditioning}, {longer} epochs"
        model, seconds = timed(partial(gmooar.fit, problem, conditioning=conditioning, epochs=longer, seed=seed))
        results[row] = [losses(model.freeze(p.preference), data.test) for p in model.front().points], seconds
        if conditioning == "low-rank":
            chosen = [min(model.summary.curve, key=lambda p, w=w: np.dot(w, p.objectives)) for w in WEIGHTS]
            points = [losses(model.freeze(point.preference), data.test) for point in chosen]
            results[f"{row}, at their weights"] = points, seconds
    return results


def measure_spread(points: list[list[float]]) -> float:
    """How uneven the gaps between neighbouring solutions are, with each loss divided by its extent. 0 is even."""
    values = torch.tensor(points)
    return float(compute_spread(values / (values.amax(dim=0) - values.amin(dim=0))))


def compare_vectors(networks: list[str], seeds: int, rows: int, epochs: int) -> None:
    torch.set_num_threads(1)
    data = fashion(rows)
    print_head("Network", "Vectors", "Spread", f"Hypervolume at {REFERENCE}")
    for name, (vectors, rate) in itertools.product(networks, {"adapted": None, "frozen, even": 0}.items()):
        problem, figures = gmooar.Problem(NETWORKS[name], OBJECTIVES, data.train, data.validation), []
        for seed in range(seeds):
            model = gmooar.fit(problem, epochs=epochs, seed=seed, vector_learning_rate=rate)
            points = [losses(model.freeze(point.preference), data.test) for point in model.front().points]
            figures.append([measure_spread(points), moocore.hypervolume(points, ref=REFERENCE)])
        print_row([name, vectors, *(f"{mean:.3g}" for mean in np.mean(figures, axis=0))])


def main(networks: list[str], seeds: int, rows: int, **plan: object) -> None:
    torch.set_num_threads(1)
    data = fashion(rows)
    gmooar.fit(gmooar.Problem(convolutional, OBJECTIVES, data.train, data.validation[:1]), steps=2)  # late imports
    print_head("Network", "Trained as", "Cross-entropy", "Squared error", f"Hypervolume at {REFERENCE}", "CPU time")
    for name in networks:
        runs = [one_seed(name, data, seed, Plan(**plan)) for seed in range(seeds)]
        first = None
        for row in runs[0]:
            each = [
                [*np.min(r[row][0], axis=0), moocore.hypervolume(r[row][0], ref=REFERENCE), r[row][1]] for r in runs
            ]
            means = [statistics.mean(column) for column in zip(*each, strict=True)]
            cells = (
                [f"{mean:.3g}" for mean in means] if first is None else [f"{s:.1%}" for s in np.divide(means, first)]
            )
            print_row([name, row, *cells])
            first = first or means


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("--networks", nargs="+", choices=NETWORKS, default=list(NETWORKS))
    options.add_argument("--seeds", type=int, default=3)
    options.add_argument("--rows", type=int, default=12_800)
    options.add_argument("--epochs", type=int, default=10, help="Of each separate run.")
    options.add_argument("--our-epochs", nargs="+", type=int, default=[21, 11], help="To fit their time, and half.")
    options.add_argument("--rates", nargs="+", type=float, default=[0.02], help="The separate runs' peak.")
    options.add_argument("--conditionings", nargs="+", default=["low-rank"])
    options.add_argument("--vectors", action="store_true", help="Compare adapted vectors with frozen ones instead.")
    arguments = vars(options.parse_args())
    if arguments.pop("vectors"):
        compare_vectors(arguments["networks"], arguments["seeds"], arguments["rows"], arguments["our_epochs"][-1])
    else:
        main(**arguments)

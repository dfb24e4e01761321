"""A step of a caller's own network under `condition` and under `fit`, beside the plain network's, in CPU time."""

import itertools
import statistics
import time
from collections.abc import Callable, Iterator
from functools import partial

import torch
import torchvision
from torch import Tensor, nn
from torch.nn.functional import cross_entropy

import gmooar
from benchmarks import own_networks
from benchmarks.speed.ratios import Ratio, at_most
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import OwnSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

TWO_LABELS = {
    "first": lambda out, batch: cross_entropy(out[:, :10], batch[1]),
    "second": lambda out, batch: cross_entropy(out[:, 10:], 9 - batch[1]),
}
Batch = tuple[Tensor, Tensor]


def build_loop(network: nn.Module, losses: dict[str, Callable], batch: Batch, conditioned: bool) -> Callable[[], None]:
    if conditioned:
        network = gmooar.condition(network, list(losses))
    optimizer = torch.optim.AdamW(network.parameters(), 1e-4, fused=True)

    def step() -> None:
        if conditioned:
            network.sample_preference()
        output = network(batch[0])
        values = {name: loss(output, batch) for name, loss in losses.items()}
        total = network.scalarize(values) if conditioned else sum(values.values())
        optimizer.zero_grad()
        total.backward()
        optimizer.step()

    return step


def build_fit(make: Callable[[], nn.Module], losses: dict[str, Callable], batch: Batch) -> Callable[[], object]:
    problem = gmooar.Problem(make, losses, [batch], [tuple(part[:2] for part in batch)])
    spec = RunSpec(problem=OwnSpec(outline=problem.signature), training={"steps": 10**4})
    method, steps = Trainer(prepare_run(spec, problem=problem)).method, itertools.count()
    method.network.train()
    return lambda: method.step(batch, next(steps))


def time_steps(step: Callable[[], object], count: int) -> float:
    started = time.process_time()
    for _ in range(count):
        step()
    return (time.process_time() - started) / count


def compare(
    name: str, make: Callable[[], nn.Module], losses: dict, batch: Batch, limit: float, count: int, tries: int
) -> Iterator[Ratio]:
    loops = [build_loop(make(), losses, batch, conditioned) for conditioned in (False, True)]
    loops.append(build_fit(make, losses, batch))
    _, *rounds = ([time_steps(loop, count) for loop in loops] for _ in range(tries + 1))
    plain, own_loop, fit = map(statistics.median, zip(*rounds, strict=True))
    yield at_most(limit, f"A step of `condition`, {name}", "the plain network's", own_loop, plain)
    yield at_most(limit, f"A step of `fit`, {name}", "the plain network's", fit, plain)


def measure(tries: int) -> Iterator[Ratio]:
    small = torch.rand(own_networks.BATCH, 1, 14, 14), torch.arange(own_networks.BATCH) % 10
    for name, make in own_networks.NETWORKS.items():
        yield from compare(f"two-head {name}", make, own_networks.OBJECTIVES, small, 1.4, 64, tries)
    large = torch.rand(32, 3, 64, 64), torch.arange(32) % 10
    resnet = partial(torchvision.models.resnet18, num_classes=20)
    yield from compare("ResNet-18 on 32 images of 64 x 64", resnet, TWO_LABELS, large, 1.25, 1, tries)

"""A CNN in two processes beside one, each of one thread; what a step sends; and what that means for many GPUs."""

import json
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import distributed, nn
from torch.nn import functional
from torch.utils.data import DataLoader, TensorDataset

import gmooar
from benchmarks.speed.ratios import Ratio, duration, in_turn
from gmooar.runtime.launching import init_on_loopback

STEPS, BATCH = 60, 128
TARGET = 1.6
LINKS = {8: ("one machine", 100e9, 5e-6), 64: ("8 machines", 12.5e9, 5e-6)}
"""Assumed, not measured: bytes a second through the ring's slowest link, and seconds a hop."""
LARGE_WEIGHTS, LARGE_STEP_SECONDS = 25e6, 0.1


def cnn() -> nn.Module:
    widths = [(3, 32), (32, 64), (64, 128)]
    stages = [(nn.Conv2d(ins, outs, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2)) for ins, outs in widths]
    return nn.Sequential(*(layer for stage in stages for layer in stage), nn.Flatten(), nn.Linear(128 * 4 * 4, 6))


def problem(batch_size: int) -> gmooar.Problem:
    """Which colour is the strongest in an image's top half, and which in its bottom half."""

    def loader(rows: int, **options: Any) -> DataLoader:
        images = torch.randn(rows, 3, 32, 32, generator=torch.Generator().manual_seed(rows))
        labels = (half.sum(dim=(2, 3)).argmax(dim=1) for half in images.chunk(2, dim=2))
        return DataLoader(TensorDataset(images, *labels), batch_size, **options)

    losses = {
        "top": lambda out, batch: functional.cross_entropy(out[:, :3], batch[1]),
        "bottom": lambda out, batch: functional.cross_entropy(out[:, 3:], batch[2]),
    }
    return gmooar.Problem(cnn, losses, loader(20 * batch_size, shuffle=True), loader(batch_size))


def _member(rank: int, folder: str, steps: int, batch_size: int, device: Any, tries: int) -> None:
    torch.set_num_threads(1)
    if device == "cuda":
        torch.cuda.set_device(rank)
    processes, made, sent = init_on_loopback(Path(folder, "meeting"), rank, 2, device), problem(batch_size), []

    def fit(count: int, steps: int = steps) -> None:
        if processes.is_main or count > 1:
            gmooar.fit(made, steps=steps, processes=count, device=device, progress=False)
        processes.reduce_any(False)

    def counted(exchange: Any) -> Any:
        return lambda tensor, *more, **named: (sent.append(tensor.nbytes), exchange(tensor, *more, **named))[1]

    fit(2, steps=2)
    alone, shared = in_turn(tries, lambda: fit(1), lambda: fit(2))
    with mock.patch.multiple(distributed, **{n: counted(getattr(distributed, n)) for n in ("all_reduce", "broadcast")}):
        fit(2)
    if processes.is_main:
        Path(folder, "found").write_text(json.dumps([alone, shared, sum(sent) / steps, len(sent) / steps]))
    distributed.destroy_process_group()


def ring_seconds(gpus: int, size: float, exchanges: float) -> float:
    """In a ring, each sends 2 (n - 1) / n times what is added up, in 2 (n - 1) hops."""
    _, speed, latency = LINKS[gpus]
    return 2 * (gpus - 1) * (size / gpus / speed + exchanges * latency)


def measure(tries: int, steps: int = STEPS, batch_size: int = BATCH, device: str = "cpu") -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_member, (folder, steps, batch_size, device, min(tries, 3)), nprocs=2)
        alone, shared, size, exchanges = json.loads(Path(folder, "found").read_text())
    measured = f"{alone / shared:.2f} times faster ({duration(shared)}, {duration(alone)})"
    verdict = (f"{TARGET}", alone >= TARGET * shared) if device == "cpu" else ()
    yield Ratio("A CNN's whole `fit` in two processes", "one", measured, *verdict)
    weights = sum(weight.numel() for weight in cnn().parameters())
    plain = f"the plain network's {4 * weights / 1e3:,.0f} kB of weights"
    yield Ratio("what each sends, a step", plain, f"{size / 1e3:,.0f} kB, in {exchanges:.1f} exchanges")
    for gpus, (where, speed, _) in LINKS.items():
        small, large = (ring_seconds(gpus, own, exchanges) for own in (size, size * LARGE_WEIGHTS / weights))
        gain = gpus * LARGE_STEP_SECONDS / (LARGE_STEP_SECONDS + large)
        yield Ratio(
            f"**Estimate:** {gpus} GPUs in {where}, at {speed / 1e9:g} GB/s",
            f"one GPU that takes {duration(LARGE_STEP_SECONDS)} for its share",
            f"{duration(small)} a step; with {LARGE_WEIGHTS / 1e6:g} million weights {duration(large)}, "
            f"so {gain:.1f} times the rows a second",
        )

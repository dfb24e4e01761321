"""A CNN in two processes beside one, each of one thread, and what a step sends."""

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
from benchmarks.speed.ratios import Ratio, duration, timed
from gmooar.runtime.launching import init_on_loopback

STEPS, BATCH = 60, 128
TARGET = 1.6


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


def _member(rank: int, folder: str, steps: int, batch_size: int, device: Any) -> None:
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
    _, alone = timed(lambda: fit(1))
    with mock.patch.multiple(distributed, **{n: counted(getattr(distributed, n)) for n in ("all_reduce", "broadcast")}):
        _, shared = timed(lambda: fit(2))
    if processes.is_main:
        Path(folder, "found").write_text(json.dumps([alone, shared, sum(sent) / steps, len(sent) / steps]))
    distributed.destroy_process_group()


def measure(tries: int, steps: int = STEPS, batch_size: int = BATCH, device: str = "cpu") -> Iterator[Ratio]:
    """Time each side once, whatever `tries` is, since a whole `fit` is long."""
    with tempfile.TemporaryDirectory() as folder:
        torch.multiprocessing.spawn(_member, (folder, steps, batch_size, device), nprocs=2)
        alone, shared, size, exchanges = json.loads(Path(folder, "found").read_text())
    measured = f"{alone / shared:.2f} times faster ({duration(shared)}, {duration(alone)})"
    verdict = (f"at least {TARGET}", alone >= TARGET * shared) if device == "cpu" else ()
    yield Ratio("A CNN's whole `fit` in two processes", "one", measured, *verdict)
    weights = sum(weight.numel() for weight in cnn().parameters())
    plain = f"the plain network's {4 * weights / 1e3:,.0f} kB of weights"
    yield Ratio("what each sends, a step", plain, f"{size / 1e3:,.0f} kB, in {exchanges:.1f} exchanges")

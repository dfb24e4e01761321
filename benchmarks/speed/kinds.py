"""GMOOAR's step on every kind of problem, beside AdamW's on the plain network and the same batches."""

import itertools
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from benchmarks.speed.ratios import Ratio, duration, in_turn
from gmooar.core.weights import copy_modules
from gmooar.network.one_solution import OneSolution
from gmooar.training.acceleration import accelerate
from gmooar.training.trainer import Trainer
from tests.support import kinds, packages

STEPS = 32
SIZE = {"width": 384, "layers": 6}
"""Of the pretrained models, whose weights are random."""
IN_MIXED_PRECISION = ["pairs of images", "own network", "fine-tuned encoder"]

Plain = tuple[nn.Module, Callable[[Any], Tensor]]
"""What learns, and its loss on a batch."""


def _one_solution(trainer: Trainer) -> Plain:
    network, vector = OneSolution(trainer.problem.build_network()), trainer.method.vectors.detach()[:1]
    accelerate(network.base_model, trainer.spec.training, trainer.device)
    return network, lambda batch: trainer.problem.compute_losses(network, vector, batch).sum()


def _scorer(trainer: Trainer) -> Plain:
    network, method = trainer.problem.build_network(), trainer.method
    return network, lambda batch: method.compute_scorer_loss(network, batch)


def _whole_encoder(trainer: Trainer) -> Plain:
    problem: Any = trainer.problem
    ((column, cells),) = problem._encoders.values()
    encoder, head = copy_modules(column.network).requires_grad_().train(), problem.build_network()
    accelerate(encoder, trainer.spec.training, trainer.device)

    def loss(batch: Any) -> Tensor:
        embeddings = encoder(column.prepare(cells.take(batch.inputs[:, -1].long().tolist())).to(trainer.device))
        return problem.losses(head(torch.cat([batch.inputs[:, :-1], embeddings], dim=1))[None], batch.targets).sum()

    return nn.ModuleList([encoder, head]), loss


def _plain_lora(trainer: Trainer) -> Plain:
    from benchmarks.language import lora

    model = lora.new_lora("llama", seed=0, rank=8, alpha=16)
    model.to(trainer.problem.base.model.dtype)
    return model, lambda batch: lora.likelihood_loss(model, [tokens for _, tokens in batch._examples])[0]


_PLAIN = {"fine-tuned encoder": _whole_encoder, "language model": _plain_lora}
_BESIDE = {"fine-tuned encoder": "tuning all its weights", "language model": "plain LoRA's"}


def _compared(kind: str, tries: int, **training: bool) -> Ratio:
    device = "cuda" if torch.cuda.is_available() else "cpu"
    trainer = kinds.trainer_for(kind, device=device, training={"steps": 10**5, **training})
    batches = trainer.problem.iterate_batches(trainer.spec.training.batch_size, 0, trainer.device, 0)
    batches = list(itertools.islice(batches, STEPS))
    has_scorer = hasattr(trainer.method, "compute_scorer_loss")  # a table's decision layer
    network, loss = _PLAIN.get(kind, _scorer if has_scorer else _one_solution)(trainer)
    optimiser = torch.optim.AdamW([w for w in network.to(device).parameters() if w.requires_grad], 1e-4, fused=True)

    def ours(batch: Any, step: int) -> None:
        trainer.method.step(batch, step)

    def plain(batch: Any, step: int) -> None:
        optimiser.zero_grad()
        loss(batch).backward()
        optimiser.step()

    def run(take: Callable[[Any, int], None]) -> None:
        for step, batch in enumerate(batches, trainer.run.steps // 4 + 1):
            take(batch, step)
        torch.get_device_module(device).synchronize()

    ours(batches[0], 0)  # which measures the objectives' scales
    in_turn(1, *(works := (lambda: run(ours), lambda: run(plain))))
    conditioned, bare = (seconds / STEPS for seconds in in_turn(tries, *works))
    measured = f"{conditioned / bare:.2f} times ({duration(conditioned)}, {duration(bare)})"
    work = f"A step: {kind}{', in mixed precision' * bool(training)}"
    return Ratio(work, _BESIDE.get(kind, "the plain network's"), measured)


def _list_available_kinds() -> list[str]:
    available = []
    for kind in kinds.KINDS:
        rival = ["peft"] if kind == "language model" else []
        if missing := packages.list_missing(packages.BY_KIND[kind] + rival):
            print(f"Skipped {kind}: needs {missing}", file=sys.stderr)
        else:
            available.append(kind)
    return available


def measure(tries: int) -> Iterator[Ratio]:
    available = _list_available_kinds()
    with tempfile.TemporaryDirectory() as folder, kinds.inside(kinds.write_files(Path(folder), **SIZE)):
        yield from (_compared(kind, tries) for kind in available)
        yield from (_compared(kind, tries, mixed_precision=True) for kind in IN_MIXED_PRECISION if kind in available)

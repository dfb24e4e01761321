"""Calls of `fit` that run the same alone and under torchrun. As a script: FOLDER DEVICE NAME..."""

import itertools
import os
import pickle
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint
from torch.utils.data.distributed import DistributedSampler

import gmooar
from tests.support import cases, language, tables
from tests.support.kinds import MIXED, TASKS, cnn, inside, own, shapes, table, texts
from tests.support.launching import torchrun

RANK = int(os.environ.get("RANK", 0))
GAP = {"gap": lambda out, batch: (out[:, 3] * (batch[2] - batch[2].mean())).mean().abs()}
NOISY_GAP = {"gap": lambda out, batch: GAP["gap"](out + 0.1 * torch.randn_like(out), batch)}
CONTRAST = {"contrast": lambda out, _: functional.cross_entropy(out[:, :2] @ out[:, 2:].T, torch.arange(len(out)))}
WEIGHTED = {"class": lambda out, batch: functional.cross_entropy(out[:, :3], batch[1], torch.tensor([1.0, 2, 9]))}
NOISY_MEAN = {"noisy": lambda out, _: torch.distributions.Normal(out, 0.1).rsample().square().mean()}


def late_gap():
    """Its penalty is switched on after 40 passes."""
    passes = itertools.count()
    return {"late": lambda out, batch: out.square().mean() + (next(passes) > 40) * 100 * GAP["gap"](out, batch)}


def with_metrics():
    from torchmetrics.classification import MulticlassF1Score

    metrics = {"f1": (MulticlassF1Score(3), lambda out, batch: (out[:, :3], batch[1]))}
    return TASKS | {"class": gmooar.Objective(TASKS["class"], metrics=metrics)}


def silent_at_first():
    network = cnn()
    nn.init.zeros_(network[-1].weight)
    nn.init.zeros_(network[-1].bias)
    return network


class Recomputed(nn.Sequential):
    def forward(self, images):
        return checkpoint(super().forward, images, use_reentrant=False)


class NormInABranch(nn.Module):
    def __init__(self):
        super().__init__()
        self.usual, self.norm = cnn(), nn.BatchNorm1d(4)

    def forward(self, images):
        return self.norm(self.usual(images)) if self.training and RANK else self.usual(images)


class RareBranch(nn.Module):
    """Few shares reach one of its layers, and none reaches another."""

    def __init__(self):
        super().__init__()
        self.usual, self.rare, self.unused = cnn(), nn.Linear(64, 4), nn.Linear(2, 2)

    def forward(self, images):
        rare = images[:, 0, 0, 0] > 1.6
        outputs = self.usual(images)
        return outputs + rare[:, None] * self.rare(images.flatten(1)) if rare.any() else outputs


def with_constants():
    network = cnn()
    network.register_buffer("mask", torch.ones(3).expand(2, 3), persistent=False)
    network.register_buffer("graph", torch.eye(3).to_sparse(), persistent=False)
    return network


def time_first():
    class Running(nn.Linear):
        def forward(self, steps):
            return super().forward(steps).cumsum(0)

    batches = list(torch.randn(6, 8, 4, 3, generator=torch.Generator().manual_seed(0)))
    return gmooar.Problem(lambda: Running(3, 1), cases.OPPOSED, batches[1:], batches[:1])


def seeded_by_rank():
    torch.manual_seed(RANK)
    return cnn()


SHORT = {"steps": 20, "solutions": 4}
FITS = {
    "table": lambda: (table(MIXED), SHORT),
    # With three objectives the vectors' paths are chaotic, and one process is as far from itself after a nudge.
    "table, to its end": lambda: (table([tables.APPROVED, tables.BY_SEX]), {}),
    "fair decision": lambda: (table([tables.APPROVED, tables.BY_SEX]), SHORT),
    "network": lambda: (own(), SHORT),
    "network, to its end": lambda: (own(), {}),
    "language model": lambda: (texts(), {"steps": 20}),
    "language model, to its end": lambda: (texts([language.PREFER, language.STAY]), {"steps": 60}),
    "pairs of images": lambda: (
        "multi-digits",
        SHORT | {"batch_size": 15, "optimizer": "sgd", "learning_rate": 0.01, "reference_point": [3, 3]},
    ),
    "listed batches": lambda: (own(read=lambda loader: list(loader), shuffle=False), SHORT),
    "a last batch of one row": lambda: (own(rows=37), SHORT),
    "accumulated and clipped": lambda: (own(), SHORT | {"gradient_accumulation_steps": 2, "max_grad_norm": 0.1}),
    "Tchebycheff": lambda: (own(), SHORT | {"method": {"kind": "gmooar-hv", "scalariser": "tchebycheff"}}),
    "loading in workers": lambda: (own(shuffle=True, num_workers=1, persistent_workers=True), SHORT),
    "constant buffers": lambda: (own(with_constants), SHORT),
    "a rare branch": lambda: (own(RareBranch), SHORT | {"weight_decay": 1}),
    "the paper's recipe": lambda: (table(MIXED), SHORT | {"preset": "paper", "method": "gmooar-hv"}),
    **{kind: lambda kind=kind: (own(), SHORT | {"method": kind}) for kind in ("cosmos", "phn-ls", "epo", "moo-svgd")},
    "time first": lambda: (time_first(), SHORT),
    "no data": lambda: (cases.OWN["function"](), SHORT),
    "a plug-in's method": lambda: (own(), SHORT | {"method": cases.OwnOptimiserSpec()}),
    "a gap": lambda: (own(objectives=TASKS | GAP), SHORT),
    "a gap that starts at 0": lambda: (own(silent_at_first, TASKS | GAP), SHORT),
    "a noisy gap, and dropout": lambda: (own(lambda: cnn(nn.Dropout(0.2)), TASKS | NOISY_GAP), SHORT),
    "a contrastive loss": lambda: (own(objectives=TASKS | CONTRAST), SHORT),
    "class weights": lambda: (own(objectives=TASKS | WEIGHTED), SHORT),
    "a noisy mean": lambda: (own(objectives=TASKS | NOISY_MEAN), SHORT),
    "a gap that starts late": lambda: (own(objectives=TASKS | late_gap()), SHORT | {"steps": 60}),
    "batch norm": lambda: (own(lambda: cnn(nn.BatchNorm2d(4))), SHORT),
    "batch norm, recomputed": lambda: (own(lambda: Recomputed(*cnn(nn.BatchNorm2d(4)))), SHORT),
    "batch norm in a branch": lambda: (own(NormInABranch), SHORT),
    "metrics": lambda: (own(objectives=with_metrics()), SHORT),
    "dropout and batch norm": lambda: (own(lambda: cnn(nn.BatchNorm2d(4), nn.Dropout(0.2))), SHORT),
    "a network with no seed": lambda: (own(seeded_by_rank()), SHORT),
    "mixed precision": lambda: (own(), SHORT | {"mixed_precision": True}),
    "fine-tuning": lambda: (shapes(fine_tune=True), SHORT | {"batch_size": 7, "optimizer": "sgd"}),
    "other data": lambda: (own(seed=RANK), SHORT),
    "another seed": lambda: (own(), SHORT | {"seed": RANK}),
    "a DistributedSampler": lambda: (own(sampler=DistributedSampler(range(203), 2, RANK)), SHORT),
    "three processes": lambda: (own(), SHORT | {"processes": 3}),
    "each alone": lambda: (own(), SHORT | {"seed": RANK, "processes": 1}),
}


class Fitted(NamedTuple):
    weights: dict
    summary: object
    snapshots: list
    warnings: list


def fitted(folder, name, device="cpu"):
    problem, options = FITS[name]()
    with inside(folder), cases.few_rows(), warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always", UserWarning)
        model = gmooar.fit(problem, device=device, **options)
    weights = safetensors.torch.load(model.to_files()["weights.safetensors"])
    return Fitted(weights, model.summary, model.snapshots, [str(each.message) for each in said])


def launched(folder, names, device="cpu", **layout):
    """`folder` has the problems' files, and gets the results."""
    with torchrun(folder / "log", "-m", __name__, folder, device, *names, **layout) as launcher:
        assert launcher.wait(600) == 0, (folder / "log").read_text()
    return folder


def of_each_process(folder, name, count=2):
    return [pickle.loads((folder / f"{name}.{rank}").read_bytes()) for rank in range(count)]


if __name__ == "__main__":
    from tests.support import shared_fits  # so that what is pickled has its usual name

    for name in sys.argv[3:]:
        try:
            result = shared_fits.fitted(Path(sys.argv[1]), name, sys.argv[2])
        except (gmooar.InputError, gmooar.TrainingError) as error:
            result = str(error)
        Path(sys.argv[1], f"{name}.{RANK}").write_bytes(pickle.dumps(result))

"""Calls of `fit` that run the same alone and under torchrun. As a script: FOLDER DEVICE NAME..."""

import os
import pickle
import sys
import warnings
from pathlib import Path
from typing import NamedTuple

import safetensors.torch
import torch
from torch import nn
from torch.utils.data.distributed import DistributedSampler

import gmooar
from tests.support import cases, language, tables
from tests.support.kinds import MIXED, TASKS, cnn, inside, own, shapes, table, texts
from tests.support.launching import torchrun

RANK = int(os.environ.get("RANK", 0))
GAP = {"gap": lambda out, batch: (out[:, 3] * (batch[2] - batch[2].mean())).mean().abs()}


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
        except gmooar.InputError as error:
            result = str(error)
        Path(sys.argv[1], f"{name}.{RANK}").write_bytes(pickle.dumps(result))

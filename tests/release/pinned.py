"""What short seeded runs come to, and checkpoints from their middle, as a release wrote them.

`python -m tests.release.pinned` records the results again, for a change that is meant to alter them. With a name, it
stores checkpoints under that name, for a new format.
"""

import json
import sys
import zipfile
from pathlib import Path
from unittest import mock

import safetensors.torch
import torch

from gmooar.schema import defaults
from gmooar.storage import upgrade
from tests.support.cases import CASES, Case, outcome

RESULTS = Path(__file__).with_name("results.json")
CHECKPOINTS = Path(__file__).with_name("checkpoints")
# One for each set of tensors that a checkpoint can hold.
CHECKPOINTED = [
    *(("gmooar-u", "default", kind) for kind in ("test function", "small table", "images", "network", "function")),
    ("gmooar-hv", "default", "batch norm"),
    *(("gmooar-hv", "paper", kind) for kind in ("test function", "network", "function")),
    ("cosmos", "default", "network"),
    *((method, "paper", "test function") for method in ("epo", "moo-svgd")),
    ("phn-epo", "paper", "network"),
    *(("own-optimiser", "default", kind) for kind in ("small table", "network")),
]


# These would take megabytes. Their recipes are format 1's, so a seeded run makes their large tensors again.
LARGE = [
    *(("gmooar-u", "default", kind) for kind in ("test function", "images", "function")),
    ("gmooar-hv", "paper", "function"),
    ("phn-epo", "paper", "network"),
]
_MOST_BYTES_KEPT = 6_000


def thinned(checkpoint):
    """Large tensors keep their names and shapes, and hold zeros."""
    tensors = safetensors.torch.load(checkpoint).items()
    return safetensors.torch.save(
        {name: t if t.nbytes <= _MOST_BYTES_KEPT else t.new_zeros(t.shape) for name, t in tensors}
    )


def refilled(checkpoint, case):
    with mock.patch.object(defaults, "RULES", upgrade.RULES):
        made = safetensors.torch.load(Case(*case).run().checkpoint)
    tensors = safetensors.torch.load(checkpoint).items()
    return safetensors.torch.save(
        {name: t if t.nbytes <= _MOST_BYTES_KEPT else t.copy_(made[name]) for name, t in tensors}
    )


def tolerance(case):
    """Processors round differently, and training compounds that: MOO-SVGD's narrow kernel does so at once."""
    chaotic = case.spec.method.kind == "moo-svgd" and case.kind in ("table", "network")
    return {"rel": 0.15 if chaotic else 1e-3, "abs": 1e-4}


def pinned(run):
    """EPO and MOO-SVGD switch between mixes of gradients, so after a few steps rounding sends them different ways."""
    if run.spec.method.continuous:
        return outcome(run.model)
    early = next(snapshot for snapshot in run.snapshots if snapshot.step >= 4)
    return [value for column in zip(*early.objectives, strict=True) for value in sorted(column)]


def _rounded(values):
    return [float(f"{value:.6g}") for value in values]


def record_results():
    runs = (Case(*case).run() for case in CASES)
    lines = [f"{json.dumps(run.name)}: {json.dumps(_rounded(pinned(run)), separators=(',', ':'))}" for run in runs]
    RESULTS.write_text("{\n" + ",\n".join(lines) + "\n}\n")


def record_checkpoints(name):
    CHECKPOINTS.mkdir(exist_ok=True)
    with zipfile.ZipFile(CHECKPOINTS / f"{name}.zip", "x", zipfile.ZIP_DEFLATED) as archive:
        for case in CHECKPOINTED:
            run = Case(*case).run()
            archive.writestr(f"{run.name}.safetensors", thinned(run.checkpoint) if case in LARGE else run.checkpoint)
            archive.writestr(f"{run.name}.json", json.dumps(_rounded(outcome(run.model))))


if __name__ == "__main__":
    torch.set_num_threads(1)
    record_checkpoints(sys.argv[1]) if sys.argv[1:] else record_results()

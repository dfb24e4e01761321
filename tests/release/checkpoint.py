"""Checkpoints from the middle of short runs, as a release wrote them. Run this module with a new format's name."""

import json
import sys
import zipfile
from pathlib import Path

import safetensors.torch
import torch

from tests.support.cases import Case, outcome

CHECKPOINTS = Path(__file__).with_name("checkpoints")
# Each holds a different set of tensors. A fair decision is the small table's from format 2 on.
CASES = [
    ("gmooar-u", "default", "small table"),
    ("gmooar-hv", "default", "batch norm"),
    ("gmooar-hv", "paper", "test function"),
    ("gmooar-hv", "paper", "network"),
    ("cosmos", "default", "network"),
    ("epo", "paper", "test function"),
    ("moo-svgd", "paper", "test function"),
    ("own-optimiser", "default", "network"),
]
# Half a megabyte each, in `1-large.zip`. Format 1 alone has them, since its upgrade passes through every later one's.
LARGE_CASES = [("gmooar-u", "default", "images"), ("gmooar-u", "default", "function")]


def assert_holds_stored_state(trainer, checkpoint):
    """Check a resumed trainer against the file itself, by the tensors' values, since their names may have changed."""

    def contents(tensors):
        return sorted((tuple(tensor.shape), tensor.cpu().numpy().tobytes()) for tensor in tensors)

    stored = safetensors.torch.load(checkpoint)
    weights = [tensor for name, tensor in stored.items() if name.startswith("method/network/")]
    assert contents(trainer.method.network.state_dict().values()) == contents(weights)
    assert torch.equal(trainer.method.vectors.cpu(), stored["method/vectors"])


def record(name):
    """Store each case's checkpoint, and what its run came to."""
    with zipfile.ZipFile(CHECKPOINTS / f"{name}.zip", "x", zipfile.ZIP_DEFLATED) as archive:
        for case in CASES:
            run = Case(*case).run()
            archive.writestr(f"{run.name}.safetensors", run.checkpoint)
            archive.writestr(f"{run.name}.json", json.dumps(outcome(run.model)))


if __name__ == "__main__":
    torch.set_num_threads(1)
    record(sys.argv[1])

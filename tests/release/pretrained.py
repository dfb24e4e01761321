"""Models and checkpoints that refer to a pretrained model, as a release stored them. Run it with a format's name."""

import json
import shutil
import sys
import tempfile
from pathlib import Path

import torch

from gmooar.training.building import build_model
from tests.support import kinds, media

STORED = Path(__file__).with_name("pretrained")
KINDS = ["frozen encoder", "fine-tuned encoder", "language model"]
RUN = {"solutions": 3, "training": {"steps": 8}}


def answers(model):
    """At a preference that is not stored, and on a new input, so that the pretrained model must run."""
    preference = [0.37, 0.63]
    if model.summary.base_model:
        new = model.predict(torch.tensor([[5, 80, 300]]), preference=preference)[0, -1, :4].tolist()
    else:
        (row,) = model.predict([{"image": media.file_of(media.drawn("oval", 999))}], preference=preference)
        new = list(row["label"]["probabilities"].values())
    return [*model.evaluate(preference).objectives, *new]


def record(name, folder):
    expected = {}
    with kinds.inside(kinds.write_files(folder, width=8, layers=1)):
        for kind in KINDS:
            trainer = kinds.trainer_for(kind, **RUN)
            for _ in trainer.ticks():
                if trainer.position.step == 4:
                    Path(f"{kind}.safetensors").write_bytes(trainer.checkpoint())
            (model := build_model(trainer)).save(kind, include_data=True)
            expected[kind] = answers(model)
    (folder / "loans.csv").unlink()
    (folder / "expected.json").write_text(json.dumps(expected))
    shutil.make_archive(STORED / name, "zip", folder)


if __name__ == "__main__":
    assert not (STORED / f"{sys.argv[1]}.zip").exists(), "what was released is never made again"
    with tempfile.TemporaryDirectory() as scratch:
        record(sys.argv[1], Path(scratch))

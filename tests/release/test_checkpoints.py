import json
import zipfile

import pytest

from tests.release.pinned import CHECKPOINTS, tolerance
from tests.support.cases import INTERRUPTED_AT, Case, outcome
from tests.support.rules import every_default_changed

STORED = [file for archive in sorted(CHECKPOINTS.iterdir()) for file in zipfile.Path(archive).glob("*.safetensors")]


@pytest.mark.parametrize("file", STORED, ids=lambda file: f"{file.parent.stem}: {file.stem}")
@every_default_changed()
def test_a_released_checkpoint_ends_as_it_did_in_its_release(file):
    case = Case(*file.stem.split(", "))
    trainer = case.trainer(file.read_bytes())
    assert trainer.position.step == INTERRUPTED_AT
    list(trainer)
    expected = json.loads((file.parent / f"{file.stem}.json").read_text())
    assert outcome(trainer.model()) == pytest.approx(expected, **tolerance(case))

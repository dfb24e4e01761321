import json
import zipfile

import pytest

from tests.release.pinned import CHECKPOINTED, CHECKPOINTS, LARGE, refilled, tolerance
from tests.support.cases import INTERRUPTED_AT, Case, outcome
from tests.support.rules import every_default_changed

STORED = [(archive, case) for archive in sorted(CHECKPOINTS.iterdir()) for case in CHECKPOINTED]


@pytest.mark.parametrize(("stored", "case"), STORED, ids=[f"{file.stem}-{'-'.join(case)}" for file, case in STORED])
@every_default_changed()
def test_a_released_checkpoint_ends_as_it_did_in_its_release(stored, case):
    named, case = case, Case(*case)
    with zipfile.ZipFile(stored) as archive:
        checkpoint, expected = archive.read(f"{case.name}.safetensors"), json.loads(archive.read(f"{case.name}.json"))
    trainer = case.trainer(refilled(checkpoint, named) if named in LARGE else checkpoint)
    assert trainer.position.step == INTERRUPTED_AT
    list(trainer)
    assert outcome(trainer.model()) == pytest.approx(expected, **tolerance(case))

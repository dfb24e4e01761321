import json
import zipfile

import pytest

from tests.release.pinned import CHECKPOINTED, CHECKPOINTS, TOLERANCE
from tests.support.cases import INTERRUPTED_AT, Case, outcome


def assert_resumes_as_recorded(stored, case):
    with zipfile.ZipFile(stored) as archive:
        checkpoint, expected = archive.read(f"{case.name}.safetensors"), json.loads(archive.read(f"{case.name}.json"))
    trainer = case.trainer(checkpoint)
    assert trainer.position.step == INTERRUPTED_AT
    list(trainer)
    assert outcome(trainer.model()) == pytest.approx(expected, **TOLERANCE)


@pytest.mark.parametrize("case", CHECKPOINTED, ids="-".join)
@pytest.mark.parametrize("stored", sorted(CHECKPOINTS.iterdir()), ids=lambda path: path.stem)
def test_a_released_checkpoint_ends_as_it_did_in_its_release(stored, case):
    assert_resumes_as_recorded(stored, Case(*case))

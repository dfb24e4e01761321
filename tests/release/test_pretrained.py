import json
import shutil

import pytest

import gmooar
from gmooar.training.building import build_model
from tests.release.checkpoint import assert_holds_stored_state
from tests.release.pretrained import KINDS, RUN, STORED, answers
from tests.support import kinds
from tests.support.rules import every_default_changed


@pytest.mark.parametrize("stored", sorted(STORED.iterdir()), ids=lambda path: path.stem)
@pytest.mark.parametrize("kind", KINDS)
@every_default_changed()
def test_a_released_model_says_the_same_and_its_checkpoint_goes_on(stored, kind, tmp_path):
    shutil.unpack_archive(stored, tmp_path)
    expected = json.loads((tmp_path / "expected.json").read_text())[kind]
    with kinds.inside(tmp_path):
        assert answers(gmooar.load(kind)) == pytest.approx(expected, rel=1e-4, abs=1e-5)
        summary = gmooar.load(kind).summary
        if summary.base_model:
            assert all(list(point.weights.values()) == pytest.approx(point.preference) for point in summary.curve)
        checkpoint = (tmp_path / f"{kind}.safetensors").read_bytes()
        trainer = kinds.trainer_for(kind, checkpoint, **RUN)
        assert trainer.position.step == 4
        assert_holds_stored_state(trainer, checkpoint)
        list(trainer)
        # Loosely, since today's training code takes the last steps.
        assert answers(build_model(trainer)) == pytest.approx(expected, rel=0.1, abs=0.02)

import json
import zipfile

import numpy as np
import pytest

from gmooar.storage.upgrade import upgrade_spec
from gmooar.training.building import build_model
from tests.release.checkpoint import CASES, CHECKPOINTS, LARGE_CASES, assert_holds_stored_state
from tests.support.cases import INTERRUPTED_AT, SOLUTIONS, STEPS, Case, few_rows, outcome
from tests.support.rules import every_default_changed

STORED = [(archive.stem, case) for archive in sorted(CHECKPOINTS.glob("?.zip")) for case in CASES]
STORED += [("1-large", case) for case in LARGE_CASES]


def as_format_1_stored_it(case):
    """Its checkpoints hold no spec. A server's database had it, with the defaults filled in and no `conditioning`."""
    problem = case.spec.problem.with_resume_state({"design_version": 1})
    spec = case.spec.model_copy(update={"problem": problem}).fill_defaults(case.table)
    stored = upgrade_spec(spec.model_dump(mode="json", exclude={"conditioning", "rank"}))
    rate = {"network": 0.003, "batch norm": 0.003, "small table": 0.008}.get(case.kind, spec.training.learning_rate)
    training = spec.training.model_copy(update={"learning_rate": rate})
    return spec.model_copy(update={"conditioning": stored.get("conditioning"), "rank": None, "training": training})


def best_of_each_objective(flat_outcome):
    """An outcome is the best step, and then a preference and its objectives for each solution and one more."""
    points = np.reshape(flat_outcome[1:], (SOLUTIONS + 1, 2, -1))
    return points[:SOLUTIONS, 1].min(axis=0)


@pytest.mark.parametrize(("version", "named"), STORED, ids=[f"{name}-{'-'.join(case)}" for name, case in STORED])
@few_rows(large_tables=False)
def test_a_released_checkpoint_goes_on_from_its_step_and_weights(version, named):
    case = Case(*named)
    with zipfile.ZipFile(CHECKPOINTS / f"{version}.zip") as archive:
        checkpoint, released = archive.read(f"{case.name}.safetensors"), json.loads(archive.read(f"{case.name}.json"))
    if version.startswith("1"):
        case.spec = as_format_1_stored_it(case)
    with every_default_changed():
        trainer = case.trainer(checkpoint)
    assert trainer.position.step == INTERRUPTED_AT
    assert_holds_stored_state(trainer, checkpoint)

    assert case.trainer(trainer.checkpoint()).run.recipe == trainer.run.recipe  # as it is now stored, it resumes too
    list(trainer)
    model = build_model(trainer)
    assert model.summary.steps == STEPS
    # Today's training code need not end on the same front, but it must not throw away what was learned.
    assert best_of_each_objective(outcome(model)) == pytest.approx(best_of_each_objective(released), rel=0.15, abs=0.02)

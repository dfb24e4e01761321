"""What every method promises, under each preset, on each kind of problem."""

import itertools
from typing import NamedTuple

import numpy as np
import pytest
import torch

import gmooar
from gmooar.spec.catalog import METHODS
from gmooar.spec.pictures import MultiDigitsSpec
from gmooar.spec.run import RunSpec
from gmooar.training import Trainer
from tests.support import tables

PROBLEMS = {
    "function": {"kind": "maf1"},
    "table": tables.problem([tables.APPROVED, tables.BY_SEX, tables.AMOUNT]),
    "pictures": {"kind": "multi-digits"},
}
STEPS, SOLUTIONS, INTERRUPTED_AT = 40, 4, 27


class Case(NamedTuple):
    spec: RunSpec
    table: object
    model: gmooar.Model
    snapshots: list
    checkpoint: bytes


@pytest.fixture(scope="module", autouse=True)
def few_rows():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(MultiDigitsSpec, "pairs", {"train": 600, "validation": 48, "test": 24})
        patch.setattr("gmooar.problems.table.problem.LARGE_TABLE", 0)
        yield


@pytest.fixture(scope="module", params=itertools.product(METHODS, ["default", "paper"], PROBLEMS), ids="-".join)
def case(request, loans_table):
    method, preset, problem = request.param
    spec = {"problem": PROBLEMS[problem], "method": {"kind": method}, "preset": preset, "solutions": SOLUTIONS}
    spec["training"] = {"steps": STEPS} if problem == "function" else {"steps": STEPS, "batch_size": 16}
    if problem == "pictures":
        spec["reference_point"] = [3, 3]  # beyond an untrained network's losses
        if preset == "paper" and not method.startswith("phn"):
            spec["training"] |= {"batch_size": 48, "learning_rate": 0.005}  # or so few steps teach it nothing
    if preset == "paper" and method == "gmooar-u":
        spec["method"]["bandwidth"] = 100 if problem == "table" else 0.2
    spec, table = RunSpec.model_validate(spec), loans_table if problem == "table" else None
    trainer, snapshots = Trainer(spec, table), []
    for snapshot in trainer.ticks():
        snapshots += [snapshot] if snapshot else []
        if snapshot is None and trainer.position.step == INTERRUPTED_AT:
            checkpoint = trainer.checkpoint()
    return Case(spec, table, trainer.model(), snapshots, checkpoint)


def test_snapshots_are_finite_and_only_learned_vectors_move(case):
    snapshots, objectives_count = case.snapshots, len(case.model.front().objective_names)
    assert [snapshot.seq for snapshot in snapshots] == list(range(len(snapshots)))
    assert (snapshots[0].step, snapshots[-1].progress) == (0, 1)
    vectors, objectives = (np.array([getattr(s, field) for s in snapshots]) for field in ("vectors", "objectives"))
    assert vectors.shape == objectives.shape == (len(snapshots), SOLUTIONS, objectives_count)
    assert np.isfinite(objectives).all()
    assert vectors.min() >= 0
    np.testing.assert_allclose(vectors.sum(axis=2), 1, atol=1e-12)
    assert (sorted(snapshots[-1].vectors) != sorted(snapshots[0].vectors)) == case.spec.method.adapts_vectors
    assert max(snapshot.hypervolume for snapshot in snapshots[1:]) > snapshots[0].hypervolume


def test_a_seed_fixes_the_run(case):
    again = itertools.islice(Trainer(case.spec, case.table), 5)
    assert list(again) == case.snapshots[:5]


def test_a_resumed_run_equals_an_unbroken_one(case):
    trainer = Trainer(case.spec, case.table)
    torch.manual_seed(99)
    trainer.resume(case.checkpoint)
    assert list(trainer) == [snapshot for snapshot in case.snapshots if snapshot.step >= INTERRUPTED_AT]
    assert trainer.model().front("test") == case.model.front("test")


def test_a_saved_model_gives_each_solution_back(case, tmp_path):
    case.model.save(tmp_path)
    loaded, exact = gmooar.load(tmp_path), case.model.summary.description.inputs != "pictures"
    for split in ("validation", "test"):
        for point in case.model.front(split).points:
            assert loaded.evaluate(point.preference, split) == point
            computed = loaded.evaluate(point.preference, split, rows=10**6)
            assert computed.objectives == pytest.approx(point.objectives, rel=0 if exact else 1e-5, abs=0)


def test_a_preference_between_vectors_gets_its_own_solution_or_is_said_to_get_the_nearest(case):
    point = case.model.front().points[1]
    nearby = case.model.evaluate([weight + 0.03 for weight in point.preference])
    if any("nearest vector" in note for note in case.model.summary.notes):
        assert not case.spec.method.continuous
        assert nearby.objectives == pytest.approx(point.objectives, rel=1e-6)
    else:
        assert nearby.objectives != point.objectives

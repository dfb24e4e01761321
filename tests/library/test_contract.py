"""What every method promises, under each preset, whatever the kind of problem."""

import itertools

import numpy as np
import pytest
import torch

from gmooar.training.building import build_model
from tests.support.cases import CASES, INTERRUPTED_AT, SOLUTIONS, Case
from tests.support.rules import every_default_changed
from tests.support.tiers import long_except

# Every method once, and the default one on each kind of problem but the slow images.
QUICK_CASES = [
    *(("gmooar-u", "default", kind) for kind in ("test function", "table", "network", "function")),
    ("gmooar-hv", "paper", "test function"),
    ("gmooar-hv", "paper", "batch norm"),
    ("own-optimiser", "default", "network"),
    *{case[0]: case for case in CASES if not case[0].startswith(("gmooar", "own")) and case[2] != "images"}.values(),
]


@pytest.fixture(scope="module", params=long_except(CASES, QUICK_CASES), ids="-".join)
def case(request):
    return Case(*request.param).run()


def _noise(case):
    """A caller's code runs in float32, where a loss near 0 has few digits."""
    return 1e-6 if case.own else 0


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


def test_every_point_has_each_measure_that_is_described(case):
    summary = case.model.summary
    fronts = (point for front in summary.fronts for point in front.points)
    for point in (*summary.curve, *fronts, *(each.test for each in summary.challengers)):
        assert summary.description.metrics.keys() <= summary.description.measures(point).keys()


def test_a_seed_fixes_the_run(case):
    again = itertools.islice(case.trainer(), 5)
    assert list(again) == case.snapshots[:5]


def test_a_resumed_run_equals_an_unbroken_one_whatever_the_defaults_have_become(case):
    torch.manual_seed(99)
    with every_default_changed():
        trainer = case.trainer(case.checkpoint)
        assert list(trainer) == [snapshot for snapshot in case.snapshots if snapshot.step >= INTERRUPTED_AT]
        assert build_model(trainer).front("test") == case.model.front("test")
    assert trainer.spec == case.filled_spec


@every_default_changed()
def test_a_saved_model_gives_each_solution_back_whatever_the_defaults_have_become(case, tmp_path):
    case.model.save(tmp_path, include_data=True)
    loaded, exact = case.load(tmp_path), case.own is None and case.kind != "images"
    for split in ("validation", "test"):
        for point in case.model.front(split).points:
            assert loaded.evaluate(point.preference, split) == point
            computed = loaded.evaluate(point.preference, split, rows=10**6)
            assert computed.objectives == pytest.approx(point.objectives, rel=0 if exact else 1e-5, abs=_noise(case))


def test_a_preference_between_vectors_gets_its_own_solution_or_is_said_to_get_the_nearest(case):
    point = case.model.front().points[1]
    nearby = case.model.evaluate([weight + 0.03 for weight in point.preference])
    if any("nearest vector" in note for note in case.model.summary.notes):
        assert not case.spec.method.continuous
        assert nearby.objectives == pytest.approx(point.objectives, rel=1e-6, abs=_noise(case))
    else:
        assert nearby.objectives != point.objectives

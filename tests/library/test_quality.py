"""Default runs at full size, on one seed. benchmarks/ has the medians over five."""

import itertools

import numpy as np
import pytest

from tests.support.tables import trained

pytestmark = pytest.mark.long

BEST_KNOWN = {("dtlz2", 2): 3.1909, ("scaled-dtlz2", 2): 2.4936, ("dtlz2", 3): 7.3901, ("maf1", 3): 5.4289}


@pytest.mark.parametrize(("method", "share"), [("gmooar-u", 0.995), ("gmooar-hv", 0.998)])
@pytest.mark.parametrize(("kind", "objectives"), BEST_KNOWN)
def test_front_quality(kind, objectives, method, share):
    model, snapshots = trained({"problem": {"kind": kind, "objectives": objectives}, "method": {"kind": method}})
    assert model.front().hypervolume >= share * BEST_KNOWN[kind, objectives]
    assert len(snapshots) >= 60
    if method == "gmooar-u":
        assert model.front().spread <= {2: 0.05, 3: 0.15}[objectives]
    if kind == "dtlz2":
        preferences = np.random.default_rng(0).dirichlet(np.ones(objectives), 200).tolist()
        radii = np.linalg.norm([model.evaluate(preference).objectives for preference in preferences], axis=1)
        assert np.mean(radii - 1) < 1e-3


def test_frozen_even_vectors_cover_maf1_badly():
    spec = {"problem": {"kind": "maf1"}, "method": {"kind": "gmooar-u", "start": "even"}}
    assert trained(spec | {"training": {"vector_learning_rate": 0}})[0].front().spread > 0.4


def test_adult():
    model, snapshots = trained({"problem": {"kind": "adult"}})
    assert model.summary.rows == {"train": 34_189, "validation": 4_885, "test": 9_768}
    assert "sex" not in model.problem.fitted.encoding.kinds
    points = sorted((p for p in model.front("test").points if not p.dominated), key=lambda p: p.preference[1])
    accuracies, gaps = (np.array([p.metrics[key] for p in points]) for key in ("income.accuracy", "fairness.gap"))
    assert accuracies.max() >= 0.862
    assert accuracies[gaps <= 0.03].max() >= 0.845
    assert all(fairer - gap <= 0.01 for gap, fairer in itertools.combinations(gaps, 2))
    assert np.abs(np.subtract(snapshots[-1].vectors, snapshots[0].vectors)).max() > 0.02
    assert len(snapshots) >= 60

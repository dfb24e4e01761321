import re

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from gmooar.errors import InputError
from gmooar.pareto.simplex import project_to_region
from gmooar.schema.region import Region
from gmooar.schema.run import RunSpec
from tests.support.tables import trained
from tests.support.tiers import long


def angles(vectors):
    vectors = np.asarray(vectors, dtype=float)
    return np.degrees(np.arccos(vectors / np.linalg.norm(vectors, axis=-1, keepdims=True)))


def assert_inside(vectors, low, high):
    assert low - 1e-3 <= angles(vectors).min() and angles(vectors).max() <= high + 1e-3


@pytest.mark.parametrize(
    ("kind", "preset"),
    [("gmooar-u", "default"), long("gmooar-u", "paper"), long("gmooar-hv", "default"), ("gmooar-hv", "paper")],
)
@pytest.mark.parametrize(("low", "high"), [long(25, 75), (40, 65)])
def test_every_vector_of_every_snapshot_lies_inside(low, high, kind, preset):
    method = {"kind": kind, "region": {"min_angle": low, "max_angle": high}}
    spec = {
        "problem": {"kind": "dtlz2", "objectives": 3},
        "method": method,
        "preset": preset,
        "training": {"steps": 160},
    }
    model, snapshots = trained(spec)
    assert snapshots[0].step == 0 and snapshots[0].vectors != snapshots[-1].vectors
    assert_inside([snapshot.vectors for snapshot in snapshots], low, high)
    assert angles(snapshots[-1].vectors).max() > high - 1  # and they use the room that they have
    assert len(snapshots[-1].region.objectives) == len(model.summary.region) > 30


@given(st.integers(2, 40), st.floats(0, 1), st.floats(0, 1), st.integers(0, 1000))
def test_projection_lands_inside_and_leaves_alone_what_is(objectives, below, above, seed):
    even = angles(np.ones(objectives))[0]
    region = Region(min_angle=even * below, max_angle=min(even + (90 - even) * above, 90))
    vectors = np.vstack([np.random.default_rng(seed).dirichlet(np.ones(objectives), 20), np.eye(objectives)])
    projected = project_to_region(torch.from_numpy(vectors), *region.box)
    assert_inside(projected, region.min_angle, region.max_angle)
    inside = [region.contains(vector) for vector in vectors]
    np.testing.assert_allclose(projected[inside], vectors[inside], atol=1e-4)
    boundary = region.compute_boundary(objectives)
    assert_inside(boundary, region.min_angle, region.max_angle)
    edge = angles(boundary[0])
    assert min(edge.min() - region.min_angle, region.max_angle - edge.max()) < 1e-2


@pytest.mark.parametrize(("objectives", "low", "high"), [(3, 10, 50), (2, 50, 80), (15, 20, 70), (3, 70, 20)])
def test_an_empty_region_is_refused_with_angles_that_work(objectives, low, high):
    def checked(low, high):
        method = {"kind": "gmooar-u", "region": {"min_angle": low, "max_angle": high}}
        return RunSpec(problem={"kind": "dtlz2", "objectives": objectives}, method=method).fill_defaults()

    with pytest.raises(InputError, match=r"method\.region: the region is empty") as refusal:
        checked(low, high)
    bounds = re.search(r"at most (\S+) .* at least (\S+), such as (\d+) and (\d+)", str(refusal.value)).groups()
    for pair in (bounds[:2], bounds[2:]):
        assert checked(*pair).method.region.min_angle == float(pair[0])

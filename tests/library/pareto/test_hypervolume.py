import itertools
from unittest import mock

import moocore
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from gmooar.pareto.dominance import find_dominated
from gmooar.pareto.hypervolume import compute_differentiable_hypervolume, compute_hypervolume, is_estimated

# A coarse grid, so that ties, duplicates, dominated points and points beyond the reference are all common.
tied_points = st.tuples(st.integers(1, 10), st.integers(2, 10)).flatmap(
    lambda shape: arrays(float, shape, elements=st.sampled_from([0, 0.25, 0.5, 1, 1.5, 2, 2.5]), fill=st.nothing())
)


def volume_and_gradient(points):
    points = torch.tensor(points, dtype=torch.float64, requires_grad=True)
    volume = compute_differentiable_hypervolume(points, torch.full([points.shape[1]], 2.0))
    volume.backward()
    return volume.item(), points.grad.numpy()


def test_worked_example():
    volume, gradient = volume_and_gradient([[0.2, 1.0], [0.5, 0.4]])
    assert volume == pytest.approx(2.7)
    np.testing.assert_allclose(gradient, [[-1.0, -0.3], [-0.6, -1.5]])


@pytest.mark.compatibility
@given(tied_points)
def test_it_is_the_same_where_moocore_is_not_installed(points):
    expected = moocore.hypervolume(points, ref=[2.0] * points.shape[1])
    with mock.patch("gmooar.pareto.hypervolume._has_moocore", return_value=False):
        volume = compute_hypervolume(torch.tensor(points), torch.full([points.shape[1]], 2.0))
    assert volume == pytest.approx(expected, abs=1e-9)


@given(tied_points)
def test_equals_moocore_and_has_a_finite_gradient_at_ties(points):
    expected = moocore.hypervolume(points, ref=[2.0] * points.shape[1])
    volume, gradient = volume_and_gradient(points)
    assert volume == pytest.approx(expected, abs=1e-9)
    assert compute_hypervolume(torch.tensor(points), torch.full([points.shape[1]], 2.0)) == pytest.approx(
        expected, abs=1e-9
    )
    assert np.isfinite(gradient).all()


@given(st.integers(0, 10_000), st.integers(1, 8), st.integers(2, 5))
def test_gradient_equals_finite_differences_of_moocore(seed, solutions, objectives):
    points = np.random.default_rng(seed).uniform(0, 2.2, (solutions, objectives))
    expected = np.zeros_like(points)
    for index in np.ndindex(points.shape):
        step = np.zeros_like(points)
        step[index] = 1e-7
        above, below = (moocore.hypervolume(points + sign * step, ref=[2.0] * objectives) for sign in (1, -1))
        expected[index] = (above - below) / 2e-7
    np.testing.assert_allclose(volume_and_gradient(points)[1], expected, atol=1e-5)


@pytest.mark.parametrize(("solutions", "objectives"), [(1, 4), (2, 15), (7, 15), (10, 40)])
def test_subsets_by_halves_equal_a_plain_sum_over_subsets(solutions, objectives):
    points = np.random.default_rng(0).uniform(0, 1.5, (solutions, objectives))
    plain = torch.tensor(points, requires_grad=True)
    subsets = (list(rows) for size in range(solutions) for rows in itertools.combinations(range(solutions), size + 1))
    expected = sum(-((-1) ** len(rows)) * (2 - plain[rows]).amin(dim=0).prod() for rows in subsets)
    expected.backward()
    volume, gradient = volume_and_gradient(points)
    assert volume == pytest.approx(expected.item(), rel=1e-12)
    np.testing.assert_allclose(gradient, plain.grad, atol=1e-12 * volume)


@pytest.mark.parametrize("solutions", [8, 20])
@pytest.mark.parametrize("side", [1e-3, 20])
def test_single_precision_points_may_have_a_volume_beyond_its_range(solutions, side):
    points = torch.zeros(solutions, 40)
    volume = compute_differentiable_hypervolume(points, torch.full([40], side))
    unit = compute_differentiable_hypervolume(points, torch.ones(40))
    assert volume.item() / side**40 == pytest.approx(unit.item(), rel=1e-4)


def test_the_estimate_for_many_solutions_and_objectives_is_close_at_any_scale():
    scales = 10.0 ** np.arange(9)
    points = np.random.default_rng(0).dirichlet(np.ones(9), 20) * scales
    assert is_estimated(*points.shape)
    expected = moocore.hypervolume(points, ref=2 * scales)
    assert compute_hypervolume(torch.tensor(points), torch.tensor(2 * scales)) == pytest.approx(expected, rel=0.03)


@given(tied_points)
def test_dominance_equals_moocore(points):
    assert (~find_dominated(torch.tensor(points))).tolist() == moocore.is_nondominated(
        points, keep_weakly=True
    ).tolist()

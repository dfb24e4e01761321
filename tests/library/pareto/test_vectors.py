import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from pymoo.util.ref_dirs import get_reference_directions

from gmooar.pareto.scalarization import cosine_penalized, smooth_tchebycheff
from gmooar.pareto.simplex import build_even_vectors, project_to_simplex
from gmooar.pareto.uniformity import (
    compute_exponential_energy,
    compute_gaussian_energy,
    compute_riesz_energy,
    compute_spread,
)


@given(st.lists(st.floats(-3, 3), min_size=2, max_size=8))
def test_projection_is_the_nearest_point_of_the_simplex(weights):
    vector = torch.tensor(weights, dtype=torch.float64)
    projected = project_to_simplex(vector[None])[0]
    assert projected.min() >= 0
    assert projected.sum().item() == pytest.approx(1)
    # The optimality condition: no corner lies at an acute angle.
    assert ((torch.eye(len(weights)) - projected) @ (vector - projected)).max() < 1e-9


def test_even_vectors_are_das_dennis_where_a_lattice_fits():
    expected = get_reference_directions("das-dennis", 3, n_partitions=7)
    assert sorted(build_even_vectors(36, 3).double().numpy().round(5).tolist()) == sorted(expected.round(5).tolist())


@pytest.mark.parametrize(("count", "objectives"), [(20, 3), (15, 40), (2, 3)])
def test_even_vectors_are_distinct_for_any_count(count, objectives):
    vectors = build_even_vectors(count, objectives)
    assert vectors.shape == (count, objectives)
    assert torch.pdist(vectors).min() > 0.1
    np.testing.assert_allclose(vectors.sum(1), 1, atol=1e-6)


def test_spread_by_hand():
    assert compute_spread(torch.tensor([[0.0, 0], [1, 0], [2, 0]])) == 0
    assert compute_spread(torch.tensor([[0.0, 0], [1, 0], [5, 0]])).item() == pytest.approx(np.std([1, 1, 4]) / 2)


@pytest.mark.parametrize("energy", [compute_riesz_energy, compute_gaussian_energy, compute_exponential_energy])
def test_energies_prefer_even_points_and_survive_duplicates(energy):
    def line(middle):
        return torch.tensor([[0.0, 1], [middle, 1 - middle], [1, 0]], requires_grad=True)

    assert energy(line(0.5), 0.5) < energy(line(0.2), 0.5)
    duplicated = line(0.0)
    energy(duplicated, 0.5).backward()
    assert duplicated.grad.isfinite().all()


def test_the_cosine_term_rewards_lying_along_the_vector():
    losses, weights = torch.tensor([[1.0, 1], [2, 0]]).double(), torch.tensor([[0.5, 0.5]]).double()
    along, across = cosine_penalized(losses, weights, penalty=1)
    assert along.item() == pytest.approx(0)
    assert across.item() == pytest.approx(1 - 0.5**0.5)


def test_tchebycheff_finds_the_middle_of_a_concave_front():
    angles = torch.linspace(0, torch.pi / 2, 101)
    arc = torch.stack([angles.cos(), angles.sin()], dim=1)
    assert smooth_tchebycheff(arc, torch.tensor([[0.5, 0.5]]), 0.003, 0.1, 0.01).argmin() == 50

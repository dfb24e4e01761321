from unittest.mock import ANY

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import linprog, minimize

from gmooar.errors import InputError
from gmooar.paper.baselines.gradient_mixes import compute_imbalance, mgda, solve_epo
from gmooar.paper.baselines.svgd import compute_stein_gradient
from gmooar.paper.datasets.image_specs import MultiDigitsSpec
from gmooar.schema.catalog import build_catalog
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support.tables import trained

PARAMETERS = {"epo": 478_650, "moo-svgd": 478_650, "phn-ls": 3_243_410, "phn-epo": 3_243_410, "cosmos": 43_058}
PARAMETERS |= {"gmooar-u": 43_670, "gmooar-hv": 43_670}


@pytest.mark.parametrize(("method", "count"), PARAMETERS.items())
def test_the_papers_parameter_counts(method, count, monkeypatch):
    monkeypatch.setattr(MultiDigitsSpec, "pairs", {"train": 10, "validation": 10, "test": 10})
    trainer = Trainer(prepare_run(RunSpec(problem={"kind": "multi-digits"}, method={"kind": method}, preset="paper")))
    assert sum(weight.numel() for weight in trainer.method.network.parameters()) == count


def test_the_worked_epo_example():
    vectors, losses = np.array([[0.5, 0.5]]), np.array([[3.0, 1.0]])
    mu, adjustment = compute_imbalance(vectors, losses)
    assert (mu.round(4).tolist(), adjustment.round(4).tolist()) == ([0.1308], [[0.1373, -0.4120]])
    mixes, solved = solve_epo(vectors, losses, np.eye(2)[None])
    assert (mixes.tolist(), solved.tolist()) == ([[1, 0]], [True])


def programme(vector, losses, gram):
    """One network's aim and constraints, written out case by case."""
    (mu,), (adjustment,) = compute_imbalance(vector[None], losses[None])
    gains, weighted = gram @ adjustment, vector * losses
    if mu <= 1e-4:
        return gram.sum(axis=0), [*((row, 0) for row in gram), (gains, min(0, gains.max()))]
    if gains.max() <= 0:
        return gains, [(row, 0) for row in gram]
    largest = weighted.argmax()
    return gains, [
        (gram[j], 0 if j == largest else gains[j]) for j in range(len(gram)) if j == largest or gains[j] <= 0
    ]


@given(st.integers(0, 10**6), st.integers(2, 5), st.booleans(), st.sampled_from([1e-12, 1, 1e8]))
def test_epo_solves_its_programme_for_each_network_at_any_scale(seed, objectives, on_ray, scale):
    random = np.random.default_rng(seed)
    vectors, gradients = random.dirichlet(np.ones(objectives), 4), random.normal(size=(4, objectives, 6))
    losses, grams = 1 / vectors if on_ray else random.uniform(0.1, 3, vectors.shape), gradients @ gradients.mT
    for mix, solved, *network in zip(*solve_epo(vectors, losses, scale * grams), vectors, losses, grams, strict=True):
        aim, constraints = programme(*network)
        rows, least = map(np.array, zip(*constraints, strict=True))
        best = linprog(-aim, -rows, -least, np.ones((1, objectives)), [1])
        assert solved == best.success
        if solved:
            assert (aim @ mix, mix.sum()) == pytest.approx((-best.fun, 1), abs=1e-5)
            assert (rows @ mix >= least - 1e-5).all()


@given(st.integers(0, 10**6), st.integers(2, 6))
def test_the_shortest_mix_is_as_short_as_a_general_solver_finds(seed, objectives):
    gradients = np.random.default_rng(seed).normal(size=(objectives, 4))
    gram, simplex = gradients @ gradients.T, {"type": "eq", "fun": lambda w: w.sum() - 1}
    (mix,) = mgda(gram[None])
    best = minimize(
        lambda w: w @ gram @ w, np.ones(objectives) / objectives, bounds=[(0, 1)] * objectives, constraints=simplex
    )
    assert mix.min() >= 0 and mix.sum() == pytest.approx(1)
    assert mix @ gram @ mix <= best.fun + 1e-6


def test_svgds_gradient_is_its_formula_by_autograd():
    jacobian, weights = torch.randn(5, 2, 7, dtype=torch.float64), torch.randn(5, 7, 1, dtype=torch.float64)
    losses = (jacobian @ weights.requires_grad_())[..., 0]
    squared = (losses[:, None] - losses).square().sum(dim=2)
    kernel = (-squared / (2 * torch.pdist(losses.detach()).square().median() / np.log(5))).exp()
    shortest = (torch.from_numpy(mgda((jacobian @ jacobian.mT).numpy()))[:, None] @ jacobian)[:, 0]
    expected = (kernel @ shortest + 0.5 * torch.autograd.grad(kernel.sum(), weights)[0][..., 0]) / 5
    torch.testing.assert_close(compute_stein_gradient(losses.detach(), jacobian, bandwidth=2, repulsion=0.5), expected)


@pytest.mark.long
@pytest.mark.parametrize("preset", ["default", "paper"])
def test_epos_solutions_have_equal_weighted_losses_on_dtlz2s_front(preset):
    spec = {"problem": {"kind": "dtlz2"}, "method": {"kind": "epo"}, "preset": preset}
    points = trained(spec)[0].front().points
    values, vectors = (np.array([getattr(point, field) for point in points]) for field in ("objectives", "preference"))
    np.testing.assert_allclose(vectors[:, 0] * values[:, 0], vectors[:, 1] * values[:, 1], rtol=0.05)
    np.testing.assert_allclose(np.linalg.norm(values, axis=1), 1, atol=0.02)


@pytest.mark.long
def test_svgd_spreads_out_and_more_weight_gets_a_lower_loss():
    spec = {"problem": {"kind": "dtlz2"}, "method": {"kind": "moo-svgd"}, "solutions": 8, "training": {"steps": 500}}
    first = [point.objectives[0] for point in trained(spec)[0].summary.curve]
    assert first == sorted(first)
    assert first[-1] - first[0] > 0.3


def test_what_cannot_run_is_in_the_catalogue_and_refused_with_the_reason():
    reasons = {method.kind: method.cannot_run for method in build_catalog().methods}
    assert {kind for kind, cannot in reasons.items() if "celeba" in cannot} == {"phn-ls", "phn-epo", "epo", "moo-svgd"}
    assert {kind for kind, cannot in reasons.items() if "language-model" not in cannot} == {"gmooar-u", "gmooar-hv"}
    with pytest.raises(InputError, match=r"method\.kind: .*too large") as refusal:
        RunSpec(problem={"kind": "celeba"}, method={"kind": "phn-ls"}).fill_defaults()
    assert reasons["phn-ls"] == {"celeba": refusal.value.cause, "language-model": ANY}


@pytest.mark.parametrize(
    ("method", "training", "message"),
    [
        ({"kind": "cosmos"}, {"vector_learning_rate": 0.1}, "COSMOS's vectors do not move"),
        ({"kind": "cosmos", "concentration": [1, 1, 1]}, {}, "needs 2 numbers"),
    ],
)
def test_a_setting_that_would_do_nothing_is_refused(method, training, message):
    with pytest.raises(InputError, match=message):
        RunSpec(problem={"kind": "adult"}, method=method, training=training).fill_defaults()

"""A function's constraints, judged by pymoo."""

import numpy as np
import pytest
import torch

import gmooar
from tests.support import constrained

ALONG = [[weight, 20 - weight] for weight in range(21)]


@pytest.mark.long
@pytest.mark.parametrize("name", ["srn", "tnk"])
def test_a_front_on_a_boundary_is_feasible_and_as_good_as_nsga2s(name):
    model = gmooar.fit(constrained.problem(name), "gmooar-hv")
    objectives, limits = constrained.judged(name, model, [point.preference for point in model.front().points])
    assert limits.max() <= 0
    assert constrained.shares(objectives, constrained.nsga2(name, seed=0, generations=100))[0] >= 0.99


@pytest.mark.parametrize(("name", "method"), [("osy", "gmooar-u"), ("welded_beam", "cosmos"), ("tnk", "phn-ls")])
def test_even_an_untrained_model_gives_only_feasible_designs_and_their_true_figures(name, method):
    model = gmooar.fit(constrained.problem(name), method, steps=2, solutions=4)
    points = [*model.front().points, *map(model.evaluate, ALONG), model.select(minimize="first").point]
    objectives, limits = constrained.judged(name, model, [point.preference for point in points])
    assert limits.max() <= 0
    np.testing.assert_allclose([point.objectives for point in points], objectives, rtol=1e-3)


def test_one_flat_column_an_undefined_outside_and_loading(tmp_path):
    def problem(**options):
        return gmooar.FunctionProblem(lambda x: (x - 0.2 * bool(options)).sqrt(), [0, 0], [1, 1], ["a", "b"], **options)

    limited = problem(constraints=lambda x: (0.3 - x).relu().sum(1) + (1 - x.sum(1)).relu())
    gmooar.fit(limited, steps=40, solutions=4).save(tmp_path)
    model = gmooar.load(tmp_path, limited)
    designs = torch.tensor([model.predict(preference=preference)[0]["x"]["value"] for preference in ALONG])
    assert designs.min() >= 0.3 and designs.sum(1).min() >= 1 - 1e-7
    with pytest.raises(gmooar.InputError, match="fitted with `constraints`"):
        gmooar.load(tmp_path, problem())


@pytest.mark.parametrize(
    ("constraints", "cause"),
    [
        (lambda x: 3 - x.sum(1), "no feasible design"),
        (lambda x: x.sum(1) > 1, "no gradient"),
        (lambda x: x.sum(), r"\[n, constraints\], not \[\]"),
        (lambda x: [x[:, 0], x[:, 1]], "not a list"),
    ],
)
def test_unfit_constraints_are_refused(constraints, cause):
    with pytest.raises(gmooar.InputError, match=f"constraints: .*{cause}"):
        gmooar.FunctionProblem(lambda x: x, [0, 0], [1, 1], ["a", "b"], constraints=constraints)

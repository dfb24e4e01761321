import numpy as np
import pytest
import torch
from pymoo.problems import get_problem

from gmooar.function.test_functions import FUNCTIONS, dtlz2, maf1
from gmooar.schema.run import RunSpec
from tests.support.tables import trained


@pytest.mark.parametrize("objectives", [2, 3, 7, 40])
def test_dtlz2_equals_pymoo(objectives):
    x = np.random.default_rng(0).random((20, 49))
    expected = get_problem("dtlz2", n_var=49, n_obj=objectives).evaluate(x)
    np.testing.assert_allclose(dtlz2(torch.tensor(x), objectives), expected, atol=1e-12)


def test_maf1_by_hand():
    x = torch.tensor([[0.2, 0.25, 0.5, 1.0]])
    np.testing.assert_allclose(maf1(x, 3), 1.25 * np.array([[0.95, 0.85, 0.2]]), rtol=1e-6)


@pytest.mark.parametrize("kind", FUNCTIONS)
def test_the_drawn_front_is_where_the_optimal_variables_lead(kind):
    drawn = torch.tensor(RunSpec(problem={"kind": kind, "objectives": 2}).problem.describe().true_front)
    x = torch.full((2000, 30), 0.5)
    x[:, 0] = torch.linspace(0, 1, 2000)
    assert torch.cdist(drawn, FUNCTIONS[kind](x, 2)).amin(dim=1).max() < 2e-3


@pytest.mark.parametrize(("objectives", "variables"), [(2, 30), (40, 49)])
@pytest.mark.parametrize("method", ["gmooar-u", "gmooar-hv"])
def test_reported_objectives_are_those_of_the_predicted_decision_vector(method, objectives, variables):
    spec = {"problem": {"kind": "dtlz2", "objectives": objectives}, "method": {"kind": method}, "solutions": 6}
    model, _ = trained(spec | {"training": {"steps": 20}})
    for point in model.front().points:
        x = np.array([model.predict(preference=point.preference)[0]["x"]["value"]])
        expected = get_problem("dtlz2", n_var=variables, n_obj=objectives).evaluate(x)[0]
        np.testing.assert_allclose(point.objectives, expected, rtol=1e-8)

"""A caller's functions and DataFrames."""

import itertools
import subprocess
import sys

import moocore
import numpy as np
import pytest
import torch

import gmooar
from tests.support import tables
from tests.support.functions import FUNCTIONS, best_of, optimal_variables


def test_the_oracle_agrees_with_trying_every_subset():
    points = FUNCTIONS["ZDT3"](optimal_variables("ZDT3")[::150]).numpy()
    every = max(moocore.hypervolume(np.array(some), ref=[2, 2]) for some in itertools.combinations(points, 3))
    assert best_of(points, 3) == pytest.approx(every)


@pytest.mark.long
@pytest.mark.parametrize(("name", "gaps"), [("ZDT2", 0), ("broken curve", 4)])
def test_a_hard_and_badly_scaled_front(name, gaps):
    function = FUNCTIONS[name]
    problem = gmooar.FunctionProblem(lambda x: function(x) * torch.tensor([1, 1000]), [0] * 30, [1] * 30, ["a", "b"])
    model = gmooar.fit(problem, "gmooar-hv")
    chosen = [model.predict(preference=point.preference)[0]["x"]["value"] for point in model.front().points]
    volume = moocore.hypervolume(function(torch.tensor(chosen)).numpy(), ref=[2, 2])
    assert volume >= 0.998 * best_of(function(optimal_variables(name)).numpy(), 15)
    assert model.plot().data[0].x.count(None) == gaps


@pytest.mark.parametrize(("highest", "named"), [(1, []), (0, ["fixed"])])
def test_an_objective_among_many_that_no_preference_moves_is_named(highest, named):
    def objectives(x):
        return torch.cat([x, 1 - x.mean(dim=1, keepdim=True)], dim=1)

    names = ["first", "second", "fixed", "rest"]
    problem = gmooar.FunctionProblem(objectives, [0, 0, 0], [1, 1, highest], names)
    notes = gmooar.fit(problem, steps=100, solutions=6).summary.notes
    assert [name for name in names if name in " ".join(notes)] == named


@pytest.mark.parametrize("method", ["gmooar-u", "cosmos", "epo"])
def test_bounds_and_a_maximised_objective(method, tmp_path):
    problem = gmooar.FunctionProblem(
        lambda x: torch.stack([x[:, 0] ** 2, x[:, 0] + x[:, 1]], 1),
        [-2, 5],
        [3, 5],
        ["cost", "gain"],
        maximize=["gain"],
    )
    gmooar.fit(problem, method, steps=60, solutions=4).save(tmp_path)
    model = gmooar.load(tmp_path, problem=problem)
    for point in model.front().points:
        first, second = model.predict(preference=point.preference)[0]["x"]["value"]
        assert (-2 <= first <= 3, second) == (True, 5)
        assert (*point.objectives, point.metrics["gain"]) == pytest.approx((first**2, -first - 5, first + 5), abs=1e-4)


@pytest.mark.parametrize(
    ("function", "upper", "cause"),
    [
        (lambda x: x.sum(1), [1, 1], r"\[64, 2\], not \[64\]"),
        (lambda x: torch.stack([x[:, 0], x[:, 1].detach()], 1), [1, 1], "objectives.b: it has no gradient"),
        (lambda x: (x - 0.5).log(), [1, 1], "objectives.a: it is not finite"),
        (lambda x: x, [1, -1], "variable 1 needs finite bounds in order"),
        (lambda x: x, [1], "a bound for each"),
    ],
)
def test_an_unfit_function_is_refused(function, upper, cause):
    with pytest.raises(gmooar.InputError, match=cause):
        gmooar.FunctionProblem(function, [0, 0], upper, ["a", "b"])


@pytest.mark.long
def test_a_dataframe_gives_what_its_file_gives(loans, tmp_path):
    (tmp_path / "loans.csv").write_bytes(tables.csv(loans))
    options = {name: tables.problem()[name] for name in ("objectives", "ignore")}
    framed, filed = (
        gmooar.fit(gmooar.TableProblem(data, **options), steps=20) for data in (loans, tmp_path / "loans.csv")
    )
    assert framed.front() == filed.front()
    framed.save(tmp_path / "model")
    answers = gmooar.load(tmp_path / "model").predict(loans.head(50), preference=[1, 1])
    assert answers == filed.predict(tables.rows_of(loans.head(50)), preference=[1, 1])


@pytest.mark.parametrize(("objectives", "kind"), [(3, "scatter3d"), (5, "parcoords")])
def test_a_built_in_problem_and_its_plot(objectives, kind):
    assert gmooar.fit({"kind": "dtlz2", "objectives": objectives}, steps=5).plot().data[0].type == kind


def test_importing_and_help_load_neither_torch_nor_the_web_stack():
    code = "import sys, gmooar, gmooar_cli.main as m; m.app(['--help'], standalone_mode=False); print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", code], text=True).splitlines()[-1].split()
    assert {"torch", "fastapi", "dash", "sqlalchemy", "celery", "pandas"} & set(loaded) == set()
    assert all(getattr(gmooar, name).__doc__ for name in gmooar.__all__)

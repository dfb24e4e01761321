"""The benchmarks on functions with known fronts."""

import numpy as np
import pytest
from pymoo.indicators.hv import HV

from benchmarks.functions import built_in, unconstrained
from benchmarks.functions import constrained as with_constraints
from tests.support import constrained
from tests.support.functions import FUNCTIONS, best_of, optimal_variables
from tests.support.printed_tables import numbers, rows

pytestmark = pytest.mark.long


def test_built_in(shortened, capsys):
    """It computes the objectives apart from the solver, so they must agree with each run's own."""
    models = shortened(2)
    built_in.main(1)
    table, best = rows(capsys.readouterr().out), list(built_in.BEST_KNOWN.values())
    assert len(table) == 9
    cells = [
        (row["`gmooar-u` hypervolume"], row["spread"], row["`gmooar-hv` hypervolume"], row["spread again"])
        for row in table[:4]
    ]
    cells = [pair for row in cells for pair in (row[:2], row[2:])] + [
        (row["Hypervolume"], row["Spread"]) for row in table[4:7]
    ]
    bests = [*np.repeat(best, 2), *best[3:] * 3]
    for (volume, spread), model, known in zip(cells, [*models[:8], models[6], *models[8:]], bests, strict=True):
        assert numbers(volume)[0] == pytest.approx(model.front().hypervolume / known, abs=1e-4)
        assert numbers(spread)[0] == pytest.approx(model.front().spread, abs=1e-3)
    for row, model in zip(table[7:], (models[0], models[4]), strict=True):
        distances = np.linalg.norm([point.objectives for point in model.front().points], axis=1) - 1
        assert numbers(row["Learned vectors"]) == pytest.approx([distances.mean(), distances.max()], rel=0.05)


def test_unconstrained(shortened, monkeypatch, capsys):
    monkeypatch.setattr(unconstrained, "CASES", [("convex curve", 1), ("ZDT2", 1000)])
    models = shortened(150)
    unconstrained.main(1)
    for row, model, (name, factor) in zip(rows(capsys.readouterr().out), models, unconstrained.CASES, strict=True):
        front = np.array([point.objectives for point in model.front().points]) / [1, factor]
        best = best_of(FUNCTIONS[name](optimal_variables(name)).numpy(), 15)
        assert numbers(row["Ours"])[0] == pytest.approx(HV([2, 2])(front) / best, abs=2e-4)
        assert 0 < numbers(row["Ours"])[0] < 1.001 and 0 <= numbers(row["NSGA-II of 100, its best 15"])[0] < 1.001


def test_constrained(shortened, monkeypatch, capsys):
    monkeypatch.setattr(constrained, "PROBLEMS", {"bnh": constrained.PROBLEMS["bnh"]})
    shortened(60)
    with_constraints.main(1)
    (row,) = rows(capsys.readouterr().out)
    assert row["Infeasible"] == "0" and 0.5 < numbers(row["Our curve, of their 100"])[0] < 1.01

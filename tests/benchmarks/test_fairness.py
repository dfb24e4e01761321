"""The benchmarks of fair tables, against figures computed from each model's own predictions."""

import numpy as np
import pandas as pd
import pytest
from fairlearn.metrics import demographic_parity_ratio

from benchmarks.fairness import draws, fronts, limits, mortgages, regressions, score
from benchmarks.fairness.populations import Draw, Population
from tests.support import tables
from tests.support.printed_tables import numbers, rows

pytestmark = pytest.mark.long


def test_fronts(shortened, capsys):
    models = shortened(100)
    people = tables.loans(9000)
    good, men = (people["approved"] == "yes").to_numpy(), (people["sex"] == "M").to_numpy(int)
    draw = Draw(Population(people[["income", "debt", "age"]], good, men), 0, 4000)
    fronts.main({"loans": [draw]}, ["demographic_parity", "equalized_odds"])
    others = people.iloc[draw.others]
    parity, odds = rows(capsys.readouterr().out)
    ours, theirs = numbers(parity["At any"])
    said = (models[0].predict(others, preference=point.preference) for point in models[0].summary.curve[:40])
    best = max(np.mean([row["y"]["label"] == "1" for row in own] == (others["approved"] == "yes")) for own in said)
    assert ours == pytest.approx(100 * best, abs=0.01) and abs(ours - theirs) < 2
    assert max(numbers(parity["Smallest gap"])) < 0.01 and numbers(parity["Accuracy at 0.01"])[1] < theirs - 2
    assert max(numbers(odds["Smallest gap"])) < 0.1


def test_limits(monkeypatch, capsys):
    loans = tables.loans(5000)
    people = loans[["income", "debt", "sex"]].assign(good=(loans["approved"] == "yes").astype(int))
    models, train = [], limits.train
    monkeypatch.setattr(limits, "train", lambda *given: models.append(train(*given)[0]) or (models[-1], None))
    limits.main({"loans": limits.Case(people, {"sex": 0.05})}, 2000, range(1))
    (found,) = rows(capsys.readouterr().out)
    others = people.iloc[np.random.default_rng(0).permutation(5000)[2000:]]
    sure = models[0].select(maximize="y.accuracy", at_most={"sex.gap": 0.05})
    selected = np.array(
        [row["y"]["label"] == "1" for row in models[0].predict(others, preference=sure.point.preference)]
    )
    gap = np.ptp(others.assign(selected=selected).groupby("sex")["selected"].mean())
    assert sure.feasible and [found["Answered"], found["Of which broken"]] == ["1", str(int(gap > 0.05))]
    assert float(found["Accuracy"]) == pytest.approx(100 * (selected == others["good"]).mean(), abs=0.01)


@pytest.fixture
def fitted_models(monkeypatch):
    """The models that `fit_table` trains."""
    models = []

    def fit_and_collect(*given, **more):
        models.append(draws.fit_table(*given, **more))
        return models[-1]

    for module in (mortgages, regressions):
        monkeypatch.setattr(module, "fit_table", fit_and_collect)
    return models


def predict_with(model, rows, preference, part):
    return pd.Series([row["y"][part] for row in model.predict(rows, preference=preference)], rows.index)


def test_mortgages(fitted_models, monkeypatch, tmp_path, capsys):
    random = np.random.default_rng(0)
    flags = ["black", "hispanic", "female", "term_360", "conforming", "debt_to_income_ratio_missing"]
    raw = pd.DataFrame(random.random((6000, len(flags))) < 0.3, columns=flags).astype(int)
    raw = raw.assign(white=1 - raw["black"], area_std=random.normal(2 * raw["black"]))
    raw["debt_std"] = random.normal(raw["black"])
    raw["high_priced"] = (random.normal(raw["debt_std"]) > 1.8).astype(int)
    (tmp_path / "hmda").mkdir()
    raw.to_csv(tmp_path / "hmda/hmda_train_preprocessed.zip", index=False)
    monkeypatch.setattr(mortgages, "ROWS", 2000)
    mortgages.main(tmp_path, range(1))
    (found,), (model,) = rows(capsys.readouterr().out), fitted_models
    others = raw.iloc[np.random.default_rng(0).permutation(6000)[2000:]]
    at_least = {f"{name}.ratio": 0.9 for name in ("race", "hispanic", "female")}
    chosen = model.select(maximize="y.accuracy", at_least=at_least, confidence=0)
    approved = predict_with(model, others, chosen.point.preference, "label") == "0"
    ratios = [demographic_parity_ratio(approved, approved, sensitive_features=others[name]) for name in flags[:3]]
    assert numbers(found["Their lowest ratio"])[0] == pytest.approx(min(ratios), abs=1e-3)
    assert numbers(found["Their high-priced share"])[0] == pytest.approx(
        100 * others["high_priced"][approved].mean(), abs=0.01
    )


def test_regressions(fitted_models, monkeypatch, capsys):
    people = tables.loans(4000)[["income", "age", "city", "sex"]]
    case = regressions._Regression(people, "income", draws.make_gap("sex"), 1000)
    monkeypatch.setattr(regressions, "_list_regressions", lambda: {"income": case})
    regressions.main(range(1))
    (found,), (model,) = rows(capsys.readouterr().out), fitted_models
    others = people.iloc[np.random.default_rng(0).permutation(4000)[1000:]]
    for column, preference in (("First gap", [1, 0]), ("Last gap", [0, 1])):
        means = predict_with(model, others, preference, "value").groupby(others["sex"]).mean()
        assert float(found[column]) == pytest.approx(np.ptp(means), abs=0.01)


def test_an_existing_score(monkeypatch, capsys):
    pytest.importorskip("oxonfair")
    pytest.importorskip("lightgbm")
    adult = draws.load_adult()[:9000]
    monkeypatch.setattr(score, "load_adult", lambda: adult)
    monkeypatch.setattr(score, "ROWS", 2000)
    score.main(range(1))
    table = rows(capsys.readouterr().out)
    at_any_gap = [float(row["At any"]) for row in table]
    # All sides cut the same score, whose accuracy is about 85%.
    assert len(table) == 5 and min(at_any_gap) > 83 and np.ptp(at_any_gap) < 1
    assert all(float(row["Accuracy at 0.05"]) < float(row["At any"]) for row in table)

"""The docs' measuring commands, at a small size. Their figures are checked against the runs; no time is judged."""

import io
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn.metrics import demographic_parity_ratio
from PIL import Image
from pymoo.indicators.hv import HV

from benchmarks import (
    adult,
    constraints,
    daily_life,
    encoders,
    fashion,
    functions,
    image_growth,
    load,
    many_objectives,
    own_networks,
    scaling,
    synthetic,
)
from benchmarks.fairness import __main__ as fairness
from benchmarks.fairness import limits as fair_limits
from benchmarks.fairness import policies
from benchmarks.fairness.populations import Draw, Population
from benchmarks.loss_weights import __main__ as loss_weights
from benchmarks.speed import __main__ as speed
from benchmarks.speed import fairlearn_grid, frames, kinds, processes, service, steps
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.training import building, prepare
from tests.support import constrained, media, tables
from tests.support.faces import write_celeba
from tests.support.functions import FUNCTIONS, best_of, optimal_variables
from tests.support.programs import Postgres, Redis
from tests.support.rules import all_tables_large
from tests.support.server import QUICK

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def one_seed(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["benchmark", "--seeds", "1"])
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def shortened(monkeypatch):
    """Call it with a number of steps. The list that it returns collects every model that is trained."""
    check, get_model_class, models = prepare.validate_spec, building.get_model_class, []

    def make_and_collect(spec, *parts):
        models.append(get_model_class(spec)(spec, *parts))
        return models[-1]

    def shorten(steps):
        def briefly(spec, *arguments):
            training = spec.training.model_copy(update={"steps": steps, "epochs": None})
            return check(spec.model_copy(update={"training": training}), *arguments)

        monkeypatch.setattr(prepare, "validate_spec", briefly)
        monkeypatch.setattr(building, "get_model_class", lambda spec: make_and_collect)
        return models

    return shorten


def numbers(cell):
    """Percentages as shares, and milliseconds as seconds."""
    found = re.findall(r"([+-]?\d[\d,]*\.?\d*(?:e[+-]\d+)?)(%| ms)?", cell)
    return [float(text.replace(",", "")) / {"": 1, "%": 100, " ms": 1000}[unit] for text, unit in found]


def assert_adds_up(row):
    """A row of the speed table: its ratio is that of its two figures, and its verdict is its target's."""
    ratio, ours, theirs = numbers(row["Measured"])
    ours, theirs = (theirs, ours) if "faster" in row["Measured"] else (ours, theirs)
    if "points" in row["Measured"]:
        assert ratio == pytest.approx(100 * (ours - theirs), abs=0.02)
    else:
        assert ratio == pytest.approx(ours / theirs, rel=0.03, abs=0.051) and ours > 0
    for target in numbers(row["Target"]):
        if abs(ratio - target) > 0.051:  # or rounding could hide the side
            assert (row["Met"] == "yes") == (ratio < target if "at most" in row["Target"] else ratio > target)


def rows(printed):
    """Every table's rows, as dictionaries by heading."""
    assert not re.search(r"\b(nan|inf)\b", printed)
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", printed, re.MULTILINE):
        head, _, *body = (line[2:-2].split(" | ") for line in table.splitlines())
        head = [f"{name} again" if name in head[:place] else name for place, name in enumerate(head)]
        found += [dict(zip(head, row, strict=True)) for row in body]
    return found


def test_synthetic(shortened, capsys):
    """It computes the objectives apart from the solver, so they must agree with each run's own."""
    models = shortened(2)
    synthetic.main()
    table, best = rows(capsys.readouterr().out), list(synthetic.BEST_KNOWN.values())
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


def test_functions(shortened, capsys):
    models = shortened(150)
    functions.main(1)
    for row, model, (name, factor) in zip(rows(capsys.readouterr().out), models, functions.CASES, strict=True):
        front = np.array([point.objectives for point in model.front().points]) / [1, factor]
        best = best_of(FUNCTIONS[name](optimal_variables(name)).numpy(), 15)
        assert numbers(row["Ours"])[0] == pytest.approx(HV([2, 2])(front) / best, abs=2e-4)
        assert 0 < numbers(row["Ours"])[0] < 1.001 and 0 <= numbers(row["NSGA-II of 100, its best 15"])[0] < 1.001


def test_constraints(shortened, monkeypatch, capsys):
    monkeypatch.setattr(constrained, "PROBLEMS", {"bnh": constrained.PROBLEMS["bnh"]})
    shortened(60)
    constraints.main(1)
    (row,) = rows(capsys.readouterr().out)
    assert row["Infeasible"] == "0" and 0.5 < numbers(row["Our curve, of their 100"])[0] < 1.01


def test_own_networks(monkeypatch, capsys):
    images, labels = torch.rand(128, 1, 14, 14), torch.arange(128) % 10
    data = own_networks.Data(own_networks.Rows(images, labels), [(images[:8], labels[:8])], (images, labels))
    monkeypatch.setattr(own_networks, "fashion", lambda _: data)
    monkeypatch.setattr(own_networks, "REFERENCE", [9, 9])
    plan = {"epochs": 1, "rates": [0.02, 0.003], "our_epochs": [2, 1], "conditionings": ["low-rank", "film"]}
    own_networks.main(["LSTM"], seeds=1, rows=128, **plan)
    theirs, *others = rows(capsys.readouterr().out)
    alone = own_networks.separate("LSTM", data.train, (1, 0), 1, 0.02, seed=0)
    assert float(theirs["Cross-entropy"]) == pytest.approx(own_networks.losses(alone, data.test)[0], rel=0.01)
    assert len(others) == 7 and all(0.8 < numbers(row["Cross-entropy"])[0] < 1.2 for row in others)


def test_loss_weights(monkeypatch, capsys):
    task = loss_weights.TASKS["lasso"]()._replace(steps=40)
    monkeypatch.setitem(loss_weights.TASKS, "lasso", lambda: task)
    monkeypatch.setitem(loss_weights.OUR_RUNS, "lasso", (80, 0.032))
    loss_weights.main(["lasso"], seeds=[0])
    theirs, ranged, refined, _ = rows(capsys.readouterr().out)
    alone = loss_weights.train_separately(task, task.weights[-1], 0, task.rate)
    assert float(theirs["Highest"]) == pytest.approx(loss_weights.score(task, alone, task.test, 3e-3), rel=0.01)
    assert 0.5 < float(refined["Mean"]) < 2 and 0.5 < float(ranged["Mean"]) < 2


def test_adult(capsys):
    adult.main()
    (row,) = rows(capsys.readouterr().out)
    assert float(row["Best accuracy"]) >= 0.862


def test_many_objectives(shortened, monkeypatch, capsys):
    monkeypatch.setattr(many_objectives, "write_celeba", lambda folder, **_: write_celeba(folder, 32, 4, 4))
    models = shortened(2)
    many_objectives.main(1, image_steps=2)
    table = rows(capsys.readouterr().out)
    assert [row["Steps"] for row in table] == ["2"] * 4
    for row, model, first in zip(table, models, np.repeat(models[::2], 2), strict=True):
        assert row["Method"] == f"`{model.spec.method.kind}`"
        assert float(row["test"]) == pytest.approx(model.front("test").hypervolume, rel=1e-4)
        assert float(row["Over `gmooar-u`"]) == pytest.approx(model.summary.seconds / first.summary.seconds, abs=0.01)


def test_scaling(monkeypatch, capsys):
    monkeypatch.setattr(scaling, "SIZES", (1000, 20_000))
    scaling.main(steps=2)
    table = rows(capsys.readouterr().out)
    assert len(table) == 4
    for row in table:
        (small,), (large,), (ratio,) = (numbers(row[column]) for column in ("1,000 rows", "20,000 rows", "Ratio"))
        assert ratio == pytest.approx(large / small, rel=0.02, abs=0.06)
        assert ratio > 1 or row["Work"] != "upload, peak memory"


def test_load(monkeypatch, capsys):
    for name, size in {"CLIENTS": 3, "MODELS": 10, "STORED": 200, "TRIES": 2, "SPEC": QUICK}.items():
        monkeypatch.setattr(load, name, size)
    load.main()
    table = rows(capsys.readouterr().out)
    assert [row["Answers to 3 clients"] for row in table] == ["60 x 200"] * 2
    for row in table:
        first, _, last = numbers(row["MiB after 1, 5, 10 models"].replace(",", ""))
        assert 100 < first < 4000 and last < 1.2 * first


def test_daily_life(monkeypatch, capsys):
    for name, size in {"EVALUATIONS": 3, "ROWS": 1000, "RUNS": 2, "IDLE_SECONDS": 0.2}.items():
        monkeypatch.setattr(daily_life, name, size)
    daily_life.main()
    busy, idle = rows(capsys.readouterr().out)
    assert (busy["Evaluations"], idle["After 2 runs"][-1]) == ("3 x 200", "%")
    assert float(busy["Meanwhile: median, ms"]) <= float(busy["Worst, ms"]) and 0 < float(idle["Broker, MB"]) < 5


def test_soak():
    with Postgres(), Redis():  # skips where they are missing
        pass
    command = [sys.executable, "-m", "benchmarks.soak", "--runs", "4"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600)
    assert result.stdout, result.stderr
    (row,) = rows(result.stdout)
    faults = ("Not succeeded", "Finished twice", "With a gap", "On another front", "Processes left")
    assert ([row[fault] for fault in faults], result.returncode) == (["0"] * 5, 0)
    assert sum(int(count) for what, count in row.items() if what.startswith("Killed")) > 0


def test_speed_beside_fairlearn(shortened, monkeypatch, capsys):
    people = fairlearn_grid.uploaded().frame.head(300)
    monkeypatch.setattr(fairlearn_grid, "load_built_in_design", lambda spec: mock.Mock(table=mock.Mock(frame=people)))
    models = shortened(2)
    speed.main(["fairlearn_grid"], 1)
    *table, _ = rows(capsys.readouterr().out)
    for row in table:
        assert_adds_up(row)
    measures = [point.metrics for point in models[0].front("test").points]
    for row, gap in zip(table[1:], fairlearn_grid.GAPS, strict=True):
        best = max((each["income.accuracy"] for each in measures if each["fairness.gap"] <= gap), default=0)
        assert numbers(row["Measured"])[1] == pytest.approx(best, abs=1e-4)
    assert numbers(table[-1]["Measured"])[2] > 0.7


@pytest.mark.parametrize(("part", "count"), [("growth", 2), ("steps", 5), ("service", 3), ("frames", 2), ("kinds", 12)])
def test_speed_of_parts(part, count, shortened, monkeypatch, capsys):
    monkeypatch.setattr(steps, "CYCLE", 2)
    monkeypatch.setattr(steps, "FACES_A_BATCH", 2)
    monkeypatch.setattr(kinds, "STEPS", 2)
    monkeypatch.setattr(kinds, "SIZE", {})
    monkeypatch.setattr(steps, "write_celeba", lambda folder, **_: write_celeba(folder, 64, 4, 4))
    monkeypatch.setitem(service.ADULT, "training", {"steps": 2})
    monkeypatch.setitem(frames.SPEC, "training", {"steps": 10})
    if part == "growth":
        shortened(2)
    speed.main([part], 1)
    table = rows(capsys.readouterr().out)
    assert len(table) == count
    for row in table:
        if row["Beside"]:
            assert_adds_up(row)
        else:
            assert (row["Met"] == "yes") == (numbers(row["Measured"]) <= numbers(row["Target"]))


def test_speed_in_two_processes():
    speed, sent, *estimates = processes.measure(1, steps=4, batch_size=4)
    assert_adds_up({"Measured": speed.measured, "Target": speed.target, "Met": "yes" * speed.met})
    assert numbers(sent.measured)[0] > numbers(sent.beside)[0] == 422
    assert [each.work.split()[:2] for each in estimates] == [["**Estimate:**", "8"], ["**Estimate:**", "64"]]
    assert processes.ring_seconds(8, 100e9, 0) == pytest.approx(2 * 7 / 8)


@pytest.fixture
def made_up_population(monkeypatch):
    people = tables.loans(9000)
    inputs, good = people[["income", "debt", "age"]], (people["approved"] == "yes").to_numpy()
    known = Population(inputs, good, (people["sex"] == "M").to_numpy(int))
    monkeypatch.setattr(fairness, "population", lambda name, data: known)

    def run(part, *options):
        arguments = [part, "unused", "--tables", "Adult", "--draws", "1", "--rows", "4000", *options]
        monkeypatch.setattr(sys, "argv", ["benchmark", *arguments])
        fairness.main()
        return people.iloc[Draw(known, 0, 4000).others]

    return run


def test_fair_fronts(made_up_population, shortened, capsys):
    models = shortened(100)
    others = made_up_population("fronts", "--criteria", "demographic_parity", "equalized_odds")
    parity, odds = rows(capsys.readouterr().out)
    ours, theirs = numbers(parity["At any"])
    said = (models[0].predict(others, preference=point.preference) for point in models[0].summary.curve[:40])
    best = max(np.mean([row["y"]["label"] == "1" for row in own] == (others["approved"] == "yes")) for own in said)
    assert ours == pytest.approx(100 * best, abs=0.01) and abs(ours - theirs) < 2
    assert max(numbers(parity["Smallest gap"])) < 0.01 and numbers(parity["Accuracy at 0.01"])[1] < theirs - 2
    assert max(numbers(odds["Smallest gap"])) < 0.1


def test_fair_limits(monkeypatch, capsys):
    loans = tables.loans(5000)
    people = loans[["income", "debt", "sex"]].assign(good=(loans["approved"] == "yes").astype(int))
    models, train = [], fair_limits.train
    monkeypatch.setattr(fair_limits, "train", lambda *given: models.append(train(*given)[0]) or (models[-1], None))
    fair_limits.measure_coverage({"loans": fair_limits.Case(people, {"sex": 0.05})}, 2000, range(1))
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
def policy_models(monkeypatch):
    """The models that `policies` trains."""
    models, fit = [], policies._fit
    monkeypatch.setattr(policies, "_fit", lambda *given, **more: models.append(fit(*given, **more)) or models[-1])
    return models


def predict_with(model, rows, preference, part):
    return pd.Series([row["y"][part] for row in model.predict(rows, preference=preference)], rows.index)


def test_policy_of_a_mortgage_lender(policy_models, monkeypatch, tmp_path, capsys):
    random = np.random.default_rng(0)
    flags = ["black", "hispanic", "female", "term_360", "conforming", "debt_to_income_ratio_missing"]
    raw = pd.DataFrame(random.random((6000, len(flags))) < 0.3, columns=flags).astype(int)
    raw = raw.assign(white=1 - raw["black"], area_std=random.normal(2 * raw["black"]))
    raw["debt_std"] = random.normal(raw["black"])
    raw["high_priced"] = (random.normal(raw["debt_std"]) > 1.8).astype(int)
    (tmp_path / "hmda").mkdir()
    raw.to_csv(tmp_path / "hmda/hmda_train_preprocessed.zip", index=False)
    monkeypatch.setattr(policies, "MORTGAGE_ROWS", 2000)
    policies.measure_mortgages(tmp_path, range(1))
    (found,), (model,) = rows(capsys.readouterr().out), policy_models
    others = raw.iloc[np.random.default_rng(0).permutation(6000)[2000:]]
    at_least = {f"{name}.ratio": 0.9 for name in ("race", "hispanic", "female")}
    chosen = model.select(maximize="y.accuracy", at_least=at_least, confidence=0)
    approved = predict_with(model, others, chosen.point.preference, "label") == "0"
    ratios = [demographic_parity_ratio(approved, approved, sensitive_features=others[name]) for name in flags[:3]]
    assert numbers(found["Their lowest ratio"])[0] == pytest.approx(min(ratios), abs=1e-3)
    assert numbers(found["Their high-priced share"])[0] == pytest.approx(
        100 * others["high_priced"][approved].mean(), abs=0.01
    )


def test_policy_on_regressions(policy_models, monkeypatch, tmp_path, capsys):
    people = tables.loans(4000)[["income", "age", "city", "sex"]]
    case = policies._Regression(people, "income", policies._make_gap("sex"), 1000)
    monkeypatch.setattr(policies, "_list_regressions", lambda data: {"income": case})
    policies.measure_regressions(tmp_path, range(1))
    (found,), (model,) = rows(capsys.readouterr().out), policy_models
    others = people.iloc[np.random.default_rng(0).permutation(4000)[1000:]]
    for column, preference in (("First gap", [1, 0]), ("Last gap", [0, 1])):
        means = predict_with(model, others, preference, "value").groupby(others["sex"]).mean()
        assert float(found[column]) == pytest.approx(np.ptp(means), abs=0.01)


def test_policy_on_an_existing_score(monkeypatch, tmp_path, capsys):
    pytest.importorskip("oxonfair")
    pytest.importorskip("lightgbm")
    adult = policies._load_adult()[:9000]
    monkeypatch.setattr(policies, "_load_adult", lambda: adult)
    monkeypatch.setattr(policies, "SCORE_ROWS", 2000)
    policies.measure_score(tmp_path, range(1))
    table = rows(capsys.readouterr().out)
    at_any_gap = [float(row["At any"]) for row in table]
    # All sides cut the same score, whose accuracy is about 85%.
    assert len(table) == 5 and min(at_any_gap) > 83 and np.ptp(at_any_gap) < 1
    assert all(float(row["Accuracy at 0.05"]) < float(row["At any"]) for row in table)


def test_fair_vectors(made_up_population, shortened, capsys):
    models = shortened(100)
    made_up_population("vectors")
    (vectors,) = rows(capsys.readouterr().out)
    volumes = numbers(vectors["Hypervolume on test"])
    assert volumes == pytest.approx([model.front("test").hypervolume for model in models], abs=1e-4)


@pytest.fixture
def few_images(monkeypatch):
    for module in (encoders, image_growth):
        monkeypatch.setattr(
            module,
            "fashion_zip",
            lambda count: media.zipped(
                {path.replace("oval", "Shirt"): file for path, file in media.shapes(count).items()}
            ),
        )


def test_fashion_as_a_zip(monkeypatch):
    numbers = {"train-images": np.arange(3 * 784).astype(np.uint8), "train-labels": np.array([6, 0, 6])}
    monkeypatch.setattr(fashion, "_numbers", lambda name, header: numbers[name])
    table = read_table(fashion.fashion_zip(3), ReadOptions())
    assert table.frame["label"].tolist() == ["Shirt", "Shirt", "T-shirt"]
    assert np.array_equal(
        Image.open(io.BytesIO(table.images["fashion/T-shirt/1.png"])), numbers["train-images"][784:1568].reshape(28, 28)
    )


def test_encoders(few_images, shortened, monkeypatch, capsys, tmp_path):
    models, names = shortened(4), {"review": "Review Text", "age": "Age", "price": "Rating"}
    reviews = media.reviews(200).rename(columns=names)
    reviews.assign(**{"Recommended IND": 1 * (reviews.pop("liked") == "yes")}).to_csv(tmp_path / "reviews.csv")
    for part in (["frozen", "--seeds", "2"], ["fine-tuning"], ["reviews", "--file", str(tmp_path / "reviews.csv")]):
        monkeypatch.setattr(sys, "argv", ["benchmark", "--seeds", "1", "--images", "75", *part])
        with all_tables_large():
            encoders.main()
    first, second, _, tuning, _, text, _ = rows(capsys.readouterr().out)
    assert (first["Encoded anything"], second["Encoded anything"]) == ("1", "0")
    assert float(first["Logistic regression"]) > 0.5 and float(text["Logistic regression's"]) > 0.7
    assert [model.spec.problem.fine_tune for model in models[2:4]] == [False, True]
    assert float(tuning["Fine-tuned's"]) == pytest.approx(models[3].front("test").hypervolume, rel=1e-3)
    assert [list(model.summary.encoders) for model in models[4:]] == [[], ["Review Text"]]


def test_image_growth(few_images, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["benchmark", "--images", "60", "600", "--steps", "2"])
    image_growth.main()
    few, many, growth = rows(capsys.readouterr().out)
    assert (many["Embeddings, MB"], growth["Images"]) == (f"{600 * 512 * 4 / 1e6:.0f}", "x 10")
    more = float(many["Peak memory, MB"]) - float(few["Peak memory, MB"])
    assert numbers(growth["Peak memory, MB"])[0] == pytest.approx(more, abs=1.01)

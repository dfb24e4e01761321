"""The built-in tables. COMPAS and Default credit are not ours to ship, so made-up files stand in for them."""

import gzip

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from fairlearn.metrics import true_positive_rate_difference

from gmooar.errors import InputError
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support.rules import without_pilot_runs
from tests.support.tables import trained
from tests.support.tiers import long

ROWS = 600


@pytest.fixture
def data_folder(tmp_path, monkeypatch):
    random = np.random.default_rng(0)
    label = random.integers(2, size=ROWS)
    compas = {name: random.integers(20, size=ROWS) for name in ("age", "priors_count", "decile_score")}
    compas |= {f"juv_{name}_count": random.integers(3, size=ROWS) for name in ("fel", "misd", "other")}
    compas |= {name: random.choice(["F", "M"], ROWS) for name in ("race", "age_cat", "sex", "c_charge_degree")}
    compas |= {"two_year_recid": label, "is_recid": label, "c_jail_in": "2013-08-13 06:03:42"}
    compas |= {"c_jail_out": "2013-08-14 05:41:20", "score_text": ["N/A"] * 10 + ["Low"] * (ROWS - 10)}
    compas |= {"days_b_screening_arrest": [-1] * (ROWS - 20) + [31, None] * 10}
    credit = {"ID": range(ROWS), **{f"X{n}": random.integers(1, 3, ROWS) for n in range(1, 24)}, "Y": label}
    for path, columns in {"compas/compas-scores-two-years.csv": compas, "default/data.csv.gz": credit}.items():
        (tmp_path / path).parent.mkdir()
        pd.DataFrame(columns).to_csv(tmp_path / path, index=False)
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path))
    return tmp_path


def problem_of(kind, protocol):
    return Trainer(prepare_run(RunSpec(problem={"kind": kind, "protocol": protocol}, preset="paper"))).problem


@pytest.mark.parametrize(("kind", "leak", "rows"), [("compas", "is_recid", ROWS - 30), ("default-credit", "ID", ROWS)])
def test_only_the_papers_protocol_has_its_leak_and_it_warns(data_folder, kind, leak, rows):
    ours, theirs = problem_of(kind, "default"), problem_of(kind, "paper")
    assert sum(ours.rows.values()) == sum(theirs.rows.values()) == rows
    assert leak in theirs.fitted.encoding.kinds and any(leak in note for note in theirs.notes)
    assert not {leak, "sex", "hours_in_jail", "decile_score"} & ours.fitted.encoding.kinds.keys()
    assert [objective.headline.key for objective in ours.description.objectives][1] == "fairness.gap"


def test_another_file_under_the_name_is_refused(data_folder):
    (data_folder / "default/data.csv.gz").write_bytes(gzip.compress(b"a,b\n1,2\n"))
    with pytest.raises(InputError, match=r"data\.csv\.gz is not the file at https"):
        problem_of("default-credit", "default")


def test_a_damaged_copy_of_the_bundled_adult_is_named(tmp_path, monkeypatch):
    (tmp_path / "data").mkdir()
    (tmp_path / "data" / "adult.data.gz").write_bytes(gzip.compress(b"39, State-gov\n" * 100)[:-10])
    monkeypatch.setattr("gmooar.paper.datasets.adult.files", lambda package: tmp_path)
    with pytest.raises(InputError, match=r"ships with gmooar is damaged.*install gmooar again"):
        problem_of("adult", "default")


@pytest.fixture(scope="module")
def adult():
    return trained({"problem": {"kind": "adult", "protocol": "paper"}, "preset": "paper", "training": {"steps": 150}})[
        0
    ]


def test_adult_has_the_papers_inputs_split_and_scaling(adult):
    problem = adult.problem
    assert adult.summary.rows == {"train": 34_188, "validation": 4_885, "test": 9_769}
    assert adult.front().reference_point == [2, 2]
    features = problem.fitted.encoding.build_encoder()(problem.held_out("test").inputs)
    assert features.shape[1] == 88
    assert features.mean(dim=0).abs().max() < 0.05 and features.std(dim=0).median() == pytest.approx(1, abs=0.02)


def test_the_papers_measure_is_a_difference_of_counts_with_the_true_gap_beside_it(adult):
    problem, point = adult.problem, adult.front("test").points[0]
    rows = problem.held_rows.frame.iloc[problem.held_positions("test")].reset_index(drop=True)
    predictions = adult.predict(
        problem.held_rows.to_records(problem.held_positions("test")), preference=point.preference
    )
    said, truth = np.array([p["income"]["label"] == ">50K" for p in predictions]), rows["income"] == ">50K"
    signed = (said & truth) * np.where(rows["sex"] == "Male", 1, -1)
    assert point.objectives[1] == pytest.approx(signed.groupby(rows.index // 256).mean().abs().mean())
    true_gap = true_positive_rate_difference(truth, said, sensitive_features=rows["sex"])
    assert point.metrics["fairness.gap"] == pytest.approx(true_gap)
    assert [metric.label for metric in adult.summary.description.headline_metrics][1:] == [
        "Count difference",
        "Opportunity gap",
    ]


def test_its_report_gives_the_count_difference_on_test(adult):
    point, metric = adult.evaluate([1, 1], "test"), adult.summary.description.objectives[1].headline
    assert f"{metric.format(point.objectives[1])} <small>(no interval)" in adult.report([1, 1])


@pytest.mark.parametrize("method", ["gmooar-u", "cosmos", "phn-ls", "epo"])
@pytest.mark.parametrize("preset", ["default", long("paper")])
@without_pilot_runs()
def test_every_conditioners_export_matches_predict(data_folder, method, preset):
    spec = {"problem": {"kind": "compas"}, "method": {"kind": method}, "preset": preset, "solutions": 3}
    model = trained(spec | {"training": {"steps": 20}})[0]
    rows, session = (
        model.problem.held_rows.to_records(slice(20)),
        onnxruntime.InferenceSession(model.export([3, 7])),
    )
    types = {entry.name: np.float32 if "float" in entry.type else object for entry in session.get_inputs()}
    feed = {name: np.array([row[name] for row in rows], kind) for name, kind in types.items()}
    scores, probabilities = session.run(["two_year_recid", "two_year_recid.probabilities"], feed)
    predicted = [row["two_year_recid"] for row in model.predict(rows, preference=[3, 7])]
    assert scores[:, model.problem.tasks[0].favourable] == pytest.approx([row["score"] for row in predicted], abs=1e-5)
    assert probabilities == pytest.approx(np.array([[*row["probabilities"].values()] for row in predicted]), abs=1e-5)

import itertools

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.metrics import accuracy_score, balanced_accuracy_score, log_loss, root_mean_squared_error

from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import load_built_in_design
from gmooar.schema.run import RunSpec
from gmooar.tabular.preprocessing.design import build_design
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import tables
from tests.support.tables import APPROVED, BY_SEX, trained

EVEN = [1] * 6


def test_metrics_equal_scikit_learns(mixed_model):
    rows = [example.cells for example in mixed_model.evidence(EVEN, "test", examples=10_000).examples]
    truth, predictions = pd.DataFrame(rows), mixed_model.predict(rows, preference=EVEN)
    measures = mixed_model.summary.description.measures(mixed_model.evaluate(EVEN, "test"))
    for name in ("approved", "grade"):
        labels = [prediction[name]["label"] for prediction in predictions]

        assert measures[f"{name}.accuracy"] == pytest.approx(accuracy_score(truth[name], labels))
        assert measures[f"{name}.balanced_accuracy"] == pytest.approx(balanced_accuracy_score(truth[name], labels))
    scores = [prediction["approved"]["score"] for prediction in predictions]
    assert measures["approved"] == pytest.approx(log_loss(truth["approved"], scores))
    rmse = root_mean_squared_error(truth.amount, [prediction["amount"]["value"] for prediction in predictions])
    assert (measures["amount.rmse"], measures["amount"]) == pytest.approx((rmse, rmse**2))


def test_weight_on_an_objective_improves_it(mixed_model, fair_model):
    accurate, fair = (fair_model.evaluate(preference, "test").metrics for preference in ([1, 0], [0, 1]))
    assert accurate["approved.accuracy"] > 0.88
    assert fair["fairness.gap"] < 0.08 < 0.2 < accurate["fairness.gap"]
    assert fair["approved.accuracy"] > 0.75
    assert mixed_model.evaluate([0, 0, 1, 0, 0, 0], "test").metrics["amount.rmse"] < 250


def test_prediction_needs_no_label_or_group_and_ignores_them(fair_model, loans):
    full = tables.rows_of(loans.head(50))
    bare = [{name: row[name] for name in tables.INPUTS} for row in full]
    assert fair_model.predict(bare, preference=[1, 1]) == fair_model.predict(full, preference=[1, 1])


def test_a_row_gets_the_same_answer_alone_and_in_a_batch(fair_model, loans):
    rows = tables.rows_of(loans)
    together = fair_model.predict(rows, preference=[1, 2])
    for index in range(0, 3000, 150):
        (alone,) = fair_model.predict([rows[index]], preference=[1, 2])
        assert alone["approved"]["label"] == together[index]["approved"]["label"]
        assert alone["approved"]["probabilities"] == pytest.approx(
            together[index]["approved"]["probabilities"], abs=1e-13
        )


def test_cells_match_whatever_their_case_spaces_or_type(fair_model):
    row = {"income": 61.5, "debt": None, "age": 30, "city": "Zürich", "plan": "007", "joined": "2021-03-04"}
    typed = {" Income": "61.5", "DEBT": "?", "age": "30 ", "city": " zÜRICH", "plan": "007", "joined": "4 March 2021"}
    unseen = row | {"city": "Atlantis"}
    first, second, third = fair_model.predict([row, typed, unseen], preference=[1, 1])
    assert first["approved"]["probabilities"] == pytest.approx(second["approved"]["probabilities"], abs=1e-13)
    assert first != third
    plain, no_break = (fair_model.predict([row | {"city": f"New{s}York"}], preference=[1, 1]) for s in " \u00a0")
    assert plain == no_break


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"income": "lots"}, "'lots' in row 1, column 'income', is no number"),
        ({"joined": "01/02/2021"}, "day or its month"),
    ],
)
def test_a_wrong_cell_is_refused_by_name(fair_model, loans, change, cause):
    with pytest.raises(InputError, match=cause):
        fair_model.predict([tables.rows_of(loans)[0] | change], preference=[1, 1])


def test_encodings_come_from_the_training_rows_alone(loans, loans_table):
    spec = RunSpec(problem=tables.problem(), preset="paper")
    held_out = build_design(spec.problem, loans_table).splits["test"]
    changed = loans.copy()
    changed.loc[held_out, ["income", "city"]] = [1e6, "Atlantis"]
    before, after = (
        Trainer(prepare_run(spec, table)).problem.fitted.encoding for table in (loans_table, tables.table_of(changed))
    )
    assert before == after


def test_select_chooses_on_validation_and_reports_on_test(fair_model):
    selection = fair_model.select(maximize="approved.accuracy", at_most={"fairness.gap": 0.1}, confidence=0)
    allowed = [p.metrics["approved.accuracy"] for p in fair_model.summary.curve if p.metrics["fairness.gap"] <= 0.1]
    assert len(fair_model.summary.curve) > 60
    assert selection.point == fair_model.evaluate(selection.point.preference, "validation")
    assert selection.test == fair_model.evaluate(selection.point.preference, "test")
    assert selection.point.metrics["approved.accuracy"] == max(allowed)


@pytest.mark.parametrize("seed", range(3))
def test_the_first_rows_of_a_held_out_split_are_a_fair_sample(seed):
    table = (design := load_built_in_design(AdultSpec(split={"seed": seed}))).table
    for split, column in itertools.product(("validation", "test"), ("income", "sex")):
        first = table.frame[column].iloc[design.splits[split][:256]].value_counts(normalize=True)
        assert first.to_dict() == pytest.approx(table.frame[column].value_counts(normalize=True).to_dict(), abs=0.01)


def test_the_test_rows_sway_neither_training_nor_the_choice(loans, loans_table):
    spec = {"problem": tables.problem(), "training": {"steps": 30}}
    changed = loans.copy()
    changed.loc[build_design(RunSpec(**spec).problem, loans_table).splits["test"], "income"] *= 3
    (one, its_snapshots), (other, snapshots) = (trained(spec, t) for t in (loans_table, tables.table_of(changed)))
    assert [s.objectives for s in its_snapshots] == [s.objectives for s in snapshots]
    assert (one.summary.curve, one.select().point) == (other.summary.curve, other.select().point)
    assert one.select().test != other.select().test


def test_select_looks_between_the_stored_points_beyond_two_objectives():
    model, _ = trained({"problem": {"kind": "dtlz2", "objectives": 3}, "training": {"steps": 400}})
    stored = min(p.objectives[0] for p in model.summary.curve if max(p.objectives[1:]) <= 0.5)
    selection = model.select(minimize="f1", at_most={"f2": 0.5, "f3": 0.5})
    assert selection.feasible
    assert 0.5**0.5 <= selection.point.objectives[0] < stored


@pytest.mark.long
def test_labels_split_95_to_5_give_a_useful_front():
    model, _ = trained({"problem": tables.problem()}, tables.table_of(tables.loans(12_000, approved_share=0.05)))
    accurate, fair = model.select(maximize="approved.accuracy").test, model.select(minimize="fairness.gap").test
    closed = model.evaluate([1, 2], "test")  # validation's chance gap may put `fair` past this
    assert not any(point.constant for point in model.summary.curve)
    assert fair.metrics["fairness.gap"] < accurate.metrics["fairness.gap"] / 2
    assert closed.metrics["fairness.gap"] < accurate.metrics["fairness.gap"] / 4  # about two standard errors
    assert min(point.metrics["approved.accuracy"] for point in (accurate, closed)) > 0.955
    assert min(point.metrics["approved.balanced_accuracy"] for point in (accurate, closed, fair)) > 0.6


@pytest.mark.long
def test_an_outcome_too_rare_to_predict_is_said_to_be_and_a_threshold_helps():
    frame = tables.loans(4000)
    chance = 0.01 + 0.12 * (frame.income > 58)
    frame["approved"] = np.where(np.random.default_rng(1).random(4000) < chance, "yes", "no")
    table, short = tables.table_of(frame), {"training": {"steps": 300}}
    model, _ = trained({"problem": tables.problem()} | short, table)
    assert any("Give `selection_rate` to choose another share" in note for note in model.summary.notes)
    assert not any(point.constant for point in model.front().points)
    model, _ = trained({"problem": tables.problem([APPROVED | {"threshold": 0.06}, BY_SEX])} | short, table)
    assert model.select(maximize="approved.balanced_accuracy").test.metrics["approved.balanced_accuracy"] > 0.65


@pytest.mark.long
def test_300_rows_do_as_well_as_boosted_trees_on_new_rows():
    small, fresh = tables.loans(300), tables.loans(3000, seed=1)
    table = tables.table_of(small)
    model, _ = trained({"problem": tables.problem()}, table)
    ours = [prediction["approved"]["label"] for prediction in model.predict(tables.rows_of(fresh), preference=[1, 0])]
    train = small.loc[build_design(model.spec.problem, table).splits["train"]]
    kinds, columns = {"city": "category", "plan": "category"}, tables.INPUTS[:-1]
    trees = HistGradientBoostingClassifier().fit(train[columns].astype(kinds), train.approved)
    assert accuracy_score(fresh.approved, ours) >= trees.score(fresh[columns].astype(kinds), fresh.approved) - 0.01


def test_text_in_a_row_is_read_with_the_training_files_decimal_comma(loans):
    table = read_table(tables.csv(loans.head(300), sep=";", decimal=","), ReadOptions())
    model, _ = tables.trained({"problem": tables.problem(), "training": {"steps": 5}}, table)
    row = tables.rows_of(loans.head(1))[0] | {"debt": 20}

    def said(**cells):
        return model.predict([row | cells], preference=[1, 0])

    assert said(income="51,796") == said(income=51.796) == said(income="51.796") != said(income=51796)
    with pytest.raises(InputError, match="decimals or thousands"):
        said(income="51,796", debt="20.5")

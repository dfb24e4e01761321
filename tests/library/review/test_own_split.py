import dataclasses

import numpy as np
import pandas as pd
import pytest
from hypothesis import assume, given, settings
from hypothesis import strategies as st

import gmooar
from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.table import TableFile
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.preprocessing.splitting import split_rows
from gmooar.tabular.spec import TableSpec
from tests.support import tables
from tests.support.tables import AMOUNT, APPROVED, BY_SEX
from tests.support.tiers import long

SPLITS = ("train", "validation", "test")


def spec(objectives=(APPROVED, BY_SEX), **more):
    return TableSpec(**tables.problem(objectives) | more)


def with_test(frame, test, **saving):
    return dataclasses.replace(tables.table_of(frame), test_file=TableFile(tables.csv(test, **saving), ReadOptions()))


@st.composite
def histories(draw):
    """Customers of very unlike sizes, some without a name, on days that many rows share."""
    random, rows = np.random.default_rng(draw(st.integers(0, 10**6))), draw(st.integers(60, 400))
    customer = (random.random(rows) ** draw(st.integers(1, 3)) * draw(st.integers(20, 200))).round()
    customer[random.random(rows) < 0.05] = np.nan
    frame = pd.DataFrame({"customer": customer, "day": random.integers(0, draw(st.integers(3, 500)), rows) * 1.0})
    labels = {name: pd.Categorical(random.choice(["a", "b"], rows)) for name in ("approved", "fairness")}
    return frame, pd.DataFrame(labels)


@settings(max_examples=120)
@given(histories(), st.sampled_from([("time",), ("group",), ("time", "group")]), st.integers(0, 99))
def test_no_customer_and_no_later_date_leaks_into_training(history, fields, seed):
    frame, targets = history
    asked = {field: {"time": "day", "group": "customer"}[field] for field in fields}
    try:
        splits = split_rows(spec(split=asked | {"seed": seed}), frame, targets, np.zeros(len(frame), int))
    except InputError:
        assume(False)
    placed = sorted(np.concatenate(list(splits.values())))
    assert placed == (sorted(set(placed)) if len(fields) == 2 else list(range(len(frame))))
    if "group" in fields:
        train, validation, test = (set(frame.customer[splits[name]].dropna()) for name in SPLITS)
        assert not (train & validation or train & test or validation & test)
    if "time" in fields:
        train, validation, test = (frame.day[splits[name]] for name in SPLITS)
        assert train.max() < validation.min() <= validation.max() < test.min()
        periods = np.searchsorted([validation.min(), test.min()], frame.day, side="right")
        began = pd.Series(periods).groupby(frame.customer).transform("min").fillna(pd.Series(periods))
        assert "group" not in fields or placed == list(frame.index[began == periods])  # no more is lost than must be


def test_a_split_by_date_keeps_its_shares_and_its_columns_are_no_inputs(loans):
    frame = loans.assign(customer=loans.id % 900, weight=1 + loans.id % 3)
    design = build_design(spec(split={"time": "Joined"}, weights="WEIGHT", ignore=["id"]), tables.table_of(frame))
    assert [len(rows) for rows in design.splits.values()] == pytest.approx([1500, 900, 600], abs=5)
    assert not {"joined", "weight"} & set(design.inputs)
    train, validation, test = (design.table.frame[design.spec.split.time].iloc[rows] for rows in design.splits.values())
    assert train.max() < validation.min() < test.min()
    assert not frame.joined[design.splits["validation"]].is_monotonic_increasing  # its first rows are a sample
    both = spec(split={"time": "joined", "group": "customer"})
    assert "customer" not in build_design(both, table := tables.table_of(frame)).inputs
    assert any(
        "in a later split's period than their 'customer' began in" in warning for warning in both.warnings(table)
    )


def test_rows_that_cannot_be_placed_or_weigh_nothing_are_left_out_aloud(loans):
    frame = loans.assign(joined=loans.joined.mask(loans.id <= 4), weight=(loans.id < 2991) * 1.5)
    design = build_design(spec(split={"time": "joined"}, weights="weight"), tables.table_of(frame))
    assert design.notes == ["10 rows have a weight of 0 and are left out.", "4 rows have no 'joined' and are left out."]
    assert sum(map(len, design.splits.values())) == 2986


def test_a_test_file_is_the_whole_test_split_and_is_read_as_the_table_was(loans):
    test = tables.loans(400, seed=5).assign(plan="007", city=lambda rows: rows.city.str.upper()).drop(columns="id")
    table = with_test(loans, test[test.columns[::-1]].rename(columns=str.upper), sep=";", decimal=",")
    design = build_design(spec(test_dataset="later"), table)
    assert [len(rows) for rows in design.splits.values()] == [1875, 1125, 400]
    held = design.table.frame.iloc[np.sort(design.splits["test"])]
    assert (set(held.plan), held.income.tolist()) == ({"007"}, test.income.tolist())
    assert set(held.city.dropna()) <= set(loans.city)


def test_a_customer_of_the_test_file_is_not_learned_from(loans):
    frame, test = loans.assign(customer=loans.id // 3), tables.loans(90, seed=5).assign(customer=lambda r: r.id // 3)
    design = build_design(spec(test_dataset="later", split={"group": "customer"}), with_test(frame, test))
    assert min(design.table.frame.customer[design.splits[name]].min() for name in SPLITS[:2]) == 31
    assert design.notes == ["92 rows share their 'customer' with the test file and are left out."]


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ({"split": {"time": "joind"}}, "split.time: there is no column 'joind': did you mean 'joined'"),
        ({"split": {"time": "city"}}, "split.time: it needs dates or numbers"),
        ({"split": {"group": "client"}}, "split.group: there is no column"),
        ({"split": {"group": "plan"}}, "split.group: .* rows with one 'plan' cannot be parted"),
        ({"weights": "city"}, "weights: it needs numbers"),
        ({"weights": "debt"}, "weights: 'debt' is negative or blank in"),
    ],
)
def test_what_does_not_fit_is_refused(loans_table, more, message):
    with pytest.raises(InputError, match=message):
        spec(**more).fill_defaults(loans_table)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.rename(columns={"debt": "owed"}), "not there: 'debt'"),
        (lambda rows: rows.drop(columns="sex"), "not there: 'sex'"),
        (lambda rows: rows.assign(approved=rows.approved + "."), "holds 'no.', 'yes.', and the training file's only"),
        (lambda rows: rows.assign(income="high"), "column 'income', is no number"),
        (lambda rows: rows.assign(approved=None), "leaves 0 rows"),
        (lambda rows: rows[rows.sex == "M"], "fewer than two groups of 'fairness' have rows"),
        (lambda rows: tables.loans(), "the training file itself"),
    ],
)
def test_a_test_file_that_does_not_fit_is_refused(loans, change, message):
    with pytest.raises(InputError, match=f"problem.test_dataset: .*{message}"):
        spec(test_dataset="later").fill_defaults(with_test(loans, change(tables.loans(100, seed=5))))


def test_a_period_in_which_no_gap_can_be_measured_is_refused(loans):
    late, odds = loans.joined > loans.joined.sort_values().iloc[2300], BY_SEX | {"criterion": "equalized_odds"}
    for frame, fairness, cause in [
        (loans.assign(sex=loans.sex.mask(late)), BY_SEX, "rows:"),
        (loans.assign(approved=loans.approved.mask(late, "no")), odds, "rows labelled 'yes'"),
        (loans.assign(approved=loans.approved.mask(late, "yes")), odds, "rows with another label"),
    ]:
        with pytest.raises(InputError, match=f"split.time: test leaves no gap to measure.* have {cause}"):
            spec([APPROVED, fairness], split={"time": "joined"}).fill_defaults(tables.table_of(frame))


def test_a_random_split_that_misses_a_tiny_group_says_that_its_gap_means_nothing(loans):
    frame = loans.head(400).assign(sex=np.where(loans.id[:400] <= 4, "F", "M"))
    problem = gmooar.TableProblem(frame, [APPROVED, BY_SEX], ignore=["id", "grade"], split={"validation": 0.1})
    model = gmooar.fit(problem, steps=20)
    assert any(
        "the gap of 'fairness' says nothing" in each for each in model.select(at_most={"fairness.gap": 0.1}).warnings
    )


@pytest.mark.parametrize(("columns", "said"), [(None, True), (["city", "plan", "sex", "approved"], False)])
def test_test_rows_are_not_learned_from_unless_rows_repeat_anyway(loans, columns, said):
    frame = loans[columns or loans.columns]
    design = build_design(spec(test_dataset="later", ignore=[]), with_test(frame, frame.tail(400)))
    learned = sorted([*design.splits["train"], *design.splits["validation"]])
    assert learned == list(range(2600 if said else 3000))
    assert ("400 rows are in the test file too and are left out." in design.notes) == said


@pytest.mark.long
def test_partial_labels_train_each_task_on_the_rows_that_have_its_label(loans):
    rare = loans.id % 30 == 0
    frame = loans.assign(amount=loans.amount.where(~rare | (loans.id % 60 == 0)), approved=loans.approved.where(rare))
    arguments = {"data": frame, "objectives": [APPROVED, AMOUNT], "ignore": ["id", "grade"]}
    whole, partial = (
        gmooar.fit(gmooar.TableProblem(**arguments, partial_labels=on), steps=150) for on in (False, True)
    )
    assert [sum(model.summary.rows.values()) for model in (whole, partial)] == [50, 3000]
    later = tables.loans(2000, seed=9)
    few, many = (model.audit(later, [0, 1]).measures["amount.rmse"] for model in (whole, partial))
    assert many < 0.9 * few
    assert any("validation rows have a label for 'approved'" in note for note in partial.summary.notes)
    assert partial.audit(later, [1, 0]).measures["approved.accuracy"] > 0.7
    assert np.isfinite([snapshot.plotted for snapshot in partial.snapshots]).all()


@pytest.mark.parametrize("objectives", [[APPROVED, BY_SEX], long([APPROVED, AMOUNT])])
def test_weights_decide_what_is_learned(objectives):
    """Half of the rows have the opposite label, and count for little."""
    frame = tables.loans(2000)
    flipped = frame.id % 2 == 0
    frame = frame.assign(approved=frame.approved.mask(flipped, frame.approved.map({"yes": "no", "no": "yes"})))
    frame["weight"] = np.where(flipped, 0.01, 5)
    model = gmooar.fit(gmooar.TableProblem(frame, objectives, ignore=["id", "grade", "amount"], weights="weight"))
    assert model.audit(tables.loans(1000, seed=3), [1, 0]).measures["approved.accuracy"] > 0.85
    assert all(each.test.metrics["approved.accuracy"] > 0.8 for each in model.summary.challengers)

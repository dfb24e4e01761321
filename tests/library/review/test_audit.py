import numpy as np
import pandas as pd
import pytest

import gmooar
from gmooar.tabular.analysis.drift import compute_histogram, measure_drift
from tests.support import tables
from tests.support.spellings import SPELLINGS
from tests.support.tiers import long_except

GOAL = {"maximize": "approved.auc", "at_most": {"fairness.gap": 0.15}, "at_least": {"approved.accuracy": 0.75}}
EVEN = [0.2, 0.8]


def drift(before, after):
    histogram = compute_histogram("number", before, np.ones(len(before)), set(before))
    return measure_drift("x", histogram, after, np.ones(len(after)))


@pytest.fixture(scope="module")
def later():
    return tables.loans(1500, seed=7)


def test_the_test_rows_give_the_test_evidence(mixed_model):
    table, preference = mixed_model.problem, [1] * 6
    rows = pd.DataFrame(table.held_rows.to_records(table.held_positions("test")))
    audit, evidence = mixed_model.audit(rows, preference), mixed_model.evidence(preference)
    same = {"rows", "headline", "groups", "cut_offs", "changed"}
    assert audit.model_dump(include=same) == evidence.model_dump(include=same)
    assert audit.measures == audit.on_test and audit.holds is None


def test_limits_hold_on_like_rows_and_break_where_the_groups_move_apart(fair_model, later):
    found = fair_model.audit(later, EVEN, GOAL)
    assert found.holds and {each.level for each in (*found.drift, *found.score_drift)} == {"stable"}
    apart = fair_model.audit(later.assign(income=later.income + 25 * (later.sex == "M")), EVEN, GOAL)
    assert apart.holds is False and apart.limits[0].verdict.startswith("Broken: parity gap at most 15.0 points")
    assert [(each.column, each.level) for each in apart.drift if each.level != "stable"] == [("income", "major")]
    assert apart.score_drift[0].level != "stable"
    assert fair_model.audit(later, goal=GOAL).preference == fair_model.select(**GOAL).point.preference


def test_without_labels_it_gives_what_needs_none(fair_model, mixed_model, later):
    whole = fair_model.audit(later, EVEN, GOAL)
    for rows in (later.drop(columns="approved"), later.assign(approved=None)):
        found = fair_model.audit(rows, EVEN, GOAL)
        known = ("approved.selection_rate", "fairness", "fairness.gap", "fairness.ratio")
        assert found.measures == {key: whole.measures[key] for key in known}
        assert (found.labelled, found.holds, [limit.holds for limit in found.limits]) == (False, None, [True, None])
        assert found.groups["fairness"][0].true_positive_rate is None
    blind = mixed_model.audit(
        later.drop(columns=["approved", "grade", "amount"]), [1] * 6, {"at_most": {"odds.gap": 0.5}}
    )
    assert {key.partition(".")[0] for key in blind.measures} == {"approved", "grade", "parity"} and blind.holds is None


@pytest.mark.parametrize("change", [lambda rows: rows.drop(columns="sex"), lambda rows: rows[rows.sex == "F"]])
def test_a_gap_that_cannot_be_measured_does_not_pass_for_none(fair_model, later, change):
    found = fair_model.audit(change(later), EVEN, GOAL)
    assert (found.holds, found.limits[0].value) == (None, None) and "fairness.gap" not in found.measures
    assert "This file cannot tell whether the model has parity gap at most 15.0 points." in found.warnings


def test_labels_that_have_come_count_and_a_new_group_is_compared(fair_model, later):
    rows = later.assign(approved=later.approved.where(later.id <= 500), sex=later.sex.mask(later.income < 40, "X"))
    found, labelled = fair_model.audit(rows, EVEN, GOAL), fair_model.audit(rows.head(500), EVEN)
    assert found.measures["approved.auc"] == labelled.measures["approved.auc"]
    assert {group.name: group.rows for group in found.groups["fairness"]} == rows.sex.value_counts().to_dict()
    assert found.holds is False


def test_one_class_tells_no_balanced_accuracy_and_no_odds_gap(mixed_model, later):
    goal = {"at_least": {"approved.balanced_accuracy": 0.1}, "at_most": {"odds.gap": 0.9, "approved.error_rate": 0.9}}
    rows = later.assign(
        approved=later.approved.where(later.approved == "yes"), grade=later.grade.where(later.grade != "A")
    )
    holds = {limit.key: limit.holds for limit in mixed_model.audit(rows, [1] * 6, goal).limits}
    assert holds == {"approved.balanced_accuracy": None, "odds.gap": None, "approved.error_rate": True}


def test_a_limit_near_its_figure_is_within_chance_under_any_of_its_keys(fair_model, later):
    measures = fair_model.audit(later, EVEN).measures
    found = fair_model.audit(later, EVEN, {"at_most": {key: value + 0.001 for key, value in measures.items()}})
    assert len(found.limits) == 13 and all(limit.holds and limit.within_chance for limit in found.limits)


def test_a_doubtful_goal_is_named_and_a_constant_model_is_audited_too(fair_model, later):
    with pytest.raises(gmooar.InputError, match=r"for 5 points, write 0\.05"):
        fair_model.audit(later, EVEN, {"at_most": {"fairness.gap": 5}})
    assert "No model meets" in fair_model.audit(later, goal={"at_least": {"approved.auc": 0.9999}}).warnings[0]
    assert fair_model.with_threshold(0.999).audit(later, EVEN, GOAL).holds is False


def test_the_training_table_is_pointed_out_in_any_format_even_without_the_rows(fair_model, loans):
    loaded = gmooar.Model.from_files(fair_model.to_files().__getitem__)
    for same in (tables.csv(loans), loans):
        assert "the table that the model was trained" in loaded.audit(same, EVEN, GOAL).warnings[0]
    assert "was trained" not in " ".join(loaded.audit(tables.loans(len(loans), seed=7), EVEN, GOAL).warnings)


def test_the_groups_stay_as_trained_whatever_the_file_holds(loans, later):
    frame, rows = (each.assign(branch=each.id % 8, year=2020 + each.id // 8 % 5) for each in (loans, later))
    objectives = [tables.APPROVED, tables.BY_SEX | {"groups": ["branch"]}]
    model = gmooar.fit(gmooar.TableProblem(frame, objectives, ignore=["id", "grade"]), steps=20)
    found = model.audit(rows.assign(branch=rows.branch.astype(float).mask(rows.id <= 60, 2.5)), EVEN)
    assert [group.name for group in found.groups["fairness"]] == [*"01234567", "2.5"]
    objectives[1]["groups"] = ["sex", "year"]
    model = gmooar.fit(gmooar.TableProblem(frame, objectives, ignore=["id", "grade"], split={"time": "year"}), steps=20)
    assert "fairness.gap" in model.audit(rows, EVEN).measures


def test_a_model_that_stored_no_auc_is_selected_by_it_all_the_same(fair_model):
    description = fair_model.summary.description.model_copy(deep=True)
    for objective in description.objectives:
        objective.others = []
    summary = fair_model.summary.model_copy(update={"description": description})
    files = type(fair_model)(fair_model.spec, summary, fair_model.conditioned).to_files(include_data=True)
    older = gmooar.Model.from_files(files.__getitem__)
    assert older.select(**GOAL) == fair_model.select(**GOAL)


def test_groups_that_are_not_compared_do_not_drift():
    def with_races(rows, names, shares):
        return rows.assign(race=np.random.default_rng(len(rows)).choice(names, len(rows), p=shares))

    races, shares = ["a", "b", "c", "d"], [0.5, 0.35, 0.09, 0.06]
    objectives = [tables.APPROVED, tables.BY_SEX | {"groups": ["race"], "compare": ["a", "b"]}]
    problem = gmooar.TableProblem(with_races(tables.loans(1000), races, shares), objectives, ignore=["id", "grade"])
    model, rows = gmooar.fit(problem, steps=4, solutions=3, progress=False), tables.loans(900, seed=7)
    alike, with_new = (
        next(each for each in model.audit(later, EVEN).drift if each.column == "race")
        for later in (with_races(rows, races, shares), with_races(rows, [*races, "e"], [0.3, 0.2, 0.06, 0.04, 0.4]))
    )
    assert alike.level == "stable" and alike.psi < 0.02
    assert with_new.level == "major" and with_new.change.startswith("'e': at most 1")


@pytest.mark.parametrize("unnamed", [1, 3, 40])
def test_categories_without_a_stored_name_count_as_one(unnamed):
    def make_cells(each_unnamed):
        others = [f"other {number}" for number in range(unnamed)] * (each_unnamed // unnamed)
        return pd.Series(["a"] * 300 + ["b"] * (500 - each_unnamed) + others, dtype="category")

    before, after = make_cells(120), make_cells(240)
    found = measure_drift("x", compute_histogram("category", before, np.ones(800), {"a", "b"}), after, np.ones(800))
    old, new = np.array([380, 120]) / 800, np.array([260, 240]) / 800
    assert found.psi == pytest.approx(((new - old) * np.log(new / old)).sum())


def test_one_row_can_be_audited(fair_model, later):
    assert {each.level for each in fair_model.audit(later.head(1), EVEN).drift} == {"stable"}


@pytest.mark.parametrize("spelling", long_except(SPELLINGS, ["semicolons and decimal commas", "untidy labels", "xlsx"]))
def test_a_file_gives_the_same_audit_however_it_was_saved(fair_model, later, spelling):
    found, clean = (fair_model.audit(save(later.head(300)), EVEN) for save in (SPELLINGS[spelling], tables.csv))
    assert (found.measures, found.drift) == (clean.measures, clean.drift)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda rows: rows.drop(columns="income"), "file: the model needs columns that are not there: 'income'"),
        (lambda rows: rows.assign(approved=rows.approved + "!"), "file: 'approved' has the label 'no!', 'yes!'"),
    ],
)
def test_a_file_that_does_not_fit_is_refused(fair_model, later, change, message):
    with pytest.raises(gmooar.InputError, match=message):
        fair_model.audit(change(later), EVEN)


def test_the_index_is_the_textbooks():
    random = np.random.default_rng(0)
    before, after = random.normal(size=5000), random.normal(0.4, 1.2, 3000)
    edges = [-np.inf, *np.quantile(before, np.arange(1, 10) / 10), np.inf]
    old, new = (np.histogram(each, edges)[0] / len(each) for each in (before, after))
    found = drift(pd.Series(before), pd.Series(after))
    assert (found.psi, found.level) == (pytest.approx(((new - old) * np.log(new / old)).sum(), rel=0.01), "moderate")


@pytest.mark.parametrize(
    ("before", "after", "change"),
    [
        ([0.0] * 95 + [1.0] * 5, [0.0] * 60 + [1.0] * 40, "over 0: 5.0% of rows before, 40.0% now"),
        ([1.0] * 95 + [0.0] * 5, [1.0] * 60 + [0.0] * 40, "5.0% of rows before, 40.0% now"),
        ([1.0, 2.0] * 50, [1.0, 2.0, np.nan] * 50, "blank: 0.0% of rows before, 33.3% now"),
        (["a", "b"] * 50, ["a", "b", "c"] * 50, "'c': 0.0% of rows before, 33.3% now"),
    ],
)
def test_flags_blanks_and_new_categories_drift_too(before, after, change):
    cells = pd.Series(before + after, dtype="category" if isinstance(before[0], str) else float)
    found = drift(cells[: len(before)], cells[len(before) :])
    assert found.level == "major" and found.change.endswith(change)

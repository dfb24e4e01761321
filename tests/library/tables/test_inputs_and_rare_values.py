"""Which columns are inputs, and which classes and groups a model may name."""

import json
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

import gmooar
from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.table import TableFile
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.preprocessing.design_warnings import list_design_warnings
from gmooar.tabular.spec import TableSpec
from tests.support import tables
from tests.support.planted import find_planted
from tests.support.rules import without_pilot_runs
from tests.support.tables import APPROVED, BY_SEX, GRADE

RARE = ["struck off by the court", "died in the spring", "intersex, by request", "asked us not to say"]


def design(frame, objectives=(APPROVED, BY_SEX), **more):
    return build_design(TableSpec(**tables.problem(objectives) | {"ignore": ["grade"]} | more), tables.table_of(frame))


@pytest.fixture(scope="module")
def wide(loans):
    frame = loans.head(300)
    remarks = [f"The caller asked about loan {number % 250} again." for number in frame.id]
    return frame.assign(reference=[f"R-{number:06x}" for number in frame.id], remark=remarks, spare=np.nan)


def test_each_column_that_is_no_input_is_named_in_a_note(wide):
    found = design(wide)
    assert found.inputs == [*tables.INPUTS, "amount"]
    kinds = ["only memorise: 'id', 'reference'.", "no encoder reads: 'remark'.", "as empty: 'spare'."]
    assert [kind in note for kind, note in zip(kinds, found.notes, strict=True)] == [True] * 3
    assert design(wide, ignore=["id", "reference", "remark", "spare"]).notes == []


@without_pilot_runs()
def test_an_identifier_is_an_input_only_if_it_is_asked_for(wide):
    rows = tables.rows_of(wide.head(1))
    for include, changes in (([], False), (["ID"], True)):
        problem = gmooar.TableProblem(wide, [APPROVED, GRADE], include=include)
        model = gmooar.fit(problem, steps=5, progress=False)
        first, other = model.predict([*rows, rows[0] | {"id": 299}], preference=[1, 1])
        assert (first != other) == changes


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"include": ["idd"]}, "there is no column 'idd'"),
        ({"include": ["id"], "ignore": ["id"]}, "`ignore` names it too"),
        ({"include": ["sex"]}, "it has another use"),
        ({"include": ["remark"]}, "name it in `encoders`"),
    ],
)
def test_a_column_that_cannot_be_an_input_cannot_be_included(wide, more, cause):
    with pytest.raises(InputError, match=f"problem.include: .*{cause}"):
        design(wide, **more)


@pytest.fixture(scope="module")
def with_rare(loans):
    frame = loans.head(600).copy()
    frame.loc[[3, 4, 5], "grade"] = [RARE[0], RARE[1], RARE[1]]
    frame.loc[[6, 7, 8], "sex"] = [RARE[2], RARE[3], RARE[3]]
    return frame


@without_pilot_runs()
def test_no_model_or_export_names_a_rare_class_or_group(with_rare, tmp_path):
    objectives = [GRADE, BY_SEX | {"of": "grade"}]
    model = gmooar.fit(gmooar.TableProblem(with_rare, objectives, ignore=["id"]), steps=10, progress=False)
    assert model.summary.rows == {"train": 480, "validation": 480, "test": 120}  # cross-fitted
    assert "2 classes of 'grade', 2 groups of 'fairness'" in " ".join(model.summary.notes)
    (row,) = model.predict(tables.rows_of(with_rare.head(1)), preference=[1, 1])
    assert list(row["grade"]["probabilities"]) == ["A", "B", "C", "(rare)"]
    model.save(tmp_path / "model")
    for artefact in (tmp_path / "model", model.export([1, 1]), model.report([1, 1]).encode()):
        assert find_planted(artefact, RARE) == set()

    labels = [row["grade"]["label"] for row in model.predict(tables.rows_of(with_rare), preference=[1, 1])]
    accuracy = model.audit(with_rare, [1, 1]).measures["grade.accuracy"]
    assert accuracy == pytest.approx((with_rare.grade.replace(RARE, "(rare)") == labels).mean())
    with pytest.raises(InputError, match=r"has the label 'B\.'"):
        model.audit(with_rare.replace({"grade": {"B": "B."}}), [1, 1])


@pytest.mark.parametrize(("column", "typo"), [("sex", "Femael"), ("approved", "yes.")])
@without_pilot_runs()
def test_one_typo_makes_no_group_or_class(loans, column, typo):
    frame = loans.copy()
    frame.loc[7, column] = typo
    with pytest.warns(gmooar.FitWarning, match=f"{column}: Too few rows hold '{typo}'"):
        model = gmooar.fit(gmooar.TableProblem(frame, [APPROVED, BY_SEX], ignore=["id"]), steps=40)
    assert model.summary.rows["train"] + model.summary.rows["test"] == len(frame) - 1
    assert typo not in model.summary.model_dump_json()
    assert model.select(at_most={"fairness.gap": 0.5}, confidence=0.9).feasible
    moved = model.with_threshold(0.6)
    audited, clean = (moved.audit(rows, [1, 1]) for rows in (frame, frame.drop(index=7)))
    key = "fairness.gap" if column == "sex" else "approved.balanced_accuracy"
    assert audited.measures[key] == pytest.approx(clean.measures[key])
    assert any(typo in warning for warning in audited.warnings)


def test_the_owner_of_the_table_is_told_what_was_pooled(with_rare):
    found = design(with_rare.replace({"sex": {"F": "Other"}}))
    assert set(found.targets.fairness) == {"Other", "M", "(rare)"}
    assert found.private_warnings == [f"sex: '(rare)' stands for '{RARE[3]}', '{RARE[2]}'."]
    assert not any(name in warning for name in RARE for warning in list_design_warnings(found))


def test_an_audit_pools_rare_groups_as_training_did(with_rare):
    model = gmooar.fit(gmooar.TableProblem(with_rare, [APPROVED, BY_SEX], ignore=["id", "grade"]), steps=10)
    audited = model.audit(with_rare, [1, 1])
    wanted = with_rare.sex.replace(RARE, "(rare)").value_counts().to_dict()
    assert {group.name: group.rows for group in audited.groups["fairness"]} == wanted


def test_the_thirds_of_a_group_column_are_not_cut_at_one_persons_number(loans):
    frame = loans.assign(salary=np.random.default_rng(0).uniform(2e4, 9e4, len(loans)).round(2))
    found = design(frame, [APPROVED, BY_SEX | {"groups": ["salary"]}])
    assert not frame.salary.isin(found.spec.objectives[1].bands["salary"]).any()
    assert found.targets.fairness.value_counts().tolist() == pytest.approx([1000] * 3, abs=6)


def test_it_is_training_rows_that_count(loans):
    """The last period has a class and a group of its own."""
    late = loans.joined > loans.joined.sort_values().iloc[2800]
    early = loans.joined.sort_values().index[:5]
    frame = loans.assign(grade=loans.grade.mask(late, "new"), sex=loans.sex.mask(late, "X"))
    frame.loc[early, "grade"] = ["three"] * 3 + ["two"] * 2
    targets = design(frame, [GRADE, BY_SEX | {"of": "grade"}], ignore=[], split={"time": "joined"}).targets
    assert targets.grade.tolist() == frame.grade.replace(["new", "two"], "(rare)").tolist()
    assert list(targets.fairness.cat.categories) == ["F", "M", "(rare)"]


@pytest.mark.parametrize(
    ("objectives", "cause"),
    [
        ([GRADE | {"favourable": RARE[0]}, APPROVED], "0.favourable: fewer than 3 training rows hold"),
        ([APPROVED, BY_SEX | {"reference": RARE[2]}], "1.reference: fewer than 3 training rows hold"),
        ([APPROVED | {"column": "fraud", "favourable": "no"}, BY_SEX], "0.column: fewer than two classes"),
    ],
)
def test_an_objective_cannot_rest_on_a_rare_value(with_rare, objectives, cause):
    frame = with_rare.assign(fraud=np.where(with_rare.id < 3, "yes", "no"))
    with pytest.raises(InputError, match=cause):
        design(frame, objectives)


def test_the_notes_that_a_model_stores_quote_no_cell(with_rare):
    footer = b"\nSigned by the registrar\n"
    test_file = TableFile(tables.csv(tables.loans(100, seed=4)) + footer, ReadOptions())
    worst = {"name": "worst", "type": "worst_class", "of": "grade"}
    objectives = [GRADE, BY_SEX | {"of": "grade", "min_group_size": 20}, worst]
    spec = TableSpec(**tables.problem(objectives, test_dataset="later"))
    table = replace(tables.table_of(with_rare), test_file=test_file)
    assert (
        find_planted(json.dumps(list_design_warnings(build_design(spec, table))).encode(), [*RARE, "the registrar"])
        == set()
    )
    assert "the registrar" in " ".join(spec.warnings(table))  # whoever checks the run is still told


def test_repeats_of_one_warning_are_one_line(loans):
    frame = loans.assign(**{f"copy {number}": loans.approved for number in range(8)}).head(200)
    objectives = [APPROVED, BY_SEX, BY_SEX | {"name": "cities", "groups": ["city"]}]
    blanks, leaks, tiny = list_design_warnings(
        design(frame, objectives, ignore=["id", "plan", "grade", "amount"], split={"validation": 0.1})
    )
    assert f"{(frame.city == '?').sum()} rows are in no group that 'cities' compares" in blanks
    assert leaks.startswith("'copy 0', 'copy 1', 'copy 2', 'copy 3', 'copy 4' and 3 more each nearly give 'approved'")
    assert "'fairness' rests on" in tiny and "'cities' rests on" in tiny


@without_pilot_runs()
def test_the_estimator_keeps_every_column_and_every_class():
    rows = np.arange(300)
    labels = np.where(rows < 150, "b", "d").astype(object)
    labels[[10, 200]] = "a", "c"
    estimator = gmooar.ParetoClassifier(steps=60).fit(pd.DataFrame({"rank": rows}), labels)
    new = pd.DataFrame({"rank": [20, 280]})
    chances = estimator.predict_proba(new)
    assert estimator.predict(new).tolist() == ["b", "d"]
    assert chances.argmax(axis=1).tolist() == [1, 3] and chances.sum(axis=1) == pytest.approx(1)

import numpy as np
import pytest

from gmooar.errors import InputError
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.spec import TableSpec
from tests.support import tables
from tests.support.tables import AMOUNT, APPROVED, BY_SEX


def spec(objectives=(APPROVED, BY_SEX), **more):
    return TableSpec(**tables.problem(objectives) | more)


def test_the_split_is_whole_disjoint_and_stratified(loans, loans_table):
    splits = build_design(spec(), loans_table).splits
    assert {name: len(rows) for name, rows in splits.items()} == {"train": 1500, "validation": 900, "test": 600}
    assert sorted(np.concatenate(list(splits.values()))) == list(range(3000))
    everywhere, in_test = (frame.value_counts(["sex", "approved"]) for frame in (loans, loans.loc[splits["test"]]))
    assert (in_test - 0.2 * everywhere).abs().max() <= 1.5
    assert set(build_design(spec(split={"seed": 1}), loans_table).splits["test"]) != set(splits["test"])


def test_labels_and_groups_are_no_inputs_and_names_are_found_in_any_case(loans_table):
    design = build_design(
        spec([APPROVED | {"column": "APPROVED", "favourable": " Yes"}, BY_SEX], ignore=["Id"]), loans_table
    )
    assert design.inputs == [*tables.INPUTS, "grade", "amount"]
    assert (design.spec.objectives[0].column, design.spec.objectives[0].favourable) == ("approved", "yes")


def test_numbers_are_cut_into_thirds_unless_bands_are_given(loans, loans_table):
    design = build_design(spec([APPROVED, BY_SEX | {"groups": ["age"]}]), loans_table)
    assert design.targets.fairness.value_counts(normalize=True).tolist() == pytest.approx([1 / 3] * 3, abs=0.03)
    design = build_design(
        spec([APPROVED, BY_SEX | {"groups": ["sex", "age"], "bands": {"age": [25, 60]}}]), loans_table
    )
    expected = (loans.sex == "F") & (loans.age >= 25) & (loans.age < 60)
    assert (design.targets.fairness == "F, age 25 to under 60").equals(expected)


def test_a_label_may_be_a_number(loans):
    table = tables.table_of(loans.assign(approved=(loans.approved == "yes") * 1.0))
    assert build_design(spec([APPROVED | {"favourable": 1}, BY_SEX]), table).spec.objectives[0].favourable == "1"


@pytest.mark.parametrize(
    ("objectives", "more", "cause"),
    [
        ([APPROVED | {"column": "aproved"}, BY_SEX], {}, "objectives.0.column: .*did you mean 'approved'"),
        (
            [APPROVED | {"favourable": "maybe"}, BY_SEX],
            {},
            "0.favourable: 'approved' never holds 'maybe', only 'no', 'yes'",
        ),
        ([APPROVED, BY_SEX | {"groups": ["race"]}], {}, "1.groups: there is no column 'race'"),
        ([APPROVED, BY_SEX | {"bands": {"sex": [1]}}], {}, "1.bands: only numbers can be cut"),
        ([APPROVED, BY_SEX | {"groups": ["joined"]}], {}, "the limit is 200"),
        ([APPROVED, AMOUNT | {"column": "city"}], {}, "1.column: a regression needs numbers"),
        ([APPROVED, AMOUNT | {"type": "classification"}], {}, "make it a regression"),
        ([tables.GRADE | {"threshold": 0.2}, AMOUNT], {}, "0.threshold: needs exactly two classes"),
        ([APPROVED, BY_SEX], {"ignore": ["id", "grade", "amount", *tables.INPUTS]}, "no input is left"),
        ([APPROVED, BY_SEX], {"split": {"train": 0.899, "test": 0.001}}, "split.test: leaves 3 rows"),
    ],
)
def test_what_does_not_fit_the_table_is_refused(loans_table, objectives, more, cause):
    with pytest.raises(InputError, match=cause):
        build_design(spec(objectives, **more), loans_table)


def test_one_class_one_group_or_too_few_rows_are_refused(loans):
    for frame, cause in (
        (loans.assign(approved="yes"), "0.column: every row with a label has 'yes'"),
        (loans.assign(sex="F"), "1.groups: every row with a label has 'F'"),
        (loans.head(40), "only 40 rows"),
    ):
        with pytest.raises(InputError, match=cause):
            build_design(spec(), tables.table_of(frame))


def test_a_sound_problem_has_no_warning(loans_table):
    assert spec([APPROVED, BY_SEX, AMOUNT], ignore=["id", "grade", "plan"]).warnings(loans_table) == []


def test_warnings_name_identifiers_leaks_tiny_groups_and_unlabelled_rows(loans):
    frame = loans.assign(paid_out=loans.approved.where(loans.index % 40 > 0, "no"), cents=loans.amount * 100)
    frame.loc[:19, "sex"] = "X"
    frame.loc[100:106, "approved"] = None
    warnings = spec([APPROVED, BY_SEX, AMOUNT], ignore=["plan"]).warnings(tables.table_of(frame))
    leaks = "'paid_out' alone nearly gives 'approved' away, 'cents' alone nearly gives 'amount' away"
    expected = ["7 rows lack a label", "could only memorise: 'id'", leaks, "for 'X'"]
    assert len(warnings) == len(expected)
    assert all(part in warning for part, warning in zip(expected, warnings, strict=True))


@pytest.mark.parametrize("count", [3, 9, 20])
def test_a_few_whole_numbers_are_a_group_each(loans, count):
    codes = (loans.id % count).where(loans.id % 3 == 0, 0) if count == 20 else loans.id % count
    review = spec([APPROVED, BY_SEX | {"groups": ["race"]}]).review(tables.table_of(loans.assign(race=codes)))
    assert review.groups == {"fairness": {str(code): rows for code, rows in codes.value_counts().items()}}
    assert f"Each of the {count} numbers in 'race' is a group" in review.warnings[0] and "`bands`" in review.warnings[0]


@pytest.mark.parametrize(("scale", "count", "cuts"), [(1, 21, (7, 14)), (0.5, 9, (1.5, 3))])
def test_other_numbers_go_into_thirds_with_a_warning_that_outlasts_the_check(loans, scale, count, cuts):
    table = tables.table_of(loans.assign(level=loans.index % count * scale).head(count * 100))
    checked = spec([APPROVED, BY_SEX | {"groups": ["level"]}]).fill_defaults(table)
    assert "under {0}; {0} to under {1}; {1} and over".format(*cuts) in checked.warnings(table)[0]


def test_a_stored_spec_keeps_its_bands(loans):
    stored = spec([APPROVED, BY_SEX | {"groups": ["race"], "bands": {"race": [1]}}])
    review = stored.review(tables.table_of(loans.assign(race=loans.id % 9)))
    assert (list(review.groups["fairness"]), review.warnings) == (["race under 1", "race 1 and over"], [])


def test_train_gets_what_the_other_shares_leave():
    shares = [spec(split=given).split for given in ({"validation": 0.3}, {"test": 0.1}, {})]
    assert [(s.train, s.validation, s.test) for s in shares] == [(0.5, 0.3, 0.2), (0.8, 0.1, 0.1), (0.7, 0.1, 0.2)]
    for given, cause in (({"validation": 0.8}, "leave nothing"), ({"train": 0.7, "validation": 0.3}, "sum to 1")):
        with pytest.raises(ValueError, match=cause):
            spec(split=given)

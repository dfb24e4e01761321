"""A spec that says `gmooar-u` can get the fair decision, and then everything that describes the run says so."""

import pytest

import gmooar
from gmooar.comparison import Entrant, compare
from gmooar.schema.algorithms import FAIR_DECISION, FAIR_DECISION_WITHOUT_TREES
from gmooar.schema.comparison import Outcome
from tests.support import tables


def train_briefly(table, **spec):
    return tables.trained({"problem": tables.problem(), "training": {"steps": 2}, **spec}, table)[0]


def enter(model, **changes):
    """As a server does, which keeps the outcome as JSON."""
    outcome = Outcome.model_validate_json(Outcome.from_summary(model.summary).model_dump_json())
    return Entrant("id", model.spec.model_copy(update={"name": "loans"}), outcome.model_copy(update=changes))


def warnings_of_trees(comparison):
    return [warning for warning in comparison.warnings if "trees" in warning]


@pytest.fixture(scope="module")
def baseline(loans_table):
    return train_briefly(loans_table, method={"kind": "cosmos"})


def test_the_summary_and_the_report_name_the_fair_decision(fair_model, tmp_path):
    assert (fair_model.spec.method.kind, fair_model.summary.algorithm) == ("gmooar-u", FAIR_DECISION)
    report = fair_model.report([1, 1])
    assert FAIR_DECISION.title in report and FAIR_DECISION.description in report
    fair_model.save(tmp_path)
    assert gmooar.load(tmp_path).summary.algorithm == FAIR_DECISION


def test_a_method_that_ran_as_named_has_no_other_name(baseline, loans_table):
    for model in (baseline, train_briefly(loans_table, preset="paper")):
        assert model.summary.algorithm is None
    assert "Fair decision" not in baseline.report([1, 1])


def test_compare_warns_that_a_baseline_has_no_trees(fair_model, baseline):
    comparison = compare([enter(fair_model), enter(baseline)], "test")
    ours, theirs = comparison.variants
    assert (ours.label, ours.method, ours.algorithm) == (f"{FAIR_DECISION.title}, gmooar-u", "gmooar-u", FAIR_DECISION)
    assert (theirs.label, theirs.algorithm) == ("COSMOS", None)
    (warning,) = warnings_of_trees(comparison)
    assert f"boosted trees in {ours.label!r}, and none in 'COSMOS'" in warning and "`preset: paper`" in warning


@pytest.mark.long
def test_compare_says_nothing_of_trees_that_all_have_or_all_lack(fair_model, baseline, loans_table):
    by_volume = train_briefly(loans_table, method={"kind": "gmooar-hv"})
    both_fair = compare([enter(fair_model), enter(by_volume)], "test")
    assert [variant.algorithm for variant in both_fair.variants] == [FAIR_DECISION] * 2
    no_trees = compare([enter(fair_model, algorithm=FAIR_DECISION_WITHOUT_TREES), enter(baseline)], "test")
    assert warnings_of_trees(both_fair) == warnings_of_trees(no_trees) == []


def test_one_spec_under_two_algorithms_is_two_variants(fair_model):
    """The first release trained such a table by a penalty."""
    comparison = compare([enter(fair_model), enter(fair_model, algorithm=None)], "test")
    assert [variant.algorithm for variant in comparison.variants] == [FAIR_DECISION, None]
    assert len(warnings_of_trees(comparison)) == 1

"""Without a test loader there are no test figures, anywhere."""

import json

import pytest
from torch import nn

import gmooar
from gmooar.comparison import Entrant, compare
from gmooar.schema.comparison import Outcome
from gmooar.storage.upgrade import upgrade_outcome
from tests.support import cases


def problem(**test):
    return gmooar.Problem(lambda: nn.Linear(3, 1), cases.OPPOSED, [cases.INPUTS], [cases.INPUTS[:20]], **test)


@pytest.fixture(scope="module")
def untested():
    return gmooar.fit(problem(), steps=10, solutions=3)


def test_a_choice_has_no_test_figures(untested):
    first, second = cases.OPPOSED
    for choice in (untested.select(minimize=first, at_most={second: 1e6}), untested.selection_at([1, 2])):
        assert (choice.feasible, choice.test, choice.met_on_test) == (True, None, None)
    assert untested.summary.test is None
    for ask in (untested.front, untested.plot, lambda split: untested.evaluate([1, 2], split)):
        with pytest.raises(gmooar.InputError, match="without a `test` loader"):
            ask("test")
    report = untested.report([1, 2])
    assert ("<th>Test</th>" in report, "Hollow" in report, "There was no test data" in report) == (False, False, True)


def test_a_comparison_falls_back_to_validation_and_says_so(untested):
    tested = gmooar.fit(problem(test=[cases.INPUTS[20:]]), steps=10, solutions=3)
    assert tested.select().met_on_test is True
    entrants = [
        Entrant(str(n), each.spec, Outcome.from_summary(each.summary), published=True)
        for n, each in enumerate((tested, untested))
    ]
    assert compare(entrants[:1], "test").split == "test"
    both = compare(entrants, "test")
    assert (both.split, "there is no test data" in both.warnings[0]) == ("validation", True)


def test_what_format_2_stored_as_test_figures_is_dropped(untested, tmp_path):
    untested.save(tmp_path)
    manifest = json.loads((tmp_path / "model.json").read_text())
    manifest["summary"]["test"] = manifest["summary"]["validation"] | {"split": "test"}
    manifest["summary"]["notes"] = ["There is no test loader, so the test figures repeat validation's."]
    (tmp_path / "model.json").write_text(json.dumps(manifest | {"format_version": 2}))
    loaded = gmooar.load(tmp_path, problem())
    assert (loaded.summary.test, loaded.summary.notes, loaded.select().met_on_test) == (None, [], None)

    outcome = Outcome.from_summary(untested.summary).model_dump()
    outcome["fronts"]["test"] = outcome["fronts"]["validation"]
    assert list(Outcome(**upgrade_outcome(outcome, None)).fronts) == ["validation"]

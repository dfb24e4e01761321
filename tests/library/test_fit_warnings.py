"""What a run knows to be doubtful reaches its caller."""

import json
import warnings

import pytest

import gmooar
from tests.support import cases, tables
from tests.support.commands import gmooar_command

OBJECTIVES = [tables.APPROVED, tables.BY_SEX]


def doubtful_loans():
    rows = tables.loans(1500).drop(columns=["grade", "amount"])
    return rows.assign(debt=rows["debt"].astype(object).mask(rows["id"] == 7, "ask the branch"))


def fit_and_listen(problem, **arguments):
    """Gives the model, the warnings that came before the first snapshot, and those that came later."""
    before = []
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        model = gmooar.fit(problem, callback=lambda snapshot: before.append(len(caught)), **arguments)
    assert {(each.category, each.filename) for each in caught} <= {(gmooar.FitWarning, __file__)}
    messages = [str(each.message) for each in caught]
    return model, messages[: before[0]], messages[before[0] :]


def test_doubts_about_the_data_come_once_before_training_and_the_command_prints_the_same(tmp_path):
    (tmp_path / "loans.csv").write_bytes(tables.csv(doubtful_loans()))
    problem = {"kind": "table", "dataset": str(tmp_path / "loans.csv"), "objectives": OBJECTIVES}
    model, before, after = fit_and_listen(problem, steps=30)
    reading, *others = before
    assert ("ask the branch" in reading, others, after) == (True, model.summary.notes, [])
    assert [sum(words in each for each in before) for words in ("'id'", "'plan' can stand in for 'sex'")] == [1, 1]

    (tmp_path / "spec.json").write_text(json.dumps({"problem": problem, "training": {"steps": 30}}))
    with warnings.catch_warnings():
        warnings.simplefilter("default")
        printed = gmooar_command("train", tmp_path / "spec.json", "--out", tmp_path / "model").stderr
    assert printed.splitlines() == [f"Note: {message}" for message in before]


def test_a_run_that_learned_nothing_says_so_at_its_end():
    rows = tables.loans(600, approved_share=0.03)[["age", "city", "sex", "approved"]]
    at_usual_cut_off = [tables.APPROVED | {"threshold": 0.5}, tables.BY_SEX]
    _, _, after = fit_and_listen(gmooar.TableProblem(rows, at_usual_cut_off), steps=60)
    assert ["nearly everyone the same answer" in message for message in after] == [True]

    _, _, (held, unlearned) = fit_and_listen(gmooar.TableProblem(rows, OBJECTIVES), steps=60)
    assert "as the labels do" in held and "than one that ignores its inputs" in unlearned


def test_a_held_volume_of_a_task_that_was_learned_is_silent():
    rows = tables.loans(3000).drop(columns=["id", "plan", "grade", "amount"])
    held = [tables.APPROVED | {"selection_rate": 0.1}, tables.BY_SEX]
    assert fit_and_listen(gmooar.TableProblem(rows, held), steps=60)[2] == []


def test_a_sound_run_is_silent():
    assert fit_and_listen(cases.OWN["function"](), steps=30)[1:] == ([], [])
    rows = tables.loans(3000).drop(columns=["id", "plan", "grade", "amount"])
    assert fit_and_listen(gmooar.TableProblem(rows, OBJECTIVES), steps=60)[1:] == ([], [])


@pytest.mark.filterwarnings("error::gmooar.FitWarning")
def test_the_estimator_does_not_warn_of_groups_that_it_made_up():
    rows = tables.loans(200).dropna()
    assert gmooar.ParetoClassifier(steps=60).fit(rows[["income", "debt"]], rows["approved"]).classes_.size == 2

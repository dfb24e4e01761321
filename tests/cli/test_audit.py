import html
import json
import re
import shlex

import pytest

from tests.support import tables
from tests.support.commands import gmooar_command

GOAL = {"maximize": "approved.auc", "at_least": {"fairness.ratio": 0.6}}


@pytest.fixture
def later(fair_model, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fair_model.save("model")
    return tables.loans(2000, seed=7)


def test_the_reports_own_command_exits_with_3_once_a_limit_breaks(fair_model, later):
    moved = fair_model.with_threshold(0.45)
    report = moved.report(moved.select(**GOAL | {"at_least": {"fairness.ratio": 0.9}}).point.preference)
    command = [
        *shlex.split(html.unescape(re.search("<pre>gmooar (audit .*?)</pre>", report)[1])),
        "--at-least=fairness.ratio=0.6",
    ]
    assert "--threshold=approved=0.45" in command
    for rows, code, said in [
        (later, 0, "Holds: parity ratio at least 0.600"),
        (
            later.drop(columns="approved").assign(income=later.income + 25 * (later.sex == "M")),
            3,
            "Broken: parity ratio",
        ),
        (later.drop(columns="sex"), 0, "cannot tell whether the model has parity ratio"),
        (later.drop(columns="age"), 2, "not there: 'age'"),
    ]:
        rows.to_csv("later.csv", index=False)
        result = gmooar_command(*command)
        assert result.exit_code == code and said in result.output


def test_a_goal_selects_the_model_and_the_answer_can_be_json(fair_model, later):
    later.to_csv("later.csv", index=False)
    flags = ["--maximize", "approved.auc", "--at-least", "fairness.ratio=0.6", "--json"]
    found = json.loads(gmooar_command("audit", "model", "later.csv", *flags).stdout)
    assert found == fair_model.audit(later, goal=GOAL).model_dump(mode="json")
    assert "say which model" in gmooar_command("audit", "model", "later.csv").output

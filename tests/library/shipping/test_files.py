"""The scored file and the report."""

import html
import io
import json
import re

import pandas as pd
import pytest

from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.schema.goal import Goal
from tests.support import tables
from tests.support.spellings import SPELLINGS
from tests.support.tiers import long_except

NEW = tables.loans(120, seed=3)
ATTACK = "<img src=x onerror=alert(1)>"


def scored(model, data, **options):
    return pd.read_csv(
        io.BytesIO(model.score(data, [1, 1], ReadOptions(**options)).csv), dtype=str, keep_default_na=False
    )


@pytest.mark.parametrize(
    "spelling", long_except(SPELLINGS, ["semicolons and decimal commas", "day first", "xlsx", "parquet"])
)
def test_every_spelling_of_a_file_scores_as_its_rows_do(fair_model, spelling):
    expected = [prediction["approved"] for prediction in fair_model.predict(tables.rows_of(NEW), preference=[1, 1])]
    result = scored(fair_model, SPELLINGS[spelling](NEW))
    assert result["predicted approved"].tolist() == [prediction["label"] for prediction in expected]
    assert result["P(approved: yes)"].astype(float).tolist() == pytest.approx(
        [p["probabilities"]["yes"] for p in expected]
    )
    assert result["id"].astype(int).tolist() == NEW.id.tolist()


def test_one_row_in_another_column_order_and_case(fair_model):
    one = NEW.head(1)[tables.INPUTS[::-1]].rename(columns=str.upper)
    assert scored(fair_model, tables.csv(one)).iloc[0, -1] == scored(fair_model, tables.csv(NEW)).iloc[0, -1]


def test_a_missing_column_and_a_doubtful_date_are_refused(fair_model):
    with pytest.raises(InputError, match="not there: 'debt'"):
        scored(fair_model, tables.csv(NEW.drop(columns="debt")))
    doubtful = tables.csv(NEW.assign(joined="01/02/2021"))
    with pytest.raises(InputError, match="day or its month first"):
        scored(fair_model, doubtful)
    assert set(scored(fair_model, doubtful, day_first=True).joined) == {"2021-02-01"}


def test_unseen_categories_are_flagged(fair_model):
    result = scored(fair_model, tables.csv(NEW.head(3).assign(city=["Atlantis", "NA", "?"], plan=["8", "7", "012"])))
    assert result["unseen categories in"].tolist() == ["city; plan", "", ""]


@pytest.fixture(scope="module")
def hostile(loans):
    frame = loans.assign(
        approved=loans.approved.map({"yes": "=1+1", "no": "@no"}),
        sex=loans.sex.map({"F": ATTACK, "M": "-M"}),
        debt=-loans.debt,
    ).rename(columns={"city": "=HYPERLINK(1)", "plan": ATTACK})
    problem = tables.problem([tables.APPROVED | {"favourable": "=1+1"}, tables.BY_SEX | {"name": f"{ATTACK}!"}])
    spec = {"name": ATTACK, "problem": problem, "training": {"steps": 80}}
    return frame, tables.trained(spec, tables.table_of(frame))[0]


def test_no_cell_that_we_write_is_a_formula(hostile):
    frame, model = hostile
    result = scored(model, tables.csv(frame.head(50)))
    assert "'=HYPERLINK(1)" in result
    assert set(result["predicted approved"]) == set(result.approved) == {"'=1+1", "'@no"}
    assert set(result.sex) == {ATTACK, "'-M"}
    assert float(result.debt[0]) == frame.debt[0] < 0


def test_the_report_keeps_names_as_text_and_loads_nothing(hostile):
    page = hostile[1].report([1, 1])
    assert html.escape(ATTACK) in page
    assert not re.search(r"<(img|script|link|iframe)|url\(|https?:", page)


def test_the_report_states_the_rule_and_its_spec_repeats_the_run(fair_model, loans, tmp_path):
    goal = Goal(maximize="approved.accuracy", at_most={"fairness.gap": 0.1})
    selection = fair_model.select(**dict(goal))
    page = html.unescape(fair_model.report(selection.point.preference, goal))
    assert selection.rule in page
    assert "gmooar ship model --maximize=approved.accuracy --at-most=fairness.gap=0.1 --out shipped" in page
    assert f"{100 * selection.test.metrics['approved.accuracy']:.1f}% <small>" in page
    assert "2,400 rows for training and validation" in page

    spec = json.loads(re.search(r"<pre>(\{.*?)</pre>", page, re.DOTALL).group(1))
    (tmp_path / "loans.csv").write_bytes(tables.csv(loans))
    spec["problem"]["dataset"] = str(tmp_path / "loans.csv")
    assert tables.trained(spec)[0].front("test") == fair_model.front("test")


def test_the_report_rounds_a_preference_for_people_and_not_in_its_commands(fair_model):
    report = fair_model.report([1, 2])
    assert "At the preference 0.333, 0.667, for" in report
    assert "gmooar ship model --preference 0.3333333333333333,0.6666666666666666 " in report


def test_the_report_refuses_a_rule_that_did_not_choose_the_point(fair_model):
    with pytest.raises(InputError, match="goal: it selects"):
        fair_model.report([0.123, 0.877], Goal())

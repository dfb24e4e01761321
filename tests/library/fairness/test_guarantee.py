"""Goals with a `confidence`, on trained models."""

import html
import re

import numpy as np
import pandas as pd
import pytest
import torch
from scipy import stats

import gmooar
from gmooar.schema.run import RunSpec
from gmooar.tabular.problem import TabularProblem
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import tables
from tests.support.tiers import long

GOAL = {"maximize": "approved.accuracy", "at_most": {"fairness.gap": 0.08}}


@pytest.fixture(scope="module")
def model():
    problem = tables.problem(split={"validation": 0.4})
    return tables.trained({"problem": problem}, tables.table_of(tables.loans(8000)))[0]


def test_the_bound_is_that_of_the_certifying_rows_and_holds_for_others(model):
    usual, sure = model.select(**GOAL, confidence=0), model.select(**GOAL)
    assert sure == model.select(**GOAL, confidence=0.9) and "approximate" in sure.guarantee
    assert "That is exact" in model.select(minimize="fairness.gap", at_least={"approved.accuracy": 0.7}).guarantee
    assert (usual.bounds, usual.guarantee) == ({}, None)
    assert sure.feasible and sure.point.metrics["fairness.gap"] < sure.bounds["fairness.gap"] <= 0.08
    assert (
        sure.band["fairness.gap"][[p.preference for p in model.summary.curve].index(sure.point.preference)]
        == sure.bounds["fairness.gap"]
    )

    def rates(frame):
        said = model.predict(frame[tables.INPUTS], preference=sure.point.preference)
        selected = np.array([row["approved"]["label"] == "yes" for row in said])
        return [selected[frame["sex"] == sex] for sex in "MF"]

    rows = model.summary.rows["validation"]
    assert model.summary.certifying_rows == rows - 500
    held = model.problem.held_rows
    men, women = rates(pd.DataFrame(held.to_records(list(range(500, rows)))))
    error = np.sqrt(men.var() / len(men) + women.var() / len(women))
    assert sure.bounds["fairness.gap"] == pytest.approx(
        men.mean() - women.mean() + stats.norm.isf(0.09) * error, abs=1e-3
    )
    # So many, since the gap of 20,000 rows has a standard error of 0.007, and the bound leaves less room than that.
    others, family = tables.loans(200_000, seed=5), model.conditioned
    vectors, inputs = family.vectors([sure.point.preference]), family.problem.encode(others[tables.INPUTS])
    selected = family.problem.outputs(family.network, vectors, inputs)[0, :, 0].numpy() > 0
    assert abs(selected[others["sex"] == "M"].mean() - selected[others["sex"] == "F"].mean()) < 0.08


def test_more_confidence_costs_more_and_a_saved_model_promises_the_same(model, tmp_path):
    gaps = [model.select(**GOAL, confidence=each).point.metrics["fairness.gap"] for each in (0.6, 0.9, 0.999)]
    assert gaps[0] > gaps[1] > gaps[2]
    model.save(tmp_path)
    assert gmooar.load(tmp_path).select(**GOAL, confidence=0.9) == model.select(**GOAL, confidence=0.9)


def test_every_limit_gets_a_bound_on_its_own_side(model):
    at_least = {"approved.accuracy": 0.7, "approved.balanced_accuracy": 0.7, "approved.selection_rate": 0.2}
    at_most = {"fairness": 0.15, "approved.error_rate": 0.3}
    sure = model.select(minimize="fairness.gap", at_least=at_least, at_most=at_most, confidence=0.9)
    measures = model.summary.description.measures(sure.point)
    assert sure.feasible and sure.bounds.keys() == at_least.keys() | at_most.keys()
    assert all(limit <= sure.bounds[key] < measures[key] for key, limit in at_least.items())
    assert all(limit >= sure.bounds[key] > measures[key] for key, limit in at_most.items())


def test_a_larger_validation_split_is_offered_only_if_the_table_has_the_rows(loans):
    problem = gmooar.TableProblem(loans, [tables.APPROVED, tables.BY_SEX], ignore=["id"], split={"validation": 0.1})
    model = gmooar.fit(problem, steps=40)
    offered = {}
    for limit in (0.02, 0.03, 0.05, 0.08, 0.1):
        said = " ".join(model.select(**GOAL | {"at_most": {"fairness.gap": limit}}).warnings)
        for needed in re.findall(r"about ([\d,]+) validation rows", said):
            offered[int(needed.replace(",", ""))] = "split.validation" in said
    assert offered[min(offered)] and max(offered) > len(loans) and not offered[max(offered)]


def test_with_too_few_rows_it_says_how_many_it_would_take(fair_model):
    goal = GOAL | {"at_most": {"fairness.gap": 0.02}}
    assert fair_model.select(**goal, confidence=0).feasible
    unsure = fair_model.select(**goal)
    assert not unsure.feasible and unsure.guarantee is None and unsure.bounds["fairness.gap"] > 0.02
    assert "Some meet them as measured" in unsure.warnings[0] and "No model meets" not in " ".join(unsure.warnings)
    needed = re.search(r"a table of about ([\d,]+) rows, and this one has 3,000", unsure.warnings[0])[1]
    # Both tails of a gap near 0 must fit in a quarter of the risk, on the 80% of the rows that are not the test's.
    assert int(needed.replace(",", "")) == pytest.approx(4 * 0.24 * (stats.norm.isf(0.0125) / 0.02) ** 2 / 0.8, rel=0.2)
    hopeless = fair_model.select(at_least={"approved.accuracy": 0.999}, confidence=0.9)
    assert not hopeless.feasible and "None meets them even as measured" in hopeless.warnings[0]


@pytest.mark.parametrize(
    ("limits", "cause"),
    [
        ({"at_most": {"approved": 5}}, "approved has no upper bound"),
        ({"at_least": {"fairness.gap": 0.01}}, "fairness.gap has no lower bound"),
        ({"within": {"approved.accuracy": 0.05}}, "`within` is measured from a best value"),
    ],
)
def test_a_limit_with_no_bound_is_judged_as_measured_and_the_answer_says_so(model, limits, cause):
    usual, unsure = model.select(**limits, confidence=0), model.select(**limits)
    assert usual.feasible and unsure.feasible and (unsure.bounds, unsure.guarantee) == ({}, None)
    assert unsure.point == usual.point and "Judged as measured" in unsure.warnings[-1] and cause in unsure.warnings[-1]


def test_the_other_limits_of_such_a_goal_are_still_certified(model):
    mixed = model.select(**GOAL, at_least={"approved.auc": 0.6})
    assert mixed.feasible and mixed.bounds == model.select(**GOAL).bounds and "AUC" not in mixed.guarantee
    assert "AUC at least 0.600" in mixed.warnings[-1]
    assert not model.select(**GOAL, at_least={"approved.auc": 0.999}).feasible


def test_a_run_that_every_validation_row_steered_promises_nothing(loans_table):
    paper, _ = tables.trained({"problem": tables.problem(), "preset": "paper", "training": {"steps": 60}}, loans_table)
    unsure = paper.select(at_most={"fairness.gap": 0.9}, confidence=0.9)
    assert unsure.guarantee is None and "validation rows steered its training" in unsure.warnings[-1]


def test_more_than_two_objectives_have_bounds_too(mixed_model):
    sure = mixed_model.select(minimize="amount.rmse", at_least={"approved.accuracy": 0.6}, confidence=0.9)
    hits = round(300 * sure.point.metrics["approved.accuracy"])  # the joint test counts on all validation rows
    assert sure.feasible and "approximate" in sure.guarantee
    assert sure.bounds["approved.accuracy"] == pytest.approx(stats.beta.ppf(0.1, hits + 0.5, 300.5 - hits))


@pytest.mark.parametrize(
    "objectives", [(tables.APPROVED, tables.BY_SEX), long((tables.GRADE, tables.BY_SEX | {"of": "grade"}))]
)
@pytest.mark.long
def test_the_certifying_rows_have_no_say_in_the_model_or_its_curve(loans_table, objectives, monkeypatch):
    def outcome():
        trainer = Trainer(prepare_run(RunSpec(problem=tables.problem(objectives), training={"steps": 60}), loans_table))
        list(trainer)
        model = build_model(trainer)
        return trainer.run.recipe, model.to_files()["weights.safetensors"], [p.preference for p in model.summary.curve]

    before, held_out = outcome(), TabularProblem.held_out

    def spoilt(self, split):
        """With other inputs, any figure that these rows give is another."""
        rows = held_out(self, split)
        inputs = torch.cat([rows.inputs[: self.early_stopping_rows], rows.inputs[self.early_stopping_rows :].flip(0)])
        return rows._replace(inputs=inputs)

    monkeypatch.setattr(TabularProblem, "held_out", spoilt)
    assert outcome() == before


def test_the_report_states_the_guarantee_and_its_assumption(model):
    goal = GOAL | {"confidence": 0.9}
    page = html.unescape(model.report(model.select(**goal).point.preference, goal))
    assert "With 90% confidence, this model has parity gap at most 8.00 points on new rows" in page
    assert "new ones come from the same population" in page and "Selection rate" in page and "If it selected" in page
    measured = GOAL | {"confidence": 0}
    assert "confidence, this model" not in model.report(model.select(**measured).point.preference, measured)


def test_a_miss_on_test_names_the_remedy(fair_model):
    gaps = [(p.metrics["fairness.gap"], fair_model.evaluate(p.preference, "test")) for p in fair_model.front().points]
    limits = [gap for gap, test in gaps if test.metrics["fairness.gap"] > gap]
    answers = [
        fair_model.select(maximize="approved.accuracy", at_most={"fairness.gap": limit}, confidence=0)
        for limit in limits
    ]
    missed = [answer for answer in answers if not answer.met_on_test]
    assert missed and all(answer.feasible and "`confidence`" in answer.warnings[0] for answer in missed)

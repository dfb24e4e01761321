"""What a credit-risk team does before a validator signs."""

import html
import json
from datetime import timedelta

import onnxruntime
import pytest
from playwright.sync_api import expect

from tests.support import pages, tables

pytestmark = pytest.mark.long


def move_threshold(page, value):
    before = page.evaluate_handle("document.getElementById('explore-control').explorer.setup")
    page.get_by_label("Threshold", exact=True).fill(value)
    page.get_by_role("button", name="Move it").click()
    page.wait_for_function("old => document.getElementById('explore-control').explorer.setup !== old", arg=before)


def test_from_the_teams_own_split_to_an_audit(page, server, loans):
    frame, later = (rows.assign(weight=1 + rows.age / 80) for rows in (loans, tables.loans(800, seed=3)))
    later["joined"] = later["joined"] + timedelta(days=1500)  # no training row may lie in the test file's period
    page.goto("/new")
    pages.drop(page, "loans.csv", tables.csv(frame))
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "sex")
    pages.choose(page, "Which columns should it not use?", "grade", "amount")
    expect(page.get_by_text("'plan' can stand in for 'sex'")).to_be_visible()
    pages.unfold(page, "Costs of mistakes")
    page.get_by_label("Cost of wrongly giving it").fill("1")
    page.get_by_label("Cost of wrongly refusing it").fill("1")
    pages.unfold(page, "Rows to train and test on")
    pages.choose(page, "Order in time by", "joined")
    pages.choose(page, "Weigh rows by", "weight")
    pages.drop(page, "test.csv", tables.csv(later), ".attach")
    expect(page.get_by_role("combobox", name="A separate file to test on")).to_have_value("test.csv (800 rows)")
    run_id = pages.train(page)
    problem = server.client.run(run_id).spec.problem
    assert (problem.split.time, problem.weights, problem.partial_labels) == ("joined", "weight", True)

    page.get_by_role("tab", name="Explore").click()
    knee, summary = pages.preference(page), server.client.summary(run_id)
    trees = summary.description.plotted(summary.challengers[1].validation)
    assert pages.trace(page, "explore-front", "trees")["y"] == [100 * trees[1]] and summary.rows["test"] == 800
    pages.choose(page, "Aim", "Highest AUC")
    page.get_by_text("More limits").click()
    page.get_by_label("Limit on Parity ratio").fill("0.6")
    page.get_by_role("button", name="Find it").click()
    goal = {"maximize": "approved.auc", "at_least": {"fairness.ratio": 0.6}, "confidence": 0.9}
    chosen = server.client.select(run_id, **goal)
    assert pages.preference(page, after=knee) == chosen.point.preference
    expect(page.locator(".tiles")).to_contain_text(f"Parity ratio{chosen.point.metrics['fairness.ratio']:.3f}")

    page.get_by_text("Show more").click()
    pages.choose(page, "Across", "AUC")
    expect(page.locator("#explore-front .xtitle")).to_have_text("AUC")
    assert pages.trace(page, "explore-front", "choice")["x"] == [chosen.point.metrics["approved.auc"]]
    pages.open_section(page, "Check")
    expect(page.locator(".finding")).to_have_text(
        server.client.importances(run_id, chosen.point.preference).summary("approved")
    )
    pages.open_section(page, "Try it")
    expect(page.get_by_role("region", name="Reasons").locator("tbody tr")).to_have_count(5)

    pages.open_section(page, "Choose")
    page.get_by_role("button", name="Pin", exact=True).click()
    page.get_by_text("Move the threshold").click()
    move_threshold(page, "0.4")
    client = server.client.with_threshold(0.4)
    moved = client.select(run_id, **goal)
    for _ in range(2):  # the address holds it all
        assert pages.preference(page) == moved.point.preference
        pages.expect_figures(page, client, run_id, moved.point.preference)
        expect(page.get_by_text(moved.guarantee)).to_be_visible()
        expect(page.locator("#explore-front .xtitle")).to_have_text("AUC")
        page.reload()
    pages.preference(page)
    pages.open_section(page, "Ship")
    exported = pages.download(page, page.get_by_role("link", name="Export (ONNX)").click)
    assert (
        json.loads(onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map["approved.threshold"])
        == 0.4
    )
    report = html.unescape(pages.download(page, page.get_by_role("link", name="Report (HTML)").click).decode())
    assert moved.guarantee in report and "The test rows are a file of their own" in report
    page.get_by_label("Add each row's four main reasons").check()
    assert b"reason 4 (approved)" in pages.download(
        page, lambda: pages.drop(page, "new.csv", tables.csv(later.head(9)), "#shipping-file .drop")
    )

    pages.open_section(page, "Check")
    apart = later.assign(income=later.income + 25 * (later.sex == "M"))
    pages.drop(page, "march.csv", tables.csv(apart), "#audit-file .drop")
    (limit,) = client.audit(run_id, apart, moved.point.preference, goal).limits
    expect(page.get_by_role("alert").filter(has_text=limit.verdict)).to_contain_text("Broken")
    expect(page.get_by_role("region", name="Drift").get_by_role("row").filter(has_text="income")).to_contain_text(
        "major"
    )

    pages.open_section(page, "Choose")
    page.get_by_role("button", name="Pin 1", exact=True).click()
    expect(page.get_by_text(chosen.guarantee, exact=True)).to_be_visible()
    pages.expect_figures(page, server.client, run_id, chosen.point.preference)


def test_fairness_of_a_number(page, loans):
    page.goto("/new")
    pages.drop(page, "loans.csv", tables.csv(loans[["income", "debt", "sex", "amount"]]))
    pages.choose(page, "What should the model predict?", "amount")
    pages.choose(page, "Fair to whom?", "sex")
    page.get_by_text("Method and numbers").click()
    page.get_by_label("Steps").fill("30")
    pages.train(page)
    page.get_by_role("tab", name="Explore").click()
    expect(page.locator(".tiles")).to_contain_text("Gap in means")
    expect(page.get_by_text("Move the threshold")).to_have_count(0)
    pages.open_section(page, "Check")
    expect(page.get_by_role("figure", name="Mean prediction").locator(".fill")).to_have_count(2)
    expect(page.get_by_role("columnheader", name="Mean prediction")).to_be_visible()

"""From a spreadsheet to a shipped model, in Chromium."""

import html
import io

import onnxruntime
import pandas as pd
import pytest
from playwright.sync_api import expect

from tests.support import pages, tables
from tests.support.pages import drop
from tests.support.spellings import SPELLINGS

ATTACK = "<img src=x onerror=alert(1)>"


def test_from_a_dropped_file_to_the_export_and_the_report(page, server, loans):
    page.goto("/new")
    drop(page, "loans.xlsx", SPELLINGS["xlsx with a title"](loans))
    expect(page.get_by_text("3,000 rows, 11 columns")).to_be_visible()
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "sex")
    pages.choose(page, "Which columns should it not use?", "grade", "amount")
    run_id = pages.train(page)
    assert server.client.run(run_id).spec.problem.ignore == ["id", "grade", "amount"]

    page.get_by_role("tab", name="Explore").click()
    knee = pages.preference(page)
    expect(page.get_by_text("Suggested: the most balanced")).to_be_visible()
    page.get_by_label("Limit on Parity gap").fill("15")
    page.get_by_role("button", name="Find it").click()
    selection = server.client.select(
        run_id, maximize="approved.accuracy", at_most={"fairness.gap": 0.15}, confidence=0.9
    )
    assert pages.preference(page, after=knee) == selection.point.preference
    expect(page.get_by_text(selection.rule)).to_be_visible()
    pages.expect_figures(page, server.client, run_id, selection.point.preference)

    page.get_by_label("Name of the pin").fill("to ship")
    page.get_by_role("button", name="Pin", exact=True).click()
    slider = page.get_by_role("slider", name="Most accurate to Fairest")
    expect(page.get_by_role("button", name="to ship", exact=True)).to_be_visible()
    slider.press("Home")
    accurate = pages.preference(page, after=selection.point.preference)
    expect(page.get_by_text(selection.rule)).to_be_hidden()
    page.get_by_role("button", name="Pin", exact=True).click()
    expect(page.get_by_role("region", name="Pins").locator("tbody tr")).to_have_count(2)
    page.get_by_role("button", name="to ship", exact=True).click()
    assert pages.preference(page, after=accurate) == selection.point.preference

    pages.open_section(page, "Ship")
    name, exported = pages.named_download(page, page.get_by_role("link", name="Export (ONNX)").click)
    expect(page.locator("#shipping-example")).to_contain_text(f"InferenceSession('{name}')")
    metadata = onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map
    assert metadata["preference"] == str(selection.point.preference)
    assert selection.rule in html.unescape(
        pages.download(page, page.get_by_role("link", name="Report (HTML)").click).decode()
    )
    rows = tables.csv(loans.head(30).assign(income=loans.income * 1000), sep=";", decimal=",")
    scored = pages.download(page, lambda: drop(page, "new.csv", rows, "#shipping-file .drop"))
    assert scored == server.client.score(run_id, rows, selection.point.preference, keep_format=True).csv
    assert pd.read_csv(io.BytesIO(scored), sep=";", decimal=",")["P(approved: yes)"].between(0, 1).sum() == 30
    expect(page.get_by_text("'income' is typically")).to_be_visible()

    pages.open_section(page, "Check")
    pages.expect_slider_beside(page, page.locator(".group-bars").first)


@pytest.mark.long
def test_a_policy_on_an_existing_score(page, server, loans):
    frame = loans[["sex", "approved"]].assign(rating=(600 + 5 * (loans.income - loans.debt.fillna(20))).round())
    page.goto("/new")
    drop(page, "rated.csv", tables.csv(frame))
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    page.get_by_label("What share gets it?").fill("30%")
    pages.choose(page, "Keep a score that you already have?", "rating")
    pages.choose(page, "Fair to whom?", "sex")
    page.get_by_role("radio", name="It may neither be told the group nor estimate it").click()
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.get_by_text("leaves nothing to adjust").first).to_be_visible()
    page.get_by_role("radio", name="It is told the group").click()
    run_id = pages.train(page)
    problem = server.client.run(run_id).spec.problem
    assert (problem.group_use, problem.tasks[0].score_column, problem.tasks[0].selection_rate) == (
        "known",
        "rating",
        0.3,
    )

    page.get_by_role("tab", name="Explore").click()
    knee = pages.preference(page)
    page.get_by_role("slider", name="Most accurate to Fairest").press("Home")
    accurate = pages.preference(page, after=knee)
    assert accurate == server.client.select(run_id, maximize="approved.accuracy").point.preference == [1, 0]
    page.get_by_label("Limit on Parity gap").fill("8")
    page.get_by_role("button", name="Find it").click()
    chosen = server.client.evaluate(run_id, pages.preference(page, after=accurate))
    expect(page.get_by_text("With 90% confidence, this model has parity gap at most 8.00 points")).to_be_visible()
    assert chosen.metrics["approved.selection_rate"] == pytest.approx(0.3, abs=0.01)


@pytest.mark.long
def test_the_form_shows_the_groups_before_training(page, loans):
    frame = loans.assign(race=loans.id % 9)
    page.goto("/new")
    drop(page, "loans.zip", SPELLINGS["zip"](frame))
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "race")
    groups = page.locator(".groups li")
    expect(groups).to_have_text([f"{code}: {(frame.race == code).sum()} rows" for code in range(9)])
    expect(page.get_by_text("Each of the 9 numbers in 'race' is a group")).to_be_visible()
    page.get_by_label("Cut race into bands at").press_sequentially("3 ")
    expect(groups).to_have_text(["race under 3: 1,001 rows", "race 3 and over: 1,999 rows"])


@pytest.mark.long
def test_an_edited_row_is_traced_across_the_slider(page, server, loans_run):
    page.goto(f"/runs/{loans_run.id}?preference=0,1&section=try")
    row = pages.list_rows_to_try(server.client, loans_run.id, pages.preference(page))[2]
    page.get_by_role("button", name="Edit row 3").click()
    income = page.get_by_role("textbox", name="income")
    expect(income).to_have_value(str(row["income"]))
    income.fill("lots")
    expect(page.get_by_text("is no number")).to_be_visible()
    income.fill("55")
    ends = [stop["preference"] for stop in pages.stops(page)]
    expected = [p["approved"]["score"] for p in server.client.trace(loans_run.id, row | {"income": 55}, ends)]
    drawn = (
        "expected => document.getElementById('editor-plot').data[0].y.every((y, i) => Math.abs(y - expected[i]) < 1e-9)"
    )
    page.wait_for_function(drawn, arg=expected)


@pytest.mark.long
def test_the_datasets_page_asks_corrects_and_refuses(page, server, loans_run):
    page.goto("/datasets")
    drop(page, "doubtful.csv", b"day,floor\n01/02/2024,1\n03/04/2024,2\n")
    expect(page.get_by_text("could have its day or its month first")).to_be_visible()
    pages.choose(page, "01/02/2024", "is 1 February")
    expect(page.get_by_role("cell", name="2024-02-01 · 2024-04-03")).to_be_visible()

    pages.choose(page, "Kind of floor", "text")
    expect(page.get_by_text("floor: Free text")).to_be_visible()
    assert server.client.datasets().items[0].columns[1].kind == "text"
    page.locator("#preview summary").click()
    pages.choose(page, "The first row", "is data: there is no header")
    expect(page.get_by_text("3 rows, 2 columns")).to_be_visible()

    page.get_by_role("button", name="Delete doubtful.csv").click()
    expect(page.get_by_role("button", name="Delete doubtful.csv")).to_have_count(0)
    page.get_by_role("row").filter(has_text="loans run").get_by_role("button", name="Delete").click()
    expect(page.get_by_role("alert")).to_contain_text("'loans run'")


def test_html_in_names_and_cells_stays_text(page, server, loans):
    label = "<b>%{x}</b>"
    frame = loans.assign(sex=loans.sex.replace("F", ATTACK), approved=loans.approved.replace("yes", label))
    dataset = server.client.upload(ATTACK, tables.csv(frame.rename(columns={"city": ATTACK})))
    objectives = [tables.APPROVED | {"name": label, "favourable": label}, tables.AMOUNT | {"name": ATTACK}]
    problem = tables.problem(objectives, dataset.id)
    run = server.client.submit({"name": ATTACK, "problem": problem, "training": {"steps": 20}})
    run.wait(120)
    page.goto(f"/runs/{run.id}?preference=1,1")
    pages.preference(page)
    page.get_by_label("Name of the pin").fill(ATTACK)
    page.get_by_label("Name of the pin").press("Enter")
    expect(page.get_by_role("button", name=ATTACK, exact=True)).to_be_visible()
    expect(page.get_by_role("heading", level=1)).to_have_text(ATTACK)
    expect(page.locator("#explore-front .xtitle")).to_have_text(f"Error rate ({label}) (%)")
    expect(page.locator("#explore-small-front .across")).to_have_text(f"Error rate ({label})")
    pages.open_section(page, "Try it")
    expect(page.get_by_role("columnheader", name=ATTACK, exact=True)).to_be_visible()
    expect(page.get_by_role("cell", name=ATTACK, exact=True).first).to_be_visible()
    expect(page.locator("#editor-plot .ytitle")).to_have_text(f"Score for {label}")
    page.get_by_role("tab", name="Details").click()
    expect(page.locator("dt:text-is('File') + dd")).to_have_text(dataset.name)
    for path in ("/", "/datasets", f"/new?clone={run.id}"):
        page.goto(path)
        expect(page.get_by_text(ATTACK).first).to_be_visible()
        expect(page.locator("main img[src=x], main b")).to_have_count(0)

"""Forms keep their answers and point at mistakes, and lists keep their place."""

import re

import pytest
from playwright.sync_api import expect

from tests.support import pages, tables
from tests.support.server import QUICK, Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """Nothing here needs to train."""
    with Server(tmp_path_factory.mktemp("home"), "--workers", "0") as server:
        yield server


def field(page, name):
    return page.get_by_role("textbox", name=name, exact=True, include_hidden=True)


def press_train(page):
    page.get_by_role("button", name="Train", exact=True).click()


def expect_marked(page, control, words):
    expect(control).to_be_visible()
    expect(control).to_have_attribute("aria-invalid", "true")
    expect(control).to_have_accessible_description(re.compile(words))
    expect(page.get_by_role("alert")).not_to_contain_text(re.compile("Input should|Value error|_"))


@pytest.mark.long
def test_answers_outlast_another_method_kind_of_column_or_group_and_a_reload(page, server, loans):
    dataset = server.client.upload("loans.csv", tables.csv(loans))
    page.goto(f"/new?dataset={dataset.id}")
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Which columns should it not use?", "grade", "amount")
    pages.choose(page, "Fair to whom?", "age")
    page.get_by_label("Cut age into bands at").first.press_sequentially("30,5 60")
    pages.choose(page, "Fair to whom?", "sex")
    page.get_by_text("Method and numbers").click()
    field(page, "Region min angle").fill("10")
    for method, summary in (("COSMOS", "Ruchte"), ("GMOOAR, hypervolume", "enclose the most")):
        pages.choose(page, re.compile("^Method$"), method)
        expect(page.get_by_text(summary)).to_be_visible()
    pages.choose(page, "Kind of debt", "text")
    expect(page.get_by_text("debt: Free text")).to_be_visible()
    expect(page.locator("#new-advice .caution").first).to_be_visible()

    def expect_spec():
        spec = server.client.run(pages.train(page)).spec
        task, fairness = spec.problem.objectives
        assert (task.favourable, fairness.groups, fairness.bands) == ("yes", ["age", "sex"], {"age": [30.5, 60]})
        assert (spec.problem.ignore, spec.method.kind, spec.method.region.min_angle) == (
            ["id", "grade", "amount"],
            "gmooar-hv",
            10,
        )

    expect_spec()
    expect(page.get_by_role("tab", name="Training")).to_be_visible()
    page.go_back()
    page.reload()
    expect(field(page, "Region min angle")).to_have_value("10")
    expect(page.get_by_label("Cut age into bands at")).to_have_value("30,5 60")
    expect_spec()

    page.get_by_role("link", name="Clone").click()
    expect(field(page, "Region min angle")).to_be_visible()
    expect(page.get_by_label("Cut age into bands at")).to_be_visible()
    expect_spec()

    page.get_by_role("link", name="Clone").click()
    pages.choose(page, "What should the model predict?", "grade")
    expect(page.get_by_role("combobox", name="Which outcome")).to_have_value("")
    pages.choose(page, "Which outcome is the good one?", "A")
    pages.drop(page, "next.csv", tables.csv(loans))
    expect(page.get_by_text("debt is read as number here. You chose text")).to_be_visible()
    expect(page.get_by_role("combobox", name="Kind of debt")).to_have_value("number")
    assert server.client.run(pages.train(page)).name == "grade against fairness"


@pytest.mark.long
def test_an_identifier_that_is_chosen_as_an_input_is_no_longer_ignored(page, server, loans):
    dataset = server.client.upload("loans.csv", tables.csv(loans.head(300)))
    page.goto(f"/new?dataset={dataset.id}")
    pages.choose(page, "Learn from an identifier after all?", "id")
    pages.choose(page, "What should the model predict?", "approved")
    pages.choose(page, "Which outcome is the good one?", "yes")
    pages.choose(page, "Fair to whom?", "sex")
    problem = server.client.run(pages.train(page)).spec.problem
    assert (problem.include, problem.ignore) == (["id"], [])


@pytest.mark.long
def test_one_click_after_a_reference_point_trains(page, server):
    page.goto("/new?kind=dtlz2")
    page.get_by_text("Method and numbers").click()
    page.get_by_label("Reference point").first.press_sequentially("3, 2.5")
    assert server.client.run(pages.train(page)).spec.reference_point == [3, 2.5]


@pytest.mark.long
@pytest.mark.parametrize(("address", "button", "runs"), [("/new?kind=dtlz2", "Train", 1), ("/compare", "Run it", 3)])
def test_a_double_click_queues_once(page, server, address, button, runs):
    before = server.client.runs().total
    page.goto(address)
    control = page.get_by_role("button", name=button, exact=True)
    expect(control).to_be_visible()
    # The second comes when the first has been answered, and the next page is still on its way.
    held = []
    page.route(
        "**/_dash-update-component*",
        lambda r: held.append(r) if "_pages_content" in r.request.post_data else r.fallback(),
    )
    for _ in range(2):
        with page.expect_response(lambda response: "n_clicks" in (response.request.post_data or "")):
            control.click()
    assert server.client.runs().total == before + runs


def test_a_mistake_opens_its_fold_marks_its_fields_and_says_what_to_type(page, server, loans):
    dataset, before = server.client.upload("loans.csv", tables.csv(loans)), server.client.runs().total
    page.goto(f"/new?dataset={dataset.id}")
    pages.choose(page, "What should the model predict?", "approved")
    press_train(page)
    expect_marked(page, page.get_by_role("combobox", name="Fair to whom?"), "needs two objectives")
    pages.choose(page, "Fair to whom?", "sex")
    expect(page.get_by_role("combobox", name="Fair means")).to_be_visible()
    press_train(page)
    expect_marked(page, page.get_by_role("combobox", name="Which outcome"), "Choose the good outcome")
    pages.choose(page, "Which outcome is the good one?", "yes")

    for typed, marked, words in (
        ({"Split train": "0,9"}, ["Split train", "Split test"], "must sum to 1"),
        ({"Epochs": "3", "Steps": "1.000"}, ["Epochs", "Steps"], "Give epochs or steps"),
        ({"Give it above this probability": "7"}, ["Give it above this probability"], "Type a number of at most 0.999"),
        ({"Of the decisions named": "nobody"}, ["Of the decisions named"], "Type approved"),
        ({"Region min angle": "70"}, ["Region min angle"], "min angle must be at most 45"),
        ({"Reference point": "2,5"}, ["Reference point"], "Type 2.5 or 2; 5"),
        ({"Solutions": "2,5"}, ["Solutions"], "no whole number"),
    ):
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = true)")
        for name, text in typed.items():
            field(page, name).fill(text)
        page.evaluate("document.querySelectorAll('details').forEach(fold => fold.open = false)")
        press_train(page)
        for name in marked:
            expect_marked(page, field(page, name), words)
        for name in typed:
            field(page, name).fill("")
            expect(field(page, name)).not_to_have_attribute("aria-invalid", "true")
    assert server.client.runs().total == before


@pytest.mark.long
def test_a_sweep_drops_no_value_counts_its_runs_and_is_cancelled_and_deleted_whole(page, server):
    other = server.client.submit(QUICK)
    page.goto("/new?kind=dtlz2&sweep=1")
    values = page.get_by_label("The setting's values").first
    values.fill("0.1 0.2")
    press_train(page)
    expect_marked(page, page.get_by_role("combobox", name="A setting to vary"), "Choose the setting")
    pages.choose(page, "A setting to vary", "training.vector_learning_rate")
    for text, words in (
        ("0.1 fast", "'fast' is no number"),
        ("0.1 -1", "Type a number of at least 0"),
        ("", "Type the values"),
    ):
        values.fill(text)
        press_train(page)
        expect_marked(page, values, words)

    values.fill("0,01; 0.1 0.10")
    pages.choose(page, "Methods to compare", "GMOOAR, uniformity", "COSMOS")
    page.get_by_label("Seeds of each").fill("300")
    press_train(page)
    expect_marked(page, page.get_by_label("Seeds of each"), "the limit is 500")
    page.get_by_label("Seeds of each").fill("2")
    expect(page.get_by_text("This queues 6 runs.")).to_be_visible()  # COSMOS has no such rate
    press_train(page)
    page.wait_for_url(re.compile("sweep=[0-9a-f]{12}"))
    sweep = page.url.rpartition("=")[2]
    rates = [run.spec.training.vector_learning_rate for run in server.client.runs(order="oldest", sweep=sweep).items]
    assert rates == [0.01, 0.1, None] * 2

    page.get_by_role("button", name="Cancel the sweep").click()
    expect(page.get_by_text("is left out")).to_be_visible()
    assert {run.status for run in server.client.runs(sweep=sweep).items} == {"cancelled"}
    page.get_by_role("button", name="Delete the sweep").click()
    expect(page.get_by_role("heading", name="Runs", exact=True)).to_be_visible()
    assert (server.client.runs(sweep=sweep).total, server.client.run(other.id).status) == (0, "queued")


@pytest.mark.long
def test_a_search_ignores_spaces_case_and_accents_and_survives_back(page, server):
    server.client.submit(QUICK | {"name": "Crédit à ZÜRICH"})
    server.client.submit(QUICK)
    page.goto("/")
    search = page.get_by_label("Search by name")
    search.fill("  credit a zürich ")
    expect(page.locator(".run strong")).to_have_text(["Crédit à ZÜRICH"])
    page.locator(".run").click()
    expect(page.get_by_role("tab", name="Training")).to_be_visible()
    page.go_back()
    expect(search).to_have_value("  credit a zürich ")
    expect(page.locator(".run")).to_have_count(1)
    page.get_by_role("link", name="Runs", exact=True).click()
    expect(search).to_have_value("")


@pytest.mark.long
def test_a_list_that_shrinks_moves_to_its_last_page(page, server):
    for number in range(21 - server.client.datasets().total):
        server.client.upload(f"table {number}.csv", b"a,b\n1,2\n3,4\n")
    last = server.client.datasets(1, 20).items[0]
    for run in last.runs:
        server.client.delete(run.id)
    page.goto("/datasets")
    page.get_by_role("button", name="2", exact=True).click()
    rows = page.get_by_role("region", name="Datasets").locator("tbody tr")
    expect(rows).to_have_count(1)
    rows.get_by_role("button", name="Delete").click()
    expect(rows).to_have_count(20)

"""Explore keeps the slider beside what it changes, computes only what is visible, and shows nothing left over."""

import itertools
import json

import pandas as pd
import pytest
from playwright.sync_api import expect

from gmooar.tabular.results.evidence import RATE
from tests.support import media, own_loop, pages, spellings, tables
from tests.support.server import QUICK, until

pytestmark = pytest.mark.long


def train(server, spec):
    run = server.client.submit(spec).wait(600)
    assert run.status == "succeeded", run.error
    return run


@pytest.fixture(scope="module")
def recall_run(server):
    """Four classes, of which the one whose recall counts has only a few validation rows."""
    frame = tables.loans(700)
    frame["grade"] = pd.qcut(frame.amount, [0, 0.35, 0.65, 0.88, 1], labels=list("DCBA")).astype(str)
    recall = {"name": "top", "type": "recall", "of": "grade", "label": "A"}
    dataset = server.client.upload("grades.csv", tables.csv(frame))
    problem = tables.problem([tables.GRADE, recall], dataset.id, split={"validation": 0.1})
    return train(server, {"problem": problem, "training": {"steps": 100}})


@pytest.fixture(scope="module")
def text_run(server):
    dataset = server.client.upload("reviews.csv", tables.csv(media.reviews()))
    problem = {"kind": "table", "dataset": dataset.id, "objectives": [media.LIKED, media.BY_AGE]}
    return train(server, {"problem": problem | {"encoders": {"review": media.MINILM}}})


@pytest.fixture(scope="module")
def function_run(server):
    return train(server, QUICK)


@pytest.fixture(scope="module")
def three_objectives_run(server):
    return train(server, QUICK | {"problem": {"kind": "dtlz2", "objectives": 3}})


@pytest.fixture(scope="module")
def many_objectives_run(server):
    return train(server, QUICK | {"problem": {"kind": "dtlz2", "objectives": 15}})


@pytest.fixture(scope="module")
def published_run(server):
    """Only its five solutions have test figures, and its `evaluate` gives three metrics beside the losses."""

    def evaluate(module):
        return own_loop.evaluate(module) | {"bias": (module(own_loop.X) - own_loop.Y).mean().item(), "rows": 256}

    model = own_loop.train(own_loop.make_net(), 300).to_model(evaluate, evaluate_test=evaluate)
    return server.client.publish(model, slider=False)


# A language model's is in its own module, since it needs a server that offers one.
@pytest.mark.parametrize(
    ("run", "section", "result", "watched"),
    [
        ("loans_run", "choose", "#explore-front", None),
        ("loans_run", "check", ".group-bars", None),
        ("loans_run", "try", "#editor-decision", None),
        ("loans_run", "ship", ".file-name", None),
        ("recall_run", "try", "#editor-decision", "#editor-plot"),
        ("text_run", "try", "#editor-decision", "#editor-plot"),
        ("digits_run", "try", ".image", ".images"),
        ("function_run", "try", ".variables > div", None),
        ("three_objectives_run", "try", ".variables > div", None),
        ("many_objectives_run", "try", ".variables > div", None),
        ("published_run", "check", "#measures tbody tr", None),
    ],
)
def test_the_slider_is_on_screen_with_what_it_changes(request, page, run, section, result, watched):
    page.goto(f"/runs/{request.getfixturevalue(run).id}?section={section}")
    pages.preference(page)
    pages.expect_slider_beside(page, page.locator(result).first, watched and page.locator(watched).first)


def test_only_the_visible_section_computes(page, server, loans_run):
    page.goto(f"/runs/{loans_run.id}")
    weights = pages.preference(page)
    page.wait_for_load_state("networkidle")
    calls = []
    page.on("request", lambda request: request.post_data and calls.append(json.loads(request.post_data)["output"]))
    slider = page.get_by_role("slider", name="Most accurate to Fairest")
    for section, key, expected in (
        ("Choose", "End", set()),
        ("Check", "Home", {"answer", "why-columns"}),
        ("Try it", "End", {"answer", "editor-decision", "editor-reasons"}),
        ("Ship", "Home", set()),
    ):
        calls.clear()
        pages.open_section(page, section)
        slider.press(key)
        weights = pages.preference(page, after=weights)
        pages.expect_figures(page, server.client, loans_run.id, weights)
        page.wait_for_timeout(1000)  # longer than the slider takes to come to rest
        names = ("answer", "why-columns", "editor-decision", "editor-reasons")
        assert {name for name in names for call in calls if name in call} == expected
        assert expected or not calls

    # Try it was left at the other end.
    pages.open_section(page, "Try it")
    until(lambda: pages.trace(page, "editor-plot", "choice")["x"] == [0])
    page.reload()
    expect(page.get_by_role("tab", name="Try it")).to_have_attribute("aria-selected", "true")


def test_the_groups_rates_are_drawn_to_scale(page, server, loans_run):
    page.goto(f"/runs/{loans_run.id}?section=check&split=test&preference=1,0")
    groups = server.client.evidence(loans_run.id, pages.preference(page), "test").groups["fairness"]
    chart = page.get_by_role("figure", name="Share that gets the good outcome")
    expect(chart.locator("strong")).to_have_text([RATE.format(group.selection_rate.value) for group in groups])
    for group, track in zip(groups, chart.locator(".track").all(), strict=True):
        whole, bar, interval = (each.bounding_box() for each in (track, *track.locator("div").all()))
        ends = [bar["x"] + bar["width"], interval["x"], interval["x"] + interval["width"]]
        rate = group.selection_rate
        drawn = [(end - whole["x"]) / whole["width"] for end in ends]
        assert drawn == pytest.approx([rate.value, rate.low, rate.high], abs=0.003)


def beats(one, other):
    return one != other and all(first <= second for first, second in zip(one, other, strict=True))


def test_beaten_models_are_neither_suggested_nor_drawn_and_the_slider_still_has_steps(page, server, recall_run):
    summary = server.client.summary(recall_run.id)
    costs = summary.description.plotted
    curve = [costs(point) for point in summary.curve if not point.constant]
    unbeaten = {tuple(one) for one in curve if not any(beats(other, one) for other in curve)}
    page.goto(f"/runs/{recall_run.id}")
    assert tuple(costs(server.client.evaluate(recall_run.id, pages.preference(page)))) in unbeaten
    stops = [stop["plotted"] for stop in pages.stops(page)]
    assert len(unbeaten) < 10 < len(stops) and pages.slider_agrees_with_its_labels(page)
    assert not any(one[0] < stop[0] and one[1] < stop[1] for one, stop in itertools.product(curve, stops))

    def drawn(role):
        trace = pages.trace(page, "explore-front", role)
        return [(round(x / 100, 6), round(y / 100, 6)) for x, y in zip(trace["x"], trace["y"], strict=True)]

    assert set(drawn("solutions")) <= {(round(x, 6), round(y, 6)) for x, y in unbeaten} and drawn("beaten") == []
    page.get_by_text("Show more").click()
    page.get_by_label("Models that another beats").check()
    assert len(until(lambda: drawn("beaten"))) + len(drawn("solutions")) == len(summary.validation.points)


def test_a_row_of_four_classes_is_plotted_with_its_predicted_class_on_top_and_no_threshold(page, server, recall_run):
    page.set_viewport_size({"width": 390, "height": 800})
    page.goto(f"/runs/{recall_run.id}?section=try&preference=0.5,0.5")
    row = pages.list_rows_to_try(server.client, recall_run.id, pages.preference(page))[1]
    page.get_by_role("button", name="Edit row 2").click()
    labels = [
        server.client.predict(recall_run.id, [row], preference=stop["preference"]).predictions[0]["grade"]["label"]
        for stop in pages.stops(page)
    ]
    on_top = """() => {
        const lines = document.getElementById('editor-plot').data.filter(trace => trace.meta !== 'choice');
        return lines[0].y.map((_, i) => lines.reduce((best, line) => line.y[i] > best.y[i] ? line : best).name);
    }"""
    expect(page.get_by_role("textbox", name="income")).to_have_value(str(row["income"]))
    until(lambda: page.evaluate(on_top) == labels, 20)
    plot = page.locator("#editor-plot")
    expect(plot.locator(".shapelayer path")).to_have_count(0)
    box = plot.bounding_box()
    for label in ("Most accurate", "Fewest missed of A"):
        inner = plot.get_by_text(label).bounding_box()
        assert box["x"] <= inner["x"] and inner["x"] + inner["width"] <= box["x"] + box["width"]


def test_an_edited_row_shows_the_apis_warnings(page, server, loans_run):
    page.goto(f"/runs/{loans_run.id}?section=try")
    weights = pages.preference(page)
    row = pages.list_rows_to_try(server.client, loans_run.id, weights)[0]
    page.get_by_role("button", name="Edit row 1").click()
    income = page.get_by_role("textbox", name="income")
    expect(income).to_have_value(str(row["income"]))
    income.fill("52000")
    (warning,) = server.client.predict(loans_run.id, [row | {"income": 52000}], preference=weights).warnings
    expect(page.get_by_text(warning)).to_be_visible()
    income.fill("52")
    expect(page.get_by_text(warning)).to_have_count(0)


def test_an_audit_is_shown_only_with_the_model_that_it_is_of(page, loans_run):
    goal = json.dumps({"maximize": "approved.accuracy", "at_most": {"fairness.gap": 0.5}})
    page.goto(f"/runs/{loans_run.id}?goal={goal}")
    audited = pages.preference(page)
    page.get_by_role("button", name="Pin", exact=True).click()
    pages.open_section(page, "Check")
    pages.drop(page, "march.csv", tables.csv(tables.loans(800, seed=3)), "#audit-file .drop")
    holds = page.locator("#audit-result").get_by_text("Holds")
    expect(holds).to_be_visible()
    page.get_by_role("slider", name="Most accurate to Fairest").press("End")
    pages.preference(page, after=audited)
    expect(holds).to_be_hidden()
    expect(page.get_by_text("march.csv was audited for another model")).to_be_visible()

    pages.open_section(page, "Choose")
    page.get_by_role("region", name="Pins").get_by_role("button").first.click()
    pages.open_section(page, "Check")
    expect(holds).to_be_visible()
    page.locator("#audit-options summary").click()
    page.locator("#audit-options").get_by_label("Encoding").fill("cp1250")
    page.keyboard.press("Enter")
    expect(page.locator("#audit-result")).to_have_text("Drop march.csv again, to audit it as it is now read.")


@pytest.mark.long
def test_each_workbook_to_audit_or_score_is_asked_for_its_sheet(page, loans_run):
    book = spellings.workbook(tables.loans(120), later=tables.loans(70, seed=3))
    question = page.get_by_text("Several sheets of this workbook could be the table")
    page.goto(f"/runs/{loans_run.id}")
    pages.preference(page)
    pages.open_section(page, "Check")
    for sheet, rows in (("later", 70), ("data", 120)):  # one file's answer is not taken for the next one's
        pages.drop(page, "years.xlsx", book, "#audit-file .drop")
        expect(question).to_be_visible()
        pages.choose(page, "Sheet", sheet)
        expect(page.locator("#audit-result")).to_contain_text(f"years.xlsx: {rows} rows")
        expect(page.get_by_role("combobox", name="Sheet")).to_be_hidden()

    pages.open_section(page, "Ship")
    pages.drop(page, "years.xlsx", book, "#shipping-file .drop")
    expect(question).to_be_visible()
    assert len(pages.download(page, lambda: pages.choose(page, "Sheet", "later")).splitlines()) == 71


def test_a_listed_row_gets_the_same_answer_in_the_editor_when_validation_is_cross_fitted(page, server, loans_run):
    assert server.client.summary(loans_run.id).cross_fitted
    page.goto(f"/runs/{loans_run.id}?section=try")
    pages.preference(page)
    for number in (1, 2, 3):
        page.get_by_role("button", name=f"Edit row {number}").click()
        listed = page.get_by_role("region", name="Rows").locator("td:nth-child(2)").nth(number - 1)
        expect(page.locator("#editor-decision strong")).to_have_text(listed.text_content())


def test_moving_the_threshold_keeps_the_edited_row_and_the_typed_limit(page, server, loans_run):
    page.goto(f"/runs/{loans_run.id}?section=try&preference=0.5,0.5")
    weights = pages.preference(page)
    row = pages.list_rows_to_try(server.client, loans_run.id, weights)[3] | {"income": 61.5}
    page.get_by_role("button", name="Edit row 4").click()
    expect(page.get_by_role("textbox", name="age", exact=True)).to_have_value(str(row["age"]))
    page.get_by_role("textbox", name="income").fill("61.5")
    pages.open_section(page, "Choose")
    page.get_by_label("Limit on Parity gap").fill("7")
    page.get_by_text("Move the threshold").click()
    page.get_by_label("Threshold", exact=True).fill("0.2")
    page.get_by_role("button", name="Move it").click()

    moved = server.client.with_threshold(0.2)
    pages.expect_figures(page, moved, loans_run.id, weights)
    expect(page.locator("#explore-figures")).to_contain_text("The threshold is moved to 0.2.")
    expect(page.get_by_label("Limit on Parity gap")).to_have_value("7")
    pages.open_section(page, "Try it")
    expect(page.get_by_role("textbox", name="income")).to_have_value("61.5")
    said = moved.predict(loans_run.id, [row], preference=weights).predictions[0]["approved"]
    expect(page.locator("#editor-decision strong")).to_contain_text(said["label"])
    page.wait_for_function("document.getElementById('editor-plot').layout.shapes[0].y0 === 0.2")
    assert pages.trace(page, "editor-plot", "choice")["y"] == pytest.approx([said["score"]])


def test_the_limits_fields_are_those_of_the_pin_or_the_suggestion(page, server, published_run):
    limit = round(sorted(point.objectives[1] for point in server.client.summary(published_run.id).curve)[5] + 0.01, 2)
    chosen = server.client.select(published_run.id, minimize="error", at_most={"size": limit}, confidence=0).point
    goal = {"minimize": "error", "at_most": {"size": limit}, "confidence": 0}
    server.client.pin(published_run.id, "by a rule", chosen.preference, goal)
    server.client.pin(published_run.id, "by hand", [1, 0])
    page.goto(f"/runs/{published_run.id}?section=choose")
    pages.preference(page)
    field = page.get_by_label("Limit on size")
    for button, shown in (("by a rule", f"{limit:g}"), ("by hand", ""), ("Suggest one", "")):
        field.fill("99")
        page.get_by_role("button", name=button, exact=True).click()
        expect(field).to_have_value(shown)


def test_a_limit_on_a_published_model_finds_the_best_that_the_slider_has(page, server, published_run):
    summary = server.client.summary(published_run.id)
    solutions = [point.preference for point in summary.validation.points]
    between = next(point for point in summary.curve[3:] if point.preference not in solutions and not point.dominated)
    page.goto(f"/runs/{published_run.id}?section=choose&preference=0,1")
    weights = pages.preference(page)
    page.get_by_label("Limit on size").fill(f"{between.objectives[1] + 1e-5:.6f}")
    page.get_by_role("button", name="Find it").click()
    assert pages.preference(page, after=weights) == between.preference
    expect(page.locator("#choosing-result")).to_contain_text("This model has no test figures")
    pages.open_section(page, "Check")
    expect(page.get_by_role("region", name="Measures").locator("th")).to_have_text(["Measure", "Validation"])


def test_a_limit_that_no_model_meets_is_said_beside_the_slider(page, published_run):
    page.goto(f"/runs/{published_run.id}?section=choose")
    pages.preference(page)
    # In one task, as on a busy machine, where Enter comes before the field has reported its text.
    page.get_by_label("Limit on size").evaluate("""field => {
        Object.getOwnPropertyDescriptor(HTMLInputElement.prototype, 'value').set.call(field, '-1');
        field.dispatchEvent(new Event('input', { bubbles: true }));
        field.dispatchEvent(new KeyboardEvent('keydown', { key: 'Enter', bubbles: true }));
    }""")
    warning = page.locator("#explore-figures").get_by_text("No model is shown to meet your limit")
    expect(warning).to_be_visible()
    page.get_by_role("slider", name="Lowest error to").press("Home")
    expect(warning).to_have_count(0)


def test_the_nearest_stored_point_never_passes_for_a_typed_one(page, server, published_run):
    page.goto(f"/runs/{published_run.id}?section=choose")
    pages.preference(page)
    page.get_by_text("Type a preference").click()
    page.get_by_label("Weights for error, size").fill("size=0.777")
    page.get_by_role("button", name="Apply").click()
    expect(page.locator("#explore-weights")).to_have_text("Loss weights: error 1, size 0.777")
    expect(page.get_by_text("the figures of the nearest stored point")).to_be_visible()
    typed = pages.preference(page)
    assert "This is the nearest stored point" in server.client.report(published_run.id, typed)
    page.get_by_role("button", name="Pin", exact=True).click()
    assert pages.preference(page, after=typed) == server.client.pins(published_run.id)[-1].point.preference


def test_every_metric_of_a_network_is_shown(page, server, published_run):
    summary = server.client.summary(published_run.id)
    solution = summary.validation.points[0]
    page.goto(f"/runs/{published_run.id}?section=check&preference={','.join(map(str, solution.preference))}")
    assert len(summary.description.reported) == 5
    for metric in summary.description.reported:
        value = summary.description.format_measure(solution, metric.key)
        expect(page.locator(".tiles")).to_contain_text(f"{metric.label}{value}")
        expect(page.get_by_role("region", name="Measures")).to_contain_text(f"{metric.label}{value}{value}")

"""What a run's page shows belongs to the label beside it, and stays so as the run and the choice change."""

import html
import re

import onnxruntime
import pytest
import torch
from playwright.sync_api import expect

import gmooar
from gmooar.tabular.results.evidence import RATE
from tests.support import pages, tables
from tests.support.server import QUICK, until

pytestmark = pytest.mark.long


@pytest.fixture(scope="module")
def comma_run(server, loans):
    """Of a table with decimal commas."""
    dataset = server.client.upload("kredite.csv", tables.csv(loans, sep=";", decimal=","))
    spec = {"name": "Kredite: März/1", "problem": tables.problem(dataset=dataset.id)}
    return server.client.submit(spec).wait(180)


def read_report(page):
    pages.open_section(page, "Ship")
    report = pages.download(page, page.get_by_role("link", name="Report (HTML)").click)
    pages.open_section(page, "Choose")
    return html.unescape(report.decode())


def test_a_choice_by_a_limit_survives_a_reload_back_and_a_link(page, new_page, server, comma_run):
    def goal(limit):
        at_most = {"fairness.gap": limit / 100}
        return server.client.select(comma_run.id, maximize="approved.accuracy", at_most=at_most, confidence=0)

    limit, selection = next((n, s) for n in range(2, 30) if (s := goal(n)).feasible and not s.met_on_test)
    page.goto(f"/runs/{comma_run.id}?preference=1,0")
    weights = pages.preference(page)
    page.get_by_label("Limit on Parity gap").fill(str(limit))
    pages.choose(page, "Confidence", "Hold on the validation rows alone")
    page.get_by_role("button", name="Find it").click()
    pages.preference(page, after=weights)

    def expect_choice(page):
        assert pages.preference(page) == selection.point.preference
        expect(page.locator("#choosing-result p")).to_have_text([selection.rule, *selection.warnings])
        expect(page.get_by_label("Limit on Parity gap")).to_have_value(str(limit))
        expect(page.get_by_role("combobox", name="Confidence")).to_have_value("Hold on the validation rows alone")
        report = read_report(page)
        assert selection.rule in report and selection.warnings[0] in report

    page.reload()
    expect_choice(page)
    shared = new_page()
    shared.goto(page.url)
    expect_choice(shared)
    page.get_by_role("link", name="Datasets").click()
    expect(page.get_by_role("heading", name="Datasets")).to_be_visible()
    page.go_back()
    expect_choice(page)

    shared.goto(f"/runs/{comma_run.id}?preference=1,2,3")
    expect(shared.get_by_text("The choice in this link cannot be read")).to_be_visible()


def test_a_limit_is_certified_by_default_with_its_band_and_guarantee(page, server, comma_run):
    goal = {"maximize": "approved.accuracy", "at_most": {"fairness.gap": 0.15}, "confidence": 0.9}
    selection = server.client.select(comma_run.id, **goal)
    page.goto(f"/runs/{comma_run.id}?preference=1,0")
    weights = pages.preference(page)
    page.get_by_label("Limit on Parity gap").fill("15")
    page.get_by_role("button", name="Find it").click()
    assert selection.feasible and pages.preference(page, after=weights) == selection.point.preference

    page.reload()
    pages.preference(page)
    expect(page.locator(".guarantee")).to_have_text(selection.guarantee)
    rate = RATE.format(selection.point.metrics["approved.selection_rate"])
    expect(page.locator(".tiles > div", has_text="Selection rate").locator("strong")).to_have_text(rate)
    page.wait_for_function("document.getElementById('explore-front').data.find(t => t.meta === 'band').y.length")
    band = pages.trace(page, "explore-front", "band")["y"]
    # Its lower edge runs along the unbeaten models, and its upper edge back along their bounds.
    gaps, bounds = band[: len(band) // 2], band[: len(band) // 2 - 1 : -1]
    curve = zip(server.client.summary(comma_run.id).curve, selection.band["fairness.gap"], strict=True)
    pairs = {(100 * point.metrics["fairness.gap"], 100 * bound) for point, bound in curve}
    assert set(zip(gaps, bounds, strict=True)) <= pairs and gaps == sorted(set(gaps), reverse=True)
    assert [gaps[0], gaps[-1]] == [100 * pages.stops(page)[end]["plotted"][1] for end in (0, -1)]
    assert selection.guarantee in read_report(page)

    pages.open_section(page, "Check")
    expect(page.get_by_text("Its gap would be")).to_be_visible()

    pages.open_section(page, "Choose")
    page.get_by_label("Limit on Parity gap").fill("2")
    page.get_by_role("button", name="Find it").click()
    expect(page.get_by_text(re.compile(r"nothing is promised.* It would take a table of about [\d,]+"))).to_be_visible()
    expect(page.locator(".guarantee")).to_have_count(0)


def test_what_is_taken_away_is_the_sliders_point_even_while_an_answer_lags(page, server, comma_run):
    page.goto(f"/runs/{comma_run.id}?preference=0.5,0.5&section=check")
    pages.preference(page)
    held = []
    page.route(
        "**/_dash-update-component*",
        lambda r: held.append(r) if "explore-asked" in r.request.post_data else r.fallback(),
    )
    slider = page.get_by_role("slider", name="Most accurate to Fairest")
    slider.press("End")
    slider.press("Home")
    weights = pages.stops(page)[0]["preference"]
    expect(pages.stale(page, ".group-charts")).to_have_count(1)
    pages.expect_figures(page, server.client, comma_run.id, weights)
    page.get_by_role("tab", name="Ship").click()
    name, exported = pages.named_download(page, page.get_by_role("link", name="Export (ONNX)").click)
    assert onnxruntime.InferenceSession(exported).get_modelmeta().custom_metadata_map["preference"] == str(
        [*map(float, weights)]
    )
    point = "-".join(f"{round(weight, 3):g}" for weight in weights)
    assert name == f"kredite-märz-1-{point}.onnx"
    rows = tables.csv(tables.loans(60))
    scored = pages.named_download(page, lambda: pages.drop(page, "new.csv", rows, "#shipping-file .drop"))
    assert scored[0] == f"new-scored-by-kredite-märz-1-{point}.csv"
    page.get_by_role("tab", name="Choose").click()
    page.get_by_role("button", name="Pin", exact=True).click()
    expect(page.get_by_role("button", name="Pin 1", exact=True)).to_be_visible()
    (pin,) = server.client.pins(comma_run.id)
    assert pin.point.preference == weights


def test_an_edited_row_follows_the_slider_and_no_comma_is_misread(page, server, comma_run):
    page.goto(f"/runs/{comma_run.id}?preference=0.5,0.5&section=try")
    weights = pages.preference(page)
    row = pages.list_rows_to_try(server.client, comma_run.id, weights)[1]
    page.get_by_role("button", name="Edit row 2").click()
    income = page.get_by_role("textbox", name="income")
    expect(income).to_have_value(str(row["income"]))
    income.fill("1,796")
    expect(income).to_have_accessible_description(re.compile(r"Type 1\.796 or 1796"))
    expect(page.locator("#editor-plot")).to_be_hidden()

    pages.paste(page, income, "52,5")
    pages.choose(page, "plan", row["plan"])  # which it is already
    for key, place in (("End", 1), ("Home", 0)):
        page.get_by_role("slider", name="Most accurate to Fairest").press(key)
        weights = pages.preference(page, after=weights)
        said = server.client.predict(comma_run.id, [row | {"income": 52.5}], preference=weights).predictions[0][
            "approved"
        ]
        decision = f"approved: {pages.format_answer(said)}"
        expect(page.locator("#editor")).to_contain_text(decision)
        until(lambda: pages.trace(page, "editor-plot", "choice")["x"] == [place])  # noqa: B023
        assert pages.trace(page, "editor-plot", "choice")["y"] == pytest.approx([said["score"]])


def test_a_pasted_limit_is_read_or_refused(page, comma_run):
    page.goto(f"/runs/{comma_run.id}?preference=1,0")
    limit = page.get_by_label("Limit on Parity gap")
    pages.paste(page, limit, "2,5")
    limit.press("Enter")
    expect(page.locator("#choosing-result")).to_contain_text("at most 2.50 points")
    pages.paste(page, limit, "2,5,1")
    limit.press("Enter")
    expect(limit).to_have_accessible_description(re.compile("is no number"))


def test_each_step_of_the_slider_gains_what_its_label_says(page, comma_run):
    page.goto(f"/runs/{comma_run.id}")
    assert pages.slider_agrees_with_its_labels(page)
    expect(page.get_by_text("This run found no trade-off")).to_have_count(0)


def test_every_frame_of_a_replay_shows_its_solutions(page, server, comma_run):
    outside = """id => {
        const { data, layout } = document.getElementById(id), { x, y } = data.find(trace => trace.meta === 'solutions');
        const off = (values, { range }) => values.filter(value => value < range[0] || value > range[1]).length;
        return off(x, layout.xaxis) + off(y, layout.yaxis);
    }"""
    width = "id => { const [low, high] = document.getElementById(id).layout.xaxis.range; return high - low }"
    for address, plot in (
        (f"/runs/{comma_run.id}?tab=training", "training-front"),
        (f"/compare?runs={comma_run.id}", "compare-replay-0"),
    ):
        page.goto(address)
        page.locator(f"#{plot} svg").first.wait_for()
        scrubber, widths = page.get_by_role("slider", name="Snapshot"), []
        for seq in (0, 1, 2, 3, 5, 8, 13, 21, int(scrubber.get_attribute("max"))):
            scrubber.fill(str(seq))
            assert page.evaluate(outside, plot) == 0, seq
            widths.append(page.evaluate(width, plot))
        assert widths[-1] < widths[0]  # and the last is not squeezed into a corner for that


@pytest.mark.parametrize("objectives", [2, 3])
def test_a_zoom_into_a_live_plot_stays(page, server, objectives):
    page.emulate_media(reduced_motion="no-preference" if objectives == 2 else "reduce")  # only a flat plot is sketched
    run = server.started({"problem": {"kind": "dtlz2", "objectives": objectives}, "training": {"steps": 20_000}})
    page.goto(f"/runs/{run.id}?tab=training")
    plot = page.locator("#training-front")
    plot.locator(".main-svg").first.wait_for()

    def view():
        return plot.evaluate("""node => {
            const { scene, xaxis } = node._fullLayout;
            return scene ? Object.values(scene._scene.getCamera().eye) : xaxis.range;
        }""")

    whole, box = view(), plot.bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 150)
    if objectives == 2:
        page.mouse.down()
        page.mouse.move(box["x"] + 300, box["y"] + 250, steps=5)
        page.mouse.up()
    else:
        # A busy browser can miss the wheel until it has painted the scene.
        until(lambda: page.mouse.wheel(0, -300) or page.wait_for_timeout(1000) or view() != pytest.approx(whole), 20)
    page.wait_for_timeout(700)
    zoomed, seen = view(), page.evaluate(pages.SHOWN_STEP)
    assert zoomed != pytest.approx(whole, rel=0.05)
    page.wait_for_function(f"({pages.SHOWN_STEP})() > {seen} + 300")
    server.client.cancel(run.id)
    expect(page.get_by_text("cancelled", exact=True)).to_be_visible()
    assert view() == pytest.approx(zoomed, rel=1e-3)
    if objectives == 2:
        assert zoomed[1] - zoomed[0] < 0.3 * (whole[1] - whole[0])
        page.mouse.dblclick(box["x"] + 200, box["y"] + 150)
        until(lambda: view()[0] < 0 and view()[1] > 1)


def test_a_pin_of_a_published_model_is_one_point_and_automatic_names_never_clash(page, server):
    x = torch.randn(256, 3)
    data = [(x[start : start + 64], x[start : start + 64].sum(1, keepdim=True)) for start in range(0, 256, 64)]
    losses = {"error": lambda out, batch: (out - batch[1]).square().mean(), "size": lambda out, _: out.abs().mean()}
    model = gmooar.fit(
        gmooar.Problem(lambda: torch.nn.Linear(3, 1), losses, data[:2], data[2:3], data[3:]),
        steps=200,
        learning_rate=0.05,
        solutions=3,
    )
    run = server.client.publish(model, slider=False)
    page.goto(f"/runs/{run.id}?preference=0.7,0.3&section=choose")
    pages.preference(page)
    pin = page.get_by_role("button", name="Pin", exact=True)
    pin.dblclick()
    expect(page.get_by_role("button", name="Pin 1", exact=True)).to_be_visible()
    (first,) = server.client.pins(run.id)
    pages.expect_figures(page, server.client, run.id, first.point.preference)
    assert first.test is None  # and not a neighbour's figures

    solution = model.front().points[0].preference
    assert server.client.pin(run.id, "Pin 3", solution).test.objectives == model.evaluate(solution, "test").objectives
    server.client.unpin(run.id, first.id)
    server.client.pin(run.id, "kept", [0, 1])
    pin.click()
    expect(page.get_by_role("button", name="Pin 4", exact=True)).to_be_visible()


@pytest.mark.parametrize("touch", [False, True], ids=["mouse", "finger"])
def test_parallel_axes_take_a_click_and_a_brush(new_page, server, touch):
    run = server.client.submit(QUICK | {"problem": {"kind": "maf1", "objectives": 5}}).wait(120)
    page = new_page(has_touch=True) if touch else new_page()
    page.goto(f"/runs/{run.id}?preference=1,1,1,1,1")
    weights = pages.preference(page)
    heights, box = pages.trace(page, "explore-front", "solutions")["y"], page.locator(".nsewdrag").first.bounding_box()

    def place(across, height):
        return box["x"] + box["width"] * (across + 0.3) / 4.6, box["y"] + box["height"] * (1.05 - height) / 1.1

    between = [(left + right) / 2 for left, right in zip(heights[1::6], heights[2::6], strict=True)]
    (page.touchscreen.tap if touch else page.mouse.click)(*place(1.5, min(between)))
    assert (
        pages.preference(page, after=weights)
        == server.client.front(run.id).points[between.index(min(between))].preference
    )

    if touch:
        device = page.context.new_cdp_session(page)
        for kind, height in (("touchStart", 1), ("touchMove", 0.8), ("touchMove", 0.5)):
            device.send(
                "Input.dispatchTouchEvent",
                {"type": kind, "touchPoints": [dict(zip("xy", place(0, height), strict=True))]},
            )
        device.send("Input.dispatchTouchEvent", {"type": "touchEnd", "touchPoints": []})
        kept = [height for height in heights[::6] if 0.5 <= height <= 1]
        until(lambda: pages.trace(page, "explore-front", "solutions")["y"][::6] == kept, 20)


def test_a_hypervolume_of_zero_says_why(page, server):
    run = server.client.submit(QUICK | {"name": "boxed in", "reference_point": [-1, 2]}).wait(120)
    for address in (
        "/",
        f"/runs/{run.id}?tab=training",
        f"/runs/{run.id}?tab=details",
        f"/compare?runs={run.id}",
    ):
        page.goto(address)
        expect(page.get_by_text("no solution beats the reference point").filter(visible=True).first).to_be_visible()
    expect(page.get_by_text("f1 is at best")).to_contain_text("against -1.00")


def test_going_from_one_run_straight_to_another_keeps_nothing_of_the_first(page, server, comma_run):
    other = server.client.submit(QUICK).wait(120)
    page.goto(f"/runs/{other.id}?preference=1,3")
    pages.preference(page)
    page.get_by_role("link", name="Runs", exact=True).click()
    page.get_by_role("link", name=comma_run.name).click()
    pages.preference(page)
    page.evaluate("setTimeout(() => history.go(-2))")
    expect(page.get_by_role("slider", name="Lowest f1 to Lowest f2")).to_be_visible()
    pages.expect_figures(page, server.client, other.id, [1, 3])
    last = server.client.snapshots(other.id).items[-1]
    page.get_by_role("tab", name="Training").click()
    page.get_by_role("slider", name="Snapshot").fill(str(last.seq))
    assert pages.trace(page, "training-front", "solutions")["x"] == pytest.approx([f1 for f1, _ in last.plotted])

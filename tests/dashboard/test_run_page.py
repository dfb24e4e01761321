"""A run from the form to its predictions, in Chromium."""

import re
import subprocess

import pytest
from playwright.sync_api import expect

from tests.support import pages
from tests.support.server import ENDLESS, QUICK, until


@pytest.mark.long
def test_adult_from_the_form_to_the_slider(page, server, animated):
    page.goto("/new")
    pages.choose_example(page, "Adult")
    run_id = pages.train(page)

    scrubber = page.get_by_role("slider", name="Snapshot")
    page.wait_for_function("() => document.querySelector('[aria-label=Snapshot]')?.value > 2")
    assert int(scrubber.get_attribute("max")) < 80  # it plays while the run is still going
    expect(page.get_by_text("succeeded", exact=True)).to_be_visible(timeout=240_000)
    expect(scrubber).to_have_attribute("max", "80")

    page.reload()
    page.wait_for_function(
        "() => { const at = document.querySelector('[aria-label=Snapshot]')?.value; return at > 0 && at < 80 }"
    )
    pages.preference(page)
    page.wait_for_load_state("networkidle")
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    snapshots = server.client.snapshots(run_id).items
    for seq in (40, 7):
        scrubber.fill(str(seq))
        drawn = pages.trace(page, "training-front", "solutions")
        assert drawn["y"] == pytest.approx([100 * gap for _, gap in snapshots[seq].plotted])
    page.get_by_role("button", name="Play", exact=True).click()
    page.wait_for_function("() => document.querySelector('[aria-label=Snapshot]').value > 15")
    page.get_by_role("button", name="Pause").click()
    paused = scrubber.input_value()
    page.wait_for_timeout(500)
    assert (scrubber.input_value(), requests) == (paused, [])

    page.get_by_role("tab", name="Explore").click()
    pages.open_section(page, "Try it")
    slider, weights = page.get_by_role("slider", name="Most accurate to Fairest"), pages.preference(page)
    box = slider.bounding_box()

    def drag():
        page.mouse.move(box["x"] + 5, box["y"] + box["height"] / 2)
        page.mouse.down()
        page.mouse.move(box["x"] + 0.3 * box["width"], box["y"] + box["height"] / 2, steps=25)
        page.mouse.up()

    gaps, shown = [], []
    for move in ("Home", "ArrowRight", drag, "End", "ArrowLeft"):
        move() if callable(move) else slider.press(move)
        weights = pages.preference(page, after=weights)
        gaps.append(pages.expect_figures(page, server.client, run_id, weights).metrics["fairness.gap"])
        rows = pages.list_rows_to_try(server.client, run_id, weights)
        said = [
            prediction["income"] for prediction in server.client.predict(run_id, rows, preference=weights).predictions
        ]
        texts = [pages.format_answer(answer) for answer in said]
        expect(page.get_by_role("region", name="Rows").locator("td:nth-child(2)")).to_have_text(texts)
        shown.append(tuple(texts))
    assert gaps[0] > gaps[1] > gaps[2] > gaps[4] > gaps[3]
    # The slider moves decisions and leaves probabilities, so two neighbouring stops may show these few rows alike.
    assert len({shown[0], shown[2], shown[3]}) == 3

    page.reload()
    assert pages.preference(page) == weights


@pytest.mark.long
def test_three_objectives(page, server):
    run = server.client.submit({"problem": {"kind": "maf1"}, "training": {"steps": 300}}).wait(120)
    page.goto(f"/runs/{run.id}?preference=2,1,1")
    weights = pages.preference(page)
    assert weights == [0.5, 0.25, 0.25]
    assert pages.trace(page, "explore-front", "solutions")["type"] == "scatter3d"

    page.get_by_label("Lock f2").check()
    page.get_by_role("slider", name="Weight on f1").fill("0.1")
    weights = pages.preference(page, after=weights)
    assert weights == pytest.approx([0.1, 0.25, 0.65])

    triangle = page.locator("#explore-control svg")
    top = {"x": triangle.bounding_box()["width"] / 2, "y": 2}
    triangle.click(position=top)
    weights = pages.preference(page, after=weights)
    assert weights == pytest.approx([0, 0.25, 0.75])
    page.get_by_label("Lock f2").uncheck()
    triangle.click(position=top)
    weights = pages.preference(page, after=weights)
    assert weights == [0, 0, 1]
    pages.expect_figures(page, server.client, run.id, weights)

    page.get_by_text("Type a preference").click()
    typed = page.get_by_label("Weights for f1, f2, f3")
    typed.fill("1, 1")
    typed.press("Enter")
    expect(page.get_by_text("needs 3 numbers")).to_be_visible()
    typed.fill("1, 1, 2")
    typed.press("Enter")
    typed_weights = pages.preference(page, after=weights)
    assert typed_weights == [0.25, 0.25, 0.5]
    page.get_by_role("slider", name="Weight on f1").fill("0.9")
    weights = pages.preference(page, after=typed_weights)
    typed.press("Enter")
    assert pages.preference(page, after=weights) == typed_weights


@pytest.mark.compatibility
def test_a_click_on_a_point_moves_the_slider_and_zoom_survives(page, server, loans_run):
    page.goto(f"/runs/{loans_run.id}?preference=0,1")
    weights = pages.preference(page)
    drawn = pages.trace(page, "explore-front", "solutions")
    widest = drawn["y"].index(max(drawn["y"]))
    dot = page.locator("#explore-front .scatterlayer .trace").nth(1).locator(".point").nth(widest).bounding_box()
    page.mouse.click(dot["x"] + dot["width"] / 2, dot["y"] + dot["height"] / 2, delay=50)
    weights = pages.preference(page, after=weights)
    assert 100 * server.client.evaluate(loans_run.id, weights).metrics["fairness.gap"] == pytest.approx(
        drawn["y"][widest], abs=1
    )

    def x_range():
        return page.evaluate("document.getElementById('explore-front')._fullLayout.xaxis.range")

    whole, box = x_range(), page.locator("#explore-front").bounding_box()
    page.mouse.move(box["x"] + 200, box["y"] + 90)
    page.mouse.down()
    page.mouse.move(box["x"] + 400, box["y"] + 200, steps=5)
    page.mouse.up()
    zoomed = until(lambda: x_range() != whole and x_range())
    page.get_by_role("slider", name="Most accurate to Fairest").press("End")
    pages.preference(page, after=weights)
    assert x_range() == zoomed


@pytest.mark.long
def test_a_form_error_stands_at_its_field_and_a_clone_keeps_choices(page, server):
    run = server.client.submit(QUICK | {"problem": {"kind": "maf1", "objectives": 5}, "seed": 7}).wait(120)
    page.goto(f"/runs/{run.id}")
    pages.expect_figures(page, server.client, run.id, pages.preference(page))
    page.get_by_role("link", name="Clone").click()
    objectives = page.get_by_role("textbox", name="Objectives")
    expect(objectives).to_have_value("5")
    objectives.fill("41")
    page.get_by_role("button", name="Train", exact=True).click()
    expect(objectives).to_have_accessible_description(re.compile("Type a number of at most 40"))
    objectives.fill("5")
    assert server.client.run(pages.train(page)).spec == run.spec


def test_cancel_details_and_delete(page, server):
    run = server.started(ENDLESS | {"name": "it's endless"})
    page.goto("/")
    page.get_by_role("link", name="it's endless").click()
    page.get_by_role("button", name="Cancel").click()
    expect(page.get_by_text("cancelled", exact=True)).to_be_visible()

    page.get_by_role("tab", name="Details").click()
    expect(page.get_by_text("UTC  Cancelled.")).to_be_visible()
    expect(page.locator("#recipe")).to_contain_text('scalarizer: kind: "tchebycheff" smoothing: 0.03')
    subprocess.run(page.locator("pre", has_text="curl").inner_text(), shell=True, check=True, capture_output=True)
    repeated = server.client.runs().items[0]
    server.client.cancel(repeated.id)
    assert (repeated.spec, repeated.id != run.id) == (run.spec, True)

    page.get_by_role("button", name="Delete").click()
    expect(page.get_by_role("link", name="it's endless")).to_have_count(1)
    page.goto(f"/runs/{run.id}")
    expect(page.get_by_role("heading", name="Not found")).to_be_visible()


@pytest.mark.long
def test_no_page_is_wider_than_a_phone(page, loans_run):
    page.set_viewport_size({"width": 400, "height": 800})
    run, dataset = f"/runs/{loans_run.id}", loans_run.spec.problem.dataset
    for path, last in (
        ("/", ".run"),
        ("/datasets", ".table"),
        (f"/new?dataset={dataset}", ".block"),
        (f"{run}?tab=training", "#training-front svg"),
        (f"{run}?tab=explore", "#explore-front svg"),
        (f"{run}?section=check", "#why-plot svg"),
        (f"{run}?section=try", ".answer table"),
        (f"{run}?section=ship", ".file-name"),
        (f"{run}?tab=details", "#recipe"),
    ):
        page.goto(path)
        page.locator(last).first.wait_for()
        assert page.evaluate("document.documentElement.scrollWidth") <= 400, path

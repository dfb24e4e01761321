"""The paper's experiments in Chromium: sweeps, regions, images and many objectives."""

import base64
import csv
import io
import itertools
import re

import pytest
from playwright.sync_api import expect

from gmooar.tabular.results.evidence import RATE
from tests.support import pages
from tests.support.server import QUICK, until

pytestmark = pytest.mark.long


def test_figure_8_from_the_form_to_its_downloads(page, server):
    page.goto("/new?kind=dtlz2&sweep=1")
    page.get_by_text("Method and numbers").click()
    page.get_by_role("textbox", name="Steps").fill("40")
    pages.choose(page, "Kernel", "gaussian")
    page.get_by_label("Seeds of each").fill("2")
    swept = {"training.vector_learning_rate": [0.0005, 0.05], "method.bandwidth": [0.01, 1]}
    for (setting, values), second in zip(swept.items(), ("", "second "), strict=True):
        pages.choose(page, f"A {second}setting to vary", setting.partition(".")[2].replace("_", " ").capitalize())
        page.get_by_role("textbox", name=f"The {second}setting's values").press_sequentially("{} {} ".format(*values))
    page.get_by_role("button", name="Train", exact=True).click()
    page.wait_for_url(re.compile(r"/compare\?sweep="))
    sweep = page.url.rpartition("=")[2]
    until(lambda: not server.client.compare(sweep=sweep).unfinished, 240)
    comparison = server.client.compare(sweep=sweep)
    expect(page.get_by_role("region", name="Results").locator("td:nth-child(3)")).to_have_text(
        [variant.hypervolume.format_with_margin(4) for variant in comparison.variants]
    )
    assert [len(variant.runs) for variant in comparison.variants] == [2] * 4

    means = sorted(variant.hypervolume.mean for variant in comparison.variants)

    def drawn(index, axis):
        script = "([id, axis]) => document.getElementById(id)?.data?.map(trace => trace[axis]) ?? []"
        return page.evaluate(script, [f"compare-swept-{index}", axis])

    # The plots are drawn after the table, so for a moment they hold the runs that had finished before.
    until(lambda: all(sorted(itertools.chain(*drawn(index, "y"))) == pytest.approx(means) for index in (0, 1)))
    assert [drawn(index, "x") for index in (0, 1)] == [[swept[setting]] * 2 for setting in comparison.swept]

    table = pages.download(page, page.get_by_role("link", name="CSV").click).decode("utf-8-sig")
    assert len(list(csv.DictReader(io.StringIO(table)))) == 4
    drawing = pages.download(page, page.get_by_role("button", name="Download SVG: Hypervolume by method").click)
    assert drawing.startswith(b"<svg") and b"bandwidth" in drawing

    page.get_by_role("slider", name="Snapshot").fill("40")
    for index, variant in enumerate(comparison.variants):
        halfway = server.client.snapshots(variant.median_run.id).items[20]
        replayed = pages.trace(page, f"compare-replay-{index}", "solutions")
        assert replayed["x"] == pytest.approx([first for first, _ in halfway.objectives])


def test_runs_with_other_objectives_are_refused(page, loans_run, digits_run):
    page.goto(f"/compare?runs={loans_run.id},{digits_run.id}")
    expect(page.get_by_role("alert")).to_contain_text("cannot be compared")


def test_a_region_is_set_in_the_form_and_drawn_twice(page, server):
    page.goto("/new?kind=dtlz2")
    page.get_by_text("Method and numbers").click()
    page.get_by_role("textbox", name="Steps").fill("40")
    page.get_by_role("textbox", name="Region min angle").fill("50")
    page.get_by_role("textbox", name="Region max angle").fill("70")
    page.get_by_role("button", name="Train", exact=True).click()
    expect(page.get_by_role("textbox", name="Region min angle")).to_have_accessible_description(re.compile("45"))
    page.get_by_role("textbox", name="Region min angle").fill("30")
    run_id = pages.train(page)
    expect(page.get_by_text("succeeded", exact=True)).to_be_visible()
    page.get_by_role("slider", name="Snapshot").fill("40")
    boundary = server.client.snapshots(run_id).items[-1].region.plotted
    assert pages.trace(page, "training-front", "region")["x"] == pytest.approx([first for first, _ in boundary])
    expect(page.locator("#training-vectors .region")).to_be_visible()


def test_images_follow_the_slider_and_so_does_ones_own(page, server, digits_run):
    page.goto(f"/runs/{digits_run.id}?preference=0.5,0.5")
    weights = pages.preference(page)
    own = server.client.pictures(digits_run.id, weights)[0].image
    file = {"name": "mine.png", "mimeType": "image/png", "buffer": base64.b64decode(own.partition(",")[2])}
    page.locator("#image-upload input").set_input_files(file)

    def confidences(*predictions):
        return [RATE.format(said["probabilities"][said["label"]]) for one in predictions for said in one.values()]

    seen = []
    for key in ("End", "Home"):
        page.get_by_role("slider", name="Most accurate (top-left) to").press(key)
        weights = pages.preference(page, after=weights)
        seen.append(confidences(*(image.prediction for image in server.client.pictures(digits_run.id, weights))))
        expect(page.locator(".answer .confidence")).to_have_text(seen[-1])
        answer = server.client.predict(digits_run.id, [{"image": own}], preference=weights).predictions
        expect(page.locator("#image-answer .confidence")).to_have_text(confidences(*answer))
    assert seen[0] != seen[1]


def test_the_digits_figures_agree_with_the_sliders_labels_or_the_page_says_that_they_need_not(page, digits_run):
    page.goto(f"/runs/{digits_run.id}")
    assert pages.slider_agrees_with_its_labels(page) or page.get_by_text("This run found no trade-off").is_visible()


def test_fifteen_objectives_have_linked_sliders_and_brushes(page, server):
    spec = QUICK | {"problem": {"kind": "maf1", "objectives": 15}, "method": {"kind": "gmooar-hv"}}
    run = server.client.submit(spec).wait(120)
    page.goto(f"/runs/{run.id}")
    weights = pages.preference(page)
    page.get_by_role("slider", name="Weight on f3", exact=True).fill("0.5")
    weights = pages.preference(page, after=weights)
    assert (weights[2], sum(weights)) == pytest.approx((0.5, 1))

    def heights_on_last_axis():
        return sorted(pages.trace(page, "explore-front", "solutions")["y"][14::16])

    page.locator("#explore-front").scroll_into_view_if_needed()
    every, box = heights_on_last_axis(), page.locator("#explore-front .nsewdrag").bounding_box()
    cut = (every[6] + every[7]) / 2
    page.mouse.move(box["x"] + box["width"] - 8, box["y"] + box["height"] * (1.05 - cut) / 1.1)
    page.mouse.down()
    page.mouse.move(box["x"] + box["width"] - 8, box["y"] + box["height"] - 2, steps=8)
    page.mouse.up()
    until(lambda: heights_on_last_axis() == every[:7], 20)
    assert pages.preference(page) == weights
    page.get_by_role("button", name="Clear the brushes").click()
    until(lambda: heights_on_last_axis() == every, 20)

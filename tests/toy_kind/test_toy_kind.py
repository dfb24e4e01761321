"""A whole kind of problem lives in this folder, and the product learns of it from one entry point."""

from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import pages
from tests.support.programs import chromium
from tests.support.server import Server


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    packages = tmp_path_factory.mktemp("packages")
    metadata = packages / "portfolio-1.dist-info"
    metadata.mkdir()
    (metadata / "METADATA").write_text("Name: portfolio\nVersion: 1\n")
    (metadata / "entry_points.txt").write_text("[gmooar.problems]\nportfolio = tests.toy_kind.spec:PortfolioSpec\n")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PYTHONPATH", f"{packages}:{Path(__file__).parents[2]}", prepend=":")
        with Server(tmp_path_factory.mktemp("home")) as server:
            yield server


@pytest.fixture(scope="module")
def run(server):
    run = server.client.submit({"problem": {"kind": "portfolio", "assets": 3}}).wait(180)
    assert run.status == "succeeded", run.error
    return run


def test_it_trains_over_rest_to_the_known_ends_of_its_front(server, run):
    def predict_shares(preference):
        return server.client.predict(run.id, preference=preference).predictions[0]["shares"]["value"]

    assert predict_shares([1, 0])[-1] > 0.9  # the best paying asset
    assert predict_shares([0, 1])[0] > 0.8  # the one without risk
    chosen = server.client.select(run.id, minimize="shortfall", at_most={"variance": 0.3})
    assert chosen.feasible
    assert chosen.point.objectives[1] <= 0.3


def test_the_dashboard_offers_it_and_slides_along_its_front(server, run):
    with chromium() as browser, browser.new_context(base_url=server.address, reduced_motion="reduce") as context:
        page = context.new_page()
        page.set_default_timeout(60_000)
        errors = []
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.goto("/new")
        pages.choose_example(page, "Portfolio")
        page.get_by_text("Settings of Portfolio").click()
        expect(page.get_by_role("textbox", name="Assets")).to_be_visible()

        page.goto(f"/runs/{run.id}")
        page.get_by_role("tab", name="Explore").click()
        first = pages.preference(page)
        page.get_by_role("slider", name="Lowest shortfall to Lowest variance").press("End")
        safest = pages.expect_figures(page, server.client, run.id, pages.preference(page, after=first))
    assert safest.objectives[1] < server.client.evaluate(run.id, first).objectives[1]
    assert errors == []

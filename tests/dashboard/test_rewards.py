"""A GRPO run in the browser: watched while it trains, and then explored in the rewards' own sign."""

import pytest
from playwright.sync_api import expect

from tests.support import pages, rewards
from tests.support.server import Server

pytestmark = [pytest.mark.long, pytest.mark.filterwarnings("ignore:fan_in_fan_out")]


@pytest.fixture(scope="module")
def server(tmp_path_factory, tiny_models):
    with Server(tmp_path_factory.mktemp("home"), models=tiny_models["gpt2"]) as server:
        yield server


def test_watch_slide_and_write(page, server, tiny_models, tmp_path):
    settings = {"max_steps": 40, "per_device_train_batch_size": 32, "num_generations": 8}
    trainer = rewards.trainer(tiny_models["gpt2"], tmp_path, settings=settings, live=server.client)
    trainer.train()
    (run,) = server.client.runs().items
    page.goto(f"/runs/{run.id}")
    expect(page.get_by_text("Higher is better on every axis").first).to_be_visible()
    model = trainer.to_model()

    page.get_by_role("tab", name="Explore").click()
    pages.preference(page)
    page.get_by_role("slider").press("Home")
    first = pages.preference(page)
    page.get_by_role("slider").press("End")
    last = pages.preference(page, after=first)
    assert first[0] > 0.8 and last[1] > 0.8
    pages.expect_figures(page, server.client, run.id, last)
    expect(page.get_by_label("Prompt", exact=True)).to_have_value(model.summary.prompts[0])
    page.get_by_label("Most tokens").fill("4")
    page.get_by_role("button", name="Write", exact=True).click()
    text = model.generate(model.summary.prompts[0], preference=last, max_tokens=4)
    expect(page.get_by_role("region", name="At the slider").locator(".written")).to_have_text(text)
    for section in ("Choose", "Check", "Ship"):
        pages.open_section(page, section)
        expect(page.get_by_text("negated").locator("visible=true")).to_have_count(0)
    expect(page.get_by_role("link", name="Clone")).to_have_count(0)

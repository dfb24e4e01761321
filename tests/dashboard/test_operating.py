"""Signing in, workers, and a page that stays open while its run is interrupted."""

import pytest
from playwright.sync_api import expect

from tests.support import pages
from tests.support.resuming import LONG, assert_ends_unbroken
from tests.support.server import QUICK, Server, until

TOKEN = "a-token-for-the-tests"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home"), token=TOKEN, checkpoint_seconds=0.5) as server:
        yield server


def test_sign_in_then_pages_callbacks_and_downloads_work(browser, server):
    run = server.client.submit(QUICK).wait(120)
    with browser.new_context() as context:
        page = context.new_page()
        page.goto(f"{server.address}/runs/{run.id}?tab=details")
        for token in ("wrong", TOKEN):
            pages.sign_in(page, token)
        assert pages.download(page, page.get_by_role("link", name="Whole model").click).startswith(b"PK")
        expect(page.locator("pre", has_text="curl")).to_contain_text("Bearer $GMOOAR_TOKEN")
        page.get_by_role("link", name="Runs", exact=True).click()
        expect(page.get_by_role("region", name="Workers")).to_contain_text(run.worker)


def test_an_open_page_follows_a_run_across_a_kill_and_a_resume(page, server):
    page.set_extra_http_headers({"Authorization": f"Bearer {TOKEN}"})
    blocker = server.started(QUICK | {"training": {"steps": 1_000_000}})
    run = server.client.submit(LONG)
    page.goto(f"/runs/{run.id}")
    expect(page.get_by_text("Every worker is busy")).to_be_visible()
    page.get_by_role("button", name="Cancel").click()
    server.client.cancel(blocker.id)
    page.get_by_role("button", name="Resume").click()

    seen = set()
    until(lambda: seen.update(server.files(f"runs/{run.id}")) or len(seen) > 1)
    server.trainers()[0].kill()
    expect(page.get_by_text("succeeded", exact=True)).to_be_visible()
    ended = assert_ends_unbroken(server.client, run.id)
    expect(page.get_by_text(f"Resumed from step {ended.resumed_from_step:,}.").first).to_be_visible()
    shown = page.evaluate("document.getElementById('training-player').player.snapshots.map(s => [s.seq, s.attempt])")
    assert shown == [[s.seq, s.attempt] for s in server.client.snapshots(run.id).items]

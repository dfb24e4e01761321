"""A page that stays open while its run is interrupted."""

import pytest
from playwright.sync_api import expect

from tests.support.resuming import LONG, assert_ends_unbroken
from tests.support.server import QUICK, until

pytestmark = pytest.mark.long


def test_an_open_page_follows_a_run_across_a_kill_and_a_resume(page, server):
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

"""A script's run, shown on a server while it trains."""

import pytest
from playwright.sync_api import expect
from torch import nn

import gmooar
from gmooar.schema.results import Snapshot
from tests.support import pages
from tests.support.architectures import APART, ROWS
from tests.support.server import QUICK, Server, until


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home"), "--workers", "0", lease_seconds=3) as server:
        yield server


def fit(live, callback=None, title="live", **options):
    problem = gmooar.Problem(lambda: nn.Linear(8, 2), APART, [ROWS], [ROWS], title=title)
    return gmooar.fit(problem, **{"solutions": 4, "steps": 60} | options, live=live, callback=callback)


def newest(server):
    return server.client.runs(limit=1).items[0]


def test_the_page_follows_a_script_and_ends_on_its_model(page, server):
    def watch(snapshot):
        if snapshot.seq == 0:
            page.goto(f"/runs/{newest(server).id}")
            expect(page.locator("#training-front .scatterlayer .point").first).to_be_attached()
        if snapshot.seq in (3, 9):
            wanted = [first for first, _ in snapshot.plotted]
            until(lambda: pages.trace(page, "training-front", "solutions")["x"] == wanted)
            assert (newest(server).status, newest(server).progress) == ("running", snapshot.progress)

    model = fit(server.address, watch)
    run = newest(server)
    assert (run.status, run.from_script, server.client.runs().total) == ("succeeded", True, 1)
    assert (server.client.front(run.id), server.client.snapshots(run.id).items) == (model.front(), model.snapshots)
    assert fit(False).front() == model.front()
    page.get_by_role("tab", name="Explore").click()
    pages.expect_figures(page, server.client, run.id, pages.preference(page))
    assert "code is not here" in server.client.report(run.id, [1, 1])


def test_cancel_stops_the_script_which_keeps_its_model(page, server):
    def cancel(snapshot):
        if snapshot.seq == 0:
            page.goto(f"/runs/{newest(server).id}")
            page.get_by_role("button", name="Cancel").click()

    model = fit(server.client, cancel, steps=10**6)
    assert "cancelled in the dashboard" in model.summary.notes[-1] and newest(server).status == "cancelled"
    expect(page.get_by_text("run its script again")).to_be_visible()
    expect(page.get_by_role("button", name="Resume")).to_be_hidden()
    with pytest.raises(gmooar.ApiError, match="no worker can"):
        server.client.resume(newest(server).id)


def test_a_script_that_raises_fails_its_run(server):
    with pytest.raises(ZeroDivisionError):
        fit(server.client, lambda snapshot: 1 / (snapshot.seq - 2))
    assert (newest(server).status, newest(server).error) == (
        "failed",
        "Its script ended with ZeroDivisionError: division by zero",
    )


def test_a_silent_script_is_given_up_and_never_queued_and_may_come_back(server):
    model = fit(False)
    run = server.client._start_live(model.spec, {})
    until(lambda: server.client.run(run.id).status != "running")
    assert (newest(server).status, newest(server).error) == ("failed", "Its script stopped answering.")
    assert server.client._report_live(run.id, model.snapshots[:2], None).status == "running"

    odd = Snapshot(**model.snapshots[2].model_dump() | {"objectives": [[1, 2, 3]]})
    for snapshots in (model.snapshots[3:], [odd]):
        with pytest.raises(gmooar.ApiError, match="go on from number 2"):
            server.client._report_live(run.id, snapshots, None)
    with pytest.raises(gmooar.ApiError, match="not this model's"):
        server.client._publish(gmooar.fit("dtlz2", steps=2).to_files(), {"run": run.id})
    with pytest.raises(gmooar.ApiError, match="a worker's"):
        server.client._report_live(server.client.submit(QUICK).id, [], "taken over")
    assert server.http.post("/runs/live", json={"spec": QUICK, "recipe": {}}).status_code == 422


def test_a_resumed_script_shows_its_earlier_snapshots_and_outlives_its_run(server, tmp_path):
    fit(False, lambda snapshot: snapshot.seq == 5, checkpoint=tmp_path)

    def delete(snapshot):
        if snapshot.seq == 6:
            until(lambda: server.client.snapshots(newest(server).id).total == 7)
            server.client.delete(newest(server).id)

    with pytest.warns(UserWarning, match="is trained, but .* does not show it"):
        model = fit(server.client, delete, checkpoint=tmp_path)
    assert model.front() == fit(False).front()

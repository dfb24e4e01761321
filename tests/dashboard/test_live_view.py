"""A script's run, shown on a server while it trains."""

import pickle
import re

import pytest
from playwright.sync_api import expect
from torch import nn

import gmooar
from gmooar.schema.results import Snapshot
from tests.support import own_loop, pages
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


def test_a_loop_of_ones_own_is_watched_and_explored_by_its_weights(page, server):
    net = own_loop.make_net()
    view = gmooar.watch(net, steps=400, live=server.client, name="my loop", slider=False)
    own_loop.train(pickle.loads(pickle.dumps(net)), 100)  # a copy is not followed
    own_loop.train(net, 200)
    until(lambda: newest(server).progress > 0.45)
    assert (newest(server).status, newest(server).name) == ("running", "my loop")
    page.goto(view.address)
    expect(page.get_by_text("recent training losses")).to_be_visible()
    expect(page.locator("#training-front .scatterlayer .point").first).to_be_attached()
    model = own_loop.train(net, 200).to_model(own_loop.evaluate)
    run = newest(server)
    assert (run.status, server.client.front(run.id)) == ("succeeded", model.front())
    assert server.client.snapshots(run.id).items == model.snapshots
    lines = "() => document.getElementById('training-weights').data?.map(({ name, y }) => [name, y.at(-2)])"
    last_weight = pytest.approx(model.front().points[-1].weights["size"], rel=1e-6)
    until(lambda: page.evaluate(lines) == [["Weight of size", last_weight]])
    for estimate, point in zip(model.snapshots[-2].objectives, model.front().points, strict=True):
        assert estimate == pytest.approx(point.objectives, abs=0.5)
    assert server.client.evaluate(run.id, {"size": 1}) == model.evaluate([1, 1])
    with pytest.raises(gmooar.ApiError, match="not trained for error 1, size 99"):
        server.client.evaluate(run.id, {"size": 99})
    assert "Loss weights: error 1, size 10." in server.client.report(run.id, {"size": 10})

    page.get_by_role("tab", name="Explore").click()
    pages.preference(page)
    page.get_by_role("slider", name="Lowest error to Lowest size").press("End")
    expect(page.locator("#explore-weights")).to_have_text("Loss weights: error 1, size 10")
    pages.open_section(page, "Choose")
    page.get_by_text("Type a preference").click()
    typed = page.get_by_role("textbox", name="Weights for error, size")
    for text, shown in (("size=1", "Loss weights: error 1, size 1"), ("size=99", "not trained for error 1, size 99")):
        typed.fill(text)
        typed.press("Enter")
        expect(page.locator("#explore-tab").get_by_text(re.compile(rf"{shown}\b"))).to_be_visible()
    pages.expect_figures(page, server.client, run.id, [1, 1])


def test_a_watched_loop_that_fails_or_is_cancelled(server):
    net = own_loop.make_net()
    with pytest.raises(ZeroDivisionError), gmooar.watch(net, steps=10, live=server.address):
        _ = 1 / 0
    assert (newest(server).status, "ZeroDivisionError" in newest(server).error) == ("failed", True)
    view = gmooar.watch(net, steps=10, live=server.address)
    server.client.cancel(newest(server).id)
    until(lambda: view.cancelled)
    assert own_loop.train(net, 10).to_model(own_loop.evaluate).summary.steps == 10
    assert newest(server).status == "cancelled"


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

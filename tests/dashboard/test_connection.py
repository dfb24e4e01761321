"""Pages behind a sign-in, whose requests fail, whose run is cancelled, or that are reached through a TLS proxy."""

import contextlib
import re
from pathlib import Path

import pytest
from playwright.sync_api import expect

from tests.support import pages, tables
from tests.support.programs import TlsProxy
from tests.support.resuming import LONG, assert_ends_unbroken
from tests.support.server import ENDLESS, QUICK, Server, until

pytestmark = pytest.mark.long

TOKEN = "a-token-for-the-tests"
CALLBACKS = "**/_dash-update-component*"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    """It writes no checkpoint unless it is asked to."""
    settings = {"token": TOKEN, "allowed_hosts": "gmooar.localhost", "checkpoint_seconds": 10_000}
    with Server(tmp_path_factory.mktemp("home"), **settings) as server:
        yield server


@pytest.fixture(scope="module")
def finished(server):
    return server.client.submit(QUICK | {"name": "finished"}).wait(120)


@pytest.fixture
def visit(new_page):
    def signed_in(address):
        page = new_page(rough=True)
        page.goto(address)
        if not page.context.cookies():
            pages.sign_in(page, TOKEN)
        return page

    return signed_in


@contextlib.contextmanager
def offline(context):
    context.set_offline(True)
    try:
        yield
    finally:
        context.set_offline(False)


@contextlib.contextmanager
def answered_with_500(tabs):
    for page in tabs:
        page.route(CALLBACKS, lambda route: route.fulfill(status=500, body="Internal Server Error"))
    yield
    for page in tabs:
        page.unroute(CALLBACKS)


@contextlib.contextmanager
def stopped(server):
    server.interrupt()
    try:
        yield
    finally:
        server.start()


def slide(page, key):
    page.get_by_role("slider", name="Lowest f1 to Lowest f2").press(key)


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


def test_a_cancelled_run_resumes_from_where_it_was_and_the_plot_follows(page, server, animated):
    page.set_extra_http_headers({"Authorization": f"Bearer {TOKEN}"})
    run = server.client.submit(LONG)
    page.goto(f"/runs/{run.id}?tab=training")
    page.wait_for_function(f"({pages.SHOWN_STEP})() > 100")
    page.get_by_role("button", name="Cancel").click()
    resume = page.get_by_role("button", name=re.compile("Resume from step [1-9]"))
    step = int(re.sub(r"\D", "", resume.inner_text()))
    assert step >= server.client.snapshots(run.id).items[-1].step > 100
    expect(page.get_by_role("button", name="Play", exact=True)).to_be_visible()

    resume.dblclick()
    expect(page.get_by_text(f"Resumed from step {step:,}.").first).to_be_visible()
    page.wait_for_function(f"({pages.SHOWN_STEP})() === {LONG['training']['steps']}")
    assert assert_ends_unbroken(server.client, run.id).resumed_from_step == step
    expect(page.get_by_role("alert")).to_have_count(0)


def test_every_live_page_rides_out_a_dropped_connection_a_500_and_a_restart(visit, server, finished):
    sweep = server.client.sweep({"spec": ENDLESS | {"name": "watched", "device": "cuda"}})  # so it stays queued
    (run,) = sweep.runs
    addresses = (f"/runs/{run.id}", "/", f"/compare?sweep={sweep.id}", f"/runs/{finished.id}?section=try")
    tabs = own, listed, compared, explored = [visit(address) for address in addresses]
    listed.get_by_label("Search by name").fill("watched")
    expect(listed.locator(".run")).to_have_count(1)
    live = [(own, "#run-state"), (listed, ".run"), (compared, "#compare-body"), (explored, ".variables")]

    def expect_status(status):
        for page in (own, listed):
            expect(page.locator(".mantine-Badge-root")).to_have_text(status)
        expect(compared.get_by_text("1 still to finish" if status == "queued" else "is left out")).to_be_visible()

    expect_status("queued")
    weights = pages.preference(explored)
    for outage, key, act, status in (
        (offline(own.context), "Home", "cancel", "cancelled"),
        (answered_with_500(tabs), "End", "resume", "queued"),
        (stopped(server), "Home", "cancel", "cancelled"),
    ):
        with outage:
            slide(explored, key)
            for page, figures in live:
                expect(page.get_by_text("Reconnecting")).to_be_visible()
                expect(pages.stale(page, figures)).to_have_count(1)
        getattr(server.client, act)(run.id)
        expect_status(status)
        weights = pages.preference(explored, after=weights)
        pages.expect_figures(explored, server.client, finished.id, weights)
        for page, figures in live:
            expect(page.get_by_text("Reconnecting")).to_be_hidden()
            expect(pages.stale(page, figures)).to_have_count(0)


def test_a_connection_that_goes_silent_is_noticed(visit, server, finished):
    page, swallowed = visit("/"), []
    page.get_by_label("Search by name").fill("finished")
    expect(page.locator(".run")).to_have_count(1)
    page.route(CALLBACKS, lambda route: swallowed.append(route), times=1)
    expect(pages.stale(page, ".run")).to_have_count(1)
    later = server.client.submit(QUICK | {"name": "finished later"})
    expect(page.locator(".run")).to_have_count(2)
    server.client.delete(later.id)


def test_a_failing_store_is_named_and_not_taken_for_a_missing_run(visit, server):
    run = server.client.submit(QUICK).wait(120)
    folder = server.home / "files" / "runs" / run.id
    away = folder.rename(server.home / "away")
    page = visit(f"/runs/{run.id}")
    expect(page.get_by_text("Reconnecting")).to_contain_text("The file store is not available")
    away.rename(folder)
    pages.expect_figures(page, server.client, run.id, pages.preference(page))
    expect(page.get_by_text("Suggested: the most balanced")).to_be_visible()


def test_a_press_whose_answer_is_lost_acts_once_and_one_that_never_arrives_says_so(visit, server):
    page, before = visit("/new?kind=dtlz2"), server.client.runs().total
    page.get_by_text("Method and numbers").click()
    page.get_by_role("textbox", name="Steps").fill("40")
    with offline(page.context):
        page.get_by_role("button", name="Train", exact=True).click()
        expect(page.get_by_role("alert")).to_contain_text("try again")
    assert server.client.runs().total == before

    def lose_the_answer(route):
        if "new-submit.n_clicks" in route.request.post_data and not lost:
            lost.append(route.fetch())
            return route.abort()
        return route.fallback()

    lost = []
    page.route(CALLBACKS, lose_the_answer)
    run = server.client.run(pages.train(page))
    assert (len(lost), server.client.runs().total, run.spec.training.steps) == (1, before + 1, 40)
    expect(page.get_by_role("alert")).to_have_count(0)


def test_a_refusal_greys_the_figures_and_its_notice_stays_on_its_page(visit, server):
    run = server.client.submit(QUICK | {"problem": {"kind": "dtlz2", "objectives": 4}}).wait(120)
    page = visit(f"/runs/{run.id}")
    pages.preference(page)
    until(lambda: pages.trace(page, "explore-front", "choice")["opacity"] == 1)
    server.client.delete(run.id)
    page.get_by_role("slider", name="Weight on f1").fill("0.57")
    until(lambda: pages.trace(page, "explore-front", "choice")["opacity"] < 0.5)
    expect(page.get_by_role("alert")).to_contain_text(re.compile("there is no run", re.IGNORECASE))
    expect(pages.stale(page, ".tiles")).to_have_count(1)
    page.get_by_role("link", name="Datasets").click()
    expect(page.get_by_role("heading", name="Datasets")).to_be_visible()
    expect(page.get_by_role("alert")).to_have_count(0)


def test_an_ended_sign_in_leads_to_the_sign_in_page_and_back_to_what_was_there(visit, server, finished):
    page = visit(f"/runs/{finished.id}?section=try")
    knee = pages.preference(page)
    page.context.clear_cookies()
    slide(page, "End")
    pages.sign_in(page, TOKEN)
    weights = pages.preference(page, after=knee)
    pages.expect_figures(page, server.client, finished.id, weights)

    page.get_by_role("link", name="New run").click()
    pages.choose_example(page, "DTLZ2")
    page.get_by_role("textbox", name="Name").fill("typed & kept / 100%")
    pages.unfold(page, "Method and numbers")
    with offline(page.context):
        page.context.clear_cookies()
        page.get_by_role("textbox", name="Solutions").fill("7")
        page.wait_for_url(re.compile("solutions"))
    pages.sign_in(page, TOKEN)
    expect(page.get_by_role("textbox", name="Name")).to_have_value("typed & kept / 100%")
    expect(page.get_by_role("textbox", name="Solutions")).to_have_value("7")


def test_the_pages_behind_a_tls_proxy(new_page, server, tmp_path):
    manual = (Path(__file__).parents[2] / "docs/how-to/deployment.md").read_text()
    location = re.search(r"```nginx\n(.*?)```", manual, re.DOTALL)[1].replace("http://127.0.0.1:8050", server.address)
    run = server.client.submit(QUICK | {"name": "Über TLS", "device": "cuda"})  # so it stays queued
    with TlsProxy(tmp_path, location) as proxy:
        address = f"https://gmooar.localhost:{proxy.port}"  # a browser takes *.localhost for loopback
        page = new_page(rough=True, base_url=address, ignore_https_errors=True)
        page.goto(f"/runs/{run.id}?tab=details")
        pages.sign_in(page, TOKEN)
        expect(page.get_by_text("queued", exact=True)).to_be_visible()
        assert [(c["secure"], c["httpOnly"]) for c in page.context.cookies()] == [(True, True)]
        expect(page.locator("pre", has_text="curl")).to_contain_text(f"curl {address}/api/v1/runs")

        with stopped(server):  # so the proxy answers 502
            expect(page.get_by_text("Reconnecting")).to_be_visible()
        server.client.cancel(run.id)
        expect(page.get_by_text("cancelled", exact=True)).to_be_visible()
        name, content = pages.named_download(page, page.get_by_role("link", name="Snapshots").click)
        assert (name, content.decode()) == (
            "über-tls-snapshots.json",
            server.client.snapshots(run.id).model_dump_json(),
        )

        page.get_by_role("link", name="Datasets").click()
        file = {"name": "big.csv", "mimeType": "text/csv", "buffer": tables.csv(tables.loans(20_000))}
        page.locator(".drop input").set_input_files(file)
        expect(page.get_by_text("20,000 rows, 11 columns")).to_be_visible()

        page.set_viewport_size({"width": 390, "height": 800})
        assert page.evaluate("document.querySelector('header').scrollWidth") <= 390
        page.get_by_role("button", name="Sign out").click()
        expect(page.get_by_role("button", name="Sign in")).to_be_visible()
        assert page.context.cookies() == []


def test_a_server_with_a_model_imports_torch_before_it_is_asked(server, finished):
    server.interrupt()
    server.start()
    until(server.has_torch)

"""What a browser still shows, and still stores, after Sign out."""

import contextlib

import pytest
from playwright.sync_api import Error, expect

from tests.support import pages, tables
from tests.support.planted import locate_planted
from tests.support.programs import chromium_profile
from tests.support.server import Server, until

TOKEN, CELL = "a-token-for-the-tests", "quokka-holder-7731"
SHOWN_TEXT = "document.body.checkVisibility() ? document.body.innerText : ''"
NOTE_RESTORES = "addEventListener('pageshow', (event) => event.persisted && (sessionStorage.restored = 'yes'))"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Server(tmp_path_factory.mktemp("home"), "--workers", "0", token=TOKEN) as server:
        yield server


@pytest.fixture(scope="module")
def dataset(server, loans):
    return server.client.upload("loans.csv", tables.csv(loans.head(50).assign(holder=CELL)))


def show_rows(page, server):
    page.goto(f"{server.address}/datasets")
    if not page.context.cookies():
        pages.sign_in(page, TOKEN)
    page.get_by_role("button", name="loans.csv", exact=True).click()
    expect(page.get_by_text(CELL).first).to_be_visible()


def sign_out_and_go_back(page):
    page.get_by_role("button", name="Sign out").click()
    expect(page.get_by_role("button", name="Sign in")).to_be_visible()
    page.evaluate("setTimeout(() => history.back())")  # after the call has answered, or leaving would break it off


def expect_signed_out(page):
    """By polling the document itself, since Playwright's locators do not follow a page out of that cache."""
    seen = []

    def shows_sign_in():
        with contextlib.suppress(Error):  # between two documents
            seen.append(page.evaluate(f"[location.pathname, {SHOWN_TEXT}]"))
        return seen and seen[-1][0] == "/datasets" and ("Sign in to gmooar" in seen[-1][1] or CELL in seen[-1][1])

    until(shows_sign_in)
    assert not any(CELL in text for _, text in seen)


def test_back_and_the_disk_cache_hold_no_row_after_sign_out(server, dataset, tmp_path):
    with chromium_profile(tmp_path) as profile:
        page = profile.new_page()
        show_rows(page, server)
        fetched = page.evaluate("(path) => fetch(path).then((answer) => answer.text())", "/api/v1/datasets")
        assert CELL in fetched
        sign_out_and_go_back(page)
        expect_signed_out(page)
    assert locate_planted(tmp_path, [CELL]) == {}


@pytest.mark.long
def test_nor_does_a_page_that_the_browser_kept_all_the_same(server, dataset, tmp_path):
    def ignoring_no_store(route):
        answer = route.fetch()
        route.fulfill(response=answer, headers=answer.headers | {"cache-control": "no-cache"})

    with chromium_profile(tmp_path) as profile:
        page = profile.new_page()
        page.add_init_script(NOTE_RESTORES)
        show_rows(page, server)  # to sign in first, as no route sees the page that a redirect leads to
        page.route(f"{server.address}/datasets", ignoring_no_store)
        show_rows(page, server)
        page.unroute_all()
        sign_out_and_go_back(page)
        expect_signed_out(page)
        assert page.evaluate("sessionStorage.restored") == "yes"


@pytest.mark.long
def test_nor_does_another_tab(server, dataset, tmp_path):
    with chromium_profile(tmp_path) as profile:
        page, other = profile.new_page(), profile.new_page()
        show_rows(page, server)
        show_rows(other, server)
        page.get_by_role("button", name="Sign out").click()
        expect(other.get_by_role("button", name="Sign in")).to_be_visible()

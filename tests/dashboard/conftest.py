import contextlib

import pytest
from playwright.sync_api import expect

from tests.support.programs import chromium

PATIENCE = 60_000
VIEWPORT = {"width": 1440, "height": 1000}
expect.set_options(timeout=PATIENCE)


@pytest.fixture(scope="module")
def browser():
    """It ends with its module, since a process can run only one Playwright at a time."""
    with chromium() as browser:
        yield browser


@pytest.fixture(scope="module")
def context(browser, server):
    """A module's tests share it, since loading the scripts with an empty cache takes seconds.

    Animating in software would take the core that trains, so a test that needs motion asks for it.
    """
    with browser.new_context(base_url=server.address, viewport=VIEWPORT, reduced_motion="reduce") as context:
        yield context


@pytest.fixture
def new_page(browser, context, server):
    """Makes pages that fail their test on a console error, a dialog from injected script, or a request to elsewhere.

    A `rough` one is meant to meet failed requests. With `options`, it is in a browser profile of its own.
    """
    faults = []

    def watched(rough=False, **options):
        address = options.get("base_url", server.address)
        own = options and opened.enter_context(
            browser.new_context(**options | {"base_url": address}, viewport=VIEWPORT)
        )
        page, tolerated = opened.enter_context((own or context).new_page()), ("Failed to load resource",) * rough
        page.set_default_timeout(PATIENCE)
        page.on("console", lambda m: m.type == "error" and not m.text.startswith(tolerated) and faults.append(m.text))
        page.on("pageerror", lambda error: faults.append(str(error)))
        page.on(
            "dialog",
            lambda dialog: dialog.accept() if dialog.type == "confirm" else (faults.append("alert"), dialog.dismiss()),
        )
        page.on("request", lambda r: r.url.startswith((address, "data:", "blob:")) or faults.append(r.url))
        return page

    with contextlib.ExitStack() as opened:
        yield watched
    context.clear_cookies()
    assert faults == []


@pytest.fixture
def page(new_page):
    return new_page()


@pytest.fixture
def animated(page):
    page.emulate_media(reduced_motion="no-preference")

import pytest
from playwright.sync_api import expect

from tests.support.programs import chromium

expect.set_options(timeout=60_000)


@pytest.fixture(scope="package")
def browser():
    with chromium() as browser:
        yield browser


@pytest.fixture
def page(browser, server):
    """A page that fails its test on a console error, a dialog from injected script, or a request to elsewhere."""
    context = browser.new_context(base_url=server.address, viewport={"width": 1440, "height": 1000})
    page, faults = context.new_page(), []
    page.set_default_timeout(60_000)
    page.on("console", lambda message: message.type == "error" and faults.append(message.text))
    page.on("pageerror", lambda error: faults.append(str(error)))
    page.on(
        "dialog",
        lambda dialog: dialog.accept() if dialog.type == "confirm" else (faults.append("alert"), dialog.dismiss()),
    )
    page.on("request", lambda r: r.url.startswith((server.address, "data:", "blob:")) or faults.append(r.url))
    yield page
    context.close()
    assert faults == []

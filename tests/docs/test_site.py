"""The site that `make docs` builds."""

import contextlib
import functools
import re
import threading
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer

import pytest

from docs.build_site import build, read_navigation
from tests.support.docs import PAGES, ROOT
from tests.support.programs import chromium


def list_pages(navigation):
    for entry in navigation:
        (target,) = entry.values()
        yield from [target] if isinstance(target, str) else list_pages(target)


@contextlib.contextmanager
def serving(folder):
    with ThreadingHTTPServer(("127.0.0.1", 0), functools.partial(SimpleHTTPRequestHandler, directory=folder)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}"
        finally:
            server.shutdown()


def test_the_index_lists_each_page_once():
    listed = list_pages(read_navigation(ROOT / "docs/index.md", ROOT))
    assert sorted([*listed, "README.md", "docs/index.md"]) == sorted([*PAGES, "CHANGELOG.md"])


@pytest.mark.long
@pytest.mark.parametrize("target", ["lost.md", "../lost.py", "../README.md#lost"])
def test_a_broken_link_stops_the_build(tmp_path, target):
    (tmp_path / "docs").mkdir()
    (tmp_path / "README.md").write_text("# Home\n")
    (tmp_path / "found.py").write_text("print(1)\n")
    index = "# Contents\n\nSee [this](../README.md#home) and [that]({}).\n"
    (tmp_path / "docs/index.md").write_text(index.format("../found.py"))
    build(tmp_path / "site", tmp_path)
    assert 'href="../found.py.html"' in (tmp_path / "site/docs/index.html").read_text()

    (tmp_path / "docs/index.md").write_text(index.format(target))
    with pytest.raises(SystemExit):
        build(tmp_path / "site", tmp_path)


@pytest.mark.long
def test_a_search_finds_a_page_and_nothing_comes_from_other_hosts(tmp_path):
    from playwright.sync_api import expect

    build(tmp_path)
    with serving(tmp_path) as address, chromium() as browser:
        page, foreign = browser.new_page(), []
        page.route(
            lambda url: not url.startswith(address), lambda route: (foreign.append(route.request.url), route.abort())
        )
        page.goto(address)
        assert page.locator("article img").evaluate("image => image.naturalWidth") > 0

        page.get_by_role("button", name="Search").first.click()
        page.get_by_role("combobox").fill("sample_preference")
        page.get_by_role("option", name="ConditionedModule.sample_preference").click()
        expect(page).to_have_url(re.compile("#conditionedmodulesample_preference"))
        expect(page.get_by_role("heading", name="ConditionedModule.sample_preference")).to_be_in_viewport()
    assert foreign == []

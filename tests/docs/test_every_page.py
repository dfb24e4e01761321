"""What holds for every page of the manual."""

import re
from pathlib import Path

from tests.support.docs import PAGES, ROOT, list_blocks


def test_every_block_is_run_or_says_what_it_needs():
    tests = "".join(path.read_text() for path in Path(__file__).parent.glob("test_*.py"))
    tested = set(re.findall(r'block\(\s*"([^"]+)",\s*"(\w+)"', tests))
    # These are run by test_connection and by the test of the trainers' five lines.
    tested |= {("docs/how-to/deployment.md", "nginx"), ("docs/how-to/trainers.md", "diff")}
    elsewhere = ("make run", "gmooar backup", "pip install")  # test_serve, test_backup and the tests of packaging
    to_run = {
        (page, syntax)
        for page in PAGES
        if not page.startswith("docs/reference/python/")  # its blocks are signatures
        for syntax, code in list_blocks(page)
        if syntax != "text" and not code.startswith((*elsewhere, "# Needs Docker", "# Needs a GPU"))
    }
    assert to_run == tested


def test_links_lead_somewhere():
    links = [
        (page, target, anchor)
        for page in PAGES
        for target, anchor in re.findall(r"\]\(([^)#:]*)#?([^):]*)\)", (ROOT / page).read_text())
    ]
    assert links
    for page, target, anchor in links:
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), (page, target)
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            anchors = [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
            assert anchor in anchors, (page, target)

"""The page in hand under axe-core, in both themes."""

import sys
from pathlib import Path

from playwright.sync_api import expect

from tests.support.programs import missing

AXE = Path(sys.prefix) / "axe/node_modules/axe-core/axe.min.js"
SERIOUS = """async () => (await axe.run({ resultTypes: ['violations'] })).violations
    .filter(found => ['serious', 'critical'].includes(found.impact))
    .flatMap(found => found.nodes.map(node => `${found.id}: ${node.html.slice(0, 200)} ${node.any[0]?.message}`))"""


def serious_violations(page):
    if not AXE.exists():
        missing("axe-core", "it from npm")
    expect(page.locator("[aria-busy=true]")).to_have_count(0)
    page.evaluate(AXE.read_text("utf-8"))
    page.evaluate("document.querySelectorAll('details').forEach(folded => folded.open = true)")
    page.add_style_tag(content="* { transition: none !important }")  # or a colour is read halfway
    found = []
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        page.wait_for_function("t => (document.documentElement.dataset.mantineColorScheme ?? t) === t", arg=theme)
        found += [f"{theme}: {line}" for line in page.evaluate(SERIOUS)]
    return found

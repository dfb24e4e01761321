"""Chromium's frame rate while the dashboard moves, beside an idle page's. It draws in software, with no GPU."""

import statistics
import tempfile
from collections.abc import Iterator

from playwright.sync_api import Page

from benchmarks.speed.ratios import Ratio
from tests.support import pages
from tests.support.programs import chromium
from tests.support.server import Server

SPEC = {"problem": {"kind": "adult"}, "solutions": 36}
FRAMES_A_SECOND = """dragging => new Promise(done => {
    const slider = document.querySelector('#explore-control input');
    let frames = 0, start;
    const tick = now => {
        start ??= now;
        if (dragging) {
            slider.value = Math.abs(frames % (2 * slider.max) - slider.max);
            slider.dispatchEvent(new Event('input'));
        }
        now - start < 3000 ? (frames++, requestAnimationFrame(tick)) : done(1000 * frames / (now - start));
    };
    requestAnimationFrame(tick);
})"""
# A run stores up to 81 snapshots, so its own are drawn out to the most that the API may ever send.
STRETCH = """() => {
    const { player } = document.getElementById('training-player'), stored = player.snapshots;
    const many = Array.from({ length: 500 }, (_, i) => stored[Math.floor(i * stored.length / 500)]);
    player.update(structuredClone(many), 'succeeded', 'plotted');
    Object.assign(player.clock, { position: 0, playing: true });
}"""


def _rate(page: Page, tries: int, dragging: bool = False) -> float:
    return statistics.median(page.evaluate(FRAMES_A_SECOND, dragging) for _ in range(min(tries, 3)))


def measure(tries: int) -> Iterator[Ratio]:
    with tempfile.TemporaryDirectory() as home, Server(home) as server, chromium() as browser:
        run = server.client.submit(SPEC).wait()
        page = browser.new_page(viewport={"width": 1440, "height": 1000})
        idle = _rate(page, 1)
        page.goto(f"{server.address}/runs/{run.id}?tab=explore")
        pages.preference(page)
        page.wait_for_load_state("networkidle")
        rates = {"Dragging the slider, a step each frame": _rate(page, tries, dragging=True)}
        page.get_by_role("tab", name="Training").click()
        page.wait_for_load_state("networkidle")
        page.evaluate(STRETCH)
        rates["Playing 500 snapshots of 36 solutions"] = _rate(page, tries)
    for work, rate in rates.items():
        measured = f"{rate / idle:.2f} times ({rate:.0f} and {idle:.0f} a second)"
        yield Ratio(work, "an idle page's frame rate", measured, "at least 0.5", rate >= idle / 2)

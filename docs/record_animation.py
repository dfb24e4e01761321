"""Records docs/dashboard.gif from the real dashboard. Its argument is what examples/plain_language.py saved."""

import io
import sys
import tempfile
from pathlib import Path

from PIL import Image
from playwright.sync_api import Page, expect

from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.paper.datasets.tables import load_built_in_design
from tests.support import pages
from tests.support.programs import chromium
from tests.support.server import Server

SIZE = {"width": 1280, "height": 820}
OUT = Path(__file__).with_name("dashboard.gif")
PROMPT = "We identified five RCTs (1330 participants) that met the inclusion criteria."
_EXPLORER = ".explore"
_CAPTION = """text => {
    const bar = document.getElementById('caption') ?? document.body.appendChild(document.createElement('div'));
    Object.assign(bar, {id: 'caption', textContent: text}).style.cssText = `position: fixed; inset: auto 0 0;
        z-index: 999; padding: 14px; background: #1b1f27; color: white; font: 600 22px sans-serif; text-align: center`;
}"""


class Film:
    def __init__(self, page: Page) -> None:
        self.page, self.caption, self._frames = page, "", []

    def keep(self, milliseconds: int, top: str | None = None) -> None:
        if top:
            self.page.locator(top).first.evaluate("node => scrollBy(0, node.getBoundingClientRect().top - 12)")
        self.page.evaluate(_CAPTION, self.caption)
        self._frames.append((Image.open(io.BytesIO(self.page.screenshot())).convert("RGB"), milliseconds))

    def save(self) -> None:
        pictures, durations = zip(*self._frames, strict=True)
        palette = pictures[len(pictures) // 2].quantize(128)
        first, *others = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
        first.save(OUT, save_all=True, append_images=others, duration=durations, loop=0)


def a_table(film: Film, server: Server) -> None:
    page, film.caption = film.page, "Drop a table, images or texts, and say what matters"
    people = load_built_in_design(AdultSpec()).table.frame.to_csv(index=False).encode()
    page.goto(f"{server.address}/new?dataset={server.client.upload('adult.csv', people).id}")
    pages.choose(page, "What should the model predict?", "income")
    pages.choose(page, "Which outcome is the good one?", ">50K")
    pages.choose(page, "Fair to whom?", "sex")
    page.locator(".groups li").first.wait_for()
    film.keep(2500)
    run = server.client.run(pages.train(page)).wait()

    film.caption = "One run learns every trade-off"
    page.goto(f"{server.address}/runs/{run.id}?tab=training")
    weights = pages.preference(page)
    for seq in range(8, 81, 4):
        page.get_by_role("slider", name="Snapshot").fill(str(seq))
        film.keep(900 if seq == 80 else 130)

    film.caption = "Slide from the most accurate to the fairest"
    page.get_by_role("tab", name="Explore").click()
    pages.open_section(page, "Check")
    slider = page.get_by_role("slider", name="Most accurate to Fairest")
    for step in range(7):
        slider.fill(str(round(step / 6 * int(slider.get_attribute("max") or 0))))
        weights = pages.preference(page, after=weights)
        page.wait_for_timeout(400)
        film.keep(900 if step in (0, 6) else 400, _EXPLORER)

    film.caption = "Set a limit that holds on new people, and ship the model"
    pages.open_section(page, "Choose")
    page.get_by_label("Limit on Parity gap").fill("5")
    page.get_by_role("button", name="Find it").click()
    pages.preference(page, after=weights)
    page.wait_for_timeout(1000)
    film.keep(3000, "#explore-front")


def a_language_model(film: Film, server: Server, folder: Path) -> None:
    page, film.caption = film.page, "Or slide between what a language model writes"
    page.goto(f"{server.address}/runs/{server.client.publish(folder).id}?tab=explore")
    weights = pages.preference(page)
    page.get_by_label("Prompt", exact=True).fill(PROMPT)
    for key, pane in (("Home", "Held"), ("End", "At the slider")):
        page.get_by_role("slider").press(key)
        weights = pages.preference(page, after=weights)
        if pane == "Held":
            page.get_by_role("button", name="Hold this preference").click()
        for shown in (pane, "At the slider"):
            status = page.get_by_role("region", name=shown).get_by_role("status")
            expect(status).not_to_contain_text("Writing", timeout=120_000)
        film.keep(2000 if pane == "Held" else 4000, _EXPLORER)


def main(language_model: Path | None = None) -> None:
    with tempfile.TemporaryDirectory() as home, Server(home) as server, chromium() as browser:
        film = Film(browser.new_page(viewport=SIZE))
        a_table(film, server)
        if language_model:
            a_language_model(film, server, language_model)
    film.save()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

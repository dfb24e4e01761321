"""Records docs/dashboard.gif from the example runs of a server, which `make run` starts.

python -m docs.record_animation [ADDRESS]
"""

import io
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import Locator, Page, expect

import gmooar
from tests.support import pages
from tests.support.programs import chromium

SIZE = {"width": 1180, "height": 720}
GIF = Path(__file__).with_name("dashboard.gif")
_SHOW_CAPTION = """text => {
    const bar = document.getElementById('caption') ?? document.body.appendChild(document.createElement('div'));
    Object.assign(bar, {id: 'caption', textContent: text}).style.cssText = `position: fixed; inset: auto 0 0;
        z-index: 999; padding: 14px; background: #1b1f27; color: white; font: 600 22px sans-serif; text-align: center`;
}"""


class Film:
    def __init__(self, page: Page) -> None:
        self.page, self.caption = page, ""
        self._frames: list[Image.Image] = []
        self._durations: list[int] = []

    def end_scene(self) -> None:
        """Give the scene's frames one palette, so that the file stores only what changes between them."""
        palette = self._frames[-1].quantize(255)  # the 256th colour marks what is unchanged
        self._frames = [
            frame.quantize(palette=palette, dither=Image.Dither.NONE) if frame.mode == "RGB" else frame
            for frame in self._frames
        ]

    def take_frame(self, milliseconds: int) -> None:
        expect(self.page.locator("[aria-busy=true]:visible")).to_have_count(0, timeout=60_000)
        self.page.evaluate(_SHOW_CAPTION, self.caption)
        self._frames.append(Image.open(io.BytesIO(self.page.screenshot())).convert("RGB"))
        self._durations.append(milliseconds)

    def save(self, path: Path) -> None:
        first, *others = self._frames
        first.save(path, save_all=True, append_images=others, duration=self._durations, loop=0)


def list_positions(slider: Locator, count: int, power: float = 1) -> list[str]:
    """List positions from one end of a slider to the other. A power above 1 crowds them at the start."""
    end = int(slider.get_attribute("max"))
    return list(dict.fromkeys(str(round(end * (step / (count - 1)) ** power)) for step in range(count)))


def film_training(film: Film, address: str) -> None:
    film.caption = "One run covers a whole range of loss weights"
    film.page.goto(f"{address}?tab=training")
    pages.preference(film.page)
    slider = film.page.get_by_role("slider", name="Snapshot")
    *positions, last = list_positions(slider, 19, power=2)
    for position in positions:
        slider.fill(position)
        film.take_frame(220)
    slider.fill(last)
    film.take_frame(1500)


def film_sliding(film: Film, address: str) -> None:
    film.caption = "Choose the weight afterwards: a smaller file, or a sharper picture"
    film.page.goto(f"{address}?tab=explore")
    preference = pages.preference(film.page)
    slider = film.page.get_by_role("slider", name="Smallest file to Sharpest picture")
    film.page.locator("[data-column='at the slider'] img").first.wait_for(timeout=120_000)
    positions = list_positions(slider, 6)
    for position in positions:
        if slider.input_value() != position:
            slider.fill(position)
            preference = pages.preference(film.page, after=preference)
        film.take_frame(1500 if position in (positions[0], positions[-1]) else 700)


def film_limit(film: Film, address: str) -> None:
    film.caption = "Or set a limit: the most accurate model with a gap of at most 5 points"
    film.page.goto(f"{address}?tab=explore")
    preference = pages.preference(film.page)
    pages.open_section(film.page, "Choose")
    film.page.get_by_label("Limit on Parity gap").fill("5")
    button = film.page.get_by_role("button", name="Find it")
    button.evaluate("node => node.scrollIntoView({block: 'center'})")
    film.take_frame(1500)
    button.click()
    pages.preference(film.page, after=preference)
    film.take_frame(3500)


def record(address: str = "http://127.0.0.1:8050", path: Path = GIF) -> None:
    client = gmooar.Client(address)
    oldest = {run.spec.problem.kind: run.id for run in reversed(client.runs(order="oldest").items)}
    codec, adult = (f"{address}/runs/{client.run(oldest[kind]).wait().id}" for kind in ("image-codec", "adult"))
    with chromium() as browser:
        film = Film(browser.new_page(viewport=SIZE, reduced_motion="reduce"))
        for film_scene, run in ((film_training, codec), (film_sliding, codec), (film_limit, adult)):
            film_scene(film, run)
            film.end_scene()
    film.save(path)


if __name__ == "__main__":
    record(*sys.argv[1:])

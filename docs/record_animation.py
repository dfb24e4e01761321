"""Records docs/dashboard.gif from the real dashboard: python -m docs.record_animation"""

import io
import tempfile
from pathlib import Path

from PIL import Image

from tests.support import pages
from tests.support.programs import chromium
from tests.support.server import Server

SIZE = {"width": 1180, "height": 860}
OUT = Path(__file__).with_name("dashboard.gif")


def main() -> None:
    frames: list[tuple[Image.Image, int]] = []
    with tempfile.TemporaryDirectory() as home, Server(home) as server, chromium() as browser:
        run = server.client.submit({"problem": {"kind": "adult"}}).wait()
        page = browser.new_page(viewport=SIZE)

        def keep(milliseconds: int) -> None:
            frames.append((Image.open(io.BytesIO(page.screenshot())).convert("RGB"), milliseconds))

        page.goto(f"{server.address}/runs/{run.id}?tab=training")
        weights = pages.preference(page)
        for seq in range(8, 81, 3):
            page.get_by_role("slider", name="Snapshot").fill(str(seq))
            keep(900 if seq == 80 else 130)
        page.get_by_role("tab", name="Explore").click()
        slider = page.get_by_role("slider", name="Most accurate to Fairest")
        for step in range(13):
            slider.fill(str(round(step / 12 * int(slider.get_attribute("max") or 0))))
            weights = pages.preference(page, after=weights)
            page.wait_for_timeout(400)
            keep(1200 if step in (0, 12) else 300)
    pictures, durations = zip(*frames, strict=True)
    palette = pictures[-1].quantize(128)
    first, *others = (picture.quantize(palette=palette, dither=Image.Dither.NONE) for picture in pictures)
    first.save(OUT, save_all=True, append_images=others, duration=durations, loop=0)


if __name__ == "__main__":
    main()

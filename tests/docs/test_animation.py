"""The script that records the README's animation."""

import pytest
from PIL import Image

from docs.record_animation import GIF, record


@pytest.mark.long
def test_the_animation_is_recorded_from_short_runs(server, tmp_path):
    server.client.submit({"problem": {"kind": "image-codec"}, "solutions": 4, "training": {"steps": 20}})
    server.client.submit({"problem": {"kind": "adult"}})
    record(server.address, tmp_path / "dashboard.gif")
    with Image.open(tmp_path / "dashboard.gif") as animation:
        assert animation.n_frames > 15  # Pillow merges frames that are equal


def test_the_stored_animation_is_small():
    assert GIF.stat().st_size < 1_000_000

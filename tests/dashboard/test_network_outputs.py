"""A network that another process trained in a plain loop and published, on a server that has none of its code."""

import base64
import io
import subprocess
import sys
import warnings
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from PIL import Image
from playwright.sync_api import expect
from scipy.special import softmax

from tests.support import networks, pages

SAMPLES = networks.make_images(8, seed=2).numpy()
SCRIPT = """
import sys
import gmooar
from tests.support import networks

model = networks.train_blurring(networks.make_net())
samples = networks.make_images(8, seed=2)
print(gmooar.Client(sys.argv[1]).publish(model, samples=samples, classes=["<b>red</b>", "green", "blue"]).id)
model.save(sys.argv[2])
"""
# What the browser has decoded, and not what it was sent.
READ_PIXELS = """images => images.map(image => {
    const canvas = Object.assign(document.createElement('canvas'), { width: image.naturalWidth, height: image.naturalHeight });
    canvas.getContext('2d').drawImage(image, 0, 0);
    return canvas.toDataURL();
})"""  # noqa: E501


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    return tmp_path_factory.mktemp("model")


@pytest.fixture(scope="module")
def run_id(server, folder):
    command = [sys.executable, "-c", SCRIPT, server.address, folder]
    return subprocess.check_output(command, cwd=Path(__file__).parents[2], text=True, timeout=300).strip()


def read_images(page, column):
    urls = page.locator(f"[data-column='{column}'] img").evaluate_all(READ_PIXELS)
    assert urls, page.locator("#outputs").inner_text()
    images = [Image.open(io.BytesIO(base64.b64decode(url.partition(",")[2]))).convert("RGB") for url in urls]
    return np.stack(images).transpose(0, 3, 1, 2)


def to_pixels(values):
    return (255 * np.clip(values, 0, 1, dtype=np.float32)).round()


def wait_for_outputs(page, column, preference):
    page.wait_for_function(
        "([column, wanted]) => document.querySelector(`[data-column='${column}']`)?.dataset.preference"
        "?.split(',').every((share, k) => Math.abs(share - wanted[k]) < 1e-4)",
        arg=[column, preference],
    )
    expect(page.locator("#outputs [aria-busy=true]")).to_have_count(0)


def test_the_images_on_the_page_equal_predicts(page, server, run_id):
    def predict(preference, name, rows=slice(6)):
        answer = server.client.predict(run_id, SAMPLES[rows], preference=preference)
        return np.array([row[name]["value"] for row in answer.predictions])

    page.goto(f"/runs/{run_id}")
    slider = page.get_by_role("slider", name="Lowest error to Lowest contrast")
    first = pages.preference(page)
    wait_for_outputs(page, "at the slider", first)
    np.testing.assert_array_equal(read_images(page, "input"), to_pixels(SAMPLES[:6]))
    np.testing.assert_array_equal(read_images(page, "at the slider"), to_pixels(predict(first, "restored")))

    page.get_by_role("button", name="Hold").click()
    wait_for_outputs(page, "compared", first)
    requests = []
    page.on("request", lambda request: request.url.startswith("http") and requests.append(request.url))
    slider.press("End")
    last = pages.preference(page, after=first)
    wait_for_outputs(page, "at the slider", last)
    assert requests == [f"{server.address}/api/v1/runs/{run_id}/preview"]
    grey, held = (read_images(page, column) for column in ("at the slider", "compared"))
    np.testing.assert_array_equal(grey, to_pixels(predict(last, "restored")))
    np.testing.assert_array_equal(held, to_pixels(predict(first, "restored")))
    assert grey.std() < 0.7 * held.std()

    shares = softmax(predict(last, "logits")[0])
    wanted = [f"{name}{share:.1%}" for name, share in zip(["<b>red</b>", "green", "blue"], shares, strict=True)]
    cell = page.locator("[data-column='at the slider']").first
    expect(cell.get_by_role("listitem")).to_have_text(wanted)
    page.get_by_label("Show “logits” as").select_option("numbers")
    expect(cell.locator("[data-tensor=logits] .numbers")).to_be_visible()

    page.get_by_role("button", name="Other samples").click()
    expect(page.locator("#outputs img")).to_have_count(6)
    page.reload()
    wait_for_outputs(page, "compared", first)
    expect(page.locator("#outputs img")).to_have_count(6)
    np.testing.assert_array_equal(read_images(page, "input"), to_pixels(SAMPLES[6:]))
    np.testing.assert_array_equal(read_images(page, "compared"), to_pixels(predict(first, "restored", slice(6, 8))))
    pages.expect_slider_beside(page, cell.locator("img"))

    pages.open_section(page, "Ship")
    expect(page.locator("#section-ship pre").first).to_contain_text(
        '"images": ...,  # a NumPy array of shape [rows, 3, 16, 16]'
    )
    export = pages.download(page, page.get_by_role("link", name="Export (ONNX)").click)
    (restored,) = onnxruntime.InferenceSession(export).run(["restored"], {"images": SAMPLES[:6]})
    np.testing.assert_allclose(restored, predict(last, "restored"), atol=1e-5)
    assert b"contrast" in pages.download(page, page.get_by_role("link", name="Report (HTML)").click)


@pytest.mark.long
def test_a_page_without_outputs_says_why(page, server, run_id, folder):
    for options, reason in (({}, "published from a folder"), ({"slider": networks.make_scaling()}, "no sample inputs")):
        with warnings.catch_warnings(action="ignore"):
            page.goto(f"/runs/{server.client.publish(folder, **options).id}")
        expect(page.locator("#outputs")).to_contain_text(reason)
        pages.preference(page)


@pytest.mark.long
def test_a_failure_at_one_preference_leaves_no_outputs_of_another(new_page, server, run_id):
    page = new_page(rough=True)
    page.goto(f"/runs/{run_id}")
    first = pages.preference(page)
    wait_for_outputs(page, "at the slider", first)
    answers = iter([{"status": 429}, {"status": 422, "json": {"detail": "it takes over 20 s"}}])
    page.route("**/preview", lambda route: route.fulfill(**next(answers)), times=2)
    slider = page.locator("#explore-control input[type=range]")
    slider.press("End")
    expect(page.locator("[data-column='at the slider']").first).to_contain_text("It takes over 20 s")
    expect(page.locator("[data-column='at the slider'] img")).to_have_count(0)
    slider.press("Home")
    expect(page.locator("[data-column='at the slider'] img")).to_have_count(6)

"""Which view a network's output gets, and that what is drawn is that output."""

import base64
import io

import numpy as np
import pytest
from PIL import Image
from scipy.special import log_softmax, softmax
from sklearn.datasets import load_digits

from gmooar.errors import InputError
from gmooar.schema.user_code import Signature
from gmooar_backend.networks.gallery import Gallery

RANDOM = np.random.default_rng(0)
PHOTOS = RANDOM.random((7, 3, 12, 20))
DIGITS = load_digits().data[:7] / 16
ROWS = RANDOM.normal(size=(7, 30))
WAVES = np.sin(np.linspace(0, 6, 64) + RANDOM.random((7, 1)))
SCORES = 3 * RANDOM.normal(size=(7, 10))


def describe(metrics=()):
    return Signature(title="net", objectives=[{"name": "a"}, {"name": "b"}], metrics=list(metrics)).describe()


def make_gallery(inputs, outputs, metrics=(), classes=()):
    """A gallery of a network that looks up its outputs by the row."""

    def run(preference, page):
        rows = [next(index for index, row in enumerate(inputs) if (row == wanted).all()) for wanted in page["x"]]
        return {name: each(preference) if callable(each) else each[rows] for name, each in outputs.items()}

    return Gallery(run, {"x": inputs}, describe(metrics), classes)


def decode(drawing):
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(drawing.image.partition(",")[2]))))


CASES = {
    "a restored photo": (PHOTOS, {"y": PHOTOS}, {}, "image", "image"),
    "channels last": (PHOTOS.transpose(0, 2, 3, 1), {"y": PHOTOS.transpose(0, 2, 3, 1)}, {}, "image", "image"),
    "a flattened photo": (PHOTOS, {"y": PHOTOS.reshape(7, -1)}, {}, "image", "image"),
    "flat digits": (DIGITS, {"y": DIGITS * 0.9}, {}, "image", "image"),
    "a mask": (PHOTOS, {"y": PHOTOS[:, :1] > 0.5}, {}, "image", "image"),
    "segmentation": (PHOTOS, {"y": RANDOM.normal(size=(7, 5, 12, 20))}, {}, "image", "segments"),
    "three named segments": (PHOTOS, {"y": 9 * PHOTOS - 4}, {"classes": "abc"}, "image", "segments"),
    "a photo beside three classes": (PHOTOS, {"y": PHOTOS}, {"classes": "abc"}, "image", "image"),
    "a latent map": (PHOTOS, {"y": RANDOM.random((7, 16, 4, 5))}, {}, "image", "numbers"),
    "a classifier's logits": (DIGITS, {"y": SCORES}, {}, "image", "classes"),
    "two logits beside an accuracy": (ROWS[:, :5], {"y": SCORES[:, :2]}, {"metrics": ["acc"]}, "numbers", "classes"),
    "two regressions": (ROWS[:, :5], {"y": SCORES[:, :2]}, {}, "numbers", "numbers"),
    "probabilities": (ROWS[:, :5], {"y": softmax(SCORES[:, :3], axis=1)}, {}, "numbers", "classes"),
    "log probabilities": (ROWS[:, :5], {"y": log_softmax(SCORES[:, :3], axis=1)}, {}, "numbers", "classes"),
    "a VAE's mean": (DIGITS, {"mu": SCORES, "y": DIGITS}, {"metrics": ["acc"]}, "image", "numbers"),
    "a forecast": (WAVES, {"y": WAVES[:, :24]}, {}, "curve", "curve"),
    "a square number of points": (WAVES, {"y": WAVES}, {}, "curve", "curve"),
    "several series": (WAVES, {"y": np.stack([WAVES, -WAVES, WAVES, WAVES], axis=2)}, {}, "curve", "curve"),
    "tokens": (RANDOM.integers(0, 999, (7, 64)), {"y": SCORES[:, 0]}, {}, "numbers", "numbers"),
    "nothing finite": (ROWS[:, :5], {"y": np.full((7, 2), np.nan)}, {}, "numbers", "numbers"),
    "nothing at all": (ROWS[:, :5], {"y": np.zeros((7, 0))}, {}, "numbers", "numbers"),
}


@pytest.mark.parametrize("case", CASES)
def test_the_first_view_is_the_fitting_one_and_every_view_can_be_drawn(case):
    inputs, outputs, clues, *wanted = CASES[case]
    gallery = make_gallery(inputs, outputs, **clues)
    layout = gallery.describe()
    assert [next(iter(tensors[0].views)) for tensors in (layout.inputs, layout.outputs)] == wanted
    for tensor in (*layout.inputs, *layout.outputs):
        for view in tensor.views:
            page = gallery.draw_page([0.5, 0.5], 6, {tensor.name: view}, with_inputs=True)
            assert [drawing.view for drawing in (page.inputs | page.outputs)[tensor.name]] == [view]
            assert "NaN" not in page.model_dump_json()


@pytest.mark.parametrize(("black", "white"), [(0, 1), (-1, 1), (0, 255)])
def test_an_image_has_its_inputs_scale_and_is_clipped_to_it(black, white):
    overshooting = 1.2 * PHOTOS - 0.1
    inputs, outputs = (black + (white - black) * each for each in (PHOTOS, overshooting))
    page = make_gallery(inputs, {"y": outputs}).draw_page([1, 0], 0, {}, with_inputs=True)
    for drawings, shares in ((page.inputs["x"], PHOTOS), (page.outputs["y"], overshooting.clip(0, 1))):
        assert np.abs(np.stack([*map(decode, drawings)]) - 255 * shares[:6].transpose(0, 2, 3, 1)).max() < 0.501


def test_classes_are_the_softmax_by_name_and_a_batchs_figure_is_drawn_once():
    outputs = {"logits": SCORES, "mean": lambda preference: np.array(preference[0])}
    gallery = make_gallery(DIGITS, outputs, classes="abcdefghij")
    page = gallery.draw_page([0.3, 0.7], 0, {}, with_inputs=False)
    for drawing, shares in zip(page.outputs["logits"], softmax(SCORES[:6], axis=1), strict=True):
        likeliest = sorted(zip("abcdefghij", shares, strict=True), key=lambda each: -each[1])[:4]
        assert drawing.classes == [(name, pytest.approx(share)) for name, share in likeliest]
    assert ([each.numbers for each in page.outputs["mean"]], page.inputs) == ([[0.3]], {})
    for first, views in ((7, {}), (0, {"logits": "image"}), (0, {"other": "numbers"})):
        with pytest.raises(InputError):
            gallery.draw_page([1, 0], first, views, with_inputs=False)


def test_samples_of_one_number_trace_the_function():
    points = RANDOM.random((40, 1))
    (curve,) = make_gallery(points, {"y": points**2}).draw_page([1, 0], 0, {}, with_inputs=True).outputs["y"]
    assert curve.x == sorted(points.ravel()) and curve.series == [pytest.approx(np.square(curve.x))]


def test_a_long_curve_keeps_its_peaks():
    sound = np.sin(np.linspace(0, 90, 16_000))[None] + np.arange(2)[:, None]
    sound[0, 7_001] = 9
    drawing = make_gallery(sound, {"y": sound}).draw_page([1, 0], 0, {}, with_inputs=False).outputs["y"][0]
    assert (len(drawing.series[0]), max(drawing.series[0])) == (512, 9)


def test_rows_that_refer_to_each_other_are_run_together():
    def run(preference, page):
        if len(page["x"]) < 7:
            raise InputError("inputs", "an edge leads to a missing node")
        return {"y": page["x"][::-1]}

    gallery = Gallery(run, {"x": SCORES[:, :2]}, describe(), ())
    (drawing,) = gallery.draw_page([1, 0], 6, {}, with_inputs=False).outputs["y"]
    assert drawing.numbers == SCORES[0, :2].tolist()

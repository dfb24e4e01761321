import base64
import gzip
import io

import numpy as np
import pytest
from PIL import Image, ImageOps

import gmooar
from gmooar.errors import InputError
from gmooar.paper.datasets.image_specs import ATTRIBUTES, IDX_FILES, CelebaSpec, MultiFashionMnistSpec
from gmooar.paper.datasets.pairs import load_single_images, make_pairs
from gmooar.schema.run import RunSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support.faces import write_celeba
from tests.support.tables import trained


def test_a_pair_is_two_different_labels_each_within_four_pixels_of_its_corner():
    dots = np.zeros((10, 28, 28), np.uint8)
    dots[:, 0, 0] = np.arange(10) + 1
    source = dots, np.arange(10)
    pixels, labels = make_pairs(source, source, 3000, np.random.default_rng(0))
    assert (labels[:, 0] != labels[:, 1]).all()
    for task, places in enumerate([range(5), range(4, 9)]):
        _, rows, columns = np.nonzero(pixels[..., 0].numpy() == labels[:, task, None, None].numpy() + 1)
        assert set(zip(rows, columns, strict=True)) == {(row, column) for row in places for column in places}


def test_no_digit_is_in_two_splits():
    splits = [{image.tobytes() for image in images} for images, _ in load_single_images("digits").values()]
    assert sum(map(len, splits)) == len(set.union(*splits)) == 1797


def test_idx_files_are_read_from_the_data_folder(tmp_path, monkeypatch):
    for brightness, source in enumerate(IDX_FILES.values(), 1):
        for remote in source:
            values = (
                np.full((40, 28, 28), brightness, np.uint8)
                if "images" in remote.path
                else np.full(40, brightness, np.uint8)
            )
            header = bytes([0, 0, 8, values.ndim]) + np.array(values.shape, ">u4").tobytes()
            (tmp_path / remote.path).parent.mkdir(exist_ok=True)
            (tmp_path / remote.path).write_bytes(gzip.compress(header + values.tobytes()))
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path))
    monkeypatch.setattr(MultiFashionMnistSpec, "pairs", {"train": 8, "validation": 8, "test": 8})
    problem = Trainer(prepare_run(RunSpec(problem={"kind": "multi-fashion-mnist"}))).problem
    pixels, labels = problem.held_out("test").take(0)
    assert [classes[label] for classes, label in zip(problem.classes, labels, strict=True)] == ["1", "pullover"]
    assert pixels.unique().tolist() == [0, 1, 2]
    (tmp_path / remote.path).write_bytes(b"cut")
    with pytest.raises(InputError, match="replace or remove it"):
        Trainer(prepare_run(RunSpec(problem={"kind": "multi-fashion-mnist"})))


@pytest.fixture(scope="module")
def digits():
    return trained({"problem": {"kind": "multi-digits"}, "solutions": 3, "training": {"epochs": 1}})[0]


def saved(image, format="PNG", **options):
    image.save(buffer := io.BytesIO(), format, **options)
    return {"image": base64.b64encode(buffer.getvalue()).decode()}


def sideways(image):
    exif = Image.Exif()
    exif[0x0112] = 6
    return saved(image.rotate(90), "JPEG", exif=exif, quality=98)


def ink_on_glass(colour):
    def save(image):
        ink = Image.new("RGBA", image.size, colour)
        ink.putalpha(image)
        return saved(ink)

    return save


AS_PEOPLE_SAVE = {
    "enlarged": lambda image: saved(image.resize((360, 360), Image.Resampling.BICUBIC).convert("RGB")),
    "dark on paper": lambda image: saved(ImageOps.invert(image).point(lambda value: 60 + value * 0.7), "BMP"),
    "sixteen bits": lambda image: saved(Image.fromarray(np.asarray(image).astype(np.uint16) * 257), "TIFF"),
    "palette": lambda image: saved(image.convert("P"), "GIF"),
    "turned by its camera": sideways,
    "black on clear": ink_on_glass("black"),
    "white on clear": ink_on_glass("white"),
}


@pytest.mark.parametrize("save", AS_PEOPLE_SAVE.values(), ids=AS_PEOPLE_SAVE)
def test_ones_own_image_is_read_like_a_clean_one(digits, save):
    shown = digits.pictures([1, 1], "test", count=256)[-8:]
    images = [Image.open(io.BytesIO(base64.b64decode(image.image.partition(",")[2]))) for image in shown]
    predictions = digits.predict([save(image) for image in images], preference=[1, 1])
    assert [{task: said["label"] for task, said in p.items()} for p in predictions] == [p.labels for p in shown]


def test_the_gallery_holds_still_while_its_confidences_move(digits):
    first, last = digits.pictures([1, 0]), digits.pictures([0, 1])
    assert [image.image for image in first] == [image.image for image in last]
    assert first[0].prediction != last[0].prediction
    assert digits.front("test").points[0].metrics["top-left.accuracy"] > 0.85


@pytest.mark.parametrize(
    ("inputs", "message"),
    [
        (None, "at least one image"),
        ([{"age": 3}], r"inputs\.0: must be"),
        ([{"image": "bm8="}], "not a whole image"),
        ([{"image": saved(Image.effect_noise((64, 64), 50))["image"][:400]}], "not a whole image"),
        ([saved(Image.new("1", (9000, 9000)))], "over 80,000,000 pixels"),
        ([{"image": ""}] * 257, "limit of 256"),
    ],
)
def test_what_is_no_image_is_refused(digits, inputs, message):
    with pytest.raises(InputError, match=message):
        digits.predict(inputs, preference=[1, 1])


@pytest.mark.parametrize(
    ("tasks", "expected"),
    [
        ("hard", ["Oval_Face", "Pointy_Nose"]),
        (["3"], ["Goatee", "Mustache", "No_Beard"]),
        (10, [*ATTRIBUTES[:5], "Bangs", "Big_Lips", "Big_Nose", "Black_Hair", "Blond_Hair"]),
        (["smiling", "5 o'clock shadow"], ["Smiling", "5_o_Clock_Shadow"]),
    ],
)
def test_celebas_tasks_by_set_or_by_name(tasks, expected):
    assert CelebaSpec(tasks=tasks).tasks == expected


@pytest.mark.parametrize(
    ("tasks", "message"), [(["Smilng", "Bald"], "did you mean Smiling"), (["Bald", "bald"], "different")]
)
def test_celebas_unknown_or_repeated_task_is_refused(tasks, message):
    with pytest.raises(ValueError, match=message):
        CelebaSpec(tasks=tasks)


def test_celeba_says_what_is_missing(tmp_path, monkeypatch):
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path))
    with pytest.raises(InputError, match=rf"{tmp_path}/celeba lacks img_align_celeba, list_attr"):
        Trainer(prepare_run(RunSpec(problem={"kind": "celeba"})))


@pytest.mark.long
@pytest.mark.parametrize(("preset", "steps"), [("default", 33), ("paper", 16)])
def test_fifteen_tasks_train_by_hypervolume_on_efficientnet_b4(tmp_path, monkeypatch, preset, steps):
    labels = write_celeba(tmp_path, validation=4, test=4)
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path))
    spec = {"problem": {"kind": "celeba", "tasks": "15"}, "method": {"kind": "gmooar-hv"}, "preset": preset}
    trainer = Trainer(prepare_run(RunSpec.model_validate(spec | {"training": {"steps": steps, "batch_size": 4}})))
    snapshots, model = list(trainer), build_model(trainer)
    assert 17_500_000 < model.summary.parameters < 17_700_000
    assert np.shape(snapshots[-1].objectives) == (15, 15) and snapshots[-1].vectors != snapshots[0].vectors
    assert not model.front().hypervolume_estimated
    updates = trainer.method.network.base_model.network.features[0][1].num_batches_tracked
    assert updates == steps - (preset == "paper")  # the vectors' step leaves batch norm alone
    truths = {tuple(label == "yes" for label in p.labels.values()) for p in model.pictures([1] * 15, "test")}
    assert truths == {tuple(row[:15] == 1) for row in list(labels.values())[-4:]}

    model.save(tmp_path / "model")
    face = [{"image": (tmp_path / "celeba/img_align_celeba/000001.jpg").read_bytes()}]
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path / "elsewhere"))
    assert gmooar.load(tmp_path / "model").predict(face, preference=[1] * 15) == model.predict(
        face, preference=[1] * 15
    )

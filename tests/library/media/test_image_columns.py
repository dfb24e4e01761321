"""A table of images, with a real ResNet-18, frozen and fine-tuned."""

import base64
import io
import itertools
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import torch
from PIL import Image

import gmooar
from gmooar.errors import InputError
from gmooar.schema.run import RunSpec
from gmooar.tabular.encoders.networks import ImageEncoder
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import media
from tests.support.rules import without_pilot_runs
from tests.support.tiers import long

FILES = media.shapes(300)
PREFERENCES = ([1, 0], [0.75, 0.25], [0.5, 0.5], [0.1, 0.9])


@pytest.fixture(scope="module")
def frozen(shapes_problem):
    return gmooar.fit(shapes_problem(), progress=False)


@pytest.fixture(scope="module")
def tuned(shapes_problem):
    return gmooar.fit(shapes_problem(fine_tune=True), steps=16, solutions=5, progress=False)


@pytest.fixture(params=["frozen", long("tuned")])
def model(request):
    return request.getfixturevalue(request.param)


def chances(predictions):
    return np.array([list(each["label"]["probabilities"].values()) for each in predictions])


@pytest.mark.compatibility
def test_the_embeddings_are_timms_own(frozen):
    import timm

    table = frozen.problem
    body = timm.create_model(f"hf-hub:{media.RESNET}", pretrained=True, num_classes=0).eval()
    prepare = timm.data.create_transform((3, 32, 32), interpolation="bicubic", crop_pct=1.0)
    images = [prepare(Image.open(io.BytesIO(FILES[path]))) for path in table.held_rows.frame["image"]]
    torch.testing.assert_close(table.held.batch.inputs, body(torch.stack(images)).detach(), atol=1e-4, rtol=0)
    used = frozen.summary.encoders["image"]
    assert (used.model, len(used.revision), frozen.spec.problem.encoders) == (media.RESNET, 40, {"image": media.RESNET})


def test_the_slider_buys_recall_of_one_class_with_the_others(frozen):
    accurate, eager = (frozen.evaluate(preference, "test").metrics for preference in ([1, 0], [0, 1]))
    assert accurate["label.accuracy"] > 0.55
    assert eager["ovals.recall"] > accurate["ovals.recall"] + 0.1
    assert eager["ovals.others_recall"] < accurate["ovals.others_recall"]


@pytest.mark.long
def test_a_second_run_encodes_nothing_whatever_its_split(frozen, shapes_problem, monkeypatch):
    rows, forward, said = [], ImageEncoder.forward, []
    monkeypatch.setattr(ImageEncoder, "forward", lambda self, pixels: rows.append(len(pixels)) or forward(self, pixels))
    for problem in (shapes_problem(split={"seed": 5}), shapes_problem(image_size=40)):
        Trainer(prepare_run(RunSpec(problem=problem.spec), problem.table, lambda *report: said.append(report)))
        # One blank image shows how wide the embedding is, and two more that the encoder is not random.
        assert sum(rows) == (3 if problem.spec.image_size == 32 else 6 + len(FILES))
    assert said[-1] == ("Encoding 300 images of image", 1) and len({share for _, share in said}) > 2


def test_figures_are_those_of_predicting_the_held_out_files_after_a_save(model, tmp_path):
    model.save(tmp_path, include_data=True)
    assert sum(file.stat().st_size for file in tmp_path.iterdir()) < 8e6  # the encoder alone has 45 MB
    loaded = gmooar.load(tmp_path)
    for preference in PREFERENCES:
        examples = model.evidence(preference, examples=1000).examples
        answers = loaded.predict([{"image": FILES[each.cells["image"]]} for each in examples], preference=preference)
        np.testing.assert_allclose(chances(answers), chances(each.prediction for each in examples), atol=1e-4)
        right = [answer["label"]["label"] == e.cells["label"] for answer, e in zip(answers, examples, strict=True)]
        assert np.mean(right) == pytest.approx(loaded.evaluate(preference, "test").metrics["label.accuracy"])
        by_name = loaded.trace({"image": f"held-out:{examples[0].cells['image']}"}, [preference])
        np.testing.assert_allclose(chances(by_name), chances([examples[0].prediction]), atol=1e-6)


@pytest.mark.long
def test_fine_tuning_changes_the_encoder_for_each_preference_and_leaves_the_shared_one_alone(frozen, tuned):
    row = [{"image": FILES["shapes/oval/2.png"]}, {"image": FILES["shapes/circle/0.png"]}]
    before = frozen.problem.encode(row)
    centre, *corners = tuned.problem.encode(row).view(2, 3, -1).unbind(1)
    assert all((one - other).abs().max() > 1e-3 for one, other in itertools.combinations([before, centre, *corners], 2))
    assert frozen.problem.encode(row).equal(before)


@pytest.mark.long
def test_fine_tuning_resumes_exactly(shapes_problem):
    problem = shapes_problem(fine_tune=True)
    spec = RunSpec(problem=problem.spec, solutions=3, training={"steps": 4, "batch_size": 8})
    whole = Trainer(prepare_run(spec, problem.table))
    snapshots = iter(whole)
    list(itertools.islice(snapshots, 3))
    checkpoint = whole.checkpoint()
    rest = list(snapshots)
    assert (
        list(Trainer(prepare_run(spec, problem.table, checkpoint=checkpoint))) == rest != [] and len(checkpoint) < 3e7
    )


def test_the_exports_example_gives_predict_for_any_kind_of_file(model, tmp_path):
    image = media.drawn("oval", 1000, side=150).crop((0, 20, 150, 130))
    faded = image.convert("RGBA")
    faded.putalpha(Image.linear_gradient("L").resize(image.size))
    deep = Image.fromarray(np.asarray(image.convert("L")).astype(np.uint16) * 257)
    files = {"turned.jpg": media.on_its_side(image), "faded.webp": media.file_of(faded, "WEBP")}
    files |= {"grey.png": media.file_of(image.convert("L")), "deep.png": media.file_of(deep)}
    for name, content in files.items():
        (tmp_path / name).write_bytes(content)
    printed = media.run_example(model.export([0.2, 0.8]), [{"image": name} for name in files], tmp_path)
    predictions = model.predict([{"image": tmp_path / name} for name in files], preference=[0.2, 0.8])
    assert media.largest_difference(printed, predictions) < 1e-4


def test_an_image_may_be_given_in_any_form_but_text_is_never_a_path(frozen, tmp_path):
    (path := tmp_path / "a.png").write_bytes(content := FILES["shapes/oval/2.png"])
    text = base64.b64encode(content).decode()
    forms = [content, text, f"data:image/png;base64,{text}", path, Image.open(path)]
    answers = chances(frozen.predict(pd.DataFrame({"Image": forms}), preference=[1, 1]))
    np.testing.assert_allclose(answers, answers[[0] * 5], atol=1e-5)
    unfit = {str(path): "needs an image", None: "needs an image", content[:80]: "row 1' is not a whole image"}
    for cell, cause in (unfit | {"held-out:no.png": "no held-out row"}).items():
        with pytest.raises(InputError, match=cause):
            frozen.predict([{"image": cell}], preference=[1, 1])


def test_flips_between_any_two_preferences(frozen):
    found = frozen.evidence([0, 1], examples=1000, against=[0.7, 0.3])
    rows = [{"image": FILES[each.cells["image"]]} for each in found.examples]
    answers = [frozen.predict(rows, preference=p) for p in ([0, 1], [0.7, 0.3])]
    here, there = (np.array([row["label"]["label"] for row in own]) for own in answers)
    assert [each.changed for each in found.examples] == (here != there).tolist() and found.changed > 0
    shown = Image.open(io.BytesIO(base64.b64decode(found.examples[0].thumbnails["image"].partition(",")[2])))
    assert np.abs(np.asarray(shown, int) - np.asarray(Image.open(io.BytesIO(rows[0]["image"])))).mean() < 25


def test_a_later_zip_is_scored_and_audited_by_its_own_images_though_their_names_are_the_same(model):
    later = media.shapes(90, start=3000)
    scored = pd.read_csv(io.BytesIO(model.score(media.zipped(later), [1, 1], reasons=1).csv))
    answers = model.predict([{"image": later[path]} for path in scored["image"]], preference=[1, 1])
    np.testing.assert_allclose(scored.filter(like="P(label"), chances(answers), atol=1e-4)
    audit = model.audit(media.zipped(later), [1, 1])
    assert audit.measures["label.accuracy"] == pytest.approx((scored["label"] == scored["predicted label"]).mean())
    dark = {path: media.file_of(Image.open(io.BytesIO(file)).point(lambda v: v // 4)) for path, file in later.items()}
    levels = [{d.column: d.level for d in a.drift}["image"] for a in (audit, model.audit(media.zipped(dark), [1, 1]))]
    assert levels == ["stable", "major"]
    with pytest.raises(InputError, match=r"not in the zip file.*gone\.png"):
        model.score(media.zipped(later | {"t.csv": "image,x\nshapes/oval/2.png,1\ngone.png,2\n"}), [1, 1])


@without_pilot_runs()
def test_a_test_zip_is_read_apart_and_its_copies_of_training_images_are_not_learned(shapes_problem, tmp_path):
    later = media.shapes(60, start=3000)
    copies = {f"shapes/oval/copy {n}.png": FILES[f"shapes/oval/{3 * n + 2}.png"] for n in range(12)}
    (tmp_path / "test.zip").write_bytes(media.zipped(later | copies))
    model = gmooar.fit(shapes_problem(test_dataset=tmp_path / "test.zip"), steps=20, progress=False)
    scored = pd.read_csv(io.BytesIO(model.score(tmp_path / "test.zip", [1, 0]).csv))
    chance = [row[f"P(label: {row['label']})"] for _, row in scored.iterrows()]
    assert model.evaluate([1, 0], "test").objectives[0] == pytest.approx(-np.log(chance).mean(), abs=1e-4)
    assert model.summary.rows == {"train": 252, "validation": 36, "test": 72}
    assert "12 rows share their 'image' with the test file and are left out." in model.summary.notes


@pytest.mark.long
def test_the_report_names_the_encoder_and_its_revision(tuned):
    report = tuned.report([1, 1])
    assert all(text in report for text in (media.RESNET, tuned.summary.encoders["image"].revision, "fine-tuned"))
    assert str(Path.home()) not in report.partition("<h2>8")[0]

"""Text beside numbers and categories, with a real sentence encoder."""

import io

import numpy as np
import pandas as pd
import pytest
import torch

import gmooar
from gmooar.errors import InputError, UnusualInputWarning
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from gmooar.tabular.spec import TableSpec
from tests.support import media, tables

REVIEWS = media.reviews()
ROW = {"review": "Lovely, and so warm.", "price": 30.5, "shop": "web"}


def problem(frame=REVIEWS, **more):
    return gmooar.TableProblem(frame, [media.LIKED, media.BY_AGE], **{"encoders": {"Review": None}} | more)


@pytest.fixture(scope="module")
def model():
    return gmooar.fit(problem(), progress=False)


def chances(predictions):
    return [each["liked"]["probabilities"]["yes"] for each in predictions]


@pytest.mark.parametrize(
    ("cells", "is_read"),
    [
        (REVIEWS.review, True),
        ([f"so good, {row}/10" for row in REVIEWS.index], True),
        ([f"很好{row}" for row in REVIEWS.index], True),
        ([f"order-x{row}" for row in REVIEWS.index], False),
    ],
    ids=["sentences", "short", "without spaces", "codes"],
)
def test_text_is_read_unasked_if_there_is_no_other_input(cells, is_read):
    frame = REVIEWS[["liked", "age"]].assign(id=REVIEWS.index, text=cells)
    table = read_table(tables.csv(frame), ReadOptions())
    spec = TableSpec(dataset="texts", objectives=[media.LIKED, media.BY_AGE])
    if is_read:
        assert spec.fill_defaults(table).encoders == {"text": media.MINILM}
    else:
        with pytest.raises(InputError, match=r"problem\.dataset: no input is left"):
            spec.fill_defaults(table)


def test_beside_other_inputs_text_is_one_when_asked_for_and_then_tells(model):
    plain = gmooar.fit(problem(encoders={}), progress=False)
    assert plain.summary.encoders == {} and model.spec.problem.encoders == {"review": media.MINILM}
    with_text, without = (each.evaluate([1, 0], "test").metrics["liked.auc"] for each in (model, plain))
    assert with_text > 0.85 > 0.7 > without
    good, bad = chances(model.predict([ROW, ROW | {"review": "Awful, I returned it."}], preference=[1, 0]))
    assert good > 0.5 > bad


@pytest.mark.long
@pytest.mark.parametrize("fine_tune", [False, True])
def test_the_volume_and_the_probabilities_are_held_on_text_too(fine_tune):
    objectives = [media.LIKED | {"selection_rate": 0.2}, media.BY_AGE]
    held = gmooar.TableProblem(REVIEWS, objectives, encoders={"Review": None}, fine_tune=fine_tune)
    model = gmooar.fit(held, steps=8 if fine_tune else None, solutions=3, progress=False)
    answers = [
        pd.json_normalize([row["liked"] for row in model.predict(REVIEWS, preference=preference)])
        for preference in ([1, 0], [0.7, 0.3], [0.4, 0.6], [0, 1])
    ]
    for answer in answers:
        assert (answer["label"] == "yes").mean() == pytest.approx(0.2, abs=0.04)
        assert (answer["probabilities.yes"] - answers[0]["probabilities.yes"]).abs().max() < 1e-5
    assert (answers[-1]["score"] - answers[0]["score"]).abs().max() > 1e-3


def test_the_embeddings_are_the_models_published_recipe(model):
    from transformers import AutoModel, AutoTokenizer

    table = model.problem
    tokens = AutoTokenizer.from_pretrained(media.MINILM)(
        list(table.held_rows.frame["review"]), padding=True, return_tensors="pt"
    )
    states = AutoModel.from_pretrained(media.MINILM)(**tokens).last_hidden_state.detach()
    wanted = torch.nn.functional.normalize((states * tokens["attention_mask"][..., None]).sum(dim=1))
    torch.testing.assert_close(table.held.batch.inputs[:, 2:], wanted, atol=1e-5, rtol=0)


def test_a_text_is_one_column_to_reasons_and_importances(model):
    ranked = model.importances([1, 0]).tasks["liked"]
    assert ranked[0].column == "review" and ranked[0].chosen > 3 * ranked[1].chosen and len(ranked) == 3
    (reasons,) = model.reasons([ROW], preference=[1, 0])
    assert next(iter(reasons["liked"].effects)) == "review"
    assert reasons["liked"].score == pytest.approx(chances(model.predict([ROW], preference=[1, 0]))[0])


def test_a_file_a_frame_and_dicts_get_the_same_answers(model):
    later = media.reviews(30, seed=1)
    later.loc[:2, "review"] = [None, "=1+1, it\nfits", "12"]
    by_file = pd.read_csv(io.BytesIO(model.score(tables.csv(later), [1, 1]).csv))["P(liked: yes)"]
    for given in (later, later.to_dict("records")):
        np.testing.assert_allclose(chances(model.predict(given, preference=[1, 1])), by_file, atol=1e-5)


def test_a_cut_a_blank_and_an_absent_text_are_not_passed_over(model):
    with pytest.warns(UnusualInputWarning, match="only the first 256 tokens of 'review'"):
        model.predict([ROW | {"review": "so very nice " * 200}], preference=[1, 1])
    with pytest.warns(UnusualInputWarning, match="'review' is blank in every row"):
        model.predict([ROW | {"review": None}], preference=[1, 1])
    with pytest.raises(InputError, match="columns that are not there: 'review'"):
        model.predict([{"price": 1, "shop": "web"}], preference=[1, 1])


@pytest.mark.long
@pytest.mark.filterwarnings("ignore::gmooar.errors.UnusualInputWarning")
@pytest.mark.parametrize("fine_tune", [False, True])
def test_the_exports_example_gives_predict(model, tmp_path, fine_tune):
    if fine_tune:
        model = gmooar.fit(problem(REVIEWS[:150], fine_tune=True), steps=6, solutions=3, progress=False)
    texts = ["Lovely, and so warm.", "", " N/A ", "Cafe\u0301 \U0001f600 [PAD] 東京", "so very nice " * 200]
    rows = [ROW | {"review": text} for text in texts] + [ROW | {"price": None, "shop": "moon"}]
    printed = media.run_example(model.export([0.4, 0.6]), rows, tmp_path)
    assert media.largest_difference(printed, model.predict(rows, preference=[0.4, 0.6])) < 1e-4
    assert printed[1] == printed[2]


@pytest.mark.parametrize(
    ("more", "cause"),
    [
        ({"encoders": {"price": None}}, "'price' is of kind number"),
        ({"encoders": {"liked": None}}, "another use"),
        ({"encoders": {"reveiw": None}}, "did you mean 'review'"),
        ({"ignore": ["review"]}, "`ignore` names it"),
        ({"encoders": {}, "fine_tune": True}, "no encoder to fine-tune"),
        ({"image_size": 64}, "no input is a column of images"),
        ({"encoders": {"review": media.RESNET}}, "does not read text"),
    ],
)
def test_what_does_not_fit_is_refused(more, cause):
    with pytest.raises(InputError, match=cause):
        gmooar.fit(problem(**more), progress=False)


@pytest.mark.long
def test_a_baseline_takes_frozen_text_but_does_not_fine_tune():
    assert gmooar.fit(problem(), "cosmos", steps=60, progress=False).evaluate([1, 0]).metrics["liked.auc"] > 0.75
    with pytest.raises(InputError, match="only GMOOAR fine-tunes"):
        gmooar.fit(problem(fine_tune=True), "cosmos")


def test_a_checkpoint_without_the_text_is_another_run(tmp_path):
    gmooar.fit(problem(encoders={}), steps=2, checkpoint=tmp_path, progress=False)
    with pytest.raises(InputError, match="another run: its `encoders` was"):
        gmooar.fit(problem(), steps=2, checkpoint=tmp_path)

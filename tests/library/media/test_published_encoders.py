"""An encoder gives what its publisher's own library does, or it is refused."""

import json
import shutil

import numpy as np
import pytest
import safetensors.torch
import torch
from PIL import Image

import gmooar
from gmooar.errors import InputError
from gmooar.runtime.downloads import ignore_progress
from gmooar.tabular.encoders.column_encoder import Cells, ColumnEncoder
from gmooar.tabular.encoders.embedder import extract_cells
from tests.support import media, sentences
from tests.support.sentences import change_json
from tests.support.tiers import long

TEXTS = ["I love it.", "Lovely, and so warm. Fits perfectly", "", "so [PAD] nice", "very nice, so warm " * 40]
MODES = ["cls", "max", "mean", "mean_sqrt_len_tokens", "weightedmean", "lasttoken"]
PROMPTED = {"prompts": {"query": "query: ", "document": "passage: "}, "default_prompt_name": "query"}
PICTURES = [media.drawn(shape, 1, side=32) for shape in media.SHAPES]
TINY = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 16}


def encoder_of(folder, kind="text"):
    return ColumnEncoder.load_new(str(folder), kind, Cells([]), 32 if kind == "image" else None, ignore_progress)


def embed_texts(folder, texts=TEXTS):
    return encoder_of(folder).embed(Cells(texts))[:, 0]


def embed_images(folder, images=PICTURES):
    return encoder_of(folder, "image").embed(extract_cells([{"a": each} for each in images], "a", "image"))[:, 0]


def assert_as_in_the_library(folder):
    from sentence_transformers import SentenceTransformer

    wanted = SentenceTransformer(str(folder), device="cpu").encode(TEXTS, convert_to_tensor=True)
    torch.testing.assert_close(embed_texts(folder), wanted, atol=1e-4, rtol=1e-4)


def saved_by_the_library(folder, mode, kind="bert", with_layers=False, include_prompt=True, **settings):
    from sentence_transformers import SentenceTransformer
    from sentence_transformers.sentence_transformer import modules

    transformer = modules.Transformer(str(sentences.tiny_transformer(folder / "plain", kind)))
    every = [transformer, pooling := modules.Pooling(16, mode, include_prompt)]
    if with_layers:
        every += [modules.Dense(pooling.get_embedding_dimension(), 12), modules.LayerNorm(12), modules.Dropout(0.5)]
        every += [modules.Normalize(), modules.Dense(12, 6, bias=False, activation_function=torch.nn.GELU())]
        torch.nn.init.normal_(every[3].norm.weight)
    SentenceTransformer(modules=every, device="cpu", **settings).save(str(folder / "saved"), create_model_card=False)
    return folder / "saved"


@pytest.mark.parametrize(
    "settings",
    [
        *({"mode": mode} for mode in MODES),
        {"mode": ("mean", "cls"), "with_layers": True, "truncate_dim": 4},
        {"mode": "mean", **PROMPTED},
        {"mode": MODES, "include_prompt": False, **PROMPTED},
        {"mode": ("lasttoken", "mean"), "kind": "llama", **PROMPTED},
    ],
    ids=lambda settings: "-".join([str(settings["mode"]), *list(settings)[1:]]),
)
def test_what_the_library_saves_today_gives_its_embeddings(tmp_path, settings):
    assert_as_in_the_library(saved_by_the_library(tmp_path, **settings))


def test_older_files_with_flags_lower_case_and_a_length_give_its_embeddings(tmp_path):
    folder = sentences.hand_written(tmp_path, pooling_mode_max_tokens=True, pooling_mode_cls_token=True)
    change_json(folder / "sentence_bert_config.json", max_seq_length=12, do_lower_case=True)
    assert_as_in_the_library(folder)
    assert encoder_of(folder).used.size == 12


@pytest.mark.parametrize("kind", ["bert", "llama"])
def test_a_model_with_no_modules_is_pooled_as_the_library_would(tmp_path, kind):
    assert_as_in_the_library(sentences.tiny_transformer(tmp_path, kind))


def test_a_text_after_a_prompt_is_tidied_as_any_other(tmp_path):
    folder = saved_by_the_library(tmp_path, "mean", "llama", **PROMPTED)
    untidy = embed_texts(folder, ["  so warm \n", " N/A ", " ", "null and"])
    torch.testing.assert_close(untidy[:3], embed_texts(folder, ["so warm", "", ""]), atol=1e-5, rtol=0)
    assert not torch.allclose(untidy[3], untidy[2], atol=1e-3)


@pytest.mark.parametrize(
    ("file", "changes", "cause"),
    [
        ("1_Pooling/config.json", {"pooling_mode": "median"}, "the pooling mode 'median'"),
        ("1_Pooling/config.json", {"pooling_mode_attention": True}, "`pooling_mode_attention` set to True"),
        ("sentence_bert_config.json", {"transformer_task": "fill-mask"}, "`transformer_task` set to fill-mask"),
        ("config_sentence_transformers.json", {"model_type": "SparseEncoder"}, "the model type SparseEncoder"),
        ("modules.json", {"type": "sentence_transformers.models.LSTM"}, "a LSTM module"),
        ("modules.json", {"type": "own.Normalize"}, "a own.Normalize module"),
        ("modules.json", {"type": "sentence_transformers.models.Dense"}, "lacks the file 2_Normalize/config.json"),
    ],
)
def test_what_is_not_reproduced_is_refused(tmp_path, file, changes, cause):
    path = sentences.hand_written(tmp_path) / file
    if file == "modules.json":
        *first, last = json.loads(path.read_text())
        path.write_text(json.dumps([*first, last | changes]))
    else:
        change_json(path, **changes)
    with pytest.raises(InputError, match=cause):
        encoder_of(tmp_path)


@pytest.mark.filterwarnings("ignore::gmooar.errors.UnusualInputWarning")
@pytest.mark.parametrize(("kind", "fine_tune"), [("bert", True), long("llama", False)])
def test_the_export_has_the_prompt_the_pooling_and_the_layers(tmp_path, kind, fine_tune):
    folder = saved_by_the_library(tmp_path, MODES, kind, with_layers=True, include_prompt=False, **PROMPTED)
    more = {"encoders": {"review": str(folder)}, "fine_tune": fine_tune}
    problem = gmooar.TableProblem(media.reviews(150), [media.LIKED, media.BY_AGE], **more)
    model = gmooar.fit(problem, steps=6, solutions=2, learning_rate=1e-3, progress=False)
    rows = [{"review": text, "price": 30.5, "shop": "web"} for text in (*TEXTS, " N/A ", "very nice " * 5_000)]
    predictions = model.predict(rows, preference=[0.9, 0.1])
    printed = media.run_example(model.export([0.9, 0.1]), rows, tmp_path)
    assert media.largest_difference(printed, predictions) < 1e-4
    assert len({row["liked"]["probabilities"]["yes"] for row in predictions}) > 3


@pytest.fixture
def resnet(tmp_path):
    import timm

    body = timm.create_model("test_resnet").eval()
    timm.models.save_for_hf(body, tmp_path, safe_serialization=True)
    return body


@pytest.mark.parametrize("lost", ["layer2.0.conv1.weight", "bn1.running_var"])
def test_a_timm_file_that_lacks_a_weight_is_refused(resnet, tmp_path, lost):
    weights = {name: weight for name, weight in resnet.state_dict().items() if name != lost}
    safetensors.torch.save_file(weights, tmp_path / "model.safetensors")
    with pytest.raises(InputError, match=f"lacks the weight {lost}, which would be random"):
        encoder_of(tmp_path, "image")


def test_a_timm_file_may_lack_the_classifier_that_is_not_used(resnet, tmp_path):
    whole = embed_images(tmp_path)
    (headless := tmp_path / "headless").mkdir()
    shutil.copy(tmp_path / "config.json", headless)
    weights = {name: weight for name, weight in resnet.state_dict().items() if not name.startswith("fc.")}
    safetensors.torch.save_file(weights, headless / "model.safetensors")
    assert embed_images(headless).equal(whole)


@pytest.mark.parametrize(
    "settings",
    [
        {"image_processor_type": "ViTImageProcessor", "do_normalize": False},
        {"image_processor_type": "ViTImageProcessor", "rescale_factor": 1 / 127.5, "image_std": [1, 2, 3]},
        {"image_processor_type": "BitImageProcessor", "size": {"shortest_edge": 32}, "crop_size": 32},
        {"image_processor_type": "MobileViTImageProcessor", "size": {"shortest_edge": 32}, "crop_size": 32},
    ],
    ids=["not normalised", "another scale", "its class's own means", "blue first"],
)
def test_colours_are_scaled_as_by_the_publishers_processor(tmp_path, settings):
    from transformers import AutoImageProcessor, AutoModel

    (media.tiny_vit(tmp_path) / "preprocessor_config.json").write_text(json.dumps({"size": 32} | settings))
    inputs = AutoImageProcessor.from_pretrained(tmp_path)(PICTURES, return_tensors="pt")
    wanted = AutoModel.from_pretrained(tmp_path)(**inputs).last_hidden_state.mean(dim=1)
    torch.testing.assert_close(embed_images(tmp_path), wanted, atol=1e-4, rtol=1e-4)


@pytest.mark.long
def test_a_masked_autoencoder_sees_every_patch_and_so_does_its_export(shapes_problem, tmp_path):
    from transformers import AutoImageProcessor, AutoModel, ViTMAEConfig, ViTMAEModel

    ViTMAEModel(ViTMAEConfig(image_size=32, patch_size=8, **TINY)).save_pretrained(folder := tmp_path / "mae")
    change_json(folder / "preprocessor_config.json", size=32)
    inputs = AutoImageProcessor.from_pretrained(folder)(PICTURES, return_tensors="pt")
    wanted = AutoModel.from_pretrained(folder, mask_ratio=0.0)(**inputs).last_hidden_state.mean(dim=1)
    torch.testing.assert_close(embed_images(folder), wanted, atol=1e-5, rtol=0)

    model = gmooar.fit(shapes_problem(encoders={"image": folder}), steps=5, solutions=2, progress=False)
    PICTURES[0].save(tmp_path / "a.png")
    printed = media.run_example(model.export([1, 1]), [{"image": "a.png"}], tmp_path)
    assert media.largest_difference(printed, model.predict([{"image": PICTURES[0]}], preference=[1, 1])) < 1e-4


def test_any_other_encoder_that_is_random_in_eval_mode_is_refused(tmp_path, monkeypatch):
    monkeypatch.setattr(torch.nn.Dropout, "forward", lambda _, inputs: torch.nn.functional.dropout(inputs, 0.1))
    with pytest.raises(InputError, match="another embedding each time that it reads the same image"):
        encoder_of(media.tiny_vit(tmp_path), "image")


@pytest.mark.parametrize(("mode", "transparency"), [("P", 0), ("P", bytes([0, 128])), ("L", 0), ("RGB", (0, 0, 0))])
def test_an_image_object_keeps_its_transparency_as_its_file_does(tmp_path, mode, transparency):
    image = Image.fromarray(np.uint8(np.arange(32 * 32).reshape(32, 32) % 3)).convert(mode)
    image.save(path := tmp_path / "a.png", transparency=transparency)
    with Image.open(path) as opened:
        from_object, from_file, opaque = embed_images(media.tiny_vit(tmp_path / "vit"), [opened, path, image])
    torch.testing.assert_close(from_object, from_file)
    assert not torch.allclose(from_file, opaque, atol=1e-3)

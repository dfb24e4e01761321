"""Where a pretrained model comes from, and what is never loaded."""

import json
import os
import shutil
import subprocess
import sys

import pytest
import safetensors.torch
import torch

import gmooar
from gmooar.errors import InputError
from gmooar.runtime.hub import fetch_model_files
from gmooar.tabular.encoders import column_encoder
from tests.support import media
from tests.support.programs import free_port

ROWS = [{"image": media.file_of(media.drawn(shape, 9))} for shape in media.SHAPES]


@pytest.fixture
def vit(tmp_path):
    column_encoder._loaded.discard(lambda _: True)
    return media.tiny_vit(tmp_path / "vit")


def fitted(shapes_problem, folder, **more):
    return gmooar.fit(shapes_problem(encoders={"image": folder}, **more), steps=5, solutions=2, progress=False)


@pytest.mark.long
def test_a_folder_of_transformers_serves_until_its_files_change(shapes_problem, vit, tmp_path):
    model = fitted(shapes_problem, vit, image_size=None, fine_tune=True)
    assert (model.summary.encoders["image"].revision, model.summary.encoders["image"].size) == (None, 32)
    (example,) = model.evidence([1, 1], examples=1).examples
    (tmp_path / "a.png").write_bytes(media.shapes(300)[example.cells["image"]])
    printed = media.run_example(model.export([1, 1]), [{"image": "a.png"}], tmp_path)
    assert media.largest_difference(printed, [example.prediction]) < 1e-4

    model.save(tmp_path / "model", include_data=True)
    weights = safetensors.torch.load_file(vit / "model.safetensors")
    safetensors.torch.save_file({name: 2 * weight for name, weight in weights.items()}, vit / "model.safetensors")
    column_encoder._loaded.discard(lambda _: True)
    loaded = gmooar.load(tmp_path / "model")
    assert loaded.evaluate([2, 1]) == model.evaluate([2, 1])  # figures need no encoder
    with pytest.raises(InputError, match="has changed since this model learned from it"):
        loaded.predict(ROWS, preference=[1, 1])


def test_a_size_that_the_model_cannot_take_is_refused(shapes_problem, vit):
    with pytest.raises(InputError, match="does not take images of 64 pixels: its own size is 32"):
        fitted(shapes_problem, vit, image_size=64)


def test_a_pickle_is_not_loaded(shapes_problem, vit):
    torch.save(safetensors.torch.load_file(vit / "model.safetensors"), vit / "pytorch_model.bin")
    (vit / "model.safetensors").unlink()
    with pytest.raises(InputError, match=r"has no model\.safetensors"):
        fitted(shapes_problem, vit)


def test_a_models_own_code_is_not_run(shapes_problem, vit):
    (vit / "own.py").write_text(f"open({str(vit / 'ran')!r}, 'w')")
    remote = {"model_type": "own", "auto_map": {"AutoConfig": "own.Config", "AutoModel": "own.Model"}}
    (vit / "config.json").write_text(json.dumps(remote))
    with pytest.raises(InputError, match="cannot be loaded"):
        fitted(shapes_problem, vit)
    assert not (vit / "ran").exists()


def test_a_weight_that_the_file_lacks_is_not_made_up(shapes_problem, vit):
    weights = safetensors.torch.load_file(vit / "model.safetensors")
    safetensors.torch.save_file({k: v for k, v in weights.items() if "cls_token" not in k}, vit / "model.safetensors")
    with pytest.raises(InputError, match="would be random"):
        fitted(shapes_problem, vit)


def fetched(tmp_path, **environment):
    script = (
        f"from gmooar.runtime.hub import fetch_model_files; print(fetch_model_files({media.RESNET!r}, None, print))"
    )
    own = {"HF_HUB_CACHE": str(tmp_path / "hub"), "GMOOAR_DATA": str(tmp_path), "NO_PROXY": "127.0.0.1"}
    command = [sys.executable, "-c", script]
    return subprocess.run(command, env=os.environ | own | environment, capture_output=True, text=True, timeout=300)


@pytest.mark.long
def test_a_download_shows_progress_and_happens_once(tmp_path):
    *reports, found = fetched(tmp_path).stdout.splitlines()
    shares = [float(line.split()[-1]) for line in reports if line.startswith(f"Downloading {media.RESNET}")]
    assert (shares[0], shares[-1]) == (0, 1) and shares == sorted(shares)
    assert fetched(tmp_path, HF_ENDPOINT=f"http://127.0.0.1:{free_port()}").stdout.splitlines() == [found]


def test_with_no_network_it_says_what_to_put_where_and_that_is_enough(tmp_path, monkeypatch):
    offline, folder = {"HF_ENDPOINT": f"http://127.0.0.1:{free_port()}"}, tmp_path / "models" / media.RESNET
    said = fetched(tmp_path, **offline).stderr
    assert f"the model {media.RESNET} could not be downloaded" in said and f"Put its files in {folder}" in said
    assert "Retrying" not in said
    from_hub = fetch_model_files(media.RESNET)
    shutil.copytree(from_hub.folder, folder)
    monkeypatch.setenv("GMOOAR_DATA", str(tmp_path))
    by_hand = fetch_model_files(media.RESNET, from_hub.revision)
    assert (by_hand.folder, by_hand.checksum()) == (folder, from_hub.checksum())

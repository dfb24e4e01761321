"""What a request may make a server load."""

import json

import pytest

import gmooar
from gmooar.client import ApiError
from gmooar.runtime.hub import fetch_model_files
from tests.support import media, tables
from tests.support.programs import free_port
from tests.support.server import Server

ABSENT = "nobody/no-such-model"


@pytest.fixture(scope="module")
def listed(tmp_path_factory):
    """It has the ResNet in its cache, and no network."""
    fetch_model_files(media.RESNET)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("HF_ENDPOINT", f"http://127.0.0.1:{free_port()}")
        with Server(tmp_path_factory.mktemp("home"), models=f"{ABSENT}, {media.RESNET}") as server:
            yield server


@pytest.fixture(scope="module")
def spec(listed):
    dataset = listed.client.upload("shapes.zip", media.zipped(media.shapes(150)))
    problem = {"kind": "table", "dataset": dataset.id, "objectives": [media.LABEL, media.OVALS], "image_size": 32}
    return lambda **more: {"problem": problem | more, "training": {"steps": 20, "weight_decay": 1}}


def test_only_listed_models_may_be_named_and_never_a_path(listed, spec):
    assert listed.client.catalog().models == [ABSENT, media.RESNET]
    for name in ("facebook/dinov2-small", str(fetch_model_files(media.RESNET).folder), f"{media.RESNET}/../x", "."):
        for ask in (listed.client.submit, lambda one: listed.client.sweep({"spec": one, "seeds": [0, 1]})):
            with pytest.raises(ApiError, match=r"problem\.encoders\.image: .* is not offered.*GMOOAR_MODELS"):
                ask(spec(encoders={"image": name}))
    text = {"dataset": listed.client.upload("reviews.csv", tables.csv(media.reviews())).id, "image_size": None}
    with pytest.raises(ApiError, match="name a model from this server's list"):  # it lists no default for text
        listed.client.check(spec(**text, objectives=[media.LIKED, media.BY_AGE], encoders={"review": None}))
    assert listed.client.runs().total == 0


@pytest.mark.long
def test_a_model_that_cannot_be_fetched_fails_the_run_with_what_to_do(listed, spec):
    run = listed.client.submit(spec(encoders={"image": ABSENT})).wait(120)
    assert (run.status, run.attempt) == ("failed", 1)
    assert f"Put its files in {listed.home / 'data' / 'models' / ABSENT}" in run.error


def test_a_run_records_its_revision_and_a_published_copy_cannot_name_another_model(listed, spec, tmp_path):
    run = listed.client.submit(spec()).wait(300)
    assert run.status == "succeeded", run.error
    revision = fetch_model_files(media.RESNET).revision
    assert listed.client.summary(run.id).encoders["image"].revision == revision
    assert listed.client.recipe(run.id)["problem"]["encoders"]["image"]["revision"] == revision
    listed.client.download(run.id, tmp_path, include_data=True)
    assert listed.client.publish(gmooar.load(tmp_path)).status == "succeeded"
    checksum = listed.client.summary(run.id).encoders["image"].checksum
    for file in (tmp_path / "table.json", tmp_path / "model.json"):
        file.write_text(file.read_text().replace(checksum, checksum[::-1]))
    with pytest.raises(ApiError, match="another revision"):
        listed.publish_as_it_is(tmp_path)
    for file, cause in (("table.json", "name different encoders"), ("model.json", "is not offered")):
        (tmp_path / file).write_text((tmp_path / file).read_text().replace(json.dumps(media.RESNET), '"/some/folder"'))
        with pytest.raises(ApiError, match=cause):
            listed.publish_as_it_is(tmp_path)

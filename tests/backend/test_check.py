"""What would fail a run fails its check, and its submission."""

import pytest
from fastapi.testclient import TestClient

from gmooar.io.datasets import ReadOptions
from gmooar_backend.app import create_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from tests.support import language, media


@pytest.fixture(scope="module")
def services(tmp_path_factory, tiny_models):
    services = Services(Settings(home=tmp_path_factory.mktemp("home"), models=f"{media.RESNET},{tiny_models['gpt2']}"))
    yield services
    services.database.engine.dispose()


def upload(services, data):
    return services.datasets.create("upload", data, ReadOptions()).id


def refusals(services, spec):
    api = TestClient(create_app(services), "http://127.0.0.1/api/v1")
    answers = [api.post(route, json=spec) for route in ("/runs/check", "/runs")]
    assert [answer.status_code for answer in answers] == [422, 422]
    return [answer.text for answer in answers]


def test_a_broken_image_in_a_test_file_is_refused_by_name(services):
    test = media.shapes(12, start=600) | {"shapes/oval/cut.png": media.file_of(media.drawn("oval", 1))[:-40]}
    datasets = {"dataset": media.shapes(60), "test_dataset": test}
    problem = {field: upload(services, media.zipped(files)) for field, files in datasets.items()}
    for text in refusals(services, {"problem": problem | {"kind": "table", "objectives": [media.LABEL, media.OVALS]}}):
        assert "test_dataset" in text and "shapes/oval/cut.png" in text


def test_a_language_model_whose_step_cannot_fit_is_refused(services, tiny_models, monkeypatch):
    monkeypatch.setattr("gmooar_backend.services.machine_bytes", lambda: 2e6)
    problem = language.problem(tiny_models["gpt2"], upload(services, language.jsonl(language.rows())))
    for text in refusals(services, {"problem": problem, "device": "cpu", "training": {"batch_size": 64}}):
        assert "one step needs at least" in text and "`max_length`" in text
    api = TestClient(create_app(services), "http://127.0.0.1/api/v1")
    assert api.post("/runs/check", json={"problem": problem, "training": {"batch_size": 2}}).status_code == 200

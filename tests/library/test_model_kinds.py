"""A model opens as its kind's class, and routes and commands refuse what another kind has."""

import pytest
from fastapi.testclient import TestClient
from torch import nn

import gmooar
from gmooar.network.model import NetworkModel
from gmooar.tabular.model import TableModel
from gmooar_backend.app import create_app
from gmooar_backend.services import Services
from gmooar_backend.settings import Settings
from tests.support import cases
from tests.support.commands import gmooar_command

AT = {"preference": [1, 1]}


@pytest.fixture(scope="module")
def function_model():
    return gmooar.fit({"kind": "dtlz2", "objectives": 2}, steps=1)


def test_a_network_opens_as_its_class_without_its_code():
    problem = gmooar.Problem(lambda: nn.Linear(3, 1), cases.OPPOSED, [cases.INPUTS], [cases.INPUTS])
    fitted = gmooar.fit(problem, steps=2, solutions=2)
    opened = gmooar.Model.from_files(fitted.to_files().__getitem__)
    assert (type(fitted), type(opened), opened.can_run) == (NetworkModel, NetworkModel, False)
    with pytest.raises(gmooar.InputError, match="cannot run here"):
        opened.freeze([1, 1])


def test_a_table_with_every_metric_is_not_scored_again(fair_model, monkeypatch):
    monkeypatch.delattr(TableModel, "with_threshold")
    opened = gmooar.Model.from_files(fair_model.to_files(include_data=True).__getitem__)
    assert (type(opened), opened.fingerprint) == (TableModel, fair_model.fingerprint)


def test_a_route_says_which_kind_has_it(function_model, tmp_path):
    client = TestClient(create_app(Services(Settings(home=tmp_path))), base_url="http://127.0.0.1/api/v1")
    files = [("files", part) for part in function_model.to_files().items()]
    run = f"/runs/{client.post('/runs/publish', files=files).json()['id']}"
    for response, owner in (
        (client.post(f"{run}/evidence", json=AT), "a table's model"),
        (client.get(f"{run}/front?threshold=0.4"), "a table's model"),
        (client.post(f"{run}/outputs", json=AT), "your own network"),
        (client.post(f"{run}/generate", json=AT), "a language model"),
        (client.post(f"{run}/pictures", json=AT), "a built-in image problem's model"),
        (client.get(f"{run}/report?preference=1,1"), "a table's model, a language model or your own network"),
    ):
        assert response.status_code == 422
        assert response.json()["detail"][0]["msg"] == f"only {owner} has this, and the problem is dtlz2"


def test_a_command_says_which_kind_has_it(function_model, tmp_path):
    function_model.save(tmp_path / "model")
    (tmp_path / "later.csv").write_text("a\n1\n")
    for command, *arguments in (
        ("ship", "--out", tmp_path / "shipped"),
        ("audit", tmp_path / "later.csv"),
        ("predict", "--threshold", "0.4"),
    ):
        result = gmooar_command(command, tmp_path / "model", *arguments, "--preference", "1,1")
        assert (result.exit_code, "only a table's model" in result.stderr) == (2, True)

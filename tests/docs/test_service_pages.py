"""The pages about the service, run as printed."""

import json
import re
import sys

import pytest
import typer

from gmooar.schema.base import Training
from gmooar.schema.run import RunSpec
from gmooar_backend.settings import Settings
from gmooar_cli.main import app
from tests.support.docs import ROOT, block, run


def read(page):
    return (ROOT / "docs/reference" / page).read_text()


def test_the_curl_lines(server):
    answer = json.loads(run(["bash", "-e"], block("docs/reference/rest.md", "bash", server)))
    assert answer["preference"] == [0.7, 0.3]
    assert answer["predictions"][0]["income"]["probabilities"].keys() == {"<=50K", ">50K"}


def test_the_clients_lines(server):
    chosen = json.loads(run([sys.executable], block("docs/reference/rest.md", "python", server)))
    assert chosen == pytest.approx([0.75**0.5, 0.5], abs=0.03)


def test_the_spec_is_valid_and_its_page_names_every_field():
    assert RunSpec.model_validate_json(block("docs/reference/spec.md", "json")).fill_defaults().training.steps == 1000
    assert set(re.findall(r"`(\w+)", read("spec.md"))) >= {*RunSpec.model_fields, *Training.model_fields} - {"name"}


def test_the_listed_routes_are_the_servers(server):
    paths = server.http.get("/openapi.json").json()["paths"]
    served = {f"{verb.upper()} {path.removeprefix('/v1')}" for path, verbs in paths.items() for verb in verbs}
    listed = set(re.findall(r"`((?:GET|POST|PUT|DELETE) /[^`]+)`", read("rest.md")))
    assert {re.sub(r"{\w+}", "{}", route) for route in listed} == {re.sub(r"{\w+}", "{}", route) for route in served}


def test_every_command_and_setting_is_listed():
    assert set(re.findall(r"`(\w+)", read("commands.md"))) >= set(typer.main.get_command(app).commands)
    assert set(re.findall(r"`GMOOAR_(\w+)`", read("settings.md"))) >= {name.upper() for name in Settings.model_fields}


def test_the_papers_sweep(server):
    assert len(server.client.sweep(json.loads(block("docs/paper.md", "json"))).runs) == 9
    for queued in server.client.runs(order="newest", limit=9).items:
        server.client.delete(queued.id)

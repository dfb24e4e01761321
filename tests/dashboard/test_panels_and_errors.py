"""The parts of the dashboard that need no browser: the generic panel, and the wording of the server's errors."""

import pytest
from fastapi import FastAPI
from fastapi.testclient import TestClient

from gmooar.client import ApiError
from gmooar.schema.run import RunSpec
from gmooar.schema.sweep import Sweep
from gmooar_backend.errors import add_error_handlers
from gmooar_dashboard.forms.errors import list_faults
from gmooar_dashboard.panels.generic import GenericPanel
from gmooar_dashboard.panels.registry import get_panel

SPEC = {"problem": {"kind": "dtlz2"}}


def refuse(body):
    app = FastAPI()
    add_error_handlers(app)

    @app.post("/")
    def check(sweep: Sweep):
        sweep.variants()

    response = TestClient(app).post("/", json=body)
    return ApiError(response.status_code, response.json()["detail"])


def test_a_kind_that_the_dashboard_does_not_know_gets_the_generic_panel():
    description = RunSpec.model_validate(SPEC).problem.describe()
    assert type(get_panel(description)) is not GenericPanel
    assert type(get_panel(description.model_copy(update={"inputs": "graphs"}))) is GenericPanel


@pytest.mark.parametrize(
    ("body", "faults"),
    [
        ({"spec": SPEC | {"seed": -1}}, {"spec.seed": "Type a number of at least 0"}),
        ({"spec": SPEC | {"preset": "x"}}, {"spec.preset": "Type 'default' or 'paper'"}),
        (
            {"spec": {"problem": {"kind": "adult", "split": {"validation": 0.9}}}},
            {"spec.problem.split.validation": "This leaves no rows to train on: type a smaller share"},
        ),
        ({}, {"spec": "Fill this in"}),
        (
            {"spec": SPEC, "values": {"training.vector_learning_rate": [-1]}},
            {"training.vector_learning_rate": "Type a number of at least 0"},
        ),
    ],
)
def test_an_error_is_worded_by_its_type_whatever_its_message(body, faults):
    error = refuse(body)
    for detail in error.details:
        for entry in (detail, *detail.get("errors", ())):
            entry["msg"] = "in other words"
    assert {fault.locations[0]: fault.message for fault in list_faults(error)} == faults


def test_an_error_of_an_unknown_type_keeps_its_message():
    error = ApiError(422, [{"loc": ["body", "seed"], "msg": "too odd", "type": "new"}])
    assert list_faults(error) == [(["seed"], "new", "too odd")]

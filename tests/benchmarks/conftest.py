"""The benchmarks run at a small size. Their figures are checked against the runs, and no time is judged."""

import os
from unittest import mock

import pytest

from gmooar.training import building, prepare


@pytest.fixture(autouse=True)
def restored_environment():
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def shortened(monkeypatch):
    """Call it with a number of steps. The list that it returns collects every model that is trained."""
    check, get_model_class, models = prepare.validate_spec, building.get_model_class, []

    def make_and_collect(spec, *parts):
        models.append(get_model_class(spec)(spec, *parts))
        return models[-1]

    def shorten(steps):
        def briefly(spec, *arguments):
            training = spec.training.model_copy(update={"steps": steps, "epochs": None})
            return check(spec.model_copy(update={"training": training}), *arguments)

        monkeypatch.setattr(prepare, "validate_spec", briefly)
        monkeypatch.setattr(building, "get_model_class", lambda spec: make_and_collect)
        return models

    return shorten

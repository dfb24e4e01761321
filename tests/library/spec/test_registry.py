"""The registry finds our own classes lazily, and a plug-in's kind by its entry point."""

import subprocess
import sys
from importlib.metadata import EntryPoint
from typing import Literal

import pytest
from pydantic import TypeAdapter, ValidationError

from gmooar import registry
from gmooar.function.spec import Dtlz2Spec
from gmooar.presets import choose_preset_defaults
from gmooar.registry import METHODS, PROBLEMS
from gmooar.schema.base import ProblemSpec, Training
from gmooar.schema.catalog import build_catalog
from gmooar.schema.run import RunSpec, StoredSpec


def choose_defaults(run, facts):
    return choose_preset_defaults(run.preset, Training(steps=7, learning_rate=0.1, vector_learning_rate=0.2))


class NoDefaultsSpec(ProblemSpec):
    implementation = "nowhere:Problem"
    title = "Sounds"
    kind: Literal["no-defaults"] = "no-defaults"

    def describe(self):
        return Dtlz2Spec().describe().model_copy(update={"inputs": "sounds"})


class SoundsSpec(NoDefaultsSpec):
    defaults_function = f"{__name__}:choose_defaults"
    kind: Literal["sounds"] = "sounds"


@pytest.fixture
def install(monkeypatch):
    def install(**specs):
        group = "gmooar.problems"
        points = [EntryPoint(kind, f"{__name__}:{name}", group) for kind, name in specs.items()]
        monkeypatch.setattr(registry, "entry_points", lambda group: [p for p in points if p.group == group])
        vars(PROBLEMS).pop("_plugged_in", None)

    yield install
    vars(PROBLEMS).pop("_plugged_in", None)


@pytest.mark.parametrize("specs", [PROBLEMS, METHODS])
def test_each_name_is_its_specs_kind(specs):
    assert [specs[kind].model_fields["kind"].default for kind in specs.built_in] == list(specs.built_in)


def test_an_entry_point_may_name_a_whole_kind(install):
    install(sounds="SoundsSpec")
    spec = RunSpec(problem={"kind": "sounds"}).fill_defaults()
    assert (spec.training.steps, spec.solutions, spec.method.kernel) == (7, 15, "riesz")
    assert build_catalog().problems[-1].kind == "sounds"


@pytest.mark.parametrize(
    ("kind", "name", "reason"),
    [("no-defaults", "NoDefaultsSpec", "defaults_function"), ("other", "SoundsSpec", "whose kind is")],
)
def test_an_unfit_kind_is_left_out_with_the_reason(install, caplog, kind, name, reason):
    install(**{kind: name, "sounds": "SoundsSpec"})
    assert [each for each in PROBLEMS if each not in PROBLEMS.built_in] == ["sounds"]
    assert reason in caplog.text


def test_a_stored_spec_outlives_its_plug_in(install):
    install(sounds="SoundsSpec")
    stored = RunSpec(problem={"kind": "sounds"}).fill_defaults().model_dump(mode="json")
    install()
    spec = TypeAdapter(StoredSpec).validate_python(stored)
    assert spec.model_dump(mode="json") == stored
    assert "'sounds' is not installed" in spec.cannot_predict
    with pytest.raises(ValidationError, match="`kind` is one of"):
        RunSpec.model_validate(stored)


def test_a_spec_imports_only_the_kind_that_it_names_and_no_defaults_import_torch():
    script = """
import sys
from gmooar.schema.run import RunSpec
RunSpec(problem={"kind": "dtlz2"}).fill_defaults()
assert not {"gmooar.tabular", "gmooar.language", "gmooar.network", "gmooar.paper"} & sys.modules.keys()
import gmooar.language.defaults, gmooar.network.defaults, gmooar.paper.datasets.defaults, gmooar.tabular.defaults
assert not {"torch", "pandas"} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", script], check=True)

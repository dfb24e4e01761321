"""A conditioner that the library has never seen takes one class and one line."""

import copy
from functools import partial
from typing import ClassVar

import numpy as np
import onnxruntime
import pytest
import torch
from torch import nn

import gmooar
from gmooar.core.conditioner import Conditioner, ConditionerConfig
from gmooar.core.weights import swap_weights
from gmooar.registry import CONDITIONERS
from gmooar.schema.recipe import ConditionerSettings
from gmooar.training.building import build_model
from tests.support import tables
from tests.support.cases import Case, outcome
from tests.support.rules import with_rule


class BiasesSettings(ConditionerSettings):
    kind: ClassVar[str] = "biases"
    gain: float


class BiasesConfig(BiasesSettings, ConditionerConfig):
    pass


class Biases(Conditioner):
    """Each objective has an offset for every bias, and a vector mixes them."""

    Config = BiasesConfig

    def __init__(self, network, config):
        super().__init__()
        self.base_model, self.gain = network(), config.gain
        self.names = [name for name, _ in self.base_model.named_parameters() if name.endswith("bias")]
        sizes = [len(self.base_model.get_parameter(name)) for name in self.names]
        self.offsets = nn.ParameterList(torch.zeros(config.objectives, size) for size in sizes)

    def biases(self, vector):
        pairs = zip(self.names, self.offsets, strict=True)
        return {name: self.base_model.get_parameter(name) + self.gain * vector @ offsets for name, offsets in pairs}

    def solution(self, vector):
        return partial(swap_weights, self.base_model, self.biases(vector))

    def frozen(self, vector):
        plain = copy.deepcopy(self.base_model)
        plain.load_state_dict(self.biases(vector), strict=False)
        return plain

    def list_decaying_weights(self):
        return []


@pytest.fixture(autouse=True)
def _registered(monkeypatch):
    monkeypatch.setitem(CONDITIONERS.built_in, "biases", f"{__name__}:Biases")


def trained(kind):
    with with_rule({"conditioner": BiasesSettings(gain=3)}):
        return Case("gmooar-u", "default", kind).run()


@pytest.mark.parametrize("kind", ["test function", pytest.param("images", marks=pytest.mark.long), "network"])
def test_it_learns_resumes_and_opens_by_its_stored_configuration(kind, tmp_path):
    case = trained(kind)
    assert case.snapshots[-1].hypervolume > case.snapshots[0].hypervolume
    assert case.snapshots[-1].vectors != case.snapshots[0].vectors

    resumed = case.trainer(case.checkpoint)
    list(resumed)
    assert isinstance(resumed.method.network, Biases)
    assert outcome(build_model(resumed)) == outcome(case.model)

    case.model.save(tmp_path, include_data=True)
    assert outcome(gmooar.load(tmp_path, case.own)) == pytest.approx(outcome(case.model), rel=1e-6)


@pytest.mark.long
def test_a_tables_export_is_what_it_predicts(loans):
    model, rows = trained("penalized table").model, tables.rows_of(loans.head(20).assign(joined=None))
    session = onnxruntime.InferenceSession(model.export([3, 7, 1]))
    types = {entry.name: np.float32 if "float" in entry.type else object for entry in session.get_inputs()}
    (exported,) = session.run(
        ["approved"], {name: np.array([row[name] for row in rows], kind) for name, kind in types.items()}
    )

    def predicted(preference):
        with pytest.warns(UserWarning, match="joined"):
            return [
                [1 - p["approved"]["score"], p["approved"]["score"]] for p in model.predict(rows, preference=preference)
            ]

    np.testing.assert_allclose(exported, predicted([3, 7, 1]), atol=1e-5)
    assert not np.allclose(exported, predicted([1, 0, 0]), atol=1e-3)

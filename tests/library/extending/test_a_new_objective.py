"""Objectives that the library has never seen: each takes a spec, a class and one line."""

import io
from typing import Literal

import numpy as np
import onnxruntime
import pandas as pd
import pytest
import torch
from pydantic import ValidationError

import gmooar
from gmooar.schema.description import Metric, ObjectiveDescription
from gmooar.tabular.objective_specs import OBJECTIVES
from gmooar.tabular.objective_specs.base import ObjectiveSpec, TaskSpec
from gmooar.tabular.objectives.base import Findings, TableObjective, Task
from tests.support import tables
from tests.support.rules import all_tables_large


def described(spec, key, label):
    metric, loss = (Metric(key=each, label=label) for each in (f"{spec.name}.{key}", spec.name))
    return ObjectiveDescription(name=spec.name, type=spec.type, goal=label, loss=loss, plotted=metric, headline=metric)


class MedianSpec(TaskSpec):
    implementation = f"{__name__}:Median"
    type: Literal["median"]

    def describe(self, suffix):
        return described(self, "miss", "Mean miss")

    def targets(self, columns):
        return self, columns.values(columns.find(self.column).name)


class Median(Task):
    """Predicts a number, by its absolute error."""

    centre: float
    spread: float

    @classmethod
    def fit(cls, spec, fitting):
        values = fitting.targets[spec.name]
        return cls(
            type=spec.type, name=spec.name, start=fitting.next_output, centre=values.median(), spread=values.std()
        )

    @property
    def constant_outputs(self):
        return [0.0]

    @property
    def loss_scale(self):
        return self.spread

    def target(self, targets):
        return torch.tensor(targets[self.name].to_numpy(), dtype=torch.float32)

    def predicted(self, outputs):
        return outputs[..., self.start] * self.spread + self.centre

    def loss(self, outputs, target):
        return target.mean_loss((self.predicted(outputs) - target.values).abs())

    def metrics(self, outputs, target):
        return {"miss": self.loss(outputs, target)}

    def scores(self, outputs):
        return self.predicted(outputs)[..., None]

    def is_constant(self, outputs, target):
        return outputs[..., self.start].std(dim=1) < 0.01

    def decode(self, outputs):
        return [{"value": value} for value in self.predicted(outputs).tolist()]

    def export(self, graph, outputs):
        scaled = graph.add("Mul", graph.add("Gather", outputs, self.start, axis=1), self.spread)
        graph.add("Add", scaled, self.centre, output=self.name)
        return []

    def evidence(self, outputs, target, figures, rows):
        return Findings({"miss": target.estimate_mean((self.predicted(outputs)[0] - target.values).abs())})


class CostSpec(ObjectiveSpec):
    implementation = f"{__name__}:Cost"
    type: Literal["cost"]
    of: str
    price: str

    def describe(self, suffix):
        return described(self, "mean", "Mean cost")

    def targets(self, columns):
        return self, columns.values(columns.find(self.price, "price").name)


class Cost(TableObjective):
    """Has no output, and charges a row's price for each unit that a `Median` predicts."""

    of: Median

    @classmethod
    def fit(cls, spec, fitting):
        return cls(type=spec.type, name=spec.name, of=fitting.tasks[spec.of])

    @property
    def loss_scale(self):
        return 50 * self.of.centre

    def target(self, targets):
        return torch.tensor(targets[self.name].to_numpy(), dtype=torch.float32)

    def loss(self, outputs, target):
        return target.mean_loss(self.of.predicted(outputs).abs() * target.values)

    def metrics(self, outputs, target):
        return {"mean": self.loss(outputs, target)}

    def evidence(self, outputs, target, figures, rows):
        return Findings({})


MEDIAN = {"name": "sum", "type": "median", "column": "amount"}
COST = {"name": "cost", "type": "cost", "of": "sum", "price": "age"}


@pytest.fixture(scope="module")
def model(loans, tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch, all_tables_large():
        patch.setitem(OBJECTIVES, "median", MedianSpec)
        patch.setitem(OBJECTIVES, "cost", CostSpec)
        problem = gmooar.TableProblem(loans, [COST, tables.APPROVED, MEDIAN], ignore=["id", "joined", "grade"])
        gmooar.fit(problem, solutions=3, steps=120).save(folder := tmp_path_factory.mktemp("model"), include_data=True)
        yield gmooar.load(folder)


def test_they_trade_off_and_can_be_selected_by(model, loans):
    accurate, cheap = (model.select(minimize=key).test.metrics for key in ("sum.miss", "cost.mean"))
    assert accurate["sum.miss"] < 0.6 * (loans.amount - loans.amount.median()).abs().mean()
    assert cheap["cost.mean"] < 0.9 * accurate["cost.mean"]


def test_figures_evidence_scored_rows_and_export_agree(model):
    table, preference = model.problem, [1, 3, 6]
    rows = table.held_rows.frame.iloc[table.held_positions("test")]
    said = np.array([each["sum"]["value"] for each in model.predict(rows, preference=preference)])
    miss, point = abs(said - rows.amount).mean(), model.evaluate(preference, "test")
    assert (point.metrics["sum.miss"], point.objectives[0]) == pytest.approx((miss, (abs(said) * rows.age).mean()))
    assert model.evidence(preference).headline["sum.miss"].value == pytest.approx(miss)
    assert all(label in model.report(preference) for label in ("Mean miss", "Mean cost"))
    np.testing.assert_allclose(pd.read_csv(io.BytesIO(model.score(rows, preference).csv))["predicted sum"], said)

    session = onnxruntime.InferenceSession(model.export(preference))
    cells = {
        entry.name: rows[entry.name].to_numpy(np.float32)
        if "float" in entry.type
        else rows[entry.name].astype(object).fillna("").to_numpy()
        for entry in session.get_inputs()
    }
    np.testing.assert_allclose(session.run(["sum"], cells)[0], said, rtol=1e-5)


def test_their_specs_are_checked_like_any_other(model, loans):
    with pytest.raises(ValidationError, match=r"objectives\.0\.price"):
        gmooar.TableProblem(loans, [COST | {"price": None}, MEDIAN])
    with pytest.raises(gmooar.InputError, match=r"objectives\.0\.price: .*'height'"):
        gmooar.fit(gmooar.TableProblem(loans, [COST | {"price": "height"}, MEDIAN]))

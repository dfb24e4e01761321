"""A model stores no category, number or date of its inputs that only one or two training rows hold."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from onnx import numpy_helper

import gmooar
from gmooar.schema.run import RunSpec
from gmooar.tabular.preprocessing.binning import find_tree_cuts
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.preprocessing.encoding import Encoding
from tests.support import tables

pytestmark = pytest.mark.filterwarnings("ignore::gmooar.FitWarning")


def rare_among(values):
    counts = pd.Series(values).value_counts()
    return counts.index[counts < 3].to_numpy()


@pytest.mark.parametrize("preset", ["default", "paper"])
def test_the_stored_model_the_export_and_the_report_hold_no_rare_value(preset):
    frame = tables.loans(400)
    frame["income"] *= 1234.567
    train = build_design(RunSpec(problem=tables.problem()).problem, tables.table_of(frame)).splits["train"]
    frame.loc[train[:6], "city"] = ["Lonelyville", "Twintown", "Twintown", *["Trioton"] * 3]
    frame.loc[train[0], ["income", "joined"]] = [7_654_321.5, pd.Timestamp("1931-07-19").date()]
    frame["bonus"], frame["fine"] = np.nan, 0.0
    frame.loc[train[:2], "bonus"], frame.loc[train[0], "fine"] = [4321.25, 8765.75], 24_681.5
    table = tables.table_of(frame)
    spec = {"problem": tables.problem(), "preset": preset, "solutions": 2, "training": {"steps": 3}}
    model, _ = tables.trained(spec, table)

    stored, exported = model.to_files()["table.json"].decode(), model.export([1, 1])
    for text in (stored, exported.decode("latin-1"), model.report([1, 1])):
        assert not any(town in text.lower() for town in ("lonelyville", "twintown"))
    assert "trioton" in stored
    numbers = []
    json.loads(stored, parse_float=lambda text: numbers.append(float(text)))
    constants = [numpy_helper.to_array(each).ravel() for each in onnx.load_from_string(exported).graph.initializer]
    found = np.concatenate([numbers, *(each for each in constants if each.dtype.kind == "f")]).astype(np.float32)
    rare = np.concatenate([rare_among(table.frame[name][train]) for name in ("income", "joined", "bonus", "fine")])
    assert not np.isin(np.float32(rare), found).any()
    # Nor a midpoint, a mean or a rounding from which an outlier could be worked out.
    assert not ((found > 200_000) & (found < 1e9)).any()
    assert not any(each["edges"] for each in json.loads(stored)["encoding"]["numbers"] if each["name"] == "fine")


@given(st.lists(st.integers(-50, 50) | st.integers(-(10**6), 10**6), max_size=60), st.sampled_from([None, 4, 32]))
def test_no_edge_fill_or_threshold_is_a_rare_value(values, bins):
    values = np.array(values, float) + 0.25
    (number,) = Encoding.fit(pd.DataFrame({"x": values}), {"x": "number"}, bins, 4000, rows_a_value=3).numbers
    cuts = find_tree_cuts(values.astype(np.float32), 3)
    stored = [number.fill, *cuts, *(number.knots or number.edges if bins else [])]
    assert not np.isin(rare_among(values), stored).any()
    assert all(min((values <= cut).sum(), (values > cut).sum()) > 0 for cut in cuts[1:])


def test_a_column_of_rare_categories_alone_is_harmless():
    frame = tables.loans(200).assign(city=[f"town {row // 2}" for row in range(200)])
    problem = gmooar.TableProblem(
        frame[["income", "city", "sex", "approved"]],
        [tables.APPROVED, tables.BY_SEX],
        read={"kinds": {"city": "category"}},
    )
    model = gmooar.fit(problem, steps=2, solutions=2, progress=False)
    assert b"town" not in model.export([1, 1])
    rows = [{"income": 50, "city": city} for city in ("town 1", "Atlantis")]
    first, second = (row["approved"]["probabilities"] for row in model.predict(rows, preference=[1, 1]))
    assert first == pytest.approx(second)

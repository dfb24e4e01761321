import json
import subprocess
import sys
from datetime import date

import numpy as np
import onnx
import pytest

from gmooar.core.model_kinds import require_method
from gmooar.errors import InputError
from tests.support import tables
from tests.support.tiers import long

# Run by another interpreter, in which the modules that must not be needed cannot be imported.
RUNNER = """
import json, sys
sys.modules.update(gmooar=None, torch=None, onnx=None, pandas=None)
import numpy, onnxruntime
session, columns = onnxruntime.InferenceSession(sys.argv[1]), json.load(sys.stdin)
feed = {i.name: numpy.array(columns[i.name], object if "string" in i.type else "float32") for i in session.get_inputs()}
outputs = {o.name: values.tolist() for o, values in zip(session.get_outputs(), session.run(None, feed))}
json.dump([outputs, session.get_modelmeta().custom_metadata_map], sys.stdout)
"""

ODD_CITIES = ["?", "", None, " n/a ", "Atlantis", "ZÜRICH ", "Zu\u0308rich", "\u00a0são paulo", "na", "New  York", ".*"]
ODD_CITIES += ["New\u00a0York", "São\u202fPaulo"]


def assert_export_matches(model, preference, rows, folder):
    (folder / "model.onnx").write_bytes(model.export(preference))
    onnx.checker.check_model(folder / "model.onnx", full_check=True)

    def cell(value, kind):
        if kind == "category":
            return value or ""
        if value is None:
            return float("nan")
        return (date.fromisoformat(value) - date(1970, 1, 1)).days if kind == "date" else value

    kinds = model.problem.fitted.encoding.kinds
    columns = json.dumps({name: [cell(row[name], kind) for row in rows] for name, kind in kinds.items()})
    ran = subprocess.run(
        [sys.executable, "-c", RUNNER, folder / "model.onnx"], input=columns, capture_output=True, text=True
    )
    assert (ran.returncode, "re2" in ran.stderr) == (0, False), ran.stderr[:2000]
    outputs, metadata = json.loads(ran.stdout)
    predictions = model.predict(rows, preference=preference)
    assert list(outputs)[: len(predictions[0])] == list(predictions[0])
    for name in predictions[0]:
        said = [prediction[name] for prediction in predictions]
        if f"{name}.classes" in metadata:
            classes, favourable = (json.loads(metadata[f"{name}.{key}"]) for key in ("classes", "favourable"))
            expected = [[each["probabilities"][label] for label in classes] for each in said]
            np.testing.assert_allclose(outputs[f"{name}.probabilities"], expected, atol=1e-5, rtol=0)
            scores = np.array(outputs[name])[:, classes.index(favourable)]
            np.testing.assert_allclose(scores, [each["score"] for each in said], atol=1e-5, rtol=0)
            assert outputs[f"{name}.label"] == [each["label"] for each in said]
        else:
            np.testing.assert_allclose(outputs[name], [each["value"] for each in said], rtol=1e-5)


@pytest.fixture(scope="module")
def rows():
    rows = tables.rows_of(tables.loans(300, seed=5))
    rows += [rows[0] | {"city": city} for city in ODD_CITIES]
    return [*rows, rows[0] | {"income": 1e9, "plan": "7"}, rows[0] | {"plan": "012.0"}, dict.fromkeys(rows[0])]


@pytest.mark.compatibility
def test_it_matches_predict_on_missing_cells_markers_and_unseen_categories(fair_model, mixed_model, rows, tmp_path):
    assert_export_matches(fair_model, [0.3, 0.7], rows, tmp_path)
    assert_export_matches(mixed_model, [1, 2, 3, 0, 1, 0], rows, tmp_path)


@pytest.mark.parametrize(
    ("preset", "inputs"), [("paper", tables.INPUTS), ("paper", ["city"]), ("default", ["debt", "age"])]
)
def test_other_networks_and_mixes_of_columns(loans, rows, tmp_path, preset, inputs):
    problem = tables.problem() | {"ignore": []}
    table = tables.table_of(loans[[*inputs, "sex", "approved"]])
    model, _ = tables.trained({"problem": problem, "preset": preset, "training": {"steps": 30}}, table)
    assert_export_matches(model, [1, 1], rows, tmp_path)


def test_a_thousand_categories(loans, tmp_path):
    frame = loans.assign(city=[f"Straße ({index % 1000}) Σ|é" for index in range(3000)])
    model, _ = tables.trained(
        {"problem": tables.problem(), "preset": "paper", "training": {"steps": 30}}, tables.table_of(frame)
    )
    rows = tables.rows_of(frame[:1000])
    assert_export_matches(model, [1, 1], rows + [row | {"city": row["city"].lower()} for row in rows], tmp_path)


def test_a_test_function_has_no_export():
    model, _ = tables.trained({"problem": {"kind": "dtlz2"}, "training": {"steps": 1}})
    with pytest.raises(InputError, match="only a table's model, a language model or your own network has this"):
        require_method(model, "export")


@pytest.mark.parametrize("letters", [long("abcdefghijklmnopqrstuvwxyz"), long("абвгдежзийклмноп"), "ệốữặảđnght東京"])
def test_a_thousand_long_categories_leave_the_log_quiet(loans, letters, tmp_path):
    random = np.random.default_rng(0)
    names = [" ".join("".join(random.choice(list(letters), 9)) for _ in range(6)) for _ in range(1000)]
    frame = loans.assign(city=names * 3)
    spec = {"problem": tables.problem(), "preset": "paper", "solutions": 2, "training": {"steps": 2}}
    rows = tables.rows_of(frame.head(1000).assign(city=[name.upper() for name in names]))
    assert_export_matches(tables.trained(spec, tables.table_of(frame))[0], [1, 1], rows, tmp_path)

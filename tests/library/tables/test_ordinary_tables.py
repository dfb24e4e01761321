"""Rows get the same answers however another program has respelt them, on every way into a model."""

import io
import json

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from sklearn.metrics import roc_auc_score

import gmooar
from gmooar.errors import InputError
from gmooar.io.cells import as_categories
from gmooar.tabular.preprocessing.encoding import CategoryInput, Encoding
from tests.support.ordinary import CODE_RATES, OBJECTIVES, customers, respelt
from tests.support.tables import csv

pytestmark = pytest.mark.filterwarnings("ignore::gmooar.FitWarning")
ACCURATE = [1, 0]
TRAINING, LATER = customers(), customers(600, seed=1)


def fitted(frame, objectives=OBJECTIVES, steps=None, **options):
    return gmooar.fit(gmooar.TableProblem(frame, objectives, **options), steps=steps, solutions=2, progress=False)


def chances(model, rows):
    return np.array([row["paid"]["probabilities"]["True"] for row in model.predict(rows, preference=ACCURATE)])


def scored(model, frame):
    return pd.read_csv(io.BytesIO(model.score(csv(frame), ACCURATE).csv))["P(paid: True)"].to_numpy()


@pytest.fixture(scope="module")
def model():
    return fitted(TRAINING)


@pytest.mark.parametrize("column", ["born", "postcode", "owner", "car"])
def test_a_respelt_column_gets_the_same_answers(model, column):
    expected, rows = chances(model, LATER), LATER.assign(**{column: respelt(LATER)[column]})
    assert np.abs(chances(model, LATER.assign(**{column: LATER[column].to_numpy()[::-1]})) - expected).max() > 0.2
    assert chances(model, rows) == pytest.approx(expected)
    assert scored(model, rows) == pytest.approx(expected)
    assert chances(model, rows.to_dict("records")) == pytest.approx(expected)
    assert chances(model, rows[1:2].to_dict("records")) == pytest.approx(expected[1:2])


def test_an_audit_and_a_test_file_take_respelt_rows_and_labels(model):
    plain, other = (model.audit(csv(rows), ACCURATE) for rows in (LATER, respelt(LATER)))
    assert (other.measures, other.drift) == (plain.measures, plain.drift)
    assert plain.measures["paid.accuracy"] == pytest.approx(np.mean((chances(model, LATER) > 0.5) == LATER.paid))
    tested = fitted(TRAINING, steps=5, test_dataset=respelt(LATER))
    accuracy = np.mean((chances(tested, LATER) > 0.5) == LATER.paid)
    assert tested.evaluate(ACCURATE, "test").metrics["paid.accuracy"] == pytest.approx(accuracy)


def test_the_export_takes_respelt_categories_and_tells_large_codes_apart(model, tmp_path, monkeypatch, capsys):
    (tmp_path / "model.onnx").write_bytes(model.export(ACCURATE))
    session = onnxruntime.InferenceSession(tmp_path / "model.onnx")
    rows = LATER.assign(balance=LATER.balance.mask(LATER.index % 50 == 1))
    feed = {
        "born": np.float32((pd.to_datetime(rows.born) - pd.Timestamp(0)).dt.days),
        "car": np.float32(rows.car),
        "income": np.float32(pd.to_numeric(rows.income, errors="coerce")),
        "balance": np.float64(rows.balance),
    }
    for spelling in (rows, respelt(rows)):
        texts = {name: spelling[name].astype(str).to_numpy(object) for name in ("postcode", "owner")}
        assert session.run(None, feed | texts)[0][:, 1] == pytest.approx(chances(model, rows), abs=1e-5)
    monkeypatch.chdir(tmp_path)
    exec(json.loads(session.get_modelmeta().custom_metadata_map["example"]), {})
    assert "paid" in capsys.readouterr().out


def test_large_codes_get_their_own_rates():
    model = fitted(customers(3000)[["balance", "sex", "paid"]])
    for found in (chances(model, LATER), scored(model, LATER), chances(model, LATER.to_dict("records"))):
        means = pd.Series(found).groupby(LATER.balance).mean()
        assert means[list(CODE_RATES)].to_dict() == pytest.approx(CODE_RATES, abs=0.08)


@pytest.mark.parametrize("codes", [(997, 998, 999), (-9, -8, -7), (9_999_997, 9_999_998, 9_999_999), (1e12, 1e12 + 1)])
def test_each_code_and_the_amounts_beside_them_get_features_of_their_own(codes):
    amounts = np.random.default_rng(0).uniform(0, 300, 2000)
    column = pd.DataFrame({"x": np.append(amounts, np.repeat(codes, 40))})
    encoding = Encoding.fit(column, {"x": "number"}, 4, 4000, rows_a_value=3)
    features = encoding.build_encoder()(
        encoding.encode_cells(pd.DataFrame({"x": [5, 60, 240, 295, *codes]}, dtype=float))
    ).numpy()
    distances = np.abs(features[:, None] - features).sum(axis=2)
    assert distances[np.triu_indices(len(features), 1)].min() > 0.5
    assert bool(encoding.numbers[0].knots) == (codes[0] == 1e12)  # the others keep a float32 input in the export


def test_large_numbers_that_lie_close_together_are_learned():
    random = np.random.default_rng(0)
    seconds = random.integers(0, 3000, 1000)
    frame = TRAINING[["sex"]][:1000].assign(at=1.7e12 + seconds, paid=seconds > 1000)
    assert np.mean((chances(fitted(frame), frame) > 0.5) == frame.paid) > 0.97


def test_thousands_of_categories_are_learned():
    random = np.random.default_rng(0)
    sizes = 1 / np.arange(1, 3001)
    shops, rates = random.choice(3000, 9000, p=sizes / sizes.sum()), random.choice([0.15, 0.85], 3000)
    frame = pd.DataFrame({"shop": [f"S{shop}" for shop in shops], "sex": random.choice(["F", "M"], 9000)})
    frame["paid"], frame["amount"] = random.random(9000) < rates[shops], random.normal(size=9000)
    assert frame.shop[:6000].nunique() > 1000
    assert roc_auc_score(frame.paid[6000:], chances(fitted(frame[:6000]), frame[6000:])) > 0.74


def test_small_columns_leave_their_share_of_the_features_to_a_large_one():
    rows = pd.DataFrame({"shop": np.arange(3000) % 900, "a": np.arange(3000) % 2, "b": np.arange(3000) % 3})
    encoding = Encoding.fit(rows.apply(as_categories), dict.fromkeys(rows, "category"), 4, 600, rows_a_value=3)
    assert [len(category.keys) for category in encoding.categories] == [595, 2, 3]


@pytest.mark.parametrize(
    ("keys", "cells", "codes"),
    [
        (["007", "12"], ["7", "7.0", "0007", "012", "70"], [1, 1, 1, 2, 0]),
        (["007", "7", "07"], ["7", "07", "0007"], [2, 3, 0]),
        (["008.50", "v58"], ["8.5", "85"], [1, 0]),
        (["no", "yes", "unknown"], ["0", "1.0", "TRUE", "2"], [1, 2, 2, 0]),
        (["y", "n", ""], ["True", "0"], [1, 2]),
        (["1", "0"], ["yes", "False"], [1, 2]),
        (["f", "m"], ["0", "False"], [0, 0]),
        (["no", "2", "3"], ["0"], [0]),
    ],
)
def test_a_cell_finds_a_respelt_category_only_where_it_is_beyond_doubt(keys, cells, codes):
    category, cells = CategoryInput(name="x", keys=keys, shares=[], respelt=True), pd.Series(cells, dtype="category")
    assert category.encode(cells).tolist() == codes


def test_a_model_of_an_earlier_format_matches_categories_as_it_did():
    stored = CategoryInput.model_validate({"name": "x", "keys": ["007", "true"], "shares": [0.5, 0.5]})
    assert stored.encode(pd.Series(["7", "1", "007"], dtype="category")).tolist() == [0, 0, 1]


def test_the_training_file_is_scored_and_its_placeholders_count_as_missing(model):
    blank = TRAINING.assign(income=pd.to_numeric(TRAINING.income, errors="coerce"))
    assert scored(model, TRAINING) == pytest.approx(chances(model, blank))
    for change, cause in (({"income": "lots"}, "'lots'"), ({"balance": "tbd"}, "'tbd'"), ({"balance": True}, "'True'")):
        with pytest.raises(InputError, match=f"{cause} in row 1, .* is no number"):
            chances(model, LATER.assign(**change))


def test_words_too_rare_to_store_count_as_missing_too_and_are_reported():
    frame = TRAINING[:300].copy()
    frame.loc[[3, 7], ["income", "born"]] = [["ask Dana", "30.02.2021"], ["12 k", "unknown"]]
    model, blank = fitted(frame, steps=2), frame.copy()
    blank.loc[[3, 7], ["income", "born"]] = None
    assert scored(model, frame) == pytest.approx(chances(model, blank))
    with pytest.warns(UserWarning, match="count as missing, as in training: 1, first"):
        assert chances(model, frame[3:4].to_dict("records")) == pytest.approx(chances(model, blank[3:4]))
    assert any("'ask Dana' in row 5" in warning for warning in model.audit(csv(frame), ACCURATE).warnings)
    with pytest.raises(InputError, match="is no number"):
        chances(model, frame.assign(income=[f"{number} k" for number in range(300)]))

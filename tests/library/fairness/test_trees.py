"""The trees as a layer, against scikit-learn's own predictions."""

import numpy as np
import pandas as pd
import pytest
import torch
from sklearn.ensemble import HistGradientBoostingClassifier

from gmooar.tabular.postprocessing.boosting import fit_forest
from gmooar.tabular.postprocessing.trees import MOST_LEAVES, TreeLayer
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.settings import Boosting

SETTINGS = {"share": 1, "trees": 25, "leaves": MOST_LEAVES, "depth": 12, "learning_rate": 0.3, "rows_a_leaf": 2}
SETTINGS |= {"l2": 1, "columns_a_split": 1, "rows_a_category": 20, "most_cells": 10**6}


def fitted(frame, labels, **settings):
    kinds = {name: "category" if frame[name].dtype == "category" else "number" for name in frame}
    encoding = Encoding.fit(frame, kinds, bins=4, features_a_kind=4000)
    inputs = encoding.encode_cells(frame)
    return TreeLayer(
        fit_forest(Boosting(**SETTINGS | settings), encoding, inputs.numpy(), labels.astype(float))
    ), inputs


@pytest.fixture
def boosters(monkeypatch):
    """Each one that is fitted, with the rows that it was given."""
    seen, fit = [], HistGradientBoostingClassifier.fit
    monkeypatch.setattr(HistGradientBoostingClassifier, "fit", lambda b, x, *y: seen.append((b, x)) or fit(b, x, *y))
    return seen


@pytest.mark.parametrize("columns", [["smooth", "holed", "close", "same", "town"], ["town"], ["close"], ["same"]])
def test_it_gives_the_logits_of_the_trees_that_were_fitted(columns, boosters):
    random, rows = np.random.default_rng(0), 1500
    frame = pd.DataFrame(
        {
            "smooth": random.normal(size=rows),
            "holed": np.where(random.random(rows) < 0.3, np.nan, random.exponential(1e6, rows)),
            "close": 2**24 + 2 * random.integers(0, 9, rows),  # neighbours in float32, with no threshold between
            "same": 1.0,
            "town": pd.Categorical(random.integers(0, 12, rows).astype(str)),
        }
    )
    signal = frame["smooth"] + frame["holed"].isna() + frame["close"] % 3 + frame["town"].cat.codes % 2
    layer, inputs = fitted(frame[columns], (signal + random.normal(size=rows) > 2).to_numpy())
    ((booster, values),) = boosters
    expected = booster.decision_function(values)
    assert layer(inputs).numpy() == pytest.approx(expected, abs=1e-4)
    assert layer.double()(inputs.double()).numpy() == pytest.approx(expected, abs=1e-5)
    assert np.ptp(expected) > 0.5 or columns == ["same"]


def test_a_column_of_rare_categories_does_not_hand_the_trees_its_rows_labels():
    random = np.random.default_rng(0)
    frame = pd.DataFrame({"customer": pd.Categorical((np.arange(2000) // 2).astype(str))})
    layer, inputs = fitted(frame, random.random(2000) < 0.5)
    assert torch.unique(layer(inputs)).numel() == 1


def test_rows_beyond_the_most_cells_are_not_boosted(boosters):
    random = np.random.default_rng(0)
    fitted(pd.DataFrame(random.normal(size=(900, 3)), columns=list("abc")), random.random(900) < 0.5, most_cells=600)
    assert boosters[0][1].shape == (200, 3)


@pytest.mark.parametrize("label", [False, True])
def test_rows_of_one_class_alone_give_that_class(label):
    layer, inputs = fitted(pd.DataFrame({"x": np.arange(50.0)}), np.full(50, label))
    assert ((layer(inputs) > 0) == label).all()

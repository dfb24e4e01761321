"""The benchmarks of a front's most accurate model: on tables, and on images and text."""

import io
import sys

import numpy as np
import pytest
from PIL import Image

from benchmarks import accuracy, encoders, fashion
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from tests.support import media, tables
from tests.support.printed_tables import rows

pytestmark = pytest.mark.long


def test_tables(shortened, monkeypatch, capsys, tmp_path):
    tables.loans(1000).to_csv(tmp_path / "loans.csv", index=False)
    objectives = [
        {"name": "approved", "type": "classification", "column": "approved"},
        {"name": "debt", "type": "regression", "column": "debt"},
    ]
    monkeypatch.setattr(accuracy, "CASES", {"Loans": accuracy.Case("loans.csv", objectives)})
    models = shortened(100)
    accuracy.main(tmp_path, seeds=1)
    auc, error = rows(capsys.readouterr().out)
    best = models[0].select(maximize="approved.auc").test.metrics["approved.auc"]
    assert float(auc["gmooar"]) == pytest.approx(best, abs=1e-3)
    assert float(auc["Boosted trees"]) == pytest.approx(best, abs=0.1)
    assert float(error["Boosted trees"]) == pytest.approx(float(error["gmooar"]), rel=0.3)


def test_fashion_as_a_zip(monkeypatch):
    arrays = {"train-images": np.arange(3 * 784).astype(np.uint8), "train-labels": np.array([6, 0, 6])}
    monkeypatch.setattr(fashion, "_numbers", lambda name, header: arrays[name])
    table = read_table(fashion.fashion_zip(3), ReadOptions())
    assert table.frame["label"].tolist() == ["Shirt", "Shirt", "T-shirt"]
    assert np.array_equal(
        Image.open(io.BytesIO(table.images["fashion/T-shirt/1.png"])), arrays["train-images"][784:1568].reshape(28, 28)
    )


def test_encoders(shortened, monkeypatch, capsys, tmp_path):
    shapes = {path.replace("oval", "Shirt"): file for path, file in media.shapes(75).items()}
    monkeypatch.setattr(encoders, "fashion_zip", lambda count: media.zipped(shapes))
    models, names = shortened(4), {"review": "Review Text", "age": "Age", "price": "Rating"}
    reviews = media.reviews(200).rename(columns=names)
    reviews.assign(**{"Recommended IND": 1 * (reviews.pop("liked") == "yes")}).to_csv(tmp_path / "reviews.csv")
    for part in (["frozen", "--seeds", "2"], ["fine-tuning"], ["reviews", "--file", str(tmp_path / "reviews.csv")]):
        monkeypatch.setattr(sys, "argv", ["benchmark", "--seeds", "1", "--images", "75", *part])
        encoders.main()
    first, second, _, tuning, _, text, _ = rows(capsys.readouterr().out)
    assert (first["Encoded anything"], second["Encoded anything"]) == ("1", "0")
    assert float(first["Logistic regression"]) > 0.5 and float(text["Logistic regression's"]) > 0.7
    assert [model.spec.problem.fine_tune for model in models[2:4]] == [False, True]
    assert float(tuning["Fine-tuned's"]) == pytest.approx(models[3].front("test").hypervolume, rel=1e-3)
    assert [list(model.summary.encoders) for model in models[4:]] == [[], ["Review Text"]]

"""The pages about tables, run as printed."""

import re
import sys

import numpy as np
import pandas as pd
import pytest

from tests.support import media, tables
from tests.support.docs import block, run


def make_loans(rows, seed):
    """Income differs by race and by sex, and two other columns hint at the groups."""
    random = np.random.default_rng(seed)
    race = random.choice(["White", "Black", "Hispanic", "Other"], rows, p=[0.55, 0.2, 0.2, 0.05])
    sex = random.choice(["F", "M"], rows)
    is_minority = np.isin(race, ["Black", "Hispanic"])
    income = random.normal(55, 10, rows) + 4 * (sex == "M") - 8 * is_minority
    debt = random.normal(20, 8, rows)
    columns = {
        "id": np.arange(rows),
        "race": race,
        "sex": sex,
        "income": income.round(1),
        "debt": debt.round(1),
        "region": np.where(random.random(rows) < np.where(is_minority, 0.8, 0.2), "south", "north"),
        "occupation": np.where(random.random(rows) < np.where(sex == "M", 0.8, 0.2), "trade", "office"),
        "credit_score": (500 + 5 * (income - debt) + random.normal(0, 20, rows)).round(),
        "repaid": np.where(income - debt + random.normal(0, 12, rows) > 20, "yes", "no"),
    }
    return pd.DataFrame(columns)


@pytest.mark.long
def test_the_tutorial_from_an_empty_folder(tmp_path):
    output = run([sys.executable], block("docs/tutorials/table.md", "python"), tmp_path)
    assert "True With 90% confidence" in output
    accuracy, gap = map(float, re.search(r"accuracy (0\.\d+), gap (0\.\d+)", output).groups())
    assert accuracy > 0.85 and gap < 0.05
    women_found, men_found = map(int, re.findall(r"finds (\d+)%", output))
    assert women_found > men_found
    predicted, exported = output.splitlines()[-2:]
    assert exported.startswith(f"['{predicted}' ")
    assert {path.name for path in tmp_path.iterdir()} == {"report.html", "model.onnx", "adult-model"}


@pytest.mark.long
def test_the_search_for_a_less_discriminatory_model(tmp_path):
    make_loans(8000, seed=0).to_csv(tmp_path / "loans.csv", index=False)
    make_loans(4000, seed=1).drop(columns="repaid").to_csv(tmp_path / "applications.csv", index=False)
    output = run([sys.executable], block("docs/how-to/less-discriminatory-model.md", "python"), tmp_path)
    changes = {key: (float(old), float(new)) for key, old, new in re.findall(r"(\S+): (\S+) -> (\S+)", output)}
    assert changes["loan.selection_rate"] == pytest.approx((0.7, 0.7), abs=0.03)
    assert changes["race.ratio"][0] < 0.8 < changes["race.ratio"][1]
    assert changes["loan.precision"][1] > changes["loan.precision"][0] - 0.03
    assert "With 90% confidence" in output
    assert float(output.splitlines()[-1].split()[0]) == pytest.approx(0.7, abs=0.03)
    assert "The existing score in <strong>credit_score" in (tmp_path / "report.html").read_text("utf-8")


@pytest.mark.long
def test_a_table_from_the_command_line(loans, tmp_path):
    (tmp_path / "loans.csv").write_bytes(
        tables.csv(loans[["id", "income", "debt", "age", "city", "plan", "sex", "approved"]])
    )
    run(["bash", "-e"], block("docs/reference/tables.md", "bash"), tmp_path)
    assert len((tmp_path / "scored.csv").read_text().splitlines()) == 3001
    assert {"model.onnx", "report.html"} <= {path.name for path in (tmp_path / "shipped").iterdir()}


@pytest.mark.long
def test_a_review_and_then_the_estimator(loans, tmp_path):
    for name, rows in (("loans.csv", loans), ("later.csv", tables.loans(500, seed=1))):
        (tmp_path / name).write_bytes(tables.csv(rows.drop(columns=["grade", "amount"])))
    relies, effects, verdict, drift, accuracy = run(
        [sys.executable], block("docs/how-to/model-review.md", "python"), tmp_path
    ).splitlines()
    assert "'plan'" in relies and "'income'" in effects and "parity ratio at least 0.800" in verdict
    assert "('income', 'stable')" in drift
    assert float(accuracy) > 0.65


@pytest.mark.long
def test_a_folder_of_images(tmp_path, monkeypatch):
    monkeypatch.setenv("GMOOAR_HOME", str(tmp_path))
    files = {path.replace("shapes", "photos"): content for path, content in media.shapes(180).items()}
    for path, content in (files | {"photo.jpg": media.file_of(media.drawn("square", 999), "JPEG")}).items():
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_bytes(content)
    assert run([sys.executable], block("docs/how-to/images-and-text.md", "python"), tmp_path) == "square\n"
    assert (tmp_path / "model.onnx").stat().st_size > 4e7

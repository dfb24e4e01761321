"""The pages about tables, run as printed."""

import json
import sys

import pytest

from gmooar.schema.run import RunSpec
from tests.support import media, tables
from tests.support.docs import block, run


@pytest.mark.long
def test_a_table_with_no_server_and_then_its_export(loans, tmp_path):
    (tmp_path / "loans.csv").write_bytes(
        tables.csv(loans[["id", "income", "debt", "age", "city", "plan", "sex", "approved"]])
    )
    run(["bash", "-e"], block("docs/reference/tables.md", "bash"), tmp_path)
    assert len((tmp_path / "scored.csv").read_text().splitlines()) == 3001
    assert "'yes': 0." in run([sys.executable], block("docs/reference/tables.md", "python"), tmp_path)


@pytest.mark.long
def test_a_review_and_then_the_estimator(loans, tmp_path):
    for name, rows in (("loans.csv", loans), ("later.csv", tables.loans(500, seed=1))):
        (tmp_path / name).write_bytes(tables.csv(rows.drop(columns=["grade", "amount"])))
    relies, effects, verdict, accuracy = run(
        [sys.executable], block("docs/how-to/model-review.md", "python"), tmp_path
    ).splitlines()
    assert "'plan'" in relies and "'income'" in effects and "parity ratio at least 0.800" in verdict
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


def test_a_policy_fits_a_table(loans):
    rows = loans.rename(columns={"approved": "repaid"}).assign(race=["Black", "White", "Other"] * (len(loans) // 3))
    spec = RunSpec(problem=json.loads(block("docs/reference/tables.md", "json"))).fill_defaults(tables.table_of(rows))
    assert (spec.problem.has_decision_layer, spec.problem.monotone) == (True, {"income": 1, "debt": -1})

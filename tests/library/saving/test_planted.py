"""Unique values are planted in every kind of cell, and looked for in everything that leaves a run."""

import json
import pickle

import numpy as np
import pandas as pd
import pytest
from PIL import Image

import gmooar
from gmooar.io.cells import EPOCH
from tests.support import language, media, tables
from tests.support.commands import gmooar_command
from tests.support.planted import find_planted, locate_planted
from tests.support.tiers import long

ROWS, PREFERENCE = 400, [0.6, 0.4]
OBJECTIVES = [tables.APPROVED, tables.BY_SEX]
IGNORED = ["passport", "salary", "ward", "id", "grade", "amount"]


def planted_loans():
    """Gives a table, the values that are planted in the columns in use, and those in the ignored ones."""
    rows, random = tables.loans(ROWS), np.random.default_rng(1)
    rows["income"] += random.random(ROWS) / 100  # so every row's is its own, the largest and the median among them
    rows["joined"] = EPOCH + pd.to_timedelta(1_600_000_000 + random.choice(10**8, ROWS, replace=False), "s")
    for column in ("city", "sex"):
        rows[column] = rows[column].astype(object)
        rows.loc[::40, column] = [f"rare-{column}-{number}-xq" for number in range(ROWS // 40)]
    rows["debt"] = rows["debt"].astype(object).mask(rows["id"] == 5, "ask-mrs-planted")
    rows["passport"] = [f"passport-{number:04}-zk" for number in range(ROWS)]
    rows["salary"] = 70_000 + random.random(ROWS) * 1000
    rows["ward"] = random.choice(["ward-oncology-zk", "ward-maternity-zk"], ROWS)
    rows["remark"] = [f"the remark of case {number} is not read by any encoder" for number in range(ROWS)]
    rare = [cell for cell in (*rows["city"], *rows["sex"]) if cell.startswith("rare")]
    in_use = [*rows["income"], *rows["joined"].astype(str), *rare, "ask-mrs-planted"]
    return rows, in_use, [*rows["passport"], *rows["salary"], *rows["ward"].unique(), *rows["remark"]]


@pytest.mark.parametrize("split", [long({}), {"time": "joined"}], ids=["at random", "by time"])
def test_nothing_that_the_commands_write_holds_a_cell(tmp_path, split):
    rows, in_use, ignored = planted_loans()
    (tmp_path / "loans.csv").write_bytes(tables.csv(rows))
    assert len(find_planted(tmp_path / "loans.csv", in_use + ignored)) == len({*in_use, *ignored})
    problem = {"kind": "table", "dataset": str(tmp_path / "loans.csv"), "objectives": OBJECTIVES, "ignore": IGNORED}
    spec = {"problem": problem | {"split": split}, "training": {"steps": 30}}
    (tmp_path / "spec.json").write_text(json.dumps(spec))
    out = tmp_path / "out"
    assert gmooar_command("train", tmp_path / "spec.json", "--out", out / "model").exit_code == 0
    assert gmooar_command("ship", out / "model", "--preference", "0.6,0.4", "--out", out / "shipped").exit_code == 0
    gmooar.fit(spec["problem"], steps=30, checkpoint=out / "checkpoint")
    assert locate_planted(out, in_use + ignored) == {}

    gmooar.load(out / "model", data=tmp_path / "loans.csv").save(tmp_path / "whole", include_data=True)
    assert locate_planted(tmp_path / "whole", ignored) == {}
    held_out = 0.5 if split else 1  # a small table is cross-fitted, unless it is split by time
    assert len(find_planted(tmp_path / "whole", list(rows["income"]))) == pytest.approx(held_out * ROWS, abs=2)


def test_a_pickled_estimator_holds_no_cell():
    rows, _, _ = planted_loans()
    inputs = rows[["income", "salary"]]
    estimator = gmooar.ParetoClassifier(steps=20).fit(inputs, rows["approved"])
    pickled = pickle.dumps(estimator)
    assert find_planted(pickled, inputs.to_numpy().ravel().tolist()) == set()
    np.testing.assert_array_equal(pickle.loads(pickled).predict_proba(inputs), estimator.predict_proba(inputs))


def test_no_image_text_or_embedding_is_saved_unless_asked(tmp_path, monkeypatch):
    monkeypatch.setenv("GMOOAR_HOME", str(tmp_path / "home"))
    random, reviews = np.random.default_rng(0), media.reviews(90)
    pixels = random.integers(0, 256, (90, 16, 16, 3), np.uint8)
    reviews["photo"] = [f"photo-of-case-{number:03}.png" for number in range(90)]
    reviews["review"] += [f" Case {number:03} was planted." for number in range(90)]
    files = {name: media.file_of(Image.fromarray(own)) for name, own in zip(reviews["photo"], pixels, strict=True)}
    (tmp_path / "data.zip").write_bytes(media.zipped(files | {"table.csv": tables.csv(reviews)}))
    encoders = {"photo": media.tiny_vit(tmp_path / "vit"), "review": media.MINILM}
    problem = gmooar.TableProblem(tmp_path / "data.zip", [media.LIKED, media.BY_AGE], encoders=encoders)
    model = gmooar.fit(problem, steps=10)
    embeddings = [row.numpy().tobytes() for row in model.problem.held.batch.inputs[:, -8:]]
    planted = [*reviews["photo"], *(text[-21:] for text in reviews["review"]), *embeddings]
    model.save(tmp_path / "model")
    (tmp_path / "model" / "report.html").write_text(model.report(PREFERENCE))
    assert locate_planted(tmp_path / "model", planted) == {}
    assert {path.suffix for path in (tmp_path / "model").iterdir()} == {".json", ".safetensors", ".html"}
    model.save(tmp_path / "whole", include_data=True)
    assert len(find_planted(tmp_path / "whole", planted)) == 3 * len(embeddings)


def test_no_prompt_or_token_is_saved_unless_asked(tiny_models, tmp_path):
    rows = [row | {"prompt": f"Tell me of case {number:03}:"} for number, row in enumerate(language.rows())]
    (tmp_path / "texts.jsonl").write_bytes(language.jsonl(rows))
    model = gmooar.fit(language.problem(tiny_models["gpt2"], tmp_path / "texts.jsonl"), steps=3)
    tokenizer = model.problem.base.tokenizer
    planted = [row["prompt"] for row in rows]
    planted += [",".join(map(str, tokenizer(prompt)["input_ids"])) for prompt in planted]
    model.save(tmp_path / "out" / "model")
    model.save_adapter(tmp_path / "out" / "adapter", PREFERENCE)
    (tmp_path / "out" / "report.html").write_text(model.report(PREFERENCE))
    assert locate_planted(tmp_path / "out", planted) == {}
    model.save(tmp_path / "whole", include_data=True)
    assert len(find_planted(tmp_path / "whole", planted)) > len(model.summary.prompts) > 0

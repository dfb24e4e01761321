"""A file with one text on each line, and tables that must not be taken for one."""

import gzip
import json

import pandas as pd
import pytest

import gmooar
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table, read_verbatim
from gmooar.io.table import TableFile
from tests.support import language
from tests.support.commands import gmooar_command

SENTENCES = {
    "as many words in each": [f"Parcel {n} left the depot today." for n in range(30)],
    "one comma in each": [f"Dear customer {n}, your parcel has left" for n in range(30)],
    "thousands": [f"We sold {n},000 of them last year." for n in range(1, 31)],
    "any punctuation": [f'"Go{", go" * (n % 3)}{"; now" * (n % 2)}, she said to number {n}.' for n in range(30)],
    "no spaces": [f"第{n}个包裹今天已经离开仓库了\uff0c请您耐心等待它的到来\u3002" for n in range(30)],
    "a total at the end": [*(f"The ship sails at {n} and  # waits\u2028there." for n in range(30)), "Total"],
}
SHORT = {
    "short clauses": [f"Dear cat {n}, it naps" for n in range(30)],
    "clauses that never repeat": [f"Dear cat {n}, nap {n} times" for n in range(30)],
    "names": [f"Ann{'a' * n}" for n in range(30)],
    "a title": ["Chapter One", *SENTENCES["thousands"]],
}


def as_file(lines, ending="\n"):
    return (ending.join(lines) + ending).encode()


def cells(data, name="", **options):
    uploaded = read_table(data, ReadOptions(**options), name)
    return read_verbatim(TableFile(data, uploaded.profile.options)).frame.to_dict("list")  # as a worker reads it


@pytest.mark.parametrize("case", SENTENCES | SHORT)
def test_each_line_is_one_text(case):
    lines = (SENTENCES | SHORT)[case]
    saved = [as_file(lines), as_file(lines, " \r\n\r\n"), as_file(lines).decode().encode("utf-16")]
    assert all(cells(data, "Texts.TXT") == {"text": lines} for data in saved)
    assert cells(gzip.compress(saved[0]), "texts.txt.gz") == {"text": lines}
    assert cells(saved[0], **({} if case in SENTENCES else {"lines": True})) == {"text": lines}


def test_a_csv_file_of_one_column_keeps_its_header_and_its_quoted_lines():
    frame = pd.DataFrame({"text": [f'One, "two"\nand {n}.' for n in range(30)]})
    assert cells(frame.to_csv(index=False).encode(), "texts.csv") == frame.to_dict("list")


@pytest.mark.parametrize(
    ("header", "row"),
    [
        ("prompt, completion", "Where is parcel # now?, It left the depot today."),
        ("", "Where is parcel # now?\tIt left the depot today."),
        ("", "#, State-gov, Never married, Not in family"),
        ("", "A11 # A34 A43 1169"),
        ("colour size label", "red small yes"),
    ],
)
def test_a_table_in_a_txt_file_stays_a_table(header, row):
    data = as_file([header, *(row.replace("#", str(n)) for n in range(30))])
    assert len(cells(data, "table.txt")) > 1 and cells(data, "table.txt") == cells(data, lines=False)


@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
def test_commas_and_spaces_in_sentences_are_not_taken_for_the_delimiter(delimiter):
    rows = [("Be brief.", f"Where is parcel {n}, please?", f"It left the depot, on day {n}.") for n in range(30)]
    frame = pd.DataFrame(rows, columns=["system", "prompt", "completion"])
    assert cells(frame.to_csv(index=False, sep=delimiter).encode()) == frame.to_dict("list")


def test_a_run_on_a_txt_file_is_loaded_with_it(tiny_models, tmp_path):
    (file := tmp_path / "names.txt").write_bytes(as_file(SHORT["names"]))
    objectives = [{"name": "names", "type": "imitate"}, language.STAY]
    gmooar.fit(language.problem(tiny_models["gpt2"], file, objectives), steps=1, progress=False).save(
        tmp_path / "model"
    )
    model = gmooar.load(tmp_path / "model", data=file)
    assert model.has_data and model.summary.rows == {"train": 18, "validation": 6, "test": 6}


def test_the_command_trains_on_a_txt_file(tiny_models, tmp_path):
    (tmp_path / "names.txt").write_bytes(as_file(SHORT["names"]))
    problem = language.problem(
        tiny_models["gpt2"], tmp_path / "names.txt", [{"name": "a", "type": "imitate"}, language.STAY]
    )
    (tmp_path / "spec.json").write_text(json.dumps({"problem": problem, "training": {"steps": 1}}))
    assert gmooar_command("train", tmp_path / "spec.json", "--out", tmp_path / "model").exit_code == 0
    shipped = gmooar_command("ship", tmp_path / "model", "--preference", "0.3,0.7", "--out", tmp_path / "out")
    assert shipped.exit_code == 0 and " to " in shipped.stdout  # it found the file again, and gives intervals

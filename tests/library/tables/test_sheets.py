"""A workbook's sheet is never guessed: one table among notes is read, and among several the caller chooses."""

import pandas as pd
import pytest

import gmooar
from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table, read_verbatim
from gmooar.io.table import TableFile
from tests.support import tables
from tests.support.commands import gmooar_command
from tests.support.spellings import reading_the_last_sheet, workbook

TRAIN, LATER = tables.loans(200), tables.loans(60, seed=3)
YEARS = workbook(TRAIN, later=LATER)
EVEN = {"preference": [1, 1]}
CODEBOOK = pd.DataFrame({"name": TRAIN.columns, "type": "any", "unit": "none", "meaning": "What it says."})
NOTES = {
    "sentences": pd.DataFrame({"About": [f"Remark {n} on the loans." for n in range(70)]}),
    "facts": pd.DataFrame({"Source": ["Exported", "By"], "The ledger": ["2024-04-01", "Ann"]}),
    "codebook": CODEBOOK,
    "a template": TRAIN[:0],
    "empty": pd.DataFrame(),
}
TABLES = {
    "one later row": LATER[:1],
    "a few of the columns": LATER[["age", "sex"]][:5],
    "another wide table": pd.DataFrame([range(5)] * 3, columns=list("abcde")),
    "another long table": pd.DataFrame({"a": range(60), "b": 1}),
    "counts under a column's values": pd.DataFrame([range(4)], columns=["F", "M", "yes", "no"]),
}


def fit(data, **options):
    problem = gmooar.TableProblem(data, [tables.APPROVED, tables.BY_SEX], ignore=["id"], **options)
    return gmooar.fit(problem, preset="paper", steps=2, solutions=2)


@pytest.mark.parametrize("notes", NOTES)
def test_one_table_among_notes_is_read(notes):
    table = read_table(workbook(LATER, notes=NOTES[notes]), ReadOptions())
    assert (table.sheets.read, len(table.frame)) == ("data", 60)


def test_a_codebook_that_is_larger_than_the_table_is_still_notes():
    assert read_table(workbook(LATER[:1], notes=CODEBOOK), ReadOptions()).sheets.read == "data"


@pytest.mark.parametrize("other", TABLES)
def test_several_tables_are_refused_until_one_is_named(other):
    book = workbook(LATER, other=TABLES[other], notes=NOTES["facts"])
    with pytest.raises(InputError, match=r"several sheets could be the table \('other', 'data'\).*`sheet`") as refusal:
        read_table(book, ReadOptions())
    assert refusal.value.choices == ["other", "data"]
    assert len(read_table(book, ReadOptions(sheet="other")).frame) == len(TABLES[other])


def test_sheets_of_texts_are_refused_unless_a_stored_dataset_holds_them():
    texts = NOTES["sentences"].set_axis(["text"], axis=1)
    book = workbook(texts, later=texts[:5])
    with pytest.raises(InputError, match="several sheets"):
        read_verbatim(TableFile(book, ReadOptions()))
    assert len(read_verbatim(TableFile(book, ReadOptions(), was_accepted=True)).frame) == 70


def test_later_rows_never_come_from_the_sheet_of_training_unasked(tmp_path):
    (book := tmp_path / "years.xlsx").write_bytes(YEARS)
    model = fit(book, read={"sheet": "data"})
    for use in (model.audit, model.score):
        for file in (book, workbook(TRAIN[:100], later=LATER)):
            with pytest.raises(InputError, match="several sheets"):
                use(file, **EVEN)
    assert model.audit(book, options={"sheet": "later"}, **EVEN).rows == 60

    model.save(tmp_path / "model")
    command = ["audit", tmp_path / "model", book, "--preference", "1,1"]
    refused = gmooar_command(*command)
    assert refused.exit_code == 2 and "('later', 'data')" in refused.stderr
    assert gmooar_command(*command, "--read", '{"sheet": "later"}').exit_code == 0


def test_a_test_file_has_a_sheet_of_its_own(tmp_path):
    (book := tmp_path / "years.xlsx").write_bytes(YEARS)
    (copy := tmp_path / "copy.xlsx").write_bytes(workbook(TRAIN[:100], later=LATER))
    with pytest.raises(InputError, match=r"test_dataset: several sheets.*`test_sheet`"):
        fit(book, test_dataset=copy, read={"sheet": "data"})
    for read in ({"sheet": "data"}, {"sheet": "data", "test_sheet": "data"}):
        with pytest.raises(InputError, match=r"the training file itself.*`test_sheet`"):
            fit(book, test_dataset=book, read=read)
    model = fit(book, test_dataset=book, read={"sheet": "data", "test_sheet": "later"})
    assert model.summary.rows["test"] == 60
    model.save(tmp_path / "model")
    assert gmooar.load(tmp_path / "model", data=book, test_data=book).has_data


def test_a_model_whose_sheet_was_guessed_still_finds_its_rows(tmp_path):
    (book := tmp_path / "years.xlsx").write_bytes(YEARS)
    with reading_the_last_sheet():
        fit(book).save(tmp_path / "model")
    assert gmooar.load(tmp_path / "model", data=book).has_data

import gzip
from datetime import date

import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from tests.support.spellings import SPELLINGS, workbook, zipped
from tests.support.tables import csv, loans, rows_of

pytestmark = pytest.mark.compatibility
FRAME = loans(120)


def read(data, **options):
    return read_table(data.encode() if isinstance(data, str) else data, ReadOptions(**options))


def column(cells, delimiter="\t", **options):
    table = read(f"x{delimiter}y\n" + "".join(f"{cell}{delimiter}a\n" for cell in cells), header=True, **options)
    return [row["x"] for row in table.to_records(slice(None))]


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_every_spelling_of_a_file_gives_its_values(spelling):
    table = read(SPELLINGS[spelling](FRAME))
    expected = [row | {"city": None if row["city"] == "?" else row["city"]} for row in rows_of(FRAME)]
    assert table.to_records(slice(None)) == expected
    kinds = {name: found.kind for name, found in table.columns.items()}
    assert (kinds["plan"], kinds["joined"], kinds["amount"], kinds["city"]) == (
        "category",
        "date",
        "number",
        "category",
    )


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["1,234.5", "12"], [1234.5, 12]),
        (["1.234,5", "2.000"], [1234.5, 2000]),
        (["1 234,5", "1\u202f000"], [1234.5, 1000]),
        (["1'234.5", "1,23,456"], [1234.5, 123456]),
        (["$5", "-€2.5", "(3)", "4-", "\u22126"], [5, -2.5, -3, -4, -6]),
        (["12%", "0.5 %"], [0.12, 0.005]),
        (["1e3", "+.5", "\uff11\uff12"], [1000, 0.5, 12]),
        (["1", "NA", "?", "#DIV/0!", "-", ""], [1, None, None, None, None, None]),
        (["007", "7", "12"], ["007", "7", "12"]),
        (["a", "1", "1", "1.0", "1.5"], ["a", "1", "1", "1", "1.5"]),
        (["NA", "None", "?", "US"], ["NA", "None", None, "US"]),
        (["1", "2", "3"] * 9 + ["more"], ["1", "2", "3"] * 9 + ["more"]),
        (["2024-01-02T10:30:00+01:00", "2024/1/3"], ["2024-01-02 09:30:00", "2024-01-03"]),
        (["01.02.2024", "2024-01-02"], ["2024-02-01", "2024-01-02"]),
        (["2-Jan-24", "Tuesday, January 2nd, 2024"], ["2024-01-02", "2024-01-02"]),
    ],
)
def test_cells(cells, expected):
    assert column(cells) == expected


@given(st.lists(st.floats(-1e9, 1e9), min_size=1, max_size=8), st.booleans())
def test_numbers_survive_either_decimal_mark(values, with_comma):
    texts = [f"{value:,.2f}" for value in values]
    spelt = [text.translate(str.maketrans(".,", ",.")) for text in texts] if with_comma else texts
    assert column(spelt, ";") == [float(text.replace(",", "")) for text in texts]


@given(
    st.lists(st.dates(date(1900, 1, 1), date(2100, 1, 1)), max_size=5),
    st.sampled_from(["%d/%m/%Y", "%m-%d-%Y", "%b %d %Y"]),
)
def test_dates_survive_any_order_that_one_of_them_shows(days, spelling):
    days = [*days, date(2020, 1, 31)]
    assert column([day.strftime(spelling) for day in days]) == [day.isoformat() for day in days]


def test_a_doubtful_number_is_refused_until_the_file_or_an_option_settles_it():
    with pytest.raises(InputError, match=r"decimal: '1.234' in row 2, column 'x', could hold decimals or thousands"):
        column(["1.234", "5"], ";")
    assert column(["1.234", "5"], ";", decimal=",") == [1234, 5]
    assert read("x;y\n1.234;0,5\n5;1\n").frame.x.tolist() == [1234, 5]
    assert read("x;y\n1.234;0.5\n5;1\n").frame.x.tolist() == [1.234, 5]
    with pytest.raises(InputError, match=r"'1,5' in row 2.*decimal comma, but '2.5' in row 3"):
        column(["1,5", "2.5"])


def test_a_doubtful_date_is_refused_until_an_option_settles_it():
    with pytest.raises(
        InputError, match="day_first: '01/02/2024' in row 2, column 'x', could have its day or its month"
    ):
        column(["01/02/2024"])
    assert column(["01/02/2024"], day_first=True) == ["2024-02-01"]
    with pytest.raises(InputError, match="days first in some rows and months in others"):
        column(["13/01/2024", "01/13/2024"])


def test_a_file_with_spaces_and_no_header_keeps_its_first_row():
    table = read(csv(FRAME[["sex", "age", "grade", "amount"]], sep=" ", header=False))
    assert (list(table.frame), len(table.frame)) == (["column 1", "column 2", "column 3", "column 4"], 120)
    assert len(read(csv(FRAME), header=False).frame) == 121


def test_a_code_fence_is_no_row_even_of_two_columns():
    assert read("```csv\na,b\nx,1\ny,2\n```\n").to_records(slice(None)) == [{"a": "x", "b": 1}, {"a": "y", "b": 2}]


def test_a_header_of_years_is_a_header():
    assert list(read("sex,2020,2021\n" + "F,1,2\nM,3,4\n" * 9).frame) == ["sex", "2020", "2021"]


def test_a_kind_can_be_corrected():
    table = read(csv(FRAME), kinds={"AGE": "category", "plan": "number"})
    assert (table.columns["age"].kind, set(table.frame.plan)) == ("category", {7, 12})
    assert column(["45322", "20240131"], kinds={"x": "date"}) == ["2024-01-31"] * 2
    with pytest.raises(InputError, match="no cell of 'sex' is a number"):
        read(csv(FRAME), kinds={"sex": "number"})


def test_another_encoding_can_be_named():
    assert read("city,n\nŁódź,1\n".encode("cp1250"), encoding="cp1250").columns["city"].values == ["Łódź"]


@pytest.mark.parametrize("title", ["", "Parcels, first quarter\n\n"])
@pytest.mark.parametrize("delimiter", [",", ";", "\t", "|"])
@pytest.mark.parametrize(
    "cells",
    [
        {"seen": "2024-01-02 10:00:00", "who": "Ann Lee Ray"},
        {"asked": "Well, where is it, please?", "said": "It left,\nand it's on its way; wait."},
        {"genre": "Crime|Drama", "tags": "a;b"},
    ],
    ids=["spaces", "sentences", "lists"],
)
def test_what_every_row_has_inside_its_cells_is_not_the_delimiter(cells, delimiter, title):
    rows = [cells | {"n": n} for n in range(4)]
    assert read(title + pd.DataFrame(rows).to_csv(index=False, sep=delimiter)).to_records(slice(None)) == rows


@pytest.mark.parametrize("row", ["'Lee, \"A\"',1", '"Lee, \\"A\\"",1'], ids=["single quotes", "backslashes"])
def test_other_ways_of_quoting(row):
    assert read("who,n\n" + f"{row}\n" * 9).to_records([0]) == [{"who": 'Lee, "A"', "n": 1}]


def test_warnings():
    frame = FRAME.assign(remark=[f"note {i // 2 if i < 20 else i}" for i in range(120)], same=1).astype(
        {"income": object}
    )
    frame.loc[5, "income"] = "ask"
    table = read(csv(frame))
    assert [warning.split(":")[0] for warning in table.profile.warnings] == ["id", "income", "remark", "same"]
    assert "'ask' in row 7" in table.profile.warnings[1]
    assert table.columns["debt"].missing == pytest.approx(FRAME.debt.isna().mean())


def test_columns_that_share_a_name_are_both_kept():
    assert list(read("a,A,,b\n1,2,3,4\n").frame) == ["a", "A (2)", "column 3", "b"]


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (b"", "it is empty"),
        (b" \n,,\n", "it is empty"),
        (b"a,b\n", "a header but no rows"),
        (b"a\n1\n2\n", "only one column"),
        (bytes(range(256)) * 9, "binary file"),
        (b'{"rows": [{"a": 1, "b": 2}]}', "one JSON object, and not a table"),
        (b"<?xml version='1.0'?><rows/>", "looks like XML"),
        (csv(FRAME)[:-25], "cut off: its last row, 121"),
        (b'a,b\n1,x\n2,"y\n3,z\n', "quote that opens on line 3"),
        (b"a,b\n1,x\n2,y,z\n3,x\n4,x\n", "row 3 has 3 cells where the header has 2"),
        (gzip.compress(csv(FRAME))[:-30], "gzip file is cut off"),
        (workbook(FRAME)[:-100], "cut-off workbook"),
        (FRAME.to_parquet()[:-100], "Parquet file is cut off"),
        (pd.DataFrame({"a": [[1]], "b": [1]}).to_parquet(), "'a' holds lists"),
        (zipped({"a.csv": "a,b", "b.csv": "a,b"}), r"holds 2 tables \('a.csv', 'b.csv'\)"),
        (zipped({"a.pdf": "", "b.doc": ""}), "holds no table"),
        (zipped({"a.pdf": "", "b.png": ""}), "the images have no labels"),
        (zipped({"a.zip": zipped({"a.csv": csv(FRAME)})}), "zip file within a zip file"),
        (zipped({"a.csv": csv(FRAME)})[:-40], "cut-off workbook or zip"),
        (b"@relation r\n@attribute a numeric\n@attribute b {x,y}\n@data\n1,x\n2,z%\n", "line 6 .* does not list"),
        (b"@relation r\n@attribute a numeric\n@attribute b {x,y}\n@data\n1,x\n2\n", "line 6 .* one value for each"),
        (b"@relation r\n@attribute a relational\n@data\n", "line 2 .* not numeric, nominal"),
        (b"@relation r\n@attribute a numeric\n", "ARFF .* cut off"),
        (("c," * 1001 + "\n").encode() * 3, "more than 1,000 columns"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_an_unfit_file_is_refused_with_its_cause(data, cause):
    with pytest.raises(InputError, match=cause):
        read(data)


@pytest.mark.parametrize("spelling", ["plain", "gzip", "zip", "arff", "xlsx", "parquet"])
@pytest.mark.parametrize(
    ("limit", "value", "cause"),
    [("ROWS", 119, "119 rows"), ("CELLS", 1300, "1,300 cells"), ("FILE_BYTES", 5000, "uncompressed")],
)
def test_limits_hold_in_every_format(monkeypatch, spelling, limit, value, cause):
    monkeypatch.setattr(limits, limit, value)
    with pytest.raises(InputError, match=cause):
        read(SPELLINGS[spelling](FRAME))


def test_size_is_measured_after_decompression(monkeypatch):
    monkeypatch.setattr(limits, "FILE_BYTES", 100_000)
    book, text = {"xl/workbook.xml": "", "xl/worksheets/sheet1.xml": " " * 200_000}, b"a,b\n" * 50_000
    for data in (gzip.compress(text), zipped(book), zipped({"a.csv": text}), zipped({"a.gz": gzip.compress(text)})):
        assert len(data) < 2000
        with pytest.raises(InputError, match="uncompressed"):
            read(data)


def test_a_workbooks_number_is_not_taken_for_thousands_beside_text_with_commas():
    book = workbook(pd.DataFrame({"stored": [1.234, 5], "typed": ["0,5", "1"]}))
    with pytest.raises(InputError, match="column 'stored', could hold decimals or thousands"):
        read(book)
    assert read(book, decimal=".").to_records([0]) == [{"stored": 1.234, "typed": 0.5}]


@pytest.mark.parametrize(
    ("cells", "kind"),
    [
        ([f"c{i % 1001}" for i in range(5000)], "category"),
        ([f"Acme Industrial Holdings {i % 1500} Ltd" for i in range(5000)], "category"),
        ([f"c{i % 50 if i < 1500 else i}" for i in range(5000)], "category"),
        ([f"c{i}" for i in range(5000)], "text"),
        (["none" if i % 3 == 0 else f"remark {i}" for i in range(5000)], "text"),
        ([f"It came on day {i % 1500} and it did not fit" for i in range(5000)], "text"),
    ],
    ids=["many", "long names", "long tail", "all different", "one stock answer", "repeated sentences"],
)
def test_values_that_repeat_are_categories_however_many_there_are(cells, kind):
    data = "a,b\n" + "".join(f"{cell},1\n" for cell in cells)
    assert read(data, header=True).columns["a"].kind == kind
    assert read(data, header=True, kinds={"a": "category"}).columns["a"].kind == "category"


@given(st.text(alphabet='ab1,;"\n\r\t .-/\ufeffé', max_size=60))
def test_no_text_crashes_the_reader(text):
    try:
        table = read(text)
    except InputError:
        return
    assert len(table.to_records(slice(None))) == len(table.frame) > 0

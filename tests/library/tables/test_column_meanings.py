"""What the reader makes of two-digit years, identifiers, and the files of statistics programs."""

from datetime import date

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from gmooar import limits
from gmooar.errors import InputError
from gmooar.io.cells import format_cells
from gmooar.io.datasets import ReadOptions
from gmooar.io.inputs import read_inputs
from gmooar.io.layout import read_grid
from gmooar.io.reading import read_table
from gmooar.io.table import Conventions, TableFile
from tests.support.spellings import zipped
from tests.support.tables import csv
from tests.support.tiers import long

THIS_YEAR = date.today().year


def days_between(first, last):
    return pd.Series(pd.date_range(f"{first}-01-01", f"{last}-12-31", periods=400).normalize())


def file_of(name, days, spelling):
    return csv(pd.DataFrame({name: days.dt.strftime(spelling), "other": 1}))


def read(data, **options):
    return read_table(data, ReadOptions(**options))


def later(data, kinds, conventions, **options):
    options = ReadOptions(**options)
    return read_inputs(read_grid(TableFile(data, options)), kinds, options, conventions, "file").rows


def iso(days):
    return days.dt.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    "spelling", ["%d-%b-%y", *map(long, ["%m/%d/%y", "%d.%m.%y 00:00", "%b %d, %y", "%d%b%y", "%y-%m-%d"])]
)
@pytest.mark.parametrize(
    ("name", "first", "last"),
    [("born", -99, -1), ("seen", -80, -25), ("until", -3, 12), ("ends", -3, 12), ("maturity", 2, 30), ("seen", -5, -1)],
)
def test_two_digit_years_get_their_century_at_upload_and_later(spelling, name, first, last):
    days = days_between(THIS_YEAR + first, THIS_YEAR + last)
    short = file_of(name, days, spelling)
    table = read(short)
    assert format_cells(table.frame[name], "date") == iso(days)
    assert "`first_year`" in table.columns[name].warnings[0]
    for learned in (table, read(file_of(name, days, "%Y-%m-%d"))):
        assert format_cells(later(short, {name: "date"}, learned.profile.conventions)[name], "date") == iso(days)
    one = later(file_of(name, days[:1], spelling), {name: "date"}, table.profile.conventions, header=True)
    assert format_cells(one[name], "date") == iso(days[:1])


def test_later_years_fit_trainings_dates_and_not_today():
    old = days_between(1880, 1930)
    with_sentinel = pd.concat([old, pd.Series([pd.Timestamp("9999-12-31")])])
    conventions = read(file_of("built", with_sentinel, "%Y-%m-%d")).profile.conventions
    assert format_cells(later(file_of("built", old, "%d-%b-%y"), {"built": "date"}, conventions).built, "date") == iso(
        old
    )


def test_an_option_names_the_century():
    days = days_between(1880, 1930)
    table = read(file_of("built", days, "%d-%b-%y"), first_year=1850)
    assert (format_cells(table.frame.built, "date"), table.columns["built"].warnings) == (iso(days), [])


def test_a_model_of_an_earlier_format_reads_years_as_pandas_does():
    found = later(b"born,other\n03-Mar-68,1\n", {"born": "date"}, Conventions(), header=True).born
    assert format_cells(found, "date") == [pd.to_datetime("03-Mar-68", format="mixed").strftime("%Y-%m-%d")]


def test_a_spreadsheets_serials_reach_back_to_births_unless_they_may_be_days_since_1970():
    assert format_cells(later(b"x,y\n33450,1\n21833,1\n", {"x": "date"}, Conventions()).x, "date") == [
        "1991-07-31",
        "1959-10-10",
    ]
    with pytest.raises(InputError, match="is no date"):
        later(b"x,y\n19753,1\n19754,1\n", {"x": "date"}, Conventions())


RANDOM = np.random.default_rng(0)
SCATTERED = RANDOM.choice(np.arange(20_000, 900_000), 200, replace=False)


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", np.arange(200), True),
        ("x", RANDOM.permutation(400)[:200] + 5000, True),
        ("x", RANDOM.integers(10**8, 10**9, 200), True),
        ("x", [f"A{number}" for number in SCATTERED], True),
        ("x", [f"{number:09}" for number in SCATTERED], True),
        *((name, SCATTERED, True) for name in ("customerID", "SSN", "Account No.", "phone", "price_id", "index")),
        ("x", np.sort(SCATTERED), False),
        ("x", 1_700_000_000 + np.sort(SCATTERED), False),
        ("x", np.arange(200) + 0.5, False),
        ("x", pd.date_range("2020-01-01", periods=200), False),
        ("shop_id", np.arange(200) // 4, False),
        *((name, np.arange(200), False) for name in ("year", "Weight (g)", "price index")),
        *((name, np.sort(SCATTERED), False) for name in ("income", "paid", "account balance", "number of visits")),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_identifiers_are_told_from_measurements_that_all_differ(name, cells, expected):
    assert read(csv(pd.DataFrame({name: cells, "other": 1})), header=True).columns[name].identifier == expected


PEOPLE = pd.DataFrame(
    {
        "income": [47.1, 999, np.nan, 52.0] * 5,
        "region": [1.0, 2, 2, np.nan] * 5,
        "town": ["Oslo", "New York", "", "Oslo"] * 5,
        "born": [date(1955, 3, 4), date(1999, 12, 31), None, date(1970, 1, 1)] * 5,
    }
)
LABELS = {"income": {999: "refused"}, "region": {1: "North", 2: "South"}}


def written(folder, writer, frame=PEOPLE, **options):
    getattr(pyreadstat, writer)(frame, folder / "file", **options)
    return (folder / "file").read_bytes()


@pytest.mark.parametrize(
    ("writer", "options"),
    [
        ("write_dta", {"variable_value_labels": LABELS}),
        ("write_dta", {"variable_value_labels": LABELS, "version": 10}),
        ("write_sav", {"variable_value_labels": LABELS}),
        ("write_sav", {"variable_value_labels": LABELS, "compress": True}),
        ("write_por", {}),
        ("write_xport", {}),
        ("write_xport", {"file_format_version": 5}),
    ],
)
def test_stata_spss_and_sas_files_are_read_with_their_value_labels(tmp_path, writer, options):
    data = written(tmp_path, writer, **options)
    north, south = ("North", "South") if "variable_value_labels" in options else (1, 2)
    expected = [
        [47.1, north, "Oslo", "1955-03-04"],
        [999, south, "New York", "1999-12-31"],
        [None, south, None, None],
        [52, None, "Oslo", "1970-01-01"],
    ]
    rows = read(zipped({"people.dta": data, "terms.pdf": "%PDF"})).to_records(slice(None))
    assert [list(row.values()) for row in rows] == expected * 5


@pytest.mark.parametrize("writer", ["write_sav", "write_xport"])  # only the first states its length
def test_such_a_file_is_held_to_the_limits(tmp_path, monkeypatch, writer):
    monkeypatch.setattr(limits, "ROWS", 19)
    with pytest.raises(InputError, match="more than 19 rows"):
        read(written(tmp_path, writer))


def test_a_damaged_file_is_refused_even_if_it_crashes_the_library(tmp_path, monkeypatch):
    data = written(tmp_path, "write_sav")
    with pytest.raises(InputError, match="the SPSS file cannot be read"):
        read(data[:-100])
    (tmp_path / "crash.py").write_text("import os\nos.abort()\n")
    monkeypatch.setattr("gmooar.io.formats.statistical._SCRIPT", tmp_path / "crash.py")
    with pytest.raises(InputError, match=r"the SPSS file cannot be read \(it is damaged\)"):
        read(data)


def test_a_stata_file_from_pandas_keeps_its_categories_and_its_decimals(tmp_path):
    frame = pd.DataFrame({"size": np.float32([47.1, 0.3]), "city": pd.Categorical(["Zürich", "Łódź"])})
    frame.to_stata(tmp_path / "a.dta", write_index=False, version=118)
    rows = read((tmp_path / "a.dta").read_bytes()).to_records(slice(None))
    assert rows == [{"size": 47.1, "city": "Zürich"}, {"size": 0.3, "city": "Łódź"}]


def test_a_later_file_gives_codes_or_labels_as_the_training_file_did(tmp_path):
    frame = pd.DataFrame({"income": [999.0, 999], "region": [1.0, 3]})
    data = written(tmp_path, "write_sav", frame, variable_value_labels=LABELS)
    rows = later(data, {"income": "number", "region": "category"}, Conventions())
    assert rows.to_dict("list") == {"income": [999, 999], "region": ["North", "3"]}

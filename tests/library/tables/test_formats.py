"""What is particular to one encoding or format."""

import io
import re
import subprocess
import sys
import zipfile

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from openpyxl.utils import get_column_letter

from gmooar.errors import InputError
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
from tests.support.spellings import with_stray_cell, workbook, zipped
from tests.support.tables import csv, loans
from tests.support.tiers import long, long_except

pytestmark = pytest.mark.compatibility
FRAME = loans(60)[["income", "city", "approved"]]
HEADERS = {
    "cp1252": [
        *("Oberfläche;Höhe;Kühllast", "Größe;Gewicht;Straße", "Année;Durée;Coût", "âge;salaire;département"),
        *("Año;Región;Población", "país;situação;número", "Kön;Ålder;Län", "Køn;År;Beløb", "Sukupuoli;Ikä;Määrä"),
        *("Temp °C;Fläche m²;Preis €", "Müller;x;y", "preço;mês;ação", "Þyngd;Hæð;Aldur", "name;naïve;café"),
    ],
    "cp1251": ["Площадь;Высота;Нагрузка", "Город;n;x", "Вік;Стать;Дохід"],
    "cp932": ["面積;高さ;冷房負荷", "id;名前;x", "ｺｰﾄﾞ;価格;数"],
}


def read(data, **options):
    return read_table(data, ReadOptions(**options))


def rows(data):
    return read(data).to_records(slice(None))


@pytest.mark.parametrize(
    ("legacy", "header"),
    long_except(
        [(name, header) for name in HEADERS for header in HEADERS[name]],
        [(name, headers[0]) for name, headers in HEADERS.items()],
        unpack=True,
    ),
)
def test_a_short_header_above_numbers(legacy, header):
    text = header + "\n" + "".join(f"{row % 90},5;{row % 7};{row % 40},25\n" for row in range(300))
    for encoding in (legacy, "utf-8", "utf-16", "utf-32"):
        table = read(text.encode(encoding))
        assert list(table.frame) == header.split(";")
        named = [legacy in warning and "`encoding`" in warning for warning in table.profile.warnings]
        assert named == [True] * (encoding == legacy)
    assert read(text.encode(legacy), encoding=legacy).profile.warnings == []


@pytest.mark.parametrize(
    ("encoding", "word"),
    [*(("cp1252", word) for word in ("Peña", "Crème", "Tromsø", "€5")), ("cp1251", "Москва"), ("utf-8", "é")],
)
@pytest.mark.parametrize("before", [long(1), 40_000])
def test_a_few_accents_anywhere(encoding, word, before):
    data = ("city,n\n" + "Rome,2\n" * before + f"{word},1\n{word},3\n").encode(encoding)
    assert set(read(data).columns["city"].values) == {word, "Rome"}


def test_a_zip_file_says_what_it_left_out():
    warnings = read(zipped({"loans.txt": csv(FRAME), "readme.txt": "x", "._loans.txt": ""})).profile.warnings
    assert warnings == ["Read 'loans.txt' of the zip file, and not 'readme.txt'."]


def test_arff_declarations_are_no_rows_whatever_commas_they_hold():
    head = "@relation r\r\n@attribute a{x,y,'p, q'}\r\n@attribute \"b c\" real\r\n@attribute d {0,1}\r\n@data\r\n"
    assert rows(f"{head}'p, q',1.234,1\r\n?,?,0\r\n{{1 7}}\r\n".encode()) == [
        {"a": "p, q", "b c": 1.234, "d": 1},
        {"a": None, "b c": None, "d": 0},
        {"a": "x", "b c": 7, "d": 0},
    ]


def test_a_column_that_only_a_late_row_fills_is_kept_in_its_place():
    table = read(b"a,,,b,,\n" + b"1,,,x,,\n2,,,y,,\n" * 100 + b"3,,,x,,far\n4,,near,y,,\n5,,,x,,\n")
    assert list(table.frame) == ["a", "column 2", "b", "column 4"]
    assert [list(row.values()) for row in table.to_records([0, -3, -2])] == [
        [1, None, "x", None],
        [3, None, "x", "far"],
        [4, "near", "y", None],
    ]


def rewritten(book, change):
    archive = zipfile.ZipFile(io.BytesIO(book))
    parts = {name: archive.read(name) for name in archive.namelist()}
    return zipped({name: change(part) if "worksheets/" in name else part for name, part in parts.items()})


@pytest.mark.parametrize(
    "change",
    [
        lambda xml: xml,
        lambda xml: re.sub(rb'<c (r="\w+") ([^>]+)>', rb"<c \2 \1>", xml),
        lambda xml: re.sub(rb"<(/?)(\w)", rb"<\1x:\2", xml).replace(b"xmlns=", b"xmlns:x="),
        lambda xml: re.sub(rb' r="[ABC]\d+"', b"", xml),
    ],
    ids=["as Excel writes", "attributes in another order", "with a prefix", "cells that state no place"],
)
def test_a_stray_cell_is_skipped_and_rows_keep_their_numbers(change):
    table = read(rewritten(with_stray_cell(FRAME, "XFD900000", "oops"), change))
    assert table.to_records(slice(None)) == rows(csv(FRAME))
    assert table.profile.warnings == ["Skipped row 900000 and what follows, as a footer: 'oops'."]


def test_a_far_cell_costs_no_memory(tmp_path):
    (tmp_path / "a.xlsx").write_bytes(with_stray_cell(FRAME, "CZ900000", " "))
    script = """
import pathlib, resource, sys
resource.setrlimit(resource.RLIMIT_DATA, (10**9, 10**9))
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
print(read_table(pathlib.Path(sys.argv[1]).read_bytes(), ReadOptions()).frame.shape)
"""
    ran = subprocess.run([sys.executable, "-c", script, tmp_path / "a.xlsx"], capture_output=True, text=True)
    assert ran.stdout == "(60, 3)\n", ran.stderr


def test_dates_beyond_the_calendar_count_as_missing():
    far = {"moment": pa.array([2**62, 0], pa.timestamp("us")), "day": pa.array([2**30, 0], pa.date32())}
    pq.write_table(pa.table(far), buffer := io.BytesIO())
    assert rows(buffer.getvalue()) == [{"moment": None, "day": None}, {"moment": "1970-01-01", "day": "1970-01-01"}]


def test_periods_in_parquet_are_read_alike_by_a_process_that_never_made_one(tmp_path):
    pd.DataFrame({"month": pd.period_range("2020-01", periods=2, freq="M"), "n": [1, 2]}).to_parquet(tmp_path / "a")
    script = """
import pathlib, sys
from gmooar.io.datasets import ReadOptions
from gmooar.io.reading import read_table
print(read_table(pathlib.Path(sys.argv[1]).read_bytes(), ReadOptions()).columns["month"].values)
"""
    ran = subprocess.run([sys.executable, "-c", script, tmp_path / "a"], capture_output=True, text=True)
    assert ran.stdout == "['2020-01', '2020-02']\n", ran.stderr


def test_an_encoding_that_gives_half_a_character_is_refused():
    with pytest.raises(InputError, match="binary"):
        read(rb"a,b\n\ud800,1\n", encoding="unicode_escape")


@pytest.mark.parametrize("content", [b"", b"<is><t> </t></is>"], ids=["formatted", "spaces"])
def test_empty_columns_of_a_workbook_count_to_no_limit(content):
    letters = (get_column_letter(number).encode() for number in range(4, 1200))
    cells = b"".join(b'<c r="%b2" t="inlineStr">%b</c>' % (column, content) for column in letters)
    book = rewritten(workbook(FRAME), lambda xml: xml.replace(b'</row><row r="3"', cells + b'</row><row r="3"'))
    assert len(book) > len(workbook(FRAME)) + 1000
    assert rows(book) == rows(csv(FRAME))

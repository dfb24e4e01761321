"""One table, saved in the ways that people and their programs save it."""

import gzip
import io
import unicodedata
import zipfile
from csv import QUOTE_ALL, QUOTE_NONNUMERIC
from unittest import mock

import openpyxl
import pandas as pd

from tests.support.tables import csv


def csv_ending_in(frame, line_end):
    """Python 3.14's writer refuses a line end that holds the separator."""
    return csv(frame, lineterminator="\r\n").replace(b"\r\n", line_end.encode())


def workbook(frame, startrow=0, startcol=0, **other_sheets):
    buffer = io.BytesIO()
    with pd.ExcelWriter(buffer) as book:
        for name, other in other_sheets.items():
            other.to_excel(book, sheet_name=name, index=False)
        frame.to_excel(book, sheet_name="data", index=False, startrow=startrow, startcol=startcol)
        if startrow:
            book.sheets["data"]["A1"] = "Loans, first quarter"
    return buffer.getvalue()


def reading_the_last_sheet():
    """Stands for a release that took the largest sheet unasked, which in these tests is the last."""
    return mock.patch("gmooar.io.formats.workbook.list_tables", lambda sheets: sheets[-1:])


def zipped(files):
    with zipfile.ZipFile(buffer := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, data in files.items():
            archive.writestr(name, data)
    return buffer.getvalue()


def with_stray_cell(frame, place, value):
    book = openpyxl.load_workbook(io.BytesIO(workbook(frame)))
    book["data"][place] = value
    book.save(buffer := io.BytesIO())
    return buffer.getvalue()


def _arff(frame):
    types = dict.fromkeys(frame.select_dtypes("number"), "NUMERIC") | {"income": "integer", "sex": "{F, M}"}
    types["joined"] = 'date "yyyy-MM-dd"'
    head = "".join(f"@attribute\t'{name}'\t{types.get(name, 'string')}\n" for name in frame)
    data = csv(frame, header=False, quoting=QUOTE_NONNUMERIC, quotechar="'").replace(b"''", b"?")
    return f"% Made-up loans, in 11 columns\n\n@RELATION made up\n{head}\n@data\n% first row\n".encode() + data


def _dates(spelling):
    return lambda frame: csv(frame.assign(joined=[day.strftime(spelling) for day in frame.joined]))


def _encoded(encoding):
    return lambda frame: csv(frame).decode().encode(encoding)


def _untidy_labels(frame):
    untidy = frame.copy()
    for name in ("city", "approved"):
        untidy.loc[::7, name] = untidy[name].str.upper()
        untidy.loc[1::9, name] = " " + untidy[name] + "\u00a0"
    return csv(untidy)


def _below_header(line):
    return lambda frame: csv(frame).replace(b"\n", b"\n" + line + b"\n", 1)


SPELLINGS = {
    "plain": csv,
    "gzip": lambda frame: gzip.compress(csv(frame)),
    "tabs": lambda frame: csv(frame, sep="\t"),
    "bars": lambda frame: csv(frame, sep="|"),
    "semicolons and decimal commas": lambda frame: csv(frame, sep=";", decimal=","),
    "sep line": lambda frame: b"sep=;\r\n" + csv(frame, sep=";", lineterminator="\r\n"),
    "all quoted": lambda frame: csv(frame, quoting=QUOTE_ALL),
    "old Mac line ends": lambda frame: csv(frame, lineterminator="\r"),
    "no last line end": lambda frame: csv(frame).rstrip(),
    "spaces around cells": lambda frame: csv(frame).replace(b",", b" , "),
    "a comma ends each line": lambda frame: csv_ending_in(frame, ",\n"),
    "thousands": lambda frame: csv(frame.assign(amount=frame.amount.map("${:,.0f}".format))),
    "markers": lambda frame: csv(frame, na_rep="NA"),
    "untidy labels": _untidy_labels,
    "windows-1252": _encoded("cp1252"),
    "byte-order mark": _encoded("utf-8-sig"),
    "utf-16": _encoded("utf-16"),
    "decomposed accents": lambda frame: unicodedata.normalize("NFD", csv(frame).decode()).encode(),
    "title": lambda frame: b"Loans, first quarter\nExported 2024-04-01\n\n" + csv(frame),
    "padded title": lambda frame: b"Loans,,,,,,,,,,\n,,,,,,,,,,\n" + csv(frame),
    "empty rows": lambda frame: csv_ending_in(frame, "\n\n,,,,,,,,,,\n"),
    "units": _below_header(b",k,k,years,,,,,,,EUR"),
    "a rule below the header": _below_header(b",-,-,-,,,,,,,-"),
    "footer": lambda frame: csv(frame) + b"Total,,,,,,,,,,99999\n\nSource: the ledger\n",
    "two files joined": lambda frame: csv(frame[:50]) + csv(frame[50:]),
    "day first": _dates("%d/%m/%Y"),
    "month first": _dates("%m/%d/%y"),
    "dotted dates": _dates("%d.%m.%Y"),
    "month names": _dates("%B %d, %Y"),
    "midnight": _dates("%Y-%m-%d 00:00:00"),
    "empty columns past the limit": lambda frame: csv_ending_in(frame, "," * 1100 + "\n"),
    "empty columns in the header alone": lambda frame: csv(frame).replace(b"\n", b"," * 1100 + b"\n", 1),
    "zip": lambda frame: zipped({"export": csv(frame)}),
    "zip from a Mac, with notes": lambda frame: zipped(
        {
            "a/": "",
            "a/README.txt": "Loans",
            "a/Loans.CSV": csv(frame),
            "__MACOSX/a/._Loans.CSV": "\0",
            "a/.DS_Store": "",
        }
    ),
    "zipped xlsx": lambda frame: zipped({"loans.xlsx": workbook(frame), "terms.pdf": "%PDF"}),
    "arff": _arff,
    "arff with a title": lambda frame: b"Loans, first quarter\n" + _arff(frame),
    "xlsx with a far space": lambda frame: with_stray_cell(frame, "CZ900000", " "),
    "xlsx with a word in its last cell": lambda frame: with_stray_cell(frame, "XFD1048576", "end"),
    "xlsx": workbook,
    "xlsx with a title": lambda frame: workbook(frame, startrow=2, startcol=1),
    "parquet": lambda frame: frame.to_parquet(),
    "parquet with an index": lambda frame: (
        frame.set_axis(frame.index.to_numpy() ** 2).astype({"city": "category"}).to_parquet()
    ),
    "parquet padded with NULs": lambda frame: frame.assign(
        city=frame.city.where(frame.index % 2 == 0, frame.city + "\0\0"), plan=frame.plan + "\0"
    ).to_parquet(),
    "gzipped parquet": lambda frame: gzip.compress(frame.to_parquet()),
}

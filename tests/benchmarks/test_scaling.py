"""The benchmark of time and memory at ten times the size."""

import pytest

from benchmarks.scaling import growth
from tests.support import media
from tests.support.printed_tables import numbers, rows

pytestmark = pytest.mark.long


def zip_shapes(count):
    return media.zipped({path.replace("oval", "Shirt"): file for path, file in media.shapes(count).items()})


def test_growth(monkeypatch, capsys):
    monkeypatch.setitem(growth.CASES, "rows", growth.CASES["rows"]._replace(size=5_000))
    monkeypatch.setitem(growth.CASES, "images", growth.CASES["images"]._replace(size=60, make_file=zip_shapes))
    growth.main(["rows", "images"], steps=2)
    table = rows(capsys.readouterr().out)
    assert [numbers(row["Sizes"]) for row in table] == [[5_000, 50_000], [60, 600]]
    few_rows, many_rows = numbers(table[0]["Peak memory, MiB"])
    assert 0 < few_rows < many_rows

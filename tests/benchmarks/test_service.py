"""The benchmarks of the service under load and under faults."""

import subprocess
import sys
from pathlib import Path

import pytest

from benchmarks.service import load
from tests.support.printed_tables import numbers, rows
from tests.support.programs import Postgres, Redis
from tests.support.server import QUICK

pytestmark = pytest.mark.long


def test_load(monkeypatch, capsys):
    for name, size in {"CLIENTS": 3, "MODELS": 10, "STORED": 800, "TRIES": 10, "SPEC": QUICK}.items():
        monkeypatch.setattr(load, name, size)
    load.main()
    (row,) = rows(capsys.readouterr().out)
    assert row["Statuses for 3 clients"] == "30 x 200"
    median, worst = numbers(row["`/health`, ms: median (worst)"])
    first, last = numbers(row["MiB after 1 and 10 models"])
    assert 0 < median <= worst and 100 < first < 4000 and last < 1.2 * first
    assert min(numbers(row["Listing 20 and 800 runs, ms"])) > 0


def test_soak():
    with Postgres(), Redis():  # skips where they are missing
        pass
    command = [sys.executable, "-m", "benchmarks.service.soak", "--runs", "4"]
    result = subprocess.run(command, cwd=Path(__file__).parents[2], capture_output=True, text=True, timeout=600)
    assert result.stdout, result.stderr
    (row,) = rows(result.stdout)
    faults = ("Not succeeded", "Finished twice", "With a gap", "On another front", "Processes left")
    assert ([row[fault] for fault in faults], result.returncode) == (["0"] * 5, 0)
    assert sum(int(count) for what, count in row.items() if what.startswith("Killed")) > 0

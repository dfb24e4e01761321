"""The docs' measuring commands, at a small size. Each must print a whole table; no time is judged."""

import functools
import os
import re
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
from PIL import Image

from benchmarks import adult, daily_life, functions, load, many_objectives, scaling, synthetic
from benchmarks.speed import __main__ as speed
from benchmarks.speed import fairlearn_grid, steps
from docs import record_animation
from gmooar.training import Trainer
from tests.support.faces import write_celeba
from tests.support.programs import Postgres, Redis

pytestmark = pytest.mark.slow


@pytest.fixture(autouse=True)
def one_seed(monkeypatch):
    monkeypatch.setattr(sys, "argv", ["benchmark", "--seeds", "1"])
    with mock.patch.dict(os.environ):
        yield


@pytest.fixture
def two_steps(monkeypatch):
    start = Trainer.__init__

    def briefly(self, spec, *arguments, **options):
        training = spec.training.model_copy(update={"steps": 2, "epochs": None})
        start(self, spec.model_copy(update={"training": training}), *arguments, **options)

    monkeypatch.setattr(Trainer, "__init__", briefly)


def rows(printed):
    """Every table's rows, as dictionaries by heading."""
    assert not re.search(r"\b(nan|inf)\b", printed)
    found = []
    for table in re.findall(r"(?:^\|.*\n)+", printed, re.MULTILINE):
        head, _, *body = (line[2:-2].split(" | ") for line in table.splitlines())
        found += [dict(zip(head, row, strict=True)) for row in body]
    return found


@pytest.mark.parametrize(
    ("command", "count"),
    [(synthetic.main, 9), (functools.partial(functions.main, 1), len(functions.CASES))],
    ids=["synthetic", "functions"],
)
def test_quality(command, count, two_steps, capsys):
    command()
    assert len(rows(capsys.readouterr().out)) == count


def test_adult(capsys):
    adult.main()
    (row,) = rows(capsys.readouterr().out)
    assert float(row["Best accuracy"]) >= 0.862


def test_many_objectives(two_steps, monkeypatch, capsys):
    monkeypatch.setattr(many_objectives, "write_celeba", lambda folder, **_: write_celeba(folder, 32, 4, 4))
    many_objectives.main(1, image_steps=2)
    assert [row["Steps"] for row in rows(capsys.readouterr().out)] == ["2"] * 4


def test_scaling(monkeypatch, capsys):
    monkeypatch.setattr(scaling, "SIZES", (1000, 2000))
    scaling.main()
    assert len(rows(capsys.readouterr().out)) == 4


def test_load(monkeypatch, capsys):
    for name, size in {"CLIENTS": 3, "MODELS": 10, "STORED": 200, "TRIES": 2}.items():
        monkeypatch.setattr(load, name, size)
    load.main()
    assert [row["Answers to 3 clients"] for row in rows(capsys.readouterr().out)] == ["60 x 200"] * 2


def test_daily_life(monkeypatch, capsys):
    for name, size in {"EVALUATIONS": 3, "ROWS": 1000, "RUNS": 2, "IDLE_SECONDS": 0.2}.items():
        monkeypatch.setattr(daily_life, name, size)
    daily_life.main()
    busy, idle = rows(capsys.readouterr().out)
    assert (busy["Evaluations"], idle["After 2 runs"][-1]) == ("3 x 200", "%")


def test_soak():
    """With so few runs, the kills may use up one's tries or its time, which the exit status must then tell."""
    with Postgres(), Redis():  # skips where they are missing
        pass
    command = [sys.executable, "-m", "benchmarks.soak", "--runs", "4"]
    result = subprocess.run(command, cwd=Path(__file__).parents[1], capture_output=True, text=True, timeout=600)
    assert result.stdout, result.stderr
    (row,) = rows(result.stdout)
    assert [row[fault] for fault in ("Finished twice", "With a gap", "On another front", "Processes left")] == ["0"] * 4
    assert result.returncode == (row["Not succeeded"] != "0")


@pytest.mark.parametrize(("part", "count"), [("fairlearn_grid", 6), ("growth", 2)])
def test_speed_of_runs(part, count, two_steps, monkeypatch, capsys):
    people = fairlearn_grid.uploaded().frame.head(300)
    monkeypatch.setattr(fairlearn_grid, "built_in", lambda spec: [mock.Mock(frame=people)])
    speed.main([part], 1)
    assert len(rows(capsys.readouterr().out)) == count


@pytest.mark.parametrize(("part", "count"), [("steps", 5), ("service", 3), ("frames", 2)])
def test_speed_of_parts(part, count, monkeypatch, capsys):
    monkeypatch.setattr(steps, "CYCLE", 2)
    monkeypatch.setattr(steps, "write_celeba", lambda folder, **_: write_celeba(folder, 64, 4, 4))
    speed.main([part], 1)
    assert len(rows(capsys.readouterr().out)) == count


def test_the_readmes_animation(monkeypatch, tmp_path):
    monkeypatch.setattr(record_animation, "OUT", tmp_path / "dashboard.gif")
    record_animation.main()
    with Image.open(record_animation.OUT) as animation:
        assert animation.n_frames > 20

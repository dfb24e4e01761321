"""The table of `make bench`."""

import runpy
import sys
from unittest import mock

import pytest

from benchmarks.speed import __main__ as speed
from benchmarks.speed import fairlearn_grid, frames, kinds, processes, service, slides, steps
from benchmarks.speed.ratios import at_most
from tests.support.faces import write_celeba
from tests.support.printed_tables import numbers, rows

pytestmark = pytest.mark.long


def assert_adds_up(row):
    """A row of the speed table: its ratio is that of its two figures, and its verdict is its target's."""
    ratio, ours, theirs = numbers(row["Measured"])
    ours, theirs = (theirs, ours) if "faster" in row["Measured"] else (ours, theirs)
    if "points" in row["Measured"]:
        assert ratio == pytest.approx(100 * (ours - theirs), abs=0.02)
    else:
        assert ratio == pytest.approx(ours / theirs, rel=0.03, abs=0.051) and ours > 0
    for target in numbers(row["Target"]):
        if abs(ratio - target) > 0.051:  # or rounding could hide the side
            assert (row["Met"] == "yes") == (ratio < target if "at most" in row["Target"] else ratio > target)


def test_beside_fairlearn(shortened, monkeypatch, capsys):
    people = fairlearn_grid.uploaded().frame.head(300)
    monkeypatch.setattr(fairlearn_grid, "load_built_in_design", lambda spec: mock.Mock(table=mock.Mock(frame=people)))
    models = shortened(2)
    assert not speed.main(["fairlearn_grid"], 1)
    table = rows(capsys.readouterr().out)
    for row in table:
        assert_adds_up(row)
    measures = [point.metrics for point in models[0].front("test").points]
    for row, gap in zip(table[1:], fairlearn_grid.GAPS, strict=True):
        best = max((each["income.accuracy"] for each in measures if each["fairness.gap"] <= gap), default=0)
        assert numbers(row["Measured"])[1] == pytest.approx(best, abs=1e-4)
    assert numbers(table[-1]["Measured"])[2] > 0.7


@pytest.mark.parametrize(("part", "count"), [("steps", 5), ("service", 3), ("slides", 1), ("frames", 2), ("kinds", 12)])
def test_parts(part, count, monkeypatch, capsys):
    monkeypatch.setattr(steps, "CYCLE", 2)
    monkeypatch.setattr(steps, "FACES_A_BATCH", 2)
    monkeypatch.setattr(kinds, "STEPS", 2)
    monkeypatch.setattr(kinds, "SIZE", {})
    monkeypatch.setattr(steps, "write_celeba", lambda folder, **_: write_celeba(folder, 64, 4, 4))
    monkeypatch.setitem(service.ADULT, "training", {"steps": 2})
    monkeypatch.setitem(frames.SPEC, "training", {"steps": 10})
    monkeypatch.setattr(slides, "SIDES", [32])
    assert not speed.main([part], 1)
    table = rows(capsys.readouterr().out)
    assert len(table) == count
    for row in table:
        if row["Beside"]:
            assert_adds_up(row)
        else:
            assert (row["Met"] == "yes") == (numbers(row["Measured"]) <= numbers(row["Target"]))


def test_two_processes():
    ratio, sent = processes.measure(1, steps=4, batch_size=4)
    assert_adds_up({"Measured": ratio.measured, "Target": ratio.target, "Met": "yes" * ratio.met})
    assert numbers(sent.measured)[0] > numbers(sent.beside)[0] == 422


@pytest.mark.parametrize("crashes", [False, True])
def test_a_crash_fails_the_command_and_a_missed_target_does_not(crashes, monkeypatch, capsys):
    def measure_noisily(tries):
        print("a library's chatter")
        if crashes:
            raise RuntimeError("broken")
        return []

    monkeypatch.setattr(steps, "measure", measure_noisily)
    monkeypatch.setattr(service, "measure", lambda tries: [at_most(1, "slow", "fast", 2, 1)])
    monkeypatch.setattr(sys, "argv", ["speed", "--parts", "steps", "service"])
    with pytest.raises(SystemExit) as ended:
        runpy.run_path(speed.__file__, run_name="__main__")
    printed = capsys.readouterr().out
    assert ended.value.code == ("These parts failed: steps" if crashes else 0)
    assert [row["Met"] for row in rows(printed)] == ["**no**"] and "chatter" not in printed

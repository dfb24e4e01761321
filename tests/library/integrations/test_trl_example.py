"""The example and the benchmark, on a tiny model with rewards that need no download."""

import functools
import sys

import pytest

from benchmarks.language import rewards as benchmark
from examples import rewards as example
from tests.support.commands import gmooar_command
from tests.support.rewards import digits, letters

pytestmark = pytest.mark.long


@pytest.fixture(autouse=True)
def _tiny(tiny_models, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(example, "MODEL", tiny_models["gpt2"])
    for name, reward in (("cheerful", letters), ("on_topic", digits)):
        renamed = functools.partial(reward)
        renamed.__name__ = name
        monkeypatch.setattr(example, name, renamed)
    monkeypatch.setattr(benchmark, "REWARDS", [letters, digits])


def test_the_example_saves_a_model_that_ships(tmp_path, capsys):
    example.main(live=False)
    assert "11 solutions after 50 steps" in capsys.readouterr().out
    assert "| on\\_topic | reward |" in (tmp_path / "rewards/adapter/README.md").read_text()
    assert gmooar_command("ship", "rewards/model", "--maximize", "cheerful", "--out", "shipped").exit_code == 0
    assert (tmp_path / "shipped/adapter_model.safetensors").is_file()


def test_the_benchmark(monkeypatch, capsys):
    def print_rows(*arguments):
        monkeypatch.setattr(sys, "argv", ["program", *arguments])
        benchmark.main()
        return [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if line[:1] == "|"][2:]

    _, ours, soup, finer, fixed = print_rows("--seeds", "1", "--steps", "20", "--prompts", "16")
    assert [len(row[-1].split("; ")) for row in (ours, soup, finer, fixed)] == [11, 11, 16, 1]
    assert ours[2] == soup[2] and float(finer[4]) >= float(soup[4]) > 0
    ((our_seconds, their_seconds, *_),) = print_rows("--step-cost", "2")
    assert float(our_seconds) > 0 and float(their_seconds) > 0

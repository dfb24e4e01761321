"""The example and the benchmarks, on a tiny model."""

import runpy
import sys

import numpy as np
import pytest

from benchmarks.language import memory, readability, soups, summaries
from gmooar.training.building import build_model
from tests.support import language

pytestmark = pytest.mark.long


@pytest.fixture
def reviews(tiny_models, tmp_path, monkeypatch):
    records = [
        {"technical": f"Tell me of all {number} of them. A{row['ships'] * 2}.", "plain": f"A{row['cats']}."}
        for number, row in enumerate(language.rows(120))
    ]
    (file := tmp_path / "reviews.jsonl").write_bytes(language.jsonl(records))
    monkeypatch.setattr(summaries, "MODEL", tiny_models["gpt2"])
    return str(file)


def printed(main, arguments, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["program", *arguments])
    main()
    return [line.strip("| ").split(" | ") for line in capsys.readouterr().out.splitlines() if line.startswith("|")][2:]


def test_the_grade_and_the_repetition_of_known_texts():
    assert readability.grade("The cat sat on the mat.") == pytest.approx(0.39 * 6 + 11.8 - 15.59)
    counts = {"table": 2, "make": 1, "treated": 2, "walked": 1, "hospital": 3, "the": 1}
    assert {word: readability.syllables(word) for word in counts} == counts
    assert readability.repetition("a b c a b c") == 0.25


def test_the_example_and_its_readability(reviews, tmp_path, monkeypatch, capsys, request):
    monkeypatch.chdir(tmp_path)
    example = request.config.rootpath / "examples" / "plain_language.py"
    arguments = [reviews, "--model", summaries.MODEL, "--steps", "200"]
    printed(lambda: runpy.run_path(example, run_name="__main__"), arguments, monkeypatch, capsys)
    technical, *_, plain = printed(readability.main, ["plain_language", "--prompts", "10"], monkeypatch, capsys)
    assert float(technical[-1]) > float(plain[-1])


@pytest.mark.parametrize("pair", list(summaries.OBJECTIVES))
def test_the_benchmarks_own_losses_are_the_products(reviews, tmp_path, monkeypatch, capsys, pair):
    trainers = []
    monkeypatch.setattr(soups, "Trainer", lambda run, new=soups.Trainer: trainers.append(new(run)) or trainers[0])
    ours, soup, fixed = printed(soups.main, [reviews, pair, "--seeds", "1", "--steps", "10"], monkeypatch, capsys)
    model = build_model(trainers[0])
    expected = [model.evaluate([1 - weight, weight], "test").objectives for weight in soups.WEIGHTS]
    shown = [[float(number) for number in point.split(", ")] for point in ours[-1].split("; ")]
    np.testing.assert_allclose(shown, expected, atol=6e-4)
    assert ours[1] == soup[1] and float(soup[3]) > 0 and fixed[2] == "Equal weights"


def test_memory(reviews, monkeypatch, capsys):
    monkeypatch.setattr(memory, "_apart", lambda function, *arguments: function(*arguments))
    ((pair, ours, plain, ratio),) = printed(memory.main, [reviews, "prefer"], monkeypatch, capsys)
    assert (pair, float(ratio)) == ("prefer", pytest.approx(float(ours) / float(plain), abs=0.01))

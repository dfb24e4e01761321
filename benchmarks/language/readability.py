"""How hard the example's model is to read along its slider, and how much it repeats itself, on held-out prompts."""

import argparse
import re
from pathlib import Path

import numpy as np

import gmooar
from benchmarks.common import print_head, print_row
from benchmarks.language.soups import WEIGHTS
from benchmarks.language.summaries import sentences


def words(text: str) -> list[str]:
    """Numbers are none: they would count as easy words."""
    return re.findall(r"[a-z]+(?:'[a-z]+)?", text.lower())


def syllables(word: str) -> int:
    """Its runs of vowels, less a silent e."""
    return max(len(re.findall("[aeiouy]+", word)) - bool(re.search("[^aeiouyl]e$|[^aeiouytd]ed$", word)), 1)


def grade(text: str) -> float:
    """Flesch and Kincaid's."""
    own = words(text)
    return 0.39 * len(own) / len(sentences(text)) + 11.8 * sum(map(syllables, own)) / len(own) - 15.59


def repetition(text: str) -> float:
    """The share of its runs of three words that it has had before."""
    own = words(text)
    runs = list(zip(own, own[1:], own[2:], strict=False))
    return 1 - len(set(runs)) / len(runs) if runs else 0


def held_out_prompts(model: gmooar.Model) -> list[str]:
    problem = model.problem
    rows = (row for split in ("test", "validation") for row in problem._tokens[split][1])
    return list(dict.fromkeys(problem.base.tokenizer.decode(row.texts[0][: row.start].tolist()) for row in rows))


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("folder", type=Path, help="the model that examples/plain_language.py saved")
    options.add_argument("--prompts", type=int, default=50)
    arguments = options.parse_args()
    model, samples = gmooar.load(arguments.folder), []
    prompts = held_out_prompts(model)[: arguments.prompts]
    print_head("Weight on plain", "Texts", "Grade", "Its standard error", "Repeated triples", "Words")
    for weight in WEIGHTS:
        asked = {"preference": [1 - weight, weight], "max_tokens": 64}
        texts = [model.generate(prompt, seed=seed, **asked) for seed, prompt in enumerate(prompts)]
        grades = [grade(text) for text in texts if words(text)]
        figures = [f"{np.mean(grades):.1f}", f"{np.std(grades, ddof=1) / len(grades) ** 0.5:.1f}"]
        figures += [f"{np.mean([repetition(t) for t in texts]):.1%}", f"{np.mean([len(words(t)) for t in texts]):.0f}"]
        print_row([weight, len(grades), *figures])
        samples.append(texts[:3])
    for prompt, texts in zip(prompts, zip(*samples, strict=True), strict=False):
        print("", prompt, *(f"{weight}:{text!r}" for weight, text in zip(WEIGHTS, texts, strict=True)), sep="\n")


if __name__ == "__main__":
    main()

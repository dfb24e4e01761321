"""One language model that reports a medical review in plain words, in technical ones, or anywhere between.

Its argument is a JSONL file with the columns `technical` and `plain`, such as Cochrane's abstracts and their summaries.
"""

import argparse
import re
from pathlib import Path

import pandas as pd

import gmooar


def sentences(text: str) -> list[str]:
    return [each for each in re.split(r"(?<=[.!?])\s+(?=[A-Z])", text) if len(each.split()) > 5] or [text]


def texts(reviews: pd.DataFrame) -> pd.DataFrame:
    """Whole summaries are nearly as hard to read as the abstracts, so each side gets its most typical sentences."""
    abstracts, summaries = reviews["technical"].map(sentences), reviews["plain"].map(sentences)
    return pd.DataFrame(
        {
            "prompt": abstracts.str[0],
            "technical": abstracts.map(lambda own: max(own[1:], key=len, default="")),
            "plain": summaries.map(lambda own: " ".join(sorted(own, key=len)[:2])),
        }
    )


def trained(file: Path, folder: Path, model: str = "distilbert/distilgpt2", steps: int = 100) -> gmooar.Model:
    texts(pd.read_json(file, lines=True)).to_json(dataset := folder / "texts.jsonl", orient="records", lines=True)
    objectives = [{"name": column, "type": "imitate", "column": column} for column in ("technical", "plain")]
    problem = {"kind": "language-model", "model": model, "dataset": str(dataset), "objectives": objectives}
    return gmooar.fit(problem | {"max_length": 96, "held_out_rows": 25}, steps=steps)


if __name__ == "__main__":
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("file", type=Path)
    options.add_argument("--model", default="distilbert/distilgpt2")
    options.add_argument("--steps", type=int, default=100)
    arguments = options.parse_args()
    tuned = trained(arguments.file, Path(), arguments.model, arguments.steps)
    tuned.save("plain_language", include_data=True)  # the texts are public, and a dashboard shows some
    print(prompt := tuned.summary.prompts[0])
    for plain in (0, 0.5, 1):
        print(f"{plain:.0%} plain:{tuned.generate(prompt, preference=[1 - plain, plain], max_tokens=64)!r}")

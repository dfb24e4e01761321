"""Cochrane's technical abstracts and plain summaries (Devaraj et al., 2021), as problems."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

MODEL, TOKENS = "distilbert/distilgpt2", 128
OBJECTIVES = {
    "imitate": [{"name": name, "type": "imitate", "column": name, "prompt": False} for name in ("technical", "plain")],
    "prefer": [
        {"name": "plain", "type": "prefer", "chosen": "plain", "rejected": "technical"},
        {"name": "base", "type": "stay"},
    ],
}


def sentences(text: str) -> list[str]:
    return re.split(r"(?<=[.!?])\s+(?=[A-Z])", text.strip())


def problem(file: Path, folder: Path, pair: str, seed: int, **more: Any) -> dict[str, Any]:
    """The prompt is the abstract's first sentence. For `prefer`, the rejected text is the rest of the abstract."""
    frame = pd.read_json(file, lines=True)
    parts = frame["technical"].map(sentences)
    frame["prompt"] = parts.str[0]
    if pair == "prefer":
        frame["technical"] = parts.str[1:].str.join(" ")
    frame.to_json(path := folder / f"{pair}.jsonl", orient="records", lines=True)
    fields = {"model": MODEL, "dataset": str(path), "objectives": OBJECTIVES[pair], "max_length": TOKENS}
    return {"kind": "language-model", "split_seed": seed, **fields, **more}

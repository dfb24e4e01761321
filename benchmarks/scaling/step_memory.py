"""The estimate of a step's memory with a pretrained model, beside the real peak of two steps on the CPU.

Each case is a new process. Its peak is counted from after the libraries are imported.
"""

import argparse
import io
import itertools
import json
import multiprocessing
import resource
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import psutil
from PIL import Image

from benchmarks.common import print_head, print_row
from gmooar.io.table_data import zip_files
from gmooar.schema.base import UploadSpec
from gmooar.schema.memory import StepMemory
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

_ROWS = 60
_WORDS = ["the", "of", "and", "to", "in", "is", "that", "it", "was", "for"]
CASES = {
    "distilbert/distilgpt2": ("language", 8),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("language", 8),
    "sentence-transformers/all-MiniLM-L6-v2": ("text", 42),
    "timm/resnet18.a1_in1k": ("image", 42),
    "facebook/dinov2-small": ("image", 21),
}


def _problem(model: str, kind: str, folder: Path) -> dict[str, Any]:
    """Writes made-up rows: texts that fill 256 tokens, or images that are read at 224 pixels."""
    random, file = np.random.default_rng(0), folder / "rows"
    texts = [" ".join(random.choice(_WORDS, 300)) for _ in range(_ROWS)]
    if kind == "language":
        file.write_text("".join(json.dumps({"a": text, "b": text[4:]}) + "\n" for text in texts))
        imitating = [{"name": name, "type": "imitate", "column": name} for name in "ab"]
        return {"kind": "language-model", "model": model, "dataset": str(file), "objectives": imitating}
    labels = ["ab"[row % 2] for row in range(_ROWS)]
    if kind == "text":
        pd.DataFrame({"text": texts, "label": labels}).to_csv(file, index=False)
    else:
        images = [io.BytesIO() for _ in labels]
        for image in images:
            Image.fromarray(random.integers(0, 256, (112, 112, 3), np.uint8)).save(image, "PNG")
        file.write_bytes(zip_files((f"{labels[row]}/{row}.png", images[row].getvalue()) for row in range(_ROWS)))
    objectives = [
        {"name": "label", "type": "classification", "column": "label"},
        {"name": "worst", "type": "worst_class", "of": "label"},
    ]
    fields = {"dataset": str(file), "objectives": objectives, "encoders": {kind: model}, "fine_tune": True}
    return {"kind": "table", **fields}


def _measure(model: str) -> tuple[float, float]:
    import timm  # noqa: F401
    import transformers.modeling_utils  # noqa: F401

    kind, batch_size = CASES[model]
    with tempfile.TemporaryDirectory() as folder:
        training = {"batch_size": batch_size, "steps": 1000}
        problem = _problem(model, kind, Path(folder))
        spec = RunSpec.model_validate({"problem": problem, "training": training, "device": "cpu"})
        assert isinstance(spec.problem, UploadSpec)
        table, before = spec.problem.read_table(), psutil.Process().memory_info().rss
        trainer = Trainer(prepare_run(spec, table))
        steps = (tick for tick in trainer.ticks() if tick is None)
        list(itertools.islice(steps, 2))
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 - before
        return StepMemory(trainer.spec, table).bytes, peak


def main() -> None:
    options = argparse.ArgumentParser(description=__doc__)
    options.add_argument("models", nargs="*", default=list(CASES))
    print_head("Model", "Batch", "Estimate, GB", "Peak, GB", "Share")
    for model in options.parse_args().models:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            estimate, peak = pool.submit(_measure, model).result()
        print_row([model, str(CASES[model][1]), f"{estimate / 1e9:.2f}", f"{peak / 1e9:.2f}", f"{estimate / peak:.0%}"])


if __name__ == "__main__":
    main()

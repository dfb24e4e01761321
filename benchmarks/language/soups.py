"""One conditioned run beside a rewarded soup that gets the same CPU time, and one adapter at equal weights.

Our time is the whole training loop's, with the vectors' moves and the snapshots. All sides learn from the same rows.
"""

import json
import math
import tempfile
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from peft import PeftModel
from pymoo.indicators.hv import HV
from transformers import AutoModelForCausalLM

from benchmarks.common import parser, print_head, print_row
from benchmarks.language import lora, summaries
from gmooar.language.cutting import Tokens
from gmooar.language.export import build_lora_files
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

WEIGHTS = (0, 0.25, 0.5, 0.75, 1)
"""On the second objective."""
KL_REFERENCE = 1.0
RIVAL = {
    "imitate": {"rank": 16, "alpha": 32, "rate": 4e-3, "batch": 4},
    "prefer": {"rank": 16, "alpha": 32, "rate": 5e-4, "batch": 4},
}
"""Chosen on the validation rows of another split."""
TRAINING = {"imitate": {"steps": 70}, "prefer": {"steps": 44, "batch_size": 2}}

Rows = dict[int, list[Tokens]]


@torch.no_grad()
def scored(model: Any, pair: str, rows: Rows, settings: Sequence[Any], apply: Any) -> np.ndarray:
    """Both objectives, for each of the settings that `apply` puts in place."""
    sums, counts = np.zeros((len(settings), 2)), np.zeros(2)
    for place, own in rows.items():
        for some in (own[start : start + 2] for start in range(0, len(own), 2)):
            base = lora.base_chances(model, some) if pair == "prefer" else None
            for total, setting in zip(sums, settings, strict=True):
                apply(setting)
                if base is None:
                    loss, tokens = lora.likelihood_loss(model, some)
                    total[place] += loss.item() * tokens
                else:
                    loss, kl, tokens = lora.dpo_loss(model, some, base, with_kl=True)
                    total += [loss.item() * len(some), kl.item() * tokens]
            counts += np.eye(2)[place] * tokens if base is None else [len(some), tokens]
    return sums / counts


def conditioned(spec: dict[str, Any], pair: str, split: str, folder: Path) -> tuple[np.ndarray, float, Any]:
    """As PEFT runs its exports. With its time, and its rows."""
    trainer = Trainer(prepare_run(RunSpec.model_validate(spec)))
    started = time.process_time()
    list(trainer)
    seconds, problem = time.process_time() - started, trainer.problem
    model = AutoModelForCausalLM.from_pretrained(summaries.MODEL)
    for number, weight in enumerate(WEIGHTS):
        for name, data in build_lora_files(
            problem, trainer.method.network, torch.tensor([1.0 - weight, weight])
        ).items():
            (folder / name).write_bytes(data)
        if number:
            model.load_adapter(folder, f"at{number}")
        else:
            model = PeftModel.from_pretrained(model, folder, "at0")
    names = [f"at{number}" for number in range(len(WEIGHTS))]
    return scored(model.eval(), pair, problem._tokens[split], names, model.set_adapter), seconds, problem._tokens


def losses(model: Any, pair: str, rows: Rows, weights: Sequence[float], size: int, seed: int) -> Iterator[Any]:
    if pair == "prefer":
        for batch in lora.batches(rows[0], size, seed):
            dpo, kl, _ = lora.dpo_loss(model, batch, lora.base_chances(model, batch), with_kl=weights[1] > 0)
            yield weights[0] * dpo + weights[1] * kl
    weighed = {place: weight for place, weight in enumerate(weights) if weight}
    for parts in zip(*(lora.batches(rows[place], size // len(weighed), seed) for place in weighed), strict=True):
        yield sum(w * lora.likelihood_loss(model, part)[0] for w, part in zip(weighed.values(), parts, strict=True))


def tuned(pair: str, rows: Rows, weights: Sequence[float], seconds: float, seed: int, rival: dict[str, Any]) -> Any:
    model = lora.new_lora(summaries.MODEL, seed, rival["rank"], rival["alpha"])
    lora.train(model, losses(model, pair, rows, weights, rival["batch"], seed), seconds, rival["rate"])
    return model


def soup(pair: str, rows: dict[str, Rows], split: str, seconds: float, seed: int, rival: dict[str, Any]) -> np.ndarray:
    """The factors are averaged, from one start. Against the base, one adapter has all the time."""
    corners = [(1, 0)] if pair == "prefer" else [(1, 0), (0, 1)]
    models = [tuned(pair, rows["train"], corner, seconds / len(corners), seed, rival) for corner in corners]
    ends = [{name: weight.clone() for name, weight in lora.factors(model).items()} for model in models]
    if pair == "prefer":
        ends.append({name: weight * ("lora_A" in name) for name, weight in ends[0].items()})

    def mix(weight: float) -> None:
        for name, own in lora.factors(models[0]).items():
            own.copy_(ends[0][name].lerp(ends[1][name], weight))

    return scored(models[0], pair, rows[split], WEIGHTS, mix)


def reference_point(pair: str, rows: Rows) -> np.ndarray:
    """The base model's losses."""
    if pair == "prefer":
        return np.array([math.log(2), KL_REFERENCE])
    return scored(lora.new_lora(summaries.MODEL, 0, 1, 1), pair, rows, [None], lambda _: None)[0]


def _shown(points: np.ndarray) -> str:
    return "; ".join(f"{first:.3f}, {second:.3f}" for first, second in points)


def main() -> None:
    options = parser(__doc__)
    options.add_argument("file", type=Path, help="JSONL, with the columns technical and plain")
    options.add_argument("pair", choices=list(summaries.OBJECTIVES))
    options.add_argument("--first-seed", type=int, default=100)
    options.add_argument("--steps", type=int)
    options.add_argument("--rows", type=int, default=24, help="of each objective, to score on")
    options.add_argument("--rival", type=json.loads, default={}, help="changes to its settings, as JSON")
    options.set_defaults(seeds=3)
    arguments = options.parse_args()
    pair, rival = arguments.pair, RIVAL[arguments.pair] | arguments.rival
    training = TRAINING[pair] | ({"steps": arguments.steps} if arguments.steps else {})
    torch.set_num_threads(1)
    print_head("Seed", "Seconds", "Side", "Hypervolume", "Objectives")
    for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
        with tempfile.TemporaryDirectory() as folder:
            problem = summaries.problem(arguments.file, Path(folder), pair, seed, held_out_rows=arguments.rows)
            spec = {"problem": problem, "seed": seed, "training": training}
            ours, seconds, rows = conditioned(spec, pair, "test", Path(folder))
        volume = HV(ref_point=reference_point(pair, rows["test"]))
        print_row([seed, f"{seconds:.0f}", "Conditioned", f"{volume(ours):.4f}", _shown(ours)])
        mixed = soup(pair, rows, "test", seconds, seed, rival)
        print_row([seed, f"{seconds:.0f}", "Soup", f"{volume(mixed):.4f}", _shown(mixed)])
        fixed = tuned(pair, rows["train"], (0.5, 0.5), seconds / 2, seed, rival)
        alone = scored(fixed, pair, rows["test"], [None], lambda _: None)
        print_row([seed, f"{seconds / 2:.0f}", "Equal weights", f"{volume(alone):.4f}", _shown(alone)])


if __name__ == "__main__":
    main()

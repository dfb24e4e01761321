"""One GRPO run with a slider, beside a rewarded soup and one run at equal weights, which each get the same CPU time.

The task is that of examples/rewards.py. The rivals train with TRL alone, and PEFT generates for all sides.
"""

import itertools
import json
import math
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
import trl
from peft import PeftModel
from pymoo.indicators.hv import HV
from transformers import AutoModelForCausalLM, AutoTokenizer, PrinterCallback, TrainerCallback

from benchmarks.common import measure_cpu, parser, print_head, print_row
from examples import rewards as task
from gmooar.integrations.trl import GRPOTrainer

REWARDS = [task.cheerful, task.on_topic]
SHARES = np.linspace(0, 1, 11).tolist()
"""On the second reward."""
SETTINGS = {
    "ours": {"learning_rate": 1e-3, "lr_scheduler_type": "linear"},
    "soup": {"learning_rate": 1e-3, "lr_scheduler_type": "constant"},
}
"""Chosen on seed 0, and on training prompts. The run at equal weights has ours."""
FINER = 5
"""How many more preferences the soup gets in a row of its own, each in the widest gap of its front."""

Front = list[list[float]]
Measure = Callable[[Any], list[float]]


class Budget(TrainerCallback):
    """Stops at the first step that ends after so many CPU seconds. A linear schedule falls over that time."""

    def __init__(self, seconds: float) -> None:
        self.seconds = seconds

    def on_train_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.process_time()

    def on_step_begin(self, args: Any, *_: Any, optimizer: Any, **__: Any) -> None:
        if args.lr_scheduler_type == "linear":
            for group in optimizer.param_groups:
                group["lr"] = args.learning_rate * max(1 - (time.process_time() - self.started) / self.seconds, 0)

    def on_step_end(self, args: Any, state: Any, control: Any, **_: Any) -> None:
        control.should_training_stop = time.process_time() - self.started >= self.seconds


def build(trainer_class: Any, rewards: list[Any], folder: str, **settings: Any) -> Any:
    settings |= {"multi_objective_aggregation": "normalize_then_sum", "save_strategy": "no", "disable_tqdm": True}
    config = task.make_config(folder, **settings)
    trainer = trainer_class(task.MODEL, rewards, config, task.make_prompts()[0], peft_config=task.make_lora())
    trainer.remove_callback(PrinterCallback)
    return trainer


def train_plain(rewards: list[Any], folder: str, seconds: float, **settings: Any) -> tuple[Any, int]:
    """Return the model, and its number of steps. It pays only for the rewards that it is given."""
    trainer = build(trl.GRPOTrainer, rewards, folder, max_steps=10_000, **settings)
    trainer.add_callback(Budget(seconds))
    trainer.train()
    return trainer.model, trainer.state.global_step


@torch.no_grad()
def score(model: Any, prompts: list[str]) -> list[float]:
    """Return both rewards' means, under the same random numbers each time."""
    tokenizer = AutoTokenizer.from_pretrained(task.MODEL, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    inputs = tokenizer(prompts, padding=True, return_tensors="pt")
    torch.manual_seed(0)
    sampling = {"do_sample": True, "top_k": 0, "max_new_tokens": 6, "pad_token_id": tokenizer.pad_token_id}
    tokens = model.eval().generate(**inputs, **sampling)
    completions = tokenizer.batch_decode(tokens[:, inputs.input_ids.shape[1] :], skip_special_tokens=True)
    return [statistics.fmean(reward(prompts=prompts, completions=completions)) for reward in REWARDS]


def run_ours(folder: str, measure: Measure, **settings: Any) -> tuple[Front, float]:
    """Return the front, and the seconds of training."""
    trainer = build(GRPOTrainer, list(REWARDS), folder, **settings)
    _, seconds = measure_cpu(trainer.train)
    front = []
    for share in SHARES:
        trainer.set_preference([1 - share, share])
        trainer.save_model(folder)
        front.append(measure(PeftModel.from_pretrained(AutoModelForCausalLM.from_pretrained(task.MODEL), folder)))
    return front, seconds


def run_soup(folder: str, measure: Measure, seconds: float, **settings: Any) -> tuple[Front, Front, list[int]]:
    """Return the front, that with more preferences, and each run's steps. The factors are averaged, from one start."""
    ends, steps = [], []
    for reward in REWARDS:
        model, taken = train_plain([reward], folder, seconds / len(REWARDS), **settings)
        ends.append({name: weight.clone() for name, weight in model.state_dict().items() if "lora_" in name})
        steps.append(taken)

    def measure_mix(share: float) -> list[float]:
        model.load_state_dict({name: weight.lerp(ends[1][name], share) for name, weight in ends[0].items()}, False)
        return measure(model)

    points = {share: measure_mix(share) for share in SHARES}
    for _ in range(FINER):
        gap = max(itertools.pairwise(sorted(points)), key=lambda pair: math.dist(points[pair[0]], points[pair[1]]))
        points[sum(gap) / 2] = measure_mix(sum(gap) / 2)
    return [points[share] for share in SHARES], [points[share] for share in sorted(points)], steps


def compare_steps(folder: str, pairs: int) -> None:
    """Alternate short runs of both trainers. At a rate of 0, they generate the same texts."""
    settings = {"max_steps": 2, "learning_rate": 0.0}
    trainers = [build(each, list(REWARDS), folder, **settings) for each in (GRPOTrainer, trl.GRPOTrainer)]
    timer = StepTimer()
    seconds: list[list[float]] = [[], []]
    for trainer in trainers:
        trainer.add_callback(timer)
    for seed in range(pairs):
        for trainer, own in zip(trainers, seconds, strict=True):
            torch.manual_seed(seed)
            trainer.train()
            own.append(timer.seconds)
    ratios = [ours / theirs for ours, theirs in zip(*seconds, strict=True)]
    print_head("Ours, seconds a step", "TRL with plain LoRA", "Median ratio", "Range")
    medians = [f"{statistics.median(each):.3f}" for each in (*seconds, ratios)]
    print_row([*medians, f"{min(ratios):.2f} to {max(ratios):.2f}"])


class StepTimer(TrainerCallback):
    """Keeps the CPU seconds of the last step."""

    def on_step_begin(self, *_: Any, **__: Any) -> None:
        self.started = time.process_time()

    def on_step_end(self, *_: Any, **__: Any) -> None:
        self.seconds = time.process_time() - self.started


def main() -> None:
    options = parser(__doc__)
    options.add_argument("--first-seed", type=int, default=100)
    options.add_argument("--steps", type=int, default=50)
    options.add_argument("--prompts", type=int, default=64, help="to score on")
    options.add_argument("--rival", type=json.loads, default={}, help="changes to the soup's settings, as JSON")
    options.add_argument("--step-cost", type=int, metavar="PAIRS", help="only time so many pairs of steps")
    options.set_defaults(seeds=3)
    arguments = options.parse_args()
    prompts = list(task.make_prompts()[1]["prompt"])[: arguments.prompts]
    torch.set_num_threads(1)
    base = score(AutoModelForCausalLM.from_pretrained(task.MODEL), prompts)  # which also loads the reward models

    def measure(model: Any) -> list[float]:
        return score(model, prompts)

    def report(seed: int, side: str, seconds: float, steps: object, front: list[list[float]]) -> None:
        volumes = [f"{HV(ref_point=-np.array(corner))(-np.array(front)):.4f}" for corner in ([0.0, 0.0], base)]
        shown = "; ".join(f"{first:.3f}, {second:.3f}" for first, second in front)
        print_row([seed, side, f"{seconds:.0f}", steps, *volumes, shown])

    with tempfile.TemporaryDirectory() as folder:
        if arguments.step_cost:
            compare_steps(folder, arguments.step_cost)
            return
        print_head("Seed", "Side", "Seconds", "Steps", "Hypervolume from 0", "From the base model", "Rewards")
        report(0, "Base model", 0, 0, [base])
        for seed in range(arguments.first_seed, arguments.first_seed + arguments.seeds):
            front, seconds = run_ours(folder, measure, seed=seed, max_steps=arguments.steps, **SETTINGS["ours"])
            report(seed, "Conditioned", seconds, arguments.steps, front)
            front, finer, steps = run_soup(folder, measure, seconds, seed=seed, **SETTINGS["soup"] | arguments.rival)
            report(seed, "Soup", seconds, steps, front)
            report(seed, "Soup, finer", seconds, steps, finer)
            if seed == arguments.first_seed:
                model, taken = train_plain(list(REWARDS), folder, seconds, seed=seed, **SETTINGS["ours"])
                report(seed, "Equal weights", seconds, taken, [measure(model)])


if __name__ == "__main__":
    main()

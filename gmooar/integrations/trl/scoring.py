"""Scores solutions by what they generate: each reward's mean, and the KL divergence from the base model."""

import itertools
import math
import random
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor

from gmooar.core.conditioned_model import ConditionedModel, mark_dominated
from gmooar.core.intervals import Mean, estimate_mean, estimate_rate
from gmooar.core.problem import Scores
from gmooar.errors import InputError, TrainingError
from gmooar.language.reward_spec import RewardObjective
from gmooar.runtime.devices import fork_seeded_rng
from gmooar.schema.results import Point

if TYPE_CHECKING:
    from gmooar.integrations.trl.trainer import GRPOTrainer

Rows = list[dict[str, Any]]

_KL_TOKENS = 512
"""The most tokens whose logits are held at once, unless one completion is longer."""


def take_rows(dataset: Any, most: int, argument: str) -> Rows:
    """Take a dataset's rows: all, a fixed random sample of `most`, or the first `most` of a stream.

    Raises:
        InputError: At `argument`, if there is no row, or the rows are not dicts.
    """
    if hasattr(dataset, "__len__") and len(dataset) > most:
        rows = [dataset[index] for index in sorted(random.Random(0).sample(range(len(dataset)), most))]
    else:
        rows = list(itertools.islice(dataset, most))
    if not rows or not isinstance(rows[0], dict):
        raise InputError(argument, "it must be one dataset, with at least one row and the training data's columns")
    return rows


@torch.no_grad()
def _measure_divergence(trainer: "GRPOTrainer", batch: dict[str, Any]) -> Tensor:
    """Compute each completion's mean KL divergence over its tokens, exactly and over the whole vocabulary."""
    tokens = torch.cat([batch["prompt_ids"], batch["completion_ids"]], dim=1)
    is_written = batch["completion_mask"] * batch.get("tool_mask", 1)
    model, length, means = trainer.model, is_written.shape[1], []
    attention = torch.cat([batch["prompt_mask"], batch["completion_mask"]], dim=1)

    def compute_log_probabilities(rows: Tensor) -> Tensor:
        positions = (attention[rows].cumsum(dim=1) - 1).clamp(min=0)  # prompts are padded on the left
        output = model(
            tokens[rows], attention[rows], position_ids=positions, logits_to_keep=length + 1, use_cache=False
        )
        logits: Tensor = output.logits[:, -length - 1 : -1].float()
        return (logits / trainer.temperature).log_softmax(dim=-1)

    for rows in torch.arange(len(tokens)).split(max(_KL_TOKENS // length, 1)):
        own = compute_log_probabilities(rows)
        with model.disable_adapter():
            base = compute_log_probabilities(rows)
        per_token = (own.exp() * (own - base)).sum(dim=-1).clamp(min=0)
        means.append(per_token.where(is_written[rows] > 0, 0).sum(dim=1) / is_written[rows].sum(dim=1).clamp(min=1))
    return torch.cat(means)


def _score_completions(trainer: "GRPOTrainer", rows: Rows, generations: int) -> Tensor:
    """Score the present solution's completions, shape (rows * generations, objectives), in all processes together."""
    accelerator, args = trainer.accelerator, trainer.args
    processes, rank = accelerator.num_processes, accelerator.process_index
    completions = max(args.per_device_eval_batch_size, args.generation_batch_size // processes)
    rows_at_once = max(completions // generations, 1) * processes
    values = []
    for start in range(0, len(rows), rows_at_once):
        shared = rows[start : start + rows_at_once]
        share = math.ceil(len(shared) / processes)
        padded = shared + shared[-1:] * (share * processes - len(shared))
        # A seed for each batch keeps the preferences' random numbers alike, though their texts differ in length.
        with fork_seeded_rng(args.seed + start + rank, accelerator.device):
            batch, scored = trainer.roll_out(padded[rank * share : (rank + 1) * share], generations)
        if trainer.problem.objectives[-1].type == "kl":
            scored = torch.cat([scored, accelerator.gather(_measure_divergence(trainer, batch)).cpu()[:, None]], dim=1)
        values.append(scored[: len(shared) * generations])
    return torch.cat(values)


def _estimate_objective(objective: RewardObjective, values: Tensor, prompts: Tensor, argument: str) -> Mean:
    """Average `values` of shape (solutions, completions) where they are not NaN. A prompt's completions are a group."""
    is_scored = ~values.isnan()
    if not is_scored.any(dim=1).all():
        raise InputError(argument, f"the reward {objective.name!r} is None for all the completions of a preference")
    if values.isinf().any():
        raise TrainingError(f"The reward {objective.name!r} is infinite for a completion of {argument}.")
    values = values.nan_to_num(0)
    # A success or its probability, even if it never happens, but not a reward in tiny units.
    is_share = values.min() >= 0 and (0.5 < values.max() <= 1 or not values.any())
    if objective.type == "reward" and is_share:
        return estimate_rate(values, is_scored, prompts)
    return estimate_mean(values, is_scored, prompts, lowest=0 if objective.type == "kl" else -math.inf)


def score_front(
    trainer: "GRPOTrainer", preferences: Sequence[list[float]], rows: Rows, generations: int, argument: str
) -> list[Point]:
    """Score each preference's solution, with intervals.

    Args:
        trainer: Generates and rewards the completions.
        preferences: Positions on the slider.
        rows: The prompts, with the columns that the rewards read.
        generations: The number of completions of each prompt.
        argument: The name of the rows' dataset, for errors.

    Raises:
        InputError: If a reward has no value for any completion.
        TrainingError: If a reward is infinite.
    """
    per_solution = []
    for preference in preferences:
        with trainer.use_preference(torch.tensor(preference)):
            per_solution.append(_score_completions(trainer, rows, generations))
    numbers: dict[str, int] = {}
    prompts = torch.tensor([numbers.setdefault(repr(row.get("prompt", row)), len(numbers)) for row in rows])
    if len(numbers) == 1:  # an environment, and not the dataset, then poses the tasks
        prompts = torch.arange(len(rows))
    objectives = trainer.problem.objectives
    means = {
        objective.name: _estimate_objective(objective, values, prompts.repeat_interleave(generations), argument)
        for objective, values in zip(objectives, torch.stack(per_solution).unbind(2), strict=True)
    }
    scores = Scores(
        objectives=torch.stack([each.sign * means[each.name].value for each in objectives], dim=1),
        metrics={each.name: means[each.name].value for each in objectives if each.type == "reward"},
        constant=torch.zeros(len(preferences), dtype=torch.bool),
        intervals={name: mean.interval for name, mean in means.items()},
        interval_bases={name: mean.basis for name, mean in means.items()},
    )
    return mark_dominated(ConditionedModel.make_points(preferences, scores))

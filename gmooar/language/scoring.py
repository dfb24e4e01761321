"""Scores a language model's solutions on held-out examples, with an interval for each figure."""

import itertools
from collections.abc import Iterator, Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from gmooar.core.intervals import Mean, estimate_mean, estimate_rate, exponentiate
from gmooar.core.problem import Scores
from gmooar.language.cutting import Tokens
from gmooar.language.language_model import LanguageModel
from gmooar.language.losses import Sums, Texts
from gmooar.language.precision import InFloat32
from gmooar.language.spec import ImitateSpec, LanguageObjective, PreferSpec
from gmooar.runtime.cancellation import stop_if_caller_left
from gmooar.runtime.devices import CPU

if TYPE_CHECKING:
    from gmooar.language.adapters import Adapters

_SCORED_TOKENS = {"cpu": 512, "gpu": 2_048}
"""The most tokens in one pass of scoring. A token's logits take 200 kB or more."""


def score_examples(
    base: LanguageModel,
    objectives: Sequence[LanguageObjective],
    examples: Sequence[tuple[int, Tokens]],
    adapters: "Adapters",
    vectors: Tensor,
    exact: bool = True,
) -> Scores:
    """Compute each solution's losses, accuracies, perplexities and margins, with their intervals.

    Args:
        base: The base model.
        objectives: The problem's objectives.
        examples: Pairs of an objective's index and one of its examples.
        adapters: The updates of the base model.
        vectors: One preference for each solution, shape (solutions, objectives).
        exact: Whether a model in bfloat16 computes its logits in float32, and all else too if an objective compares it
            with the base model.
    """
    only_imitates = all(isinstance(objective, ImitateSpec) for objective in objectives)
    in_float32: InFloat32 = "logits" if only_imitates else "everything"
    ordered = sorted(examples, key=lambda example: -example[1].longest)  # so that little is padding
    sums = torch.zeros(len(Sums._fields), len(vectors), len(ordered), len(objectives))
    counts, done = torch.zeros(len(ordered), len(objectives)), 0
    for batch in _iterate_batches(base, objectives, ordered, in_float32 if exact else "nothing"):
        rows = slice(done, done + len(batch.counts))
        counts[rows], done = batch.counts.cpu(), rows.stop
        for solution, vector in enumerate(vectors[:, None]):
            stop_if_caller_left()
            sums[:, solution, rows] = torch.stack(batch.compute_sums(adapters, vector)).cpu()
    labels = [tokens.group for _, tokens in ordered]
    groups = torch.arange(len(labels)) if None in labels else torch.tensor(labels)
    means: dict[str, Mean] = {}
    for index, objective in enumerate(objectives):
        means |= _estimate_measures(objective, Sums(*sums[..., index]), counts[:, index], groups)
    values = {key: mean.value.to(vectors) for key, mean in means.items()}
    losses = torch.stack([values.pop(objective.name) for objective in objectives], dim=1)
    intervals = {key: mean.interval.to(vectors) for key, mean in means.items()}
    bases = {key: mean.basis for key, mean in means.items()}
    return Scores(losses, values, torch.zeros(len(vectors), dtype=torch.bool), intervals, bases)


def _estimate_measures(objective: LanguageObjective, sums: Sums, counts: Tensor, groups: Tensor) -> dict[str, Mean]:
    """Return an objective's loss and metrics by key, from its `sums` of shape (solutions, examples)."""
    name = objective.name
    means = {name: estimate_mean(sums.losses, counts, groups, lowest=0)}
    if isinstance(objective, ImitateSpec | PreferSpec):
        means[f"{name}.accuracy"] = estimate_rate(sums.hits, counts, groups)
    if isinstance(objective, ImitateSpec):
        means[f"{name}.perplexity"] = exponentiate(means[name])
    if isinstance(objective, PreferSpec):
        means[f"{name}.margin"] = estimate_mean(sums.margins, counts, groups)
    return means


def _iterate_batches(
    base: LanguageModel,
    objectives: Sequence[LanguageObjective],
    examples: Sequence[tuple[int, Tokens]],
    in_float32: InFloat32,
) -> Iterator[Texts]:
    """Yield `examples`, whose longest come first, in batches of a bounded number of tokens."""
    remaining = iter(examples)
    max_tokens = _SCORED_TOKENS["cpu" if base.device == CPU else "gpu"]
    for index, tokens in remaining:
        fitting = max_tokens // (tokens.longest * len(tokens.texts))
        others = itertools.islice(remaining, max(fitting - 1, 0))
        yield Texts(base, objectives, [(index, tokens), *others], in_float32)

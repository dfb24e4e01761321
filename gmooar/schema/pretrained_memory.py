"""The least memory that a step takes for its pretrained models: a language model, or a table's encoders."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import TYPE_CHECKING, NamedTuple

from gmooar.language.spec import ImitateSpec, LanguageModelSpec
from gmooar.runtime.model_sizes import ModelSize, find_size
from gmooar.schema.run import RunSpec
from gmooar.tabular.spec import TableSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table

_SAMPLED_ROWS = 128
_ENCODED_TOKENS = 256


class PretrainedBytes(NamedTuple):
    weights: int = 0
    """Each process holds all of these."""
    activations: int = 0
    """Of a whole batch, which processes share."""


def pretrained_models(spec: RunSpec) -> list[str]:
    """Lists the pretrained models that a checked spec names."""
    if isinstance(spec.problem, LanguageModelSpec):
        return [spec.problem.model]
    encoders = spec.problem.encoders.values() if isinstance(spec.problem, TableSpec) else ()
    return [model for model in encoders if model]


def rows_in_batch(rows: float, batch_size: int) -> float:
    """An epoch's batches are equal, so they may be smaller than asked."""
    return rows / math.ceil(rows / batch_size) if rows and batch_size else batch_size


def estimate_pretrained(spec: RunSpec, table: "Table | None", on_gpu: bool) -> PretrainedBytes:
    """Estimates from the models' configs and a sample of the table. A model that is not on this machine counts as 0."""
    if table is None:
        return PretrainedBytes()
    if isinstance(spec.problem, LanguageModelSpec):
        return _of_language_model(spec.problem, table, spec.training.batch_size or 0, on_gpu)
    if isinstance(spec.problem, TableSpec):
        parts = list(_of_encoders(spec, spec.problem, table))
        return PretrainedBytes(sum(part.weights for part in parts), sum(part.activations for part in parts))
    return PretrainedBytes()


def _of_language_model(problem: LanguageModelSpec, table: "Table", batch_size: int, on_gpu: bool) -> PretrainedBytes:
    size = find_size(problem.model)
    if size is None:
        return PretrainedBytes()
    samples = [sample for sample in problem.sample_texts(table, _SAMPLED_ROWS) if sample.answers]
    texts, predicted, longest = 0.0, 0.0, 0
    for sample in samples:
        in_batch = rows_in_batch(sample.training_rows, max(batch_size // len(samples), 1)) * sample.texts_a_row
        prompts, answers = (size.count_tokens(each, problem.max_length) for each in (sample.prompts, sample.answers))
        most = size.context(problem.max_length)
        lengths = [min(prompt + answer, most) for prompt, answer in zip(prompts, answers, strict=True)]
        # A long prompt is cut first, down to half of the length.
        kept = [min(answer, most - min(prompt, most // 2)) for prompt, answer in zip(prompts, answers, strict=True)]
        texts, predicted, longest = texts + in_batch, predicted + in_batch * fmean(kept), max(longest, *lengths)
    # The logits and their gradient are held at once and, unless it only imitates, the base model's logits too.
    logits = 2 if all(isinstance(objective, ImitateSpec) for objective in problem.objectives) else 3
    numbers = texts * longest * size.kept_a_token + logits * predicted * size.setting("vocab_size")
    width = 2 if on_gpu else 4
    return PretrainedBytes(width * size.weights, int(width * numbers))


def _of_encoders(spec: RunSpec, problem: TableSpec, table: "Table") -> Iterator[PretrainedBytes]:
    rows = rows_in_batch(problem.training_rows(table), spec.training.batch_size or 0)
    width = 2 if spec.training.mixed_precision else 4
    for name, model in problem.encoders.items():
        size = find_size(model) if model else None
        if size is not None:
            kept = _kept_a_row(problem, table, name, size) if problem.fine_tune else 0
            yield PretrainedBytes(4 * size.weights, int(width * rows * kept))


def _kept_a_row(problem: TableSpec, table: "Table", name: str, size: ModelSize) -> int:
    cells = table.frame[name].dropna()
    sample = cells.iloc[:: max(len(cells) // _SAMPLED_ROWS, 1)].astype(str).tolist()
    if table.columns[name].kind == "image":
        return size.kept_an_image(problem.image_size or min(problem.least_image_side(table, sample), size.own_side))
    # A batch is padded to its longest text.
    return max(size.count_tokens(sample, _ENCODED_TOKENS), default=0) * size.kept_a_token

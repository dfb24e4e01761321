"""Estimates the least memory that a training step takes for a language model."""

from statistics import fmean

from gmooar.io.table import Table
from gmooar.language.corpus import sample_texts
from gmooar.language.spec import ImitateSpec, LanguageModelSpec
from gmooar.runtime.model_sizes import find_size
from gmooar.schema.pretrained import SAMPLED_ROWS, PretrainedBytes, count_rows_in_batch


def estimate_model_bytes(spec: LanguageModelSpec, table: Table, batch_size: int, on_gpu: bool) -> PretrainedBytes:
    """Estimate the model's memory from its config and a sample of the table.

    Args:
        spec: A checked spec. A model that is not on this machine counts as 0.
        table: The table that `spec` was checked against.
        batch_size: The rows in one step, which the objectives share.
        on_gpu: Whether the run is on a CUDA GPU, where the model is in bfloat16.
    """
    size = find_size(spec.model)
    if size is None:
        return PretrainedBytes()
    samples = [sample for sample in sample_texts(spec, table, SAMPLED_ROWS) if sample.answers]
    context = size.clip_to_context(spec.max_length)
    texts, predicted_tokens, longest = 0.0, 0.0, 0
    for sample in samples:
        rows_in_batch = count_rows_in_batch(sample.training_rows, max(batch_size // len(samples), 1))
        texts_in_batch = rows_in_batch * sample.texts_per_row
        prompts = size.count_tokens(sample.prompts, spec.max_length)
        answers = size.count_tokens(sample.answers, spec.max_length)
        pairs = list(zip(prompts, answers, strict=True))
        # A long prompt is cut first, down to half of the context.
        kept = [min(answer, context - min(prompt, context // 2)) for prompt, answer in pairs]
        texts += texts_in_batch
        predicted_tokens += texts_in_batch * fmean(kept)
        longest = max(longest, max(min(prompt + answer, context) for prompt, answer in pairs))
    # The logits and their gradient are held at once and, unless the model only imitates, the base model's logits too.
    logit_copies = 2 if all(isinstance(objective, ImitateSpec) for objective in spec.objectives) else 3
    numbers = texts * longest * size.activations_per_token + logit_copies * predicted_tokens * size.get_setting(
        "vocab_size"
    )
    bytes_per_number = 2 if on_gpu else 4
    return PretrainedBytes(bytes_per_number * size.weights, int(bytes_per_number * numbers))

"""The least memory that a step takes for a table's pretrained encoders."""

from gmooar.io.images.columns import estimate_default_side
from gmooar.io.table import Table
from gmooar.runtime.model_sizes import ModelSize, find_size
from gmooar.schema.base import Training
from gmooar.schema.pretrained import SAMPLED_ROWS, PretrainedBytes, count_rows_in_batch
from gmooar.tabular.spec import TableSpec

_ENCODED_TOKENS = 256


def estimate_encoder_bytes(spec: TableSpec, training: Training, table: Table) -> PretrainedBytes:
    """Estimate the encoders' memory from their configs and a sample of the table.

    Args:
        spec: A validated spec. An encoder that is not downloaded counts as 0 bytes.
        training: The run's training settings, with their defaults filled in.
        table: The table that `spec` was validated against.
    """
    rows = count_rows_in_batch(spec.estimate_training_rows(table), training.batch_size or 0)
    bytes_per_number = 2 if training.mixed_precision else 4
    weights = activations = 0
    for column, model in spec.encoders.items():
        size = find_size(model) if model else None
        if size is None:
            continue
        weights += 4 * size.weights
        if spec.fine_tune:
            activations += int(bytes_per_number * rows * _count_activations_per_row(spec, table, column, size))
    return PretrainedBytes(weights, activations)


def _count_activations_per_row(spec: TableSpec, table: Table, column: str, size: ModelSize) -> int:
    cells = table.frame[column].dropna()
    sample = cells.iloc[:: max(len(cells) // SAMPLED_ROWS, 1)].astype(str).tolist()
    if table.columns[column].kind == "image":
        return size.estimate_image_activations(
            spec.image_size or min(estimate_default_side(sample, table.images), size.native_image_size)
        )
    # A batch is padded to its longest text.
    return max(size.count_tokens(sample, _ENCODED_TOKENS), default=0) * size.activations_per_token

"""Estimates of a step's memory from a run's spec. They are lower bounds, so a run that could fit is never refused."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gmooar.errors import InputError, TrainingError
from gmooar.runtime.memory import is_out_of_memory
from gmooar.schema.pretrained import PretrainedBytes, count_rows_in_batch
from gmooar.schema.run import RunSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table

_WARNING_BYTES = 2e9


class StepMemory:
    """A lower bound on the memory of one process's backward pass, with any pretrained weights on this machine.

    Args:
        spec: The run's spec, with its defaults filled in.
        table: The user's table, or None if the problem has none.
        processes: How many processes share each batch. By default, as the spec says.
        on_gpu: Whether it runs on a CUDA GPU, where a language model is in bfloat16. By default, as the spec says.

    Attributes:
        bytes: The estimate.
    """

    def __init__(
        self, spec: RunSpec, table: "Table | None", processes: int | None = None, on_gpu: bool | None = None
    ) -> None:
        rows = spec.problem.estimate_training_rows(table)
        defaults = spec.choose_defaults(table, rows)
        vectors = (spec.solutions or 1) if defaults.vectors_share_a_batch else 1
        if on_gpu is None:
            on_gpu = spec.device == "cuda"
        pretrained = PretrainedBytes()
        if table is not None:
            pretrained = spec.problem.estimate_pretrained_bytes(spec.training, table, on_gpu)
        batch_rows = count_rows_in_batch(rows, spec.training.batch_size or 0)
        activations = vectors * int(batch_rows * defaults.row_bytes) + pretrained.activations
        self._weights = pretrained.weights
        self.bytes = self._weights + activations // (processes or spec.training.processes or 1)
        self._needs = f"needs at least {self.bytes / 1e9:.1f} GB of memory"
        if self._weights > self.bytes / 2:
            self._remedy = "choose a smaller pretrained model, or lower `batch_size`"
        elif pretrained.activations:
            self._remedy = spec.problem.advise_on_memory()
        else:
            self._remedy = "lower `batch_size` or `solutions`" if vectors > 1 else "lower `batch_size`"
        self._model_field = spec.problem.pretrained_field

    def warnings(self) -> list[str]:
        """Warn of a step that needs over 2 GB, for a caller that does not know which machine will run it."""
        if self.bytes <= _WARNING_BYTES:
            return []
        return [f"One step {self._needs}. If the worker lacks it, {self._remedy}."]

    def list_warnings_for(self, available: int, holder: str) -> list[str]:
        """Warn of a step that may not fit, since a real peak can be twice the estimate.

        Args:
            available: The memory in bytes.
            holder: What has that memory, for the message, such as "this machine".
        """
        if 2 * self.bytes <= available:
            return []
        return [f"One step {self._needs}, and {holder} has {available / 1e9:.1f} GB. If it runs out, {self._remedy}."]

    def require(self, available: int, holder: str) -> None:
        """Refuse a step that certainly does not fit.

        Args:
            available: The memory in bytes.
            holder: What has that memory, for the message, such as "this machine".

        Raises:
            InputError: If the estimate is more than `available`.
        """
        has = f"{holder} has {available / 1e9:.1f} GB"
        if self._weights > available:
            cause = f"the pretrained weights alone take {self._weights / 1e9:.1f} GB of memory, and {has}"
            raise InputError(("problem", self._model_field), f"{cause}: choose a smaller model")
        if self.bytes > available:
            raise InputError(("training", "batch_size"), f"one step {self._needs}, and {has}: {self._remedy}")


@contextmanager
def explain_out_of_memory(spec: RunSpec) -> Iterator[None]:
    """Turn a failed allocation, on any device, into a TrainingError that says what to change in `spec`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingError(f"The run ran out of memory. To use less, {spec.problem.advise_on_memory()}.") from error

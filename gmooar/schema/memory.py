"""Whether a run's steps fit in memory, as far as its spec tells. It is a lower bound, so what could run is let run."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import TYPE_CHECKING

from gmooar.errors import InputError, TrainingError
from gmooar.runtime.memory import is_out_of_memory
from gmooar.schema.pretrained import PretrainedBytes, count_rows_in_batch
from gmooar.schema.run import RunSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table

_WORTH_A_WARNING = 2e9


class StepMemory:
    """What one process's backward pass holds, with the weights of any pretrained model that is on this machine.

    Args:
        spec: A checked one.
        processes: How many share each batch. By default, as the spec says.
        on_gpu: Whether it runs on a CUDA GPU, where a language model is in bfloat16. By default, as the spec says.
    """

    def __init__(
        self, spec: RunSpec, table: "Table | None", processes: int | None = None, on_gpu: bool | None = None
    ) -> None:
        rows = spec.problem.training_rows(table)
        known = spec.choose_defaults(table, rows)
        vectors = (spec.solutions or 1) if known.vectors_share_a_batch else 1
        if on_gpu is None:
            on_gpu = spec.device == "cuda"
        pretrained = PretrainedBytes()
        if table is not None:
            pretrained = spec.problem.estimate_pretrained_bytes(spec.training, table, on_gpu)
        batch = vectors * int(count_rows_in_batch(rows, spec.training.batch_size or 0) * known.row_bytes)
        self._weights = pretrained.weights
        self.bytes = self._weights + (batch + pretrained.activations) // (processes or spec.training.processes or 1)
        self._needs = f"needs at least {self.bytes / 1e9:.1f} GB of memory"
        if self._weights > self.bytes / 2:
            self._advice = "choose a smaller pretrained model, or lower `batch_size`"
        elif pretrained.activations:
            self._advice = spec.problem.advise_on_memory()
        else:
            self._advice = "lower `batch_size` or `solutions`" if vectors > 1 else "lower `batch_size`"
        self._model_field = spec.problem.pretrained_field

    def warnings(self) -> list[str]:
        """Warns of a large step, where it is not known which machine will take it."""
        if self.bytes <= _WORTH_A_WARNING:
            return []
        return [f"One step {self._needs}. If the worker lacks it, {self._advice}."]

    def warnings_on(self, available: int, holder: str) -> list[str]:
        """Warns of a step that may not fit in `available` bytes, since a real peak can be twice the estimate."""
        if 2 * self.bytes <= available:
            return []
        return [f"One step {self._needs}, and {holder} has {available / 1e9:.1f} GB. If it runs out, {self._advice}."]

    def require(self, available: int, holder: str) -> None:
        """Raises InputError if a step needs more than the `available` bytes of `holder`, such as "this machine"."""
        has = f"{holder} has {available / 1e9:.1f} GB"
        if self._weights > available:
            cause = f"the pretrained weights alone take {self._weights / 1e9:.1f} GB of memory, and {has}"
            raise InputError(("problem", self._model_field), f"{cause}: choose a smaller model")
        if self.bytes > available:
            raise InputError(("training", "batch_size"), f"one step {self._needs}, and {has}: {self._advice}")


@contextmanager
def explain_out_of_memory(spec: RunSpec) -> Iterator[None]:
    """Turns a failed allocation, on any device, into a TrainingError that says what to change in `spec`."""
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if not is_out_of_memory(error):
            raise
        raise TrainingError(f"The run ran out of memory. To use less, {spec.problem.advise_on_memory()}.") from error

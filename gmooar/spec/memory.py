"""Whether a run's steps fit in memory, as far as its spec tells. It is a lower bound, so what could run is let run."""

import math
from typing import TYPE_CHECKING

from gmooar.errors import InputError
from gmooar.spec.defaults import spec_defaults
from gmooar.spec.run import RunSpec

if TYPE_CHECKING:
    from gmooar.tables.table import Table

_WORTH_A_WARNING = 2e9


class StepMemory:
    """What one process's backward pass holds. `spec` is a checked one."""

    def __init__(self, spec: RunSpec, table: "Table | None", processes: int | None = None) -> None:
        batch_size, rows = spec.training.batch_size or 0, spec.problem.training_rows(table)
        known = spec_defaults(spec.situation(rows, len(spec.problem.describe().objectives), table))
        vectors = (spec.solutions or 1) if known.vectors_share_a_batch else 1
        in_batch = rows / math.ceil(rows / batch_size) if rows and batch_size else batch_size  # an epoch's are equal
        self._bytes = vectors * int(in_batch * known.row_bytes) // (processes or spec.training.processes or 1)
        self._needs = f"needs at least {self._bytes / 1e9:.1f} GB of memory"
        self._advice = "lower `batch_size`" + " or `solutions`" * (vectors > 1)

    def warnings(self) -> list[str]:
        return [f"One step {self._needs}. If the worker lacks it, {self._advice}."] * (self._bytes > _WORTH_A_WARNING)

    def require(self, available: int, holder: str) -> None:
        if self._bytes > available:
            cause = f"one step {self._needs}, and {holder} has {available / 1e9:.1f} GB: {self._advice}"
            raise InputError(("training", "batch_size"), cause)

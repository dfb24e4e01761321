"""Keeps the processes of a run the same: each holds a whole copy of its problem and its method."""

import hashlib
import math

import torch
from torch import Tensor, nn

from gmooar.core.capabilities import Distributable
from gmooar.core.method import Method
from gmooar.core.problem import BaseProblem
from gmooar.errors import InputError
from gmooar.runtime.processes import Processes
from gmooar.schema.run import RunSpec


def _digest(values: Tensor) -> tuple[float, float]:
    """A sum that depends on the order, and its scale. A checksum would not allow for another processor's rounding."""
    values = values.detach().cpu().to_dense().flatten().real.double().nan_to_num(0, 0, 0)
    return float(values @ torch.arange(1.0, len(values) + 1).double().sin()), float(values.norm())


def _alike(digests: list[list[float]], others: list[list[float]]) -> bool:
    pairs = zip(digests, others, strict=False)
    return len(digests) == len(others) and all(math.isclose(a, b, abs_tol=1e-4 * size) for (a, size), (b, _) in pairs)


def require_one_run(processes: Processes, spec: RunSpec, problem: BaseProblem) -> None:
    """With splits of their own, one process would train on the rows that another validates on."""
    if processes.count == 1:
        return
    # A file's path may differ between machines.
    asked = spec.model_dump_json(exclude={"name": True, "problem": {"dataset", "test_dataset", "model"}})
    sample = problem.sample_data() if isinstance(problem, Distributable) else []
    own = hashlib.sha256(asked.encode()).hexdigest(), problem.rows, list(map(_digest, sample))
    (call, rows, digests), *others = processes.gathered(own)
    for rank, (other_call, other_rows, other_digests) in enumerate(others, 1):
        if other_call != call:
            cause = f"process {rank} asks for another run than process 0: give all the same arguments, `seed` too"
            raise InputError("processes", f"{cause}, or `processes=1` to train each alone")
        if other_rows != rows or not _alike(digests, other_digests):
            cause = f"process {rank} has other data than process 0: give each the whole of it"
            raise InputError("problem", f"{cause}, and give a random split or made-up data a seed")


def shared(processes: Processes, spec: RunSpec, problem: BaseProblem) -> tuple[BaseProblem, list[str]]:
    """The problem that the method trains on, and what to tell of that."""
    if processes.count == 1:
        return problem, []
    reason = spec.why_not_shared(bool(problem.rows))
    if reason is None and isinstance(problem, Distributable):
        return problem.distribute(processes), []
    reason = reason or f"{problem.description.title} cannot share its batches"
    note = f"Its {processes.count} processes all did the same work, which gains no speed: {reason}."
    return problem, [note]


def follow_leader(processes: Processes, method: Method) -> None:
    """At the start, as a network may have had no seed; and now and then, as devices may round differently."""
    if processes.count > 1:
        state = method.named_state().values()
        modules = [each.state_dict(keep_vars=True).values() for each in state if isinstance(each, nn.Module)]
        processes.follow_leader(t for own in (state, *modules) for t in own if isinstance(t, Tensor))


def follow_statistics(method: Method) -> None:
    """After a step. Buffers that a pass writes to keep the leader's values, as under DistributedDataParallel."""
    problem = method.problem
    if problem.processes.count > 1 and isinstance(problem, Distributable) and problem.updates_buffers:
        stored = method.network.base_model.state_dict(keep_vars=True).values()
        buffers = (each for each in stored if isinstance(each, Tensor) and not isinstance(each, nn.Parameter))
        problem.processes.follow_leader(buffers)

"""Keeps the processes of a run in sync. Each holds a whole copy of the problem and the method."""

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


def _compute_digest(values: Tensor) -> tuple[float, float]:
    """Return an order-dependent sum of `values`, and their norm. Unlike a checksum, it tolerates rounding errors."""
    values = values.detach().cpu().to_dense().flatten().real.double().nan_to_num(0, 0, 0)
    return float(values @ torch.arange(1.0, len(values) + 1).double().sin()), float(values.norm())


def _digests_match(digests: list[list[float]], others: list[list[float]]) -> bool:
    if len(digests) != len(others):
        return False
    pairs = zip(digests, others, strict=True)
    return all(math.isclose(total, other_total, abs_tol=1e-4 * norm) for (total, norm), (other_total, _) in pairs)


def require_same_run(processes: Processes, spec: RunSpec, problem: BaseProblem) -> None:
    """Check that all processes have the same spec, the same data and the same split.

    With different splits, one process would train on the rows that another validates on.

    Args:
        processes: The run's processes, which must all call this together.
        spec: This process's spec.
        problem: This process's configured problem.

    Raises:
        InputError: If a process differs from process 0.
    """
    if processes.count == 1:
        return
    # A file's path may differ between machines.
    spec_json = spec.model_dump_json(exclude={"name": True, "problem": {"dataset", "test_dataset", "model"}})
    sample = problem.sample_data() if isinstance(problem, Distributable) else []
    own = hashlib.sha256(spec_json.encode()).hexdigest(), problem.rows, list(map(_compute_digest, sample))
    (spec_hash, rows, digests), *others = processes.all_gather(own)
    for rank, (other_spec_hash, other_rows, other_digests) in enumerate(others, 1):
        if other_spec_hash != spec_hash:
            cause = f"process {rank} asks for another run than process 0: give all the same arguments, `seed` too"
            raise InputError("processes", f"{cause}, or `processes=1` to train each alone")
        if other_rows != rows or not _digests_match(digests, other_digests):
            cause = f"process {rank} has other data than process 0: give each the whole of it"
            raise InputError("problem", f"{cause}, and give a random split or made-up data a seed")


def distribute_problem(processes: Processes, spec: RunSpec, problem: BaseProblem) -> tuple[BaseProblem, list[str]]:
    """Make the processes share each of a problem's batches, if they can.

    Args:
        processes: The run's processes.
        spec: The run's spec.
        problem: The configured problem.

    Returns:
        The problem for the method to train on, and a note if several processes will all do the same work.
    """
    if processes.count == 1:
        return problem, []
    reason = spec.explain_not_distributable(bool(problem.rows))
    if reason is None and isinstance(problem, Distributable):
        return problem.distribute(processes), []
    reason = reason or f"{problem.description.title} cannot share its batches"
    note = f"Its {processes.count} processes all did the same work, which gains no speed: {reason}."
    return problem, [note]


def broadcast_state(processes: Processes, method: Method) -> None:
    """Copy process 0's tensors and modules to every process.

    This is needed at the start, since a network may have had no seed, and at intervals, since devices may round
    differently.

    Args:
        processes: The run's processes, which must all call this together.
        method: This process's method, whose state is overwritten in place.
    """
    if processes.count == 1:
        return
    state = method.named_state().values()
    values: list[object] = list(state)
    for module in state:
        if isinstance(module, nn.Module):
            values.extend(module.state_dict(keep_vars=True).values())
    processes.broadcast_tensors(value for value in values if isinstance(value, Tensor))


def broadcast_buffers(method: Method) -> None:
    """Copy process 0's buffers of `method`'s base model to every process, as DistributedDataParallel does.

    Call this after each step. It does nothing unless the problem's forward pass may write to buffers.
    """
    problem = method.problem
    if problem.processes.count > 1 and isinstance(problem, Distributable) and problem.updates_buffers:
        stored = method.network.base_model.state_dict(keep_vars=True).values()
        buffers = (each for each in stored if isinstance(each, Tensor) and not isinstance(each, nn.Parameter))
        problem.processes.broadcast_tensors(buffers)

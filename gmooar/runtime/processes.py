"""Data-parallel training: the collective operations among a run's processes. With one process, none communicates.

Each process holds the whole state and takes the same steps. Only a pass over a batch is divided: each runs its own
rows, and an all-reduce gives all of them the whole result. So all must make the same calls, in the same order.
"""

import json
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace
from typing import Any, Self

import torch
from torch import Tensor, distributed, nn

from gmooar.errors import InputError, TrainingError
from gmooar.runtime.devices import CPU, fork_seeded_rng

_BUCKET_BYTES = 2**27


class LostProcessError(TrainingError):
    """Another of the run's processes has ended, or does not answer."""


@contextmanager
def _report_lost_process() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise LostProcessError(f"Another of the run's processes has ended, or does not answer: {error}") from error


class _AllReduce(torch.autograd.Function):
    """A differentiable sum over processes, after which all of them compute the same thing.

    The gradient is multiplied by the number of processes, since the weights' gradients are later averaged and not
    summed. Averaging is also right for any term that all processes compute alike.
    """

    @staticmethod
    def forward(context: Any, part: Tensor, processes: "Processes") -> Tensor:
        context.count = processes.count
        whole = part.clone(memory_format=torch.contiguous_format)
        processes._sum_in_place(whole)
        return whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * context.count, None


class _AllReduceWithGradient(torch.autograd.Function):
    """A differentiable sum over processes that each then uses differently, so its gradient is summed over them too."""

    @staticmethod
    def forward(context: Any, part: Tensor, processes: "Processes") -> Tensor:
        context.processes = processes
        whole = part.clone(memory_format=torch.contiguous_format)
        processes._sum_in_place(whole)
        return whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _AllReduceWithGradient.apply(gradient, context.processes), None


def _make_buckets(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Group tensors by device and dtype into buckets of bounded size, for few exchanges and small copies."""
    alike: dict[tuple[torch.device, torch.dtype], list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        alike[tensor.device, tensor.dtype].append(tensor)
    for group in alike.values():
        bucket, size = [], 0
        for place, tensor in enumerate(group, 1):
            bucket.append(tensor)
            size += tensor.nbytes
            if size >= _BUCKET_BYTES or place == len(group):
                yield bucket
                bucket, size = [], 0


def _is_writable(tensor: Tensor) -> bool:
    """Say whether a tensor can be overwritten. A sparse or expanded buffer cannot, and is a constant such as a mask."""
    if tensor.layout != torch.strided:
        return False
    return all(stride or size < 2 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _flatten(bucket: Sequence[Tensor]) -> Tensor:
    return torch.cat([tensor.reshape(-1) for tensor in bucket])


def _unflatten_into(flat: Tensor, bucket: Sequence[Tensor]) -> None:
    parts = flat.split([tensor.numel() for tensor in bucket])
    torch._foreach_copy_(list(bucket), [part.view(tensor.shape) for part, tensor in zip(parts, bucket, strict=True)])


@dataclass(frozen=True)
class Processes:
    """The processes that train one run, as one of them sees them. The default is a single process.

    Attributes:
        rank: This process's index.
        count: The number of processes.
        gloo: The process group for tensors on the CPU. Messages use it too, so they do not synchronize a GPU.
        nccl: The process group for tensors on a GPU, or None.
        device: Where this process trains.
    """

    rank: int = 0
    count: int = 1
    gloo: Any = None
    nccl: Any = None
    device: torch.device = CPU

    @property
    def is_main(self) -> bool:
        """Whether this process has rank 0. That one writes files, and decides whatever depends on the clock."""
        return self.rank == 0

    def with_device(self, device: torch.device) -> Self:
        """Return a copy that trains on `device`. A single process is returned as it is.

        Raises:
            InputError: If the processes name different types of device.
        """
        if self.count == 1:
            return self
        kinds = set(self.all_gather(device.type))
        if len(kinds) > 1:
            raise InputError("device", f"the processes would train on {' and '.join(sorted(kinds))}: name one for all")
        return replace(self, device=device)

    def _get_group(self, tensor: Tensor) -> Any:
        return self.gloo if tensor.is_cpu else self.nccl

    def _sum_in_place(self, tensor: Tensor) -> None:
        with _report_lost_process():
            distributed.all_reduce(tensor, group=self._get_group(tensor))

    def _broadcast(self, tensor: Tensor) -> None:
        with _report_lost_process():
            distributed.broadcast(tensor, 0, group=self._get_group(tensor))

    def all_reduce(self, part: Tensor) -> Tensor:
        """Sum every process's `part`, differentiably. Gradients through it must be averaged over the processes."""
        return part if self.count == 1 else _AllReduce.apply(part, self)

    def all_reduce_with_gradient(self, part: Tensor) -> Tensor:
        """Sum every process's `part`, for a result that each applies to its own rows. Gradients are summed too."""
        return part if self.count == 1 else _AllReduceWithGradient.apply(part, self)

    def get_shard(self, rows: int) -> slice:
        """Return this process's slice of a batch with this number of `rows`.

        If there are too few rows for this process, it gets the first row, whose result must then be ignored.
        """
        return slice(self.rank, None, self.count) if self.rank < rows else slice(1)

    def by_rows(self, rows: int, work: Callable[[slice], Tensor], axis: int = 0) -> Tensor:
        """Divide a batch's rows among the processes, and return the result for all rows in each of them.

        Args:
            rows: The number of rows in the batch.
            work: Computes the result for a slice of the rows.
            axis: The axis of that result along which the rows lie.

        Returns:
            What `work` would give for all rows. Gradients that pass through it must be averaged over processes.
        """
        if self.count == 1:
            return work(slice(None))
        own_rows = self.get_shard(rows)
        part = work(own_rows).movedim(axis, 0)
        whole = part.new_zeros(rows, *part.shape[1:])
        has_rows = self.rank < rows
        whole[own_rows] = part * has_rows  # a process without rows adds zeros, which keep it in the backward pass
        return self.all_reduce(whole).movedim(0, axis)

    def fork_rng_per_rank(self) -> AbstractContextManager[None]:
        """Return a context in which each process has its own random numbers, so that their dropout masks differ."""
        if self.count == 1:
            return nullcontext()
        shared_seed = int(torch.randint(2**31, ()))
        return fork_seeded_rng(shared_seed + self.rank, self.device)

    @torch.no_grad()
    def average(self, gradients: Sequence[Tensor | None], weights: Sequence[Tensor]) -> list[Tensor | None]:
        """Average gradients over the processes.

        Args:
            gradients: This process's gradient for each weight, or None where its rows did not reach the weight.
            weights: The weights, in the same order.

        Returns:
            The mean gradients, in which a missing one counts as zero. An entry is None only if it is in every process.
        """
        if self.count == 1:
            return list(gradients)
        pairs = zip(gradients, weights, strict=True)
        filled = [torch.zeros_like(weight) if gradient is None else gradient for gradient, weight in pairs]
        reached = torch.tensor([gradient is not None for gradient in gradients]).to(weights[0], non_blocking=True)
        averages = [torch.empty_like(gradient) for gradient in filled]  # autograd may give two weights one tensor
        for sent, received in zip(_make_buckets([*filled, reached]), _make_buckets([*averages, reached]), strict=True):
            flat = _flatten(sent)
            self._sum_in_place(flat)
            _unflatten_into(flat.div_(self.count), received)
        if all(gradient is not None for gradient in gradients):  # reading `reached` would synchronize the GPU
            return list(averages)
        return [average if anywhere else None for average, anywhere in zip(averages, reached.tolist(), strict=True)]

    def backward(self, loss: Tensor, weights: list[nn.Parameter]) -> None:
        """Set the `grad` of each of `weights` to the whole batch's gradient of `loss`, in place of any earlier one."""
        for weight in weights:
            weight.grad = None
        loss.backward(inputs=weights)
        if self.count > 1:
            averages = self.average([weight.grad for weight in weights], weights)
            for weight, gradient in zip(weights, averages, strict=True):
                weight.grad = gradient

    def compute_gradients(
        self, loss: Tensor, weights: Sequence[Tensor], keep_graph: bool = False
    ) -> list[Tensor | None]:
        """Compute the whole batch's gradients, without changing any weight's `grad`.

        Args:
            loss: A scalar.
            weights: The tensors to differentiate by.
            keep_graph: Whether to retain the graph for another backward pass.

        Returns:
            Each weight's gradient, or None for one that the loss does not depend on in any process.
        """
        return self.average(torch.autograd.grad(loss, weights, retain_graph=keep_graph, allow_unused=True), weights)

    @torch.no_grad()
    def broadcast_tensors(self, tensors: Iterable[Tensor]) -> None:
        """Overwrite `tensors` in place with rank 0's values. Sparse and expanded ones are skipped."""
        if self.count == 1:
            return
        distinct = dict.fromkeys(tensors)
        for bucket in _make_buckets(filter(_is_writable, distinct)):
            flat = _flatten(bucket)
            self._broadcast(flat)
            if not self.is_main:
                _unflatten_into(flat, bucket)

    def reduce_any(self, flag: bool) -> bool:
        """Say whether `flag` is true in any process."""
        if self.count == 1:
            return flag
        votes = torch.tensor([int(flag)])
        self._sum_in_place(votes)
        return bool(votes)

    def broadcast(self, data: bytes) -> bytes:
        """Return rank 0's `data` in every process."""
        if self.count == 1:
            return data
        size = torch.tensor([len(data)])
        self._broadcast(size)
        buffer = bytearray(data) if self.is_main else bytearray(int(size))
        if buffer:
            self._broadcast(torch.frombuffer(buffer, dtype=torch.uint8))
        return data if self.is_main else bytes(buffer)

    def all_gather(self, value: Any) -> list[Any]:
        """Return every process's `value`, in the order of their ranks.

        The values travel as JSON, since torch's `all_gather_object` would unpickle data from a socket.
        """
        if self.count == 1:
            return [value]
        text = json.dumps(value).encode()
        sizes = torch.zeros(self.count, dtype=torch.int64)
        sizes[self.rank] = len(text)
        self._sum_in_place(sizes)
        texts = torch.zeros(int(sizes.sum()), dtype=torch.uint8)
        parts = texts.split(sizes.tolist())
        parts[self.rank].copy_(torch.frombuffer(bytearray(text), dtype=torch.uint8))
        self._sum_in_place(texts)
        return [json.loads(part.numpy().tobytes()) for part in parts]


SINGLE_PROCESS = Processes()

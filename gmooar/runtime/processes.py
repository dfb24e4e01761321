"""The processes that train one run. Alone, nothing here does anything.

Each holds the whole state and takes the same steps. Only a pass over a batch is shared: each runs its own rows, and
`total` gives all of them the whole result. So all must make the same calls, in the same order.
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
from gmooar.runtime.devices import CPU, seeded

_BYTES_AT_ONCE = 2**27


class LostProcessError(TrainingError):
    """The cause lies with another process."""


@contextmanager
def _exchanging() -> Iterator[None]:
    try:
        yield
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        raise LostProcessError(f"Another of the run's processes has ended, or does not answer: {error}") from error


class _Total(torch.autograd.Function):
    """Gradients are later averaged and not summed, which is also right for whatever all processes compute alike."""

    @staticmethod
    def forward(context: Any, part: Tensor, processes: "Processes") -> Tensor:
        context.count, whole = processes.count, part.clone(memory_format=torch.contiguous_format)
        processes._add(whole)
        return whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return gradient * context.count, None


class _TotalForEach(torch.autograd.Function):
    """Each process goes on with the sum in its own way, so the gradient is the sum of all of theirs."""

    @staticmethod
    def forward(context: Any, part: Tensor, processes: "Processes") -> Tensor:
        context.processes, whole = processes, part.clone(memory_format=torch.contiguous_format)
        processes._add(whole)
        return whole

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, None]:
        return _TotalForEach.apply(gradient, context.processes), None


def _buckets(tensors: Iterable[Tensor]) -> Iterator[list[Tensor]]:
    """Few exchanges, and little memory for their copies."""
    alike: dict[tuple[torch.device, torch.dtype], list[Tensor]] = defaultdict(list)
    for tensor in tensors:
        alike[tensor.device, tensor.dtype].append(tensor)
    for own in alike.values():
        bucket, size = [], 0
        for place, tensor in enumerate(own, 1):
            bucket.append(tensor)
            if (size := size + tensor.nbytes) >= _BYTES_AT_ONCE or place == len(own):
                yield bucket
                bucket, size = [], 0


def _can_be_written(tensor: Tensor) -> bool:
    """A sparse or an expanded buffer cannot, and is a constant such as a graph or a mask."""
    if tensor.layout != torch.strided:
        return False
    return all(stride or size < 2 for size, stride in zip(tensor.shape, tensor.stride(), strict=True))


def _unpack(flat: Tensor, bucket: Sequence[Tensor]) -> None:
    parts = flat.split([tensor.numel() for tensor in bucket])
    torch._foreach_copy_(list(bucket), [part.view(tensor.shape) for part, tensor in zip(parts, bucket, strict=True)])


@dataclass(frozen=True)
class Processes:
    rank: int = 0
    count: int = 1
    gloo: Any = None
    """For tensors on the CPU, and so for messages, which then make no GPU wait."""
    nccl: Any = None
    device: torch.device = CPU

    @property
    def leads(self) -> bool:
        """The first one writes, and decides whatever depends on the clock."""
        return self.rank == 0

    def on(self, device: torch.device) -> Self:
        if self.count == 1:
            return self
        if len(kinds := set(self.gathered(device.type))) > 1:
            raise InputError("device", f"the processes would train on {' and '.join(sorted(kinds))}: name one for all")
        return replace(self, device=device)

    def _group(self, tensor: Tensor) -> Any:
        return self.gloo if tensor.is_cpu else self.nccl

    def _add(self, tensor: Tensor) -> None:
        with _exchanging():
            distributed.all_reduce(tensor, group=self._group(tensor))

    def _broadcast(self, tensor: Tensor) -> None:
        with _exchanging():
            distributed.broadcast(tensor, 0, group=self._group(tensor))

    def total(self, part: Tensor) -> Tensor:
        """The sum of every process's part. Whoever differentiates through it must `average` the gradients."""
        return part if self.count == 1 else _Total.apply(part, self)

    def total_for_each(self, part: Tensor) -> Tensor:
        """Like `total`, for a sum that each process then applies to its own rows. The backward pass exchanges too."""
        return part if self.count == 1 else _TotalForEach.apply(part, self)

    def share(self, rows: int) -> slice:
        """This one's. If there are too few, it gets the first, which then does not count."""
        return slice(self.rank, None, self.count) if self.rank < rows else slice(1)

    def by_rows(self, rows: int, work: Callable[[slice], Tensor], axis: int = 0) -> Tensor:
        """What `work` gives for all rows, which lie along `axis`."""
        if self.count == 1:
            return work(slice(None))
        part = work(own := self.share(rows)).movedim(axis, 0)
        whole = part.new_zeros(rows, *part.shape[1:])
        whole[own] = part * (self.rank < rows)
        return self.total(whole).movedim(0, axis)

    def own_noise(self) -> AbstractContextManager[None]:
        """Inside, each has random numbers of its own, or all shares would meet the same dropout."""
        return nullcontext() if self.count == 1 else seeded(int(torch.randint(2**31, ())) + self.rank, self.device)

    @torch.no_grad()
    def average(self, gradients: Sequence[Tensor | None], weights: Sequence[Tensor]) -> list[Tensor | None]:
        """A weight that only some shares reach gets a gradient everywhere. One that none reaches still has none."""
        if self.count == 1:
            return list(gradients)
        pairs = zip(gradients, weights, strict=True)
        filled = [torch.zeros_like(weight) if gradient is None else gradient for gradient, weight in pairs]
        reached = torch.tensor([gradient is not None for gradient in gradients]).to(weights[0], non_blocking=True)
        averages = [torch.empty_like(gradient) for gradient in filled]  # autograd may give two weights one tensor
        for sent, received in zip(_buckets([*filled, reached]), _buckets([*averages, reached]), strict=True):
            self._add(flat := torch.cat([tensor.reshape(-1) for tensor in sent]))
            _unpack(flat.div_(self.count), received)
        if all(gradient is not None for gradient in gradients):  # reading `reached` makes a GPU wait
            return list(averages)
        return [average if anywhere else None for average, anywhere in zip(averages, reached.tolist(), strict=True)]

    def backward(self, loss: Tensor, weights: list[nn.Parameter]) -> None:
        """Gives the weights the whole batch's gradient, in place of any that they have."""
        for weight in weights:
            weight.grad = None
        loss.backward(inputs=weights)
        if self.count > 1:
            for weight, gradient in zip(weights, self.average([w.grad for w in weights], weights), strict=True):
                weight.grad = gradient

    def gradients(self, loss: Tensor, weights: Sequence[Tensor], keep_graph: bool = False) -> list[Tensor | None]:
        """The whole batch's."""
        return self.average(torch.autograd.grad(loss, weights, retain_graph=keep_graph, allow_unused=True), weights)

    @torch.no_grad()
    def follow_leader(self, tensors: Iterable[Tensor]) -> None:
        """In place."""
        for bucket in _buckets(filter(_can_be_written, dict.fromkeys(tensors))) if self.count > 1 else []:
            self._broadcast(flat := torch.cat([tensor.reshape(-1) for tensor in bucket]))
            if not self.leads:
                _unpack(flat, bucket)

    def anyone(self, says: bool) -> bool:
        if self.count == 1:
            return says
        self._add(votes := torch.tensor([int(says)]))
        return bool(votes)

    def leaders(self, data: bytes) -> bytes:
        """The leader's, for all."""
        if self.count == 1:
            return data
        self._broadcast(size := torch.tensor([len(data)]))
        buffer = bytearray(data) if self.leads else bytearray(int(size))
        if buffer:
            self._broadcast(torch.frombuffer(buffer, dtype=torch.uint8))
        return data if self.leads else bytes(buffer)

    def gathered(self, value: Any) -> list[Any]:
        """Every process's, by rank. It travels as JSON, where torch's own way would unpickle what a socket brings."""
        if self.count == 1:
            return [value]
        text, sizes = json.dumps(value).encode(), torch.zeros(self.count, dtype=torch.int64)
        sizes[self.rank] = len(text)
        self._add(sizes)
        texts = torch.zeros(int(sizes.sum()), dtype=torch.uint8)
        parts = texts.split(sizes.tolist())
        parts[self.rank].copy_(torch.frombuffer(bytearray(text), dtype=torch.uint8))
        self._add(texts)
        return [json.loads(part.numpy().tobytes()) for part in parts]


ALONE = Processes()

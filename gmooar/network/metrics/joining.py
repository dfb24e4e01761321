"""Joins a caller's batches, or their outputs, into the one that a single large batch would have been."""

import copy
import dataclasses
import math
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.distributions import Distribution
from torch.nn.utils.rnn import PackedSequence

from gmooar import limits
from gmooar.network.batches import is_record, named_tensors, parts_of, rows_in

_IGNORE_INDEX = -100  # that of torch's losses
_DEEPEST_ATTRIBUTE = 4


class CannotJoinError(Exception):
    """Its message says why."""


class Padding(NamedTuple):
    """How tensors of different lengths are brought to one."""

    side: Literal["right", "left"]
    fill: Literal["observed", "ignore index", "zero"]
    """For integers. Other tensors get 0."""
    beyond_longest: bool = False


PADDINGS = [Padding(side, fill) for side in ("right", "left") for fill in ("observed", "ignore index", "zero")]


def count_rows(batch: Any) -> int:
    """Counts the rows of a batch, which may hold them in lists, as a detector's does."""
    fields = [field for _, field in parts_of(batch)]
    for field in fields:
        if isinstance(field, Tensor) and field.ndim:
            return len(field)
    lengths = {len(tensor) for _, tensor in named_tensors(batch) if tensor.ndim}
    for field in fields:
        if isinstance(field, list | tuple) and (len(lengths) > 1 or not any(named_tensors(field))):
            return len(field)
    return rows_in(batch)


def count_bytes(value: Any, depth: int = _DEEPEST_ATTRIBUTE) -> int:
    """Adds up the tensors and arrays in a value, those in its objects' attributes too."""
    if isinstance(value, Tensor):
        return 0 if value.is_meta else value.numel() * value.element_size()
    if isinstance(value, np.ndarray):
        return value.nbytes
    if parts := parts_of(value):
        return sum(count_bytes(part, depth) for _, part in parts)
    if depth and hasattr(value, "__dict__") and not callable(value):
        return count_bytes(dict(vars(value)), depth - 1)
    return 0


class Joiner:
    """Joins values of one structure, which come one from each batch.

    Tensors, arrays and lists of rows are concatenated. A number becomes its mean over the rows.

    Args:
        rows: The number of rows in each batch.
        padding: For tensors whose other axes differ between the batches.
        only: The index of the one batch to give, padded as it would be among the rest. By default, all are given.
    """

    def __init__(self, rows: Sequence[int], padding: Padding = PADDINGS[0], only: int | None = None) -> None:
        self._rows, self._padding = list(rows), padding
        self._kept = range(len(rows)) if only is None else [only]
        self.has_padded = False

    def join(self, values: Sequence[Any]) -> Any:
        first = values[0]
        if isinstance(first, Tensor):
            return self._join_tensors(values)
        if isinstance(first, np.ndarray):
            return np.concatenate([values[index] for index in self._kept])
        if isinstance(first, Mapping):
            joined = copy.copy(first) if isinstance(first, MutableMapping) else {}
            for key in list(first):
                joined[key] = self.join([value[key] for value in values])
            return joined
        if isinstance(first, torch.Size):  # a distribution's shapes
            has_rows = all(size[:1] == (rows,) for size, rows in zip(values, self._rows, strict=True))
            return torch.Size([sum(self._rows[index] for index in self._kept), *first[1:]]) if has_rows else first
        if isinstance(first, list | tuple) and not isinstance(first, PackedSequence):
            return self._join_sequences(values)
        if is_record(first) or isinstance(first, Distribution):
            names = [field.name for field in dataclasses.fields(first)] if is_record(first) else list(vars(first))
            record = copy.copy(first)
            for name in names:
                object.__setattr__(record, name, self.join([getattr(value, name) for value in values]))
            return record
        is_plain = isinstance(first, str | int | float | None)
        if all(value is first or (is_plain and value == first) for value in values):
            return first
        if isinstance(first, int | float):
            return self._mean(values)
        return _JoinedObjects(self, values)

    def _mean(self, values: Sequence[Any]) -> Any:
        rows = sum(self._rows[index] for index in self._kept)
        return sum(values[index] * (self._rows[index] / rows) for index in self._kept)

    def _join_sequences(self, values: Sequence[Any]) -> Any:
        kind = type(values[0])
        if hasattr(kind, "_fields"):
            return kind(*(self.join(field) for field in zip(*values, strict=True)))
        if self._lists_rows(values):
            return kind([row for index in self._kept for row in values[index]])
        return kind([self.join(field) for field in zip(*values, strict=True)])

    def _lists_rows(self, values: Sequence[Any]) -> bool:
        """Whether the sequences have an item for each row, and not one for each field, as `(inputs, labels)` has."""
        lengths = [len(value) for value in values]
        if len(set(lengths)) > 1:
            return True
        if lengths != self._rows:
            return False
        # As many fields as rows is a coincidence, which the fields' own lengths give away.
        return not all(
            any(isinstance(item, Tensor | list | tuple) and count_rows([item]) == rows for item in value)
            for value, rows in zip(values, self._rows, strict=True)
        )

    def _join_tensors(self, tensors: Sequence[Tensor]) -> Tensor:
        first = tensors[0]
        if any(tensor.ndim != first.ndim for tensor in tensors):  # `squeeze()` takes the axis of a lone row
            most = max(tensor.ndim for tensor in tensors)
            return self._join_tensors([tensor[(None,) * (most - tensor.ndim)] for tensor in tensors])
        if first.ndim == 0:
            if set(self._rows) == {1} and len(tensors) > 1:
                return torch.stack([tensors[index] for index in self._kept])
            return self._mean(tensors)
        row_axes = [axis for axis in range(first.ndim) if [tensor.shape[axis] for tensor in tensors] == self._rows]
        if len(row_axes) > 1 and len(set(self._rows)) > 1:
            return first.to("meta")  # a table of one batch's rows against each other has no larger form
        if not row_axes and not first.is_meta and all(tensor.equal(first) for tensor in tensors):
            return first  # a constant, such as a weight
        axis = row_axes[0] if row_axes else 0
        rows_first = [tensor.movedim(axis, 0) for tensor in tensors]
        if len({tensor.shape[1:] for tensor in rows_first}) == 1:
            return torch.cat([tensors[index] for index in self._kept], dim=axis)
        return self._pad_and_join(rows_first).movedim(0, axis)

    def _pad_and_join(self, tensors: Sequence[Tensor]) -> Tensor:
        self.has_padded |= not tensors[0].is_meta
        widths = []
        for sizes in zip(*(tensor.shape[1:] for tensor in tensors), strict=True):
            extra = max(sizes) // 4 + 1 if self._padding.beyond_longest and len(set(sizes)) > 1 else 0
            widths.append(max(sizes) + extra)
        kept = [tensors[index] for index in self._kept]
        shape = [sum(map(len, kept)), *widths]
        size = math.prod(shape) * kept[0].element_size()
        if size > limits.METRIC_BYTES and not (self._padding.beyond_longest or kept[0].is_meta):
            raise CannotJoinError(f"padded to one length, the batches take over {limits.METRIC_BYTES >> 20:,} MiB")
        whole = kept[0].new_full(shape, self._fill_value(tensors))
        on_right = self._padding.side == "right"
        for place, tensor in zip(whole.split([len(tensor) for tensor in kept]), kept, strict=True):
            spans = [slice(size) if on_right else slice(-size, None) for size in tensor.shape[1:]]
            place[(slice(None), *spans)] = tensor
        return whole

    def _fill_value(self, tensors: Sequence[Tensor]) -> int:
        first = tensors[0]
        if first.is_meta or first.is_floating_point() or not first.dtype.is_signed or self._padding.fill == "zero":
            return 0
        if self._padding.fill == "ignore index":
            return _IGNORE_INDEX
        lowest, highest = map(int, torch.cat([tensor.flatten() for tensor in tensors]).aminmax())
        if lowest < 0 or highest <= 1:  # labels that mark what to ignore, or a mask
            return min(lowest, 0)
        edge = -1 if self._padding.side == "right" else 0
        return int(torch.cat([tensor.flatten(1)[:, edge] for tensor in tensors if tensor.numel()]).mode().values)


class _JoinedObjects:
    """Stands for objects of a class that we do not know, such as graphs. Each attribute is joined when it is read."""

    def __init__(self, joiner: Joiner, objects: Sequence[Any]) -> None:
        self._joiner, self._objects = joiner, objects

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        values = [getattr(each, name) for each in self._objects]
        if callable(values[0]):
            raise CannotJoinError(f"it calls `{name}` of a {type(self._objects[0]).__name__}, which cannot be joined")
        return self._joiner.join(values)

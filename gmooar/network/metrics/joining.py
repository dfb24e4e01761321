"""Joins a user's batches, or their outputs, into what a single large batch would have been."""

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
from gmooar.network.batches import get_batch_size, is_dataclass_instance, list_fields, named_tensors

_IGNORE_INDEX = -100  # that of torch's losses
_MAX_ATTRIBUTE_DEPTH = 4


class CannotJoinError(Exception):
    """A reason why a split's batches cannot be given to a metric as one batch."""


class Padding(NamedTuple):
    """A way to bring tensors of different lengths to one length.

    Attributes:
        side: The end that is padded.
        fill: The value for signed integers: the one that the batches seem to be padded with already, torch's
            `ignore_index`, or 0. Other tensors always get 0.
        beyond_longest: Whether to pad past the longest tensor, which tests that a metric ignores the padding.
    """

    side: Literal["right", "left"]
    fill: Literal["observed", "ignore index", "zero"]
    beyond_longest: bool = False


PADDINGS = [Padding(side, fill) for side in ("right", "left") for fill in ("observed", "ignore index", "zero")]


def count_rows(batch: Any) -> int:
    """Count the rows of `batch`. Unlike `get_batch_size`, this allows for rows in lists, as in object detection."""
    fields = [field for _, field in list_fields(batch)]
    for field in fields:
        if isinstance(field, Tensor) and field.ndim:
            return len(field)
    lengths = {len(tensor) for _, tensor in named_tensors(batch) if tensor.ndim}
    for field in fields:
        if isinstance(field, list | tuple) and (len(lengths) > 1 or not any(named_tensors(field))):
            return len(field)
    return get_batch_size(batch)


def count_bytes(value: Any, depth: int = _MAX_ATTRIBUTE_DEPTH) -> int:
    """Add up the bytes of the tensors and arrays in `value`, following objects' attributes up to `depth` levels."""
    if isinstance(value, Tensor):
        return 0 if value.is_meta else value.numel() * value.element_size()
    if isinstance(value, np.ndarray):
        return value.nbytes
    fields = list_fields(value)
    if fields:
        return sum(count_bytes(field, depth) for _, field in fields)
    if depth and hasattr(value, "__dict__") and not callable(value):
        return count_bytes(dict(vars(value)), depth - 1)
    return 0


class Joiner:
    """A concatenator of values with the same structure, one from each batch.

    Tensors, arrays and lists of rows are concatenated. A number becomes its mean over the rows.

    Args:
        rows: The number of rows in each batch.
        padding: How to pad tensors whose other axes differ between the batches.
        only: The index of the one batch to return, padded as it would be among the rest. By default, all are returned.

    Attributes:
        has_padded: Whether any tensor has needed padding so far.
    """

    def __init__(self, rows: Sequence[int], padding: Padding = PADDINGS[0], only: int | None = None) -> None:
        self._rows, self._padding = list(rows), padding
        self._kept = range(len(rows)) if only is None else [only]
        self.has_padded = False

    def join(self, values: Sequence[Any]) -> Any:
        """Join `values`, one from each batch, into one value of the same structure.

        Raises:
            CannotJoinError: If the padded tensors would take too much memory.
        """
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
        if is_dataclass_instance(first) or isinstance(first, Distribution):
            names = (
                [field.name for field in dataclasses.fields(first)]
                if is_dataclass_instance(first)
                else list(vars(first))
            )
            record = copy.copy(first)
            for name in names:
                object.__setattr__(record, name, self.join([getattr(value, name) for value in values]))
            return record
        is_plain = isinstance(first, str | int | float | None)
        if all(value is first or (is_plain and value == first) for value in values):
            return first
        if isinstance(first, int | float):
            return self._average(values)
        return _JoinedObjects(self, values)

    def _average(self, values: Sequence[Any]) -> Any:
        rows = sum(self._rows[index] for index in self._kept)
        return sum(values[index] * (self._rows[index] / rows) for index in self._kept)

    def _join_sequences(self, values: Sequence[Any]) -> Any:
        kind = type(values[0])
        if hasattr(kind, "_fields"):
            return kind(*(self.join(field) for field in zip(*values, strict=True)))
        if self._has_item_per_row(values):
            return kind([row for index in self._kept for row in values[index]])
        return kind([self.join(field) for field in zip(*values, strict=True)])

    def _has_item_per_row(self, values: Sequence[Any]) -> bool:
        """Return whether the sequences have an item for each row, and not for each field, as `(inputs, labels)` has."""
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
        if any(tensor.ndim != first.ndim for tensor in tensors):  # `squeeze()` removes the row axis of a one-row batch
            ndim = max(tensor.ndim for tensor in tensors)
            return self._join_tensors([tensor[(None,) * (ndim - tensor.ndim)] for tensor in tensors])
        if first.ndim == 0:
            if set(self._rows) == {1} and len(tensors) > 1:
                return torch.stack([tensors[index] for index in self._kept])
            return self._average(tensors)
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
        whole = kept[0].new_full(shape, self._choose_fill_value(tensors))
        on_right = self._padding.side == "right"
        blocks = whole.split([len(tensor) for tensor in kept])
        for block, tensor in zip(blocks, kept, strict=True):
            pairs = zip(tensor.shape[1:], shape[1:], strict=True)
            spans = [slice(size) if on_right else slice(padded - size, None) for size, padded in pairs]
            block[(slice(None), *spans)] = tensor
        return whole

    def _choose_fill_value(self, tensors: Sequence[Tensor]) -> int:
        first = tensors[0]
        if first.is_meta or first.is_floating_point() or not first.dtype.is_signed or self._padding.fill == "zero":
            return 0
        if self._padding.fill == "ignore index":
            return _IGNORE_INDEX
        lowest, highest = map(int, torch.cat([tensor.flatten() for tensor in tensors]).aminmax())
        if lowest < 0 or highest <= 1:  # labels that mark what to ignore, or a mask
            return min(lowest, 0)
        edge = -1 if self._padding.side == "right" else 0
        # Otherwise the padding token is taken to be the commonest value at the padded end.
        edge_values = torch.cat([tensor.flatten(1)[:, edge] for tensor in tensors if tensor.numel()])
        return int(edge_values.mode().values)


class _JoinedObjects:
    """A stand-in for objects of an unknown class, such as graphs. Each attribute is joined when it is read."""

    def __init__(self, joiner: Joiner, objects: Sequence[Any]) -> None:
        self._joiner, self._objects = joiner, objects

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        values = [getattr(each, name) for each in self._objects]
        if callable(values[0]):
            raise CannotJoinError(f"it calls `{name}` of a {type(self._objects[0]).__name__}, which cannot be joined")
        return self._joiner.join(values)

"""Metrics that are functions. F1 or AUC is no mean over batches, so each is called on the whole split as one batch."""

import math
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

from gmooar import limits
from gmooar.network.batches import detached, in_new_containers, mapped
from gmooar.network.measures import Measure
from gmooar.network.metrics.joining import PADDINGS, CannotJoinError, Joiner, Padding, count_bytes, count_rows
from gmooar.runtime.devices import seeded

_ALWAYS_HELD_BYTES = 16 * 2**20  # over the split. Smaller tensors are held even if the first batch shows no use
_BATCHES_CHECKED = 4
_SHAPE_QUERIES = {"__get__", "__len__", "size", "dim", "numel"}
_INDEXING = ("__getitem__", "__setitem__", "index_", "gather", "scatter", "take", "embedding")

Evaluate = Callable[[Any], float]
"""A metric's value for a pair of an output and its batch."""


def to_number(value: Any) -> float:
    """Reads a metric's result, which is NaN unless it is finite."""
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, int | float) else None).detach()
    if tensor.numel() != 1:
        raise ValueError(f"it must be one number, and has shape {list(tensor.shape)}: take the mean")
    number = float(tensor.item())
    return number if math.isfinite(number) else math.nan


class _ReadTensors(TorchFunctionMode):
    """Notes the `id` of each tensor whose values are used."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) or getattr(func, "__name__", "") not in _SHAPE_QUERIES:
            self.ids.update(id(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
        return result


class _IndexedWith(TorchFunctionMode):
    """Notes whether one of some integer tensors, or a view of one, is used as an index."""

    def __init__(self, tensors: list[Tensor]) -> None:
        super().__init__()
        self.is_used = False
        self._storages = {tensor.untyped_storage().data_ptr() for tensor in tensors}

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if getattr(func, "__name__", "").startswith(_INDEXING):
            arguments = args if func.__name__ == "embedding" else args[1:]
            indices = [leaf for leaf in tree_leaves((arguments, kwargs)) if isinstance(leaf, Tensor)]
            self.is_used |= any(index.untyped_storage().data_ptr() in self._storages for index in indices)
        return func(*args, **kwargs or {})


def _items(pair: Any) -> list[Any]:
    """Lists what `mapped` would change, in its order."""
    found: list[Any] = []

    def note(item: Any) -> Any:
        found.append(item)
        return item

    mapped(note, pair)
    return found


def _try(evaluate: Evaluate, pair: Any) -> float | None:
    """Evaluates a metric on a few rows, on which it may well be undefined. None if it raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return evaluate(pair)
    except Exception:  # the caller's code, given what it was not written for
        return None


def _same(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return False
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-9) or (math.isnan(one) and math.isnan(other))


class HeldSplit:
    """One solution's outputs on a split, with their batches, for the metrics that are functions.

    Args:
        metrics: By key.
        plain: The network, with the solution in place whenever a method here is called.
        rows: How many will be added, so that a split that is too large is refused at its first batch.
        device: Where the batches are.
    """

    def __init__(self, metrics: Mapping[str, Measure], plain: nn.Module, rows: int, device: torch.device) -> None:
        self._metrics, self._plain, self._expected_rows, self._device = metrics, plain, rows, device
        self._pairs: list[Any] = []
        self._rows: list[int] = []
        self._added_rows = self._bytes = 0
        self._unread: set[int] = set()
        """The places among a pair's `_items` of large tensors that no metric reads, such as the input images."""
        self._item_count = 0
        self._per_batch: dict[str, list[float]] = {}
        """The values of metrics that read the network alone. It may keep something of the batch that it last saw."""

    def _evaluate(self, key: str, pair: Any) -> float:
        output, batch = detached(pair)  # in new containers, since a metric may take entries out of them
        with seeded(0, self._device):
            return to_number(self._metrics[key](self._plain, output, batch))

    def add(self, output: Any, batch: Any) -> None:
        pair = detached((output, batch))
        self._rows.append(count_rows(batch))
        self._added_rows += self._rows[-1]
        if len(self._rows) == 1:
            self._find_what_is_read(pair)
        for key, values in self._per_batch.items():
            values.append(self._evaluate(key, pair))
        if len(self._per_batch) == len(self._metrics):
            return
        pair = self._without_unread(pair)
        self._bytes += count_bytes(pair)
        if self._bytes > limits.METRIC_BYTES and len(self._rows) > 1:
            self._pairs.clear()
        else:
            self._pairs.append(pair)

    def _find_what_is_read(self, pair: Any) -> None:
        items, read = _items(pair), set[int]()
        for key, metric in self._metrics.items():
            output, batch = in_new_containers(pair)
            with seeded(0, self._device), _ReadTensors() as watch:
                has_value = _try(partial(metric, self._plain, output), batch) is not None
            used = {
                place
                for place, item in enumerate(items)
                if id(item) in watch.ids or not has_value or not isinstance(item, Tensor)
            }
            if metric.takes_network and has_value and not used:
                self._per_batch[key] = []
            read |= used
        batches = self._expected_rows / max(self._rows[0], 1)
        large = {place for place, item in enumerate(items) if count_bytes(item) * batches > _ALWAYS_HELD_BYTES}
        self._unread, self._item_count = large - read, len(items)

    def _without_unread(self, pair: Any) -> Any:
        """Keeps only the shapes of the unread tensors. A metric that reads one after all raises."""
        if not self._unread or len(_items(pair)) != self._item_count:
            return pair
        places = iter(range(self._item_count))
        return mapped(lambda item: item.to("meta") if next(places) in self._unread else item, pair)

    @property
    def expected_bytes(self) -> float:
        """What the whole split will take, at the rate of the batches so far."""
        return self._bytes * max(self._expected_rows / max(self._added_rows, 1), 1)

    def require_room(self, key: str) -> None:
        """Raises CannotJoinError if the split is, or at this rate will be, more than a metric may be given at once."""
        limit = limits.METRIC_BYTES_WITH_NETWORK if self._metrics[key].takes_network else limits.METRIC_BYTES
        size = self.expected_bytes
        is_one_batch = len(self._rows) == 1 and self._rows[0] >= self._expected_rows
        if size > limit and key not in self._per_batch and not is_one_batch:
            raise CannotJoinError(f"it reads {size / 2**20:,.0f} MiB, and the limit is {limit / 2**20:,.0f} MiB")

    def compute(self, key: str) -> float:
        """Gives a metric's value on all that was added. Raises CannotJoinError if that cannot be made one batch."""
        if key in self._per_batch:
            return Joiner(self._rows).join(self._per_batch[key])
        self.require_room(key)
        evaluate = partial(self._evaluate, key)
        if len(self._pairs) == 1:
            return evaluate(self._pairs[0])
        self._require_rows_first(evaluate)
        self._require_no_row_numbers(key)
        # Only the metric knows what it ignores, so the right padding is one that changes none of its values.
        for padding in PADDINGS:
            joiner = Joiner(self._rows, padding)
            whole = self._join(joiner)
            value = _try(evaluate, whole) if joiner.has_padded else evaluate(whole)
            if not joiner.has_padded or self._ignores(evaluate, padding, value):
                assert value is not None
                return value
        raise CannotJoinError("the batches differ in length, and padding them changes its value")

    def _join(self, joiner: Joiner, order: list[int] | None = None) -> Any:
        pairs = self._pairs if order is None else [self._pairs[index] for index in order]
        return tuple(joiner.join(side) for side in zip(*pairs, strict=True))

    def _ignores(self, evaluate: Evaluate, padding: Padding, on_whole: float | None) -> bool:
        """Checks that a padding changes no value: neither that of some single batches, nor the whole split's."""
        for index in range(0, len(self._pairs), math.ceil(len(self._pairs) / _BATCHES_CHECKED)):
            unpadded = _try(evaluate, self._pairs[index])
            padded = _try(evaluate, self._join(Joiner(self._rows, padding, only=index)))
            if unpadded is not None and not _same(unpadded, padded):
                return False
        longer = Joiner(self._rows, padding._replace(beyond_longest=True))
        return _same(on_whole, _try(evaluate, self._join(longer)))

    def _require_no_row_numbers(self, key: str) -> None:
        """Refuses a metric that follows indices into its batch, such as a graph's edges. Joining would shift the rows.

        Labels serve as indices too, but then the order of the batches makes no difference.
        """
        output, batch = in_new_containers(self._pairs[0])
        integers = [
            item for item in _items(batch) if isinstance(item, Tensor) and item.dtype in (torch.int32, torch.int64)
        ]
        with seeded(0, self._device), _IndexedWith(integers) as indexing:
            _try(partial(self._metrics[key], self._plain, output), batch)
        if not indexing.is_used:
            return
        forwards, backwards = (
            _try(partial(self._evaluate, key), self._join(Joiner([self._rows[index] for index in order]), order))
            for order in ([0, 1], [1, 0])
        )
        if forwards is not None and backwards is not None and not _same(forwards, backwards):
            raise CannotJoinError("it follows indices into its batch, which would point to other rows after joining")

    def _require_rows_first(self, evaluate: Evaluate) -> None:
        """Refuses a metric such as one of `output[-1]`, which of two joined batches sees only one in either order."""
        first, second = (_try(evaluate, pair) for pair in self._pairs[:2])
        if first is None or second is None or math.isnan(first + second) or first == second:
            return
        joined = [
            _try(evaluate, self._join(Joiner([self._rows[index] for index in order]), order))
            for order in ([0, 1], [1, 0])
        ]
        if set(joined) == {first, second} and min(self._rows[:2]) > 1:
            raise CannotJoinError("it reads one end of the batches' first axis, which so does not hold their rows")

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
from gmooar.network.batches import copy_containers, detach_tensors, map_tensors
from gmooar.network.measures import Measure
from gmooar.network.metrics.joining import PADDINGS, CannotJoinError, Joiner, Padding, count_bytes, count_rows
from gmooar.runtime.devices import fork_seeded_rng

_ALWAYS_HELD_BYTES = 16 * 2**20  # over the split. Smaller tensors are held even if the first batch shows no use
_BATCHES_CHECKED = 4
_SHAPE_QUERIES = {"__get__", "__len__", "size", "dim", "numel"}
_INDEXING = ("__getitem__", "__setitem__", "index_", "gather", "scatter", "take", "embedding")

Evaluate = Callable[[Any], float]
"""Returns a metric's value for an (output, batch) pair."""


def to_number(value: Any) -> float:
    """Convert a metric's result `value` to a float, which is NaN unless the result is finite.

    Raises:
        ValueError: If the result is not one number.
    """
    tensor = torch.as_tensor(value, dtype=torch.float64 if isinstance(value, int | float) else None).detach()
    if tensor.numel() != 1:
        raise ValueError(f"it must be one number, and has shape {list(tensor.shape)}: take the mean")
    number = float(tensor.item())
    return number if math.isfinite(number) else math.nan


class _ReadTracker(TorchFunctionMode):
    """A mode that records the `id` of each tensor whose values are used, and not only its shape."""

    def __init__(self) -> None:
        super().__init__()
        self.ids: set[int] = set()

    def __torch_function__(self, func: Callable[..., Any], types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result = func(*args, **kwargs or {})
        if isinstance(result, Tensor) or getattr(func, "__name__", "") not in _SHAPE_QUERIES:
            self.ids.update(id(leaf) for leaf in tree_leaves((args, kwargs)) if isinstance(leaf, Tensor))
        return result


class _IndexTracker(TorchFunctionMode):
    """A mode that records whether any of some integer tensors, or a view of one, is used as an index."""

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


def _list_tensors(pair: Any) -> list[Any]:
    """List the tensors and tensor-like objects that `map_tensors` visits, in its order."""
    found: list[Any] = []

    def record(item: Any) -> Any:
        found.append(item)
        return item

    map_tensors(record, pair)
    return found


def _try_evaluate(evaluate: Evaluate, pair: Any) -> float | None:
    """Evaluate a metric on a few rows, on which it may well be undefined. Return None if it raises."""
    try:
        with warnings.catch_warnings(action="ignore"):
            return evaluate(pair)
    except Exception:  # the user's code, given what it was not written for
        return None


def _are_close(one: float | None, other: float | None) -> bool:
    if one is None or other is None:
        return False
    return math.isclose(one, other, rel_tol=1e-5, abs_tol=1e-9) or (math.isnan(one) and math.isnan(other))


class HeldSplit:
    """One solution's outputs on a split, with their batches, held in memory for the metrics that are functions.

    Args:
        metrics: The metrics by key.
        base_model: The base model, with the solution in place whenever a method here is called.
        rows: How many rows will be added, so that a split that is too large is refused at its first batch.
        device: Where the batches are.
    """

    def __init__(self, metrics: Mapping[str, Measure], base_model: nn.Module, rows: int, device: torch.device) -> None:
        self._metrics, self._base_model, self._expected_rows, self._device = metrics, base_model, rows, device
        self._pairs: list[Any] = []
        self._rows: list[int] = []
        self._added_rows = self._bytes = 0
        self._unread: set[int] = set()
        """The indices in `_list_tensors` of the large tensors that no metric reads, such as the input images."""
        self._item_count = 0
        self._per_batch: dict[str, list[float]] = {}
        """The values of the metrics that read only the network. They are taken after each batch, since the network
        may keep something of the batch that it last saw."""

    def _evaluate(self, key: str, pair: Any) -> float:
        output, batch = detach_tensors(pair)  # in new containers, since a metric may take entries out of them
        with fork_seeded_rng(0, self._device):
            return to_number(self._metrics[key](self._base_model, output, batch))

    def add(self, output: Any, batch: Any) -> None:
        """Hold one `output` with its `batch`. Past the memory limit all are dropped, and `compute` will raise."""
        pair = detach_tensors((output, batch))
        self._rows.append(count_rows(batch))
        self._added_rows += self._rows[-1]
        if len(self._rows) == 1:
            self._find_unread_tensors(pair)
        for key, values in self._per_batch.items():
            values.append(self._evaluate(key, pair))
        if len(self._per_batch) == len(self._metrics):
            return
        pair = self._drop_unread(pair)
        self._bytes += count_bytes(pair)
        if self._bytes > limits.METRIC_BYTES and len(self._rows) > 1:
            self._pairs.clear()
        else:
            self._pairs.append(pair)

    def _find_unread_tensors(self, pair: Any) -> None:
        """Run each metric on the first batch, to find the large tensors that need not be held."""
        items = _list_tensors(pair)
        read: set[int] = set()
        for key, metric in self._metrics.items():
            output, batch = copy_containers(pair)
            with fork_seeded_rng(0, self._device), _ReadTracker() as tracker:
                has_value = _try_evaluate(partial(metric, self._base_model, output), batch) is not None
            # A metric that failed may read anything, and reads of other objects than tensors cannot be seen.
            used = {
                index
                for index, item in enumerate(items)
                if id(item) in tracker.ids or not has_value or not isinstance(item, Tensor)
            }
            if metric.takes_network and has_value and not used:
                self._per_batch[key] = []
            read |= used
        batches = self._expected_rows / max(self._rows[0], 1)
        large = {index for index, item in enumerate(items) if count_bytes(item) * batches > _ALWAYS_HELD_BYTES}
        self._unread, self._item_count = large - read, len(items)

    def _drop_unread(self, pair: Any) -> Any:
        """Keep only the shapes of the unread tensors. A metric that reads one after all will raise."""
        if not self._unread or len(_list_tensors(pair)) != self._item_count:
            return pair
        indices = iter(range(self._item_count))
        return map_tensors(lambda item: item.to("meta") if next(indices) in self._unread else item, pair)

    @property
    def expected_bytes(self) -> float:
        """The memory that the whole split will take, at the rate of the batches so far."""
        return self._bytes * max(self._expected_rows / max(self._added_rows, 1), 1)

    def require_room(self, key: str) -> None:
        """Raise CannotJoinError if the split is, or at this rate will be, too large for the metric `key`."""
        limit = limits.METRIC_BYTES_WITH_NETWORK if self._metrics[key].takes_network else limits.METRIC_BYTES
        size = self.expected_bytes
        is_one_batch = len(self._rows) == 1 and self._rows[0] >= self._expected_rows
        if size > limit and key not in self._per_batch and not is_one_batch:
            raise CannotJoinError(f"it reads {size / 2**20:,.0f} MiB, and the limit is {limit / 2**20:,.0f} MiB")

    def compute(self, key: str) -> float:
        """Return the value of the metric `key` on all rows that were added.

        Raises:
            CannotJoinError: If the batches cannot be joined into one without changing the value, or are too large.
        """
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
            value = _try_evaluate(evaluate, whole) if joiner.has_padded else evaluate(whole)
            if not joiner.has_padded or self._ignores_padding(evaluate, padding, value):
                assert value is not None
                return value
        raise CannotJoinError("the batches differ in length, and padding them changes its value")

    def _join(self, joiner: Joiner, order: list[int] | None = None) -> Any:
        """Join the held pairs, or those that `order` lists, into one (output, batch) pair."""
        pairs = self._pairs if order is None else [self._pairs[index] for index in order]
        return tuple(joiner.join(side) for side in zip(*pairs, strict=True))

    def _evaluate_in_both_orders(self, evaluate: Evaluate) -> list[float | None]:
        """Evaluate a metric on the first two batches joined, and then on them joined the other way round."""
        values = []
        for order in ([0, 1], [1, 0]):
            joiner = Joiner([self._rows[index] for index in order])
            values.append(_try_evaluate(evaluate, self._join(joiner, order)))
        return values

    def _ignores_padding(self, evaluate: Evaluate, padding: Padding, on_whole: float | None) -> bool:
        """Return whether a padding changes no value: neither that of some single batches, nor the whole split's."""
        for index in range(0, len(self._pairs), math.ceil(len(self._pairs) / _BATCHES_CHECKED)):
            unpadded = _try_evaluate(evaluate, self._pairs[index])
            padded = _try_evaluate(evaluate, self._join(Joiner(self._rows, padding, only=index)))
            if unpadded is not None and not _are_close(unpadded, padded):
                return False
        longer = Joiner(self._rows, padding._replace(beyond_longest=True))
        return _are_close(on_whole, _try_evaluate(evaluate, self._join(longer)))

    def _require_no_row_numbers(self, key: str) -> None:
        """Refuse a metric that follows indices into its batch, such as a graph's edges. Joining would shift the rows.

        Labels serve as indices too, but then the order of the batches makes no difference.
        """
        output, batch = copy_containers(self._pairs[0])
        integers = [
            item
            for item in _list_tensors(batch)
            if isinstance(item, Tensor) and item.dtype in (torch.int32, torch.int64)
        ]
        with fork_seeded_rng(0, self._device), _IndexTracker(integers) as indexing:
            _try_evaluate(partial(self._metrics[key], self._base_model, output), batch)
        if not indexing.is_used:
            return
        forwards, backwards = self._evaluate_in_both_orders(partial(self._evaluate, key))
        if forwards is not None and backwards is not None and not _are_close(forwards, backwards):
            raise CannotJoinError("it follows indices into its batch, which would point to other rows after joining")

    def _require_rows_first(self, evaluate: Evaluate) -> None:
        """Refuse a metric such as one of `output[-1]`, which sees only one of two joined batches, in either order."""
        first, second = (_try_evaluate(evaluate, pair) for pair in self._pairs[:2])
        if first is None or second is None or math.isnan(first + second) or first == second:
            return
        joined_values = self._evaluate_in_both_orders(evaluate)
        if set(joined_values) == {first, second} and min(self._rows[:2]) > 1:
            raise CannotJoinError("it reads one end of the batches' first axis, which so does not hold their rows")

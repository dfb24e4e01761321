"""Runs a caller's network on batches, and takes its losses and metrics."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gmooar import limits
from gmooar.network.batches import detached, in_new_containers, moved, rows_in
from gmooar.network.calls import Caller
from gmooar.network.feeds import Feed
from gmooar.network.loaders import Loader
from gmooar.network.measures import Measure
from gmooar.network.metrics.joining import count_bytes
from gmooar.network.metrics.objects import MetricObject, is_metric_object
from gmooar.network.metrics.split_losses import SplitLosses, needs_whole_split
from gmooar.network.metrics.split_metrics import Metric, SplitMetrics
from gmooar.network.objective import Objective
from gmooar.network.recomputing import running
from gmooar.runtime.cancellation import stop_if_caller_left
from gmooar.runtime.devices import seeded, with_float64

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner, Solution

_CACHED_BYTES = 256 * 2**20
_TRIAL_ROWS = 64


class _SplitReader:
    """Reads a split, or its first rows, once for each solution. Batches that are small enough are loaded only once."""

    def __init__(self, loader: Loader, rows: int | None) -> None:
        assert loader.size is not None
        self._loader, self._most_rows = loader, rows
        self.rows = min(rows or loader.size.rows, loader.size.rows)
        self._cached: list[Any] | None = None

    def read(self, cache: bool) -> Iterator[Any]:
        if self._cached is not None:
            yield from self._cached
            return
        batches, size, seen = [], 0, 0
        for batch in self._loader.read():
            yield batch
            if cache:
                batches.append(batch)
                size += count_bytes(batch)
                if size > _CACHED_BYTES:
                    batches, cache = [], False
            seen += rows_in(batch)
            if self._most_rows and seen >= self._most_rows:
                break
        self._cached = batches if cache else None


class Measurer:
    """Values have the caller's signs."""

    def __init__(
        self, objectives: Mapping[str, Objective], feeds: Sequence[Feed], learning: Sequence[nn.Module], caller: Caller
    ) -> None:
        self._feeds, self.caller = feeds, caller
        self.losses = {name: Measure(objective.loss, learning) for name, objective in objectives.items()}
        self._metrics: dict[tuple[str, str], Metric] = {
            (name, key): MetricObject(metric, learning) if is_metric_object(metric) else Measure(metric, learning)
            for name, objective in objectives.items()
            for key, metric in objective.metrics.items()
        }
        calls = [*self.losses.values(), *(call for name in objectives for call in self.metric_calls(name).values())]
        self.calls_network = any(call.takes_network for call in calls)

    def output(self, plain: nn.Module, batch: Any) -> Any:
        args, kwargs = self.caller(batch)
        return plain(*args, **kwargs)

    def losses_on(self, plain: nn.Module, feed: Feed, batch: Any) -> list[Any]:
        output = self.output(plain, batch)
        return [self.losses[name](plain, output, batch) for name in feed.objectives]

    def metric_calls(self, objective: str) -> dict[str, Measure]:
        """By name, the caller's function behind each metric: the metric itself, or what picks an object's arguments."""
        return {
            key: metric.pick if isinstance(metric, MetricObject) else metric
            for (name, key), metric in self._metrics.items()
            if name == objective
        }

    def try_metrics(self, plain: nn.Module, feed: Feed, batch: Any) -> None:
        """Calls the metrics on one batch, for the errors that tell of a wrong device or of a need for gradients."""
        metrics = [metric for (name, _), metric in self._metrics.items() if name in feed.objectives]
        output = self.output(plain, batch) if metrics else None
        for metric in metrics:
            try:
                if isinstance(metric, MetricObject):
                    metric.pick(plain, output, batch)
                else:
                    metric(plain, detached(output), detached(batch))
            except (RuntimeError, TypeError):
                raise
            except Exception:  # it need not be defined on so few rows
                continue

    def _parts(self, batch: Any) -> Iterator[tuple[Feed, Any]]:
        """With several feeds, `batch` has one of each."""
        return zip(self._feeds, batch if len(self._feeds) > 1 else [batch], strict=True)

    def rows_behind(self, batch: Any) -> Tensor:
        """Each loss's."""
        rows = {name: rows_in(part) for feed, part in self._parts(batch) for name in feed.objectives}
        return torch.tensor([rows[name] for name in self.losses])

    def losses_at(self, plain: nn.Module, solution: "Solution", batch: Any, device: torch.device) -> Tensor:
        values: dict[str, Tensor] = {}
        with running(solution):
            for feed, part in self._parts(batch):
                # In new containers, since a loss may take entries out of them.
                values.update(zip(feed.objectives, self.losses_on(plain, feed, moved(part, device)), strict=True))
        return torch.stack([values[name].reshape(()).float() for name in self.losses])

    def mean_losses(self, network: "Conditioner", vectors: Tensor, split: str, rows: int | None) -> Tensor:
        """Gives the losses' means over a split's batches, of shape (vectors, objectives)."""
        losses = dict[str, Tensor]()
        for feed in self._feeds:
            batches = _SplitReader(feed.loaders[split], rows).read(cache=False)
            losses.update(zip(feed.objectives, self._run(network, vectors, feed, batches).unbind(1), strict=True))
        return torch.stack([losses[name] for name in self.losses], dim=1)

    def find_whole_split_losses(self, plain: nn.Module, device: torch.device, tolerance: float) -> set[str]:
        """Names the objectives whose figures should be taken on a whole split, from a trial on its first batches."""
        names = set()
        for feed in self._feeds:
            held_out = (loader for split, loader in feed.loaders.items() if split != "train")
            loader = next((each for each in held_out if each.size and each.size.batches > 1), None)
            tried = [name for name in feed.objectives if not self.losses[name].takes_network]
            if loader is None or not tried:
                continue
            pairs, rows, size = list[Any](), 0, 0
            for loaded in loader.read():
                batch = moved(loaded, device)
                pairs.append(detached((self.output(plain, batch), batch)))
                rows, size = rows + rows_in(batch), size + count_bytes(pairs[-1][0])
                if size > limits.METRIC_BYTES_WITH_NETWORK or (len(pairs) > 1 and rows >= _TRIAL_ROWS):
                    break
            if size <= limits.METRIC_BYTES_WITH_NETWORK:
                names |= {n for n in tried if needs_whole_split(self.losses[n], plain, pairs, device, tolerance)}
        return names

    def figures(
        self, network: "Conditioner", vectors: Tensor, split: str, rows: int | None, on_whole: Collection[str]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Gives the losses, and by key each metric's value on all those rows.

        A loss is its mean over the batches, unless `on_whole` names it.
        """
        losses, metrics = dict[str, Tensor](), dict[str, Tensor]()
        for feed in self._feeds:
            reader = _SplitReader(feed.loaders[split], rows)
            whole = [name for name in feed.objectives if name in on_whole]
            if whole or self._metrics_of(feed):  # one solution at a time, since all its outputs may be held
                scored = [self._score_one(network, vector, feed, split, reader, whole) for vector in vectors]
                values = torch.stack([own for own, _ in scored])
                metrics |= {key: values.new_tensor([own[key] for _, own in scored]) for key in scored[0][1]}
            else:
                values = self._run(network, vectors, feed, reader.read(cache=False))
            losses.update(zip(feed.objectives, values.unbind(1), strict=True))
        return torch.stack([losses[name] for name in self.losses], dim=1), metrics

    def check_metrics(self, network: "Conditioner", vector: Tensor, splits: Sequence[str]) -> None:
        """Raises InputError if a metric cannot be computed on the whole of a split."""
        for feed in filter(self._metrics_of, self._feeds):
            for split in splits:
                self._score_one(network, vector, feed, split, _SplitReader(feed.loaders[split], None), strict=True)

    def _metrics_of(self, feed: Feed) -> dict[tuple[str, str], Metric]:
        return {place: metric for place, metric in self._metrics.items() if place[0] in feed.objectives}

    def _score_one(
        self,
        network: "Conditioner",
        vector: Tensor,
        feed: Feed,
        split: str,
        reader: _SplitReader,
        on_whole: Sequence[str] = (),
        strict: bool = False,
    ) -> tuple[Tensor, dict[str, float]]:
        plain, device = network.base_model, vector.device
        metrics = SplitMetrics(self._metrics_of(feed), plain, split, reader.rows, device, strict)
        whole = SplitLosses({name: self.losses[name] for name in on_whole}, plain, reader.rows, device)
        (losses,) = self._run(network, vector[None], feed, reader.read(cache=not strict), [metrics, whole])
        with seeded(0, device), running(network.solution(vector)):
            for name, value in whole.compute().items():
                losses[feed.objectives.index(name)] = value
            return losses, metrics.compute()

    def _run(
        self,
        network: "Conditioner",
        vectors: Tensor,
        feed: Feed,
        batches: Iterable[Any],
        collectors: Sequence[SplitMetrics | SplitLosses] = (),
    ) -> Tensor:
        """Gives the mean losses, and shows `collectors` each output. Every vector meets the same random numbers."""
        device, seen = vectors.device, 0
        total = torch.zeros((), dtype=torch.float64, device=with_float64(device))
        for loaded in batches:
            stop_if_caller_left()
            on_device, size, found = moved(loaded, device), rows_in(loaded), []
            for vector in vectors:
                batch = in_new_containers(on_device)
                with seeded(seen + 1, device), running(network.solution(vector)):
                    output = self.output(network.base_model, batch)
                    for collector in collectors:
                        with seeded(seen + 1, device):  # so that the losses draw what they would without it
                            collector.add(output, batch)
                    losses = [self.losses[name](network.base_model, output, batch) for name in feed.objectives]
                found.append(torch.stack([loss.detach().to(total.device).reshape(()).double() for loss in losses]))
            total, seen = total + size * torch.stack(found), seen + size
        return total / seen

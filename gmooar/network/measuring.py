"""Runs a user's network on batches, and computes its losses and metrics."""

from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gmooar import limits
from gmooar.network.batches import copy_containers, detach_tensors, get_batch_size, move_to_device
from gmooar.network.calls import CallBuilder
from gmooar.network.feeds import Feed
from gmooar.network.loaders import Loader
from gmooar.network.measures import Measure
from gmooar.network.metrics.joining import count_bytes
from gmooar.network.metrics.objects import MetricObject, is_metric_object
from gmooar.network.metrics.split_losses import SplitLosses, needs_whole_split
from gmooar.network.metrics.split_metrics import Metric, SplitMetrics
from gmooar.network.objective import Objective
from gmooar.network.recomputing import use_solution
from gmooar.runtime.cancellation import stop_if_caller_left
from gmooar.runtime.devices import fork_seeded_rng, get_float64_device

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner, Solution

_CACHED_BYTES = 256 * 2**20
_TRIAL_ROWS = 64


class _SplitReader:
    """A reader of a split, or of its first `rows` rows in whole batches, which is used once for each solution."""

    def __init__(self, loader: Loader, rows: int | None) -> None:
        assert loader.size is not None
        self._loader, self._max_rows = loader, rows
        self.rows = min(rows or loader.size.rows, loader.size.rows)
        self._cached: list[Any] | None = None

    def read(self, cache: bool) -> Iterator[Any]:
        """Yield the batches. With `cache`, they are kept for later passes if together they are small enough."""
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
            seen += get_batch_size(batch)
            if self._max_rows and seen >= self._max_rows:
                break
        self._cached = batches if cache else None


class Measurer:
    """The runner of a user's network, losses and metrics. Values keep the user's signs, even where they are maximised.

    Args:
        objectives: The objectives by name.
        feeds: The loaders that they are measured on.
        trainable_losses: The user's loss modules whose parameters train.
        call_builder: Turns a batch into the network's arguments.

    Attributes:
        losses: Each objective's loss, by name.
        calls_network: Whether any loss or metric takes the network as an argument.
    """

    def __init__(
        self,
        objectives: Mapping[str, Objective],
        feeds: Sequence[Feed],
        trainable_losses: Sequence[nn.Module],
        call_builder: CallBuilder,
    ) -> None:
        self._feeds, self.call_builder = feeds, call_builder
        self.losses = {name: Measure(objective.loss, trainable_losses, name) for name, objective in objectives.items()}
        self._first_with_function = {
            name: next(first for first, other in self.losses.items() if loss.shares_function(other))
            for name, loss in self.losses.items()
        }
        self._metrics: dict[tuple[str, str], Metric] = {}
        for name, objective in objectives.items():
            for key, metric in objective.metrics.items():
                if is_metric_object(metric):
                    self._metrics[name, key] = MetricObject(metric, trainable_losses)
                else:
                    self._metrics[name, key] = Measure(metric, trainable_losses)
        functions = list(self.losses.values())
        for name in objectives:
            functions.extend(self.get_metric_functions(name).values())
        self.calls_network = any(function.takes_network for function in functions)

    def run_network(self, base_model: nn.Module, batch: Any) -> Any:
        """Return the output of `base_model` on its inputs from `batch`."""
        args, kwargs = self.call_builder(batch)
        return base_model(*args, **kwargs)

    def compute_feed_losses(self, base_model: nn.Module, feed: Feed, batch: Any) -> list[Any]:
        """Run `base_model` on a `batch` of one `feed`, and return that feed's losses as the user's code gives them."""
        return self._call_losses(base_model, feed, self.run_network(base_model, batch), batch)

    def _call_losses(self, base_model: nn.Module, feed: Feed, output: Any, batch: Any) -> list[Any]:
        """Return a feed's losses. A function that returns several of them in a dict is called once."""
        results: dict[str, Any] = {}
        losses = []
        for name in feed.objectives:
            first, loss = self._first_with_function[name], self.losses[name]
            if not isinstance(results.get(first), Mapping):
                results[first] = loss.call_function(base_model, output, batch)
            losses.append(loss.pick_value(results[first]))
        return losses

    def get_metric_functions(self, objective: str) -> dict[str, Measure]:
        """Return the function behind each metric of `objective`: the metric itself, or an object's argument picker."""
        return {
            key: metric.pick if isinstance(metric, MetricObject) else metric
            for (name, key), metric in self._metrics.items()
            if name == objective
        }

    def try_metrics(self, base_model: nn.Module, feed: Feed, batch: Any) -> None:
        """Run `base_model` and the metrics of `feed` on one `batch`, to see whether they fail.

        Raises:
            RuntimeError: If a metric does, which points to a wrong device or a need for gradients.
            TypeError: Likewise. A metric's other errors are ignored.
        """
        metrics = list(self._get_metrics(feed).values())
        output = self.run_network(base_model, batch) if metrics else None
        for metric in metrics:
            try:
                if isinstance(metric, MetricObject):
                    metric.pick(base_model, output, batch)
                else:
                    metric(base_model, detach_tensors(output), detach_tensors(batch))
            except (RuntimeError, TypeError):
                raise
            except Exception:  # it need not be defined on so few rows
                continue

    def _pair_with_feeds(self, batch: Any) -> Iterator[tuple[Feed, Any]]:
        """Pair each feed with its part of a training batch. With several feeds, `batch` has a part for each."""
        return zip(self._feeds, batch if len(self._feeds) > 1 else [batch], strict=True)

    def count_rows_per_loss(self, batch: Any) -> Tensor:
        """Return the number of rows that each loss sees of a training `batch`, shape (objectives,)."""
        rows = {name: get_batch_size(part) for feed, part in self._pair_with_feeds(batch) for name in feed.objectives}
        return torch.tensor([rows[name] for name in self.losses])

    def compute_losses(self, base_model: nn.Module, solution: "Solution", batch: Any, device: torch.device) -> Tensor:
        """Compute one solution's losses on a training batch.

        Args:
            base_model: The conditioned network's base model.
            solution: Returns the context in which `base_model` is that solution.
            batch: A training batch, which is a list of one from each feed if there are several.
            device: Where the network is.

        Returns:
            The differentiable losses in float32, shape (objectives,).
        """
        values: dict[str, Tensor] = {}
        with use_solution(solution):
            for feed, part in self._pair_with_feeds(batch):
                # Moving also copies the containers, which a loss may take entries out of.
                losses = self.compute_feed_losses(base_model, feed, move_to_device(part, device))
                values.update(zip(feed.objectives, losses, strict=True))
        return torch.stack([values[name].reshape(()).float() for name in self.losses])

    def compute_mean_losses(self, network: "Conditioner", vectors: Tensor, split: str, rows: int | None) -> Tensor:
        """Compute the losses' means over a split's batches, weighted by the batches' sizes.

        Args:
            network: The conditioned network.
            vectors: The solutions' preferences, shape (vectors, objectives).
            split: The split's name.
            rows: Stop after the batch that reaches this many rows, or None to read them all.

        Returns:
            The means, shape (vectors, objectives).
        """
        losses: dict[str, Tensor] = {}
        for feed in self._feeds:
            batches = _SplitReader(feed.loaders[split], rows).read(cache=False)
            values = self._run_batches(network, vectors, feed, batches)
            losses.update(zip(feed.objectives, values.unbind(1), strict=True))
        return torch.stack([losses[name] for name in self.losses], dim=1)

    def find_whole_split_losses(self, base_model: nn.Module, device: torch.device, tolerance: float) -> set[str]:
        """Name the objectives whose loss should be reported on a whole split, from a trial on its first batches.

        Args:
            base_model: A base model in eval mode.
            device: Where it is.
            tolerance: The relative difference that rounding could explain.
        """
        names = set()
        for feed in self._feeds:
            held_out = (loader for split, loader in feed.loaders.items() if split != "train")
            loader = next((each for each in held_out if each.size and each.size.batches > 1), None)
            candidates = [name for name in feed.objectives if not self.losses[name].takes_network]
            if loader is None or not candidates:
                continue
            pairs = self._collect_trial_outputs(base_model, loader, device)
            if pairs is None:
                continue
            for name in candidates:
                if needs_whole_split(self.losses[name], base_model, pairs, device, tolerance):
                    names.add(name)
        return names

    def _collect_trial_outputs(self, base_model: nn.Module, loader: Loader, device: torch.device) -> list[Any] | None:
        """Return (output, batch) pairs for the loader's first batches, or None if the outputs are too large to hold."""
        pairs: list[Any] = []
        rows = output_bytes = 0
        for loaded in loader.read():
            batch = move_to_device(loaded, device)
            pair = detach_tensors((self.run_network(base_model, batch), batch))
            pairs.append(pair)
            rows += get_batch_size(batch)
            output_bytes += count_bytes(pair[0])
            if output_bytes > limits.METRIC_BYTES_WITH_NETWORK:
                return None
            if len(pairs) > 1 and rows >= _TRIAL_ROWS:
                break
        return pairs

    def compute_metrics(
        self, network: "Conditioner", vectors: Tensor, split: str, rows: int | None, whole_split_losses: Collection[str]
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Compute the losses and the user's metrics on a split.

        Args:
            network: The conditioned network.
            vectors: The solutions' preferences, shape (vectors, objectives).
            split: The split's name.
            rows: Stop after the batch that reaches this many rows, or None to read them all.
            whole_split_losses: The objectives whose loss is taken on all those rows at once. Any other is a mean over
                the batches.

        Returns:
            The losses, shape (vectors, objectives), and the metrics by `<objective>.<name>`, each of shape (vectors,).
        """
        losses: dict[str, Tensor] = {}
        metrics: dict[str, Tensor] = {}
        for feed in self._feeds:
            reader = _SplitReader(feed.loaders[split], rows)
            whole = [name for name in feed.objectives if name in whole_split_losses]
            if whole or self._get_metrics(feed):  # one solution at a time, since all its outputs may be held
                scored = [self._score_solution(network, vector, feed, split, reader, whole) for vector in vectors]
                values = torch.stack([solution_losses for solution_losses, _ in scored])
                metrics_by_solution = [solution_metrics for _, solution_metrics in scored]
                for key in metrics_by_solution[0]:
                    metrics[key] = values.new_tensor([each[key] for each in metrics_by_solution])
            else:
                values = self._run_batches(network, vectors, feed, reader.read(cache=False))
            losses.update(zip(feed.objectives, values.unbind(1), strict=True))
        return torch.stack([losses[name] for name in self.losses], dim=1), metrics

    def check_metrics(self, network: "Conditioner", vector: Tensor, splits: Sequence[str]) -> None:
        """Raise InputError if a metric of `network` at `vector` cannot be computed on the whole of one of `splits`."""
        for feed in filter(self._get_metrics, self._feeds):
            for split in splits:
                self._score_solution(network, vector, feed, split, _SplitReader(feed.loaders[split], None), strict=True)

    def _get_metrics(self, feed: Feed) -> dict[tuple[str, str], Metric]:
        return {(name, key): metric for (name, key), metric in self._metrics.items() if name in feed.objectives}

    def _score_solution(
        self,
        network: "Conditioner",
        vector: Tensor,
        feed: Feed,
        split: str,
        reader: _SplitReader,
        whole_split_losses: Sequence[str] = (),
        strict: bool = False,
    ) -> tuple[Tensor, dict[str, float]]:
        """Return one solution's losses on a feed, shape (the feed's objectives,), and its metrics by key."""
        base_model, device = network.base_model, vector.device
        metrics = SplitMetrics(self._get_metrics(feed), base_model, split, reader.rows, device, strict)
        whole = SplitLosses({name: self.losses[name] for name in whole_split_losses}, base_model, reader.rows, device)
        (losses,) = self._run_batches(network, vector[None], feed, reader.read(cache=not strict), [metrics, whole])
        with fork_seeded_rng(0, device), use_solution(network.solution(vector)):
            for name, value in whole.compute().items():
                losses[feed.objectives.index(name)] = value
            return losses, metrics.compute()

    def _run_batches(
        self,
        network: "Conditioner",
        vectors: Tensor,
        feed: Feed,
        batches: Iterable[Any],
        collectors: Sequence[SplitMetrics | SplitLosses] = (),
    ) -> Tensor:
        """Return the feed's mean losses, shape (vectors, its objectives), and pass each output to the `collectors`.

        Every vector is run with the same random numbers.
        """
        device, seen = vectors.device, 0
        total = torch.zeros((), dtype=torch.float64, device=get_float64_device(device))
        for loaded in batches:
            stop_if_caller_left()
            on_device, size = move_to_device(loaded, device), get_batch_size(loaded)
            per_vector = []
            for vector in vectors:
                batch = copy_containers(on_device)
                with fork_seeded_rng(seen + 1, device), use_solution(network.solution(vector)):
                    output = self.run_network(network.base_model, batch)
                    for collector in collectors:
                        with fork_seeded_rng(seen + 1, device):  # so that the losses draw what they would without it
                            collector.add(output, batch)
                    losses = self._call_losses(network.base_model, feed, output, batch)
                per_vector.append(torch.stack([loss.detach().to(total.device).reshape(()).double() for loss in losses]))
            total = total + size * torch.stack(per_vector)
            seen += size
        return total / seen

"""Runs a caller's network on batches, and takes its losses and metrics."""

from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, nn

from gmooar.machine.devices import seeded, with_float64
from gmooar.problems.own.batches import moved, rows_in
from gmooar.problems.own.calls import Caller
from gmooar.problems.own.feeds import Feed
from gmooar.problems.own.measures import Measure
from gmooar.problems.own.objective import Objective
from gmooar.problems.own.recomputing import running

if TYPE_CHECKING:
    from gmooar.conditioners.base import Conditioner


class Measurer:
    """Values have the caller's signs."""

    def __init__(
        self, objectives: Mapping[str, Objective], feeds: Sequence[Feed], learning: Sequence[nn.Module], caller: Caller
    ) -> None:
        self._feeds, self.caller = feeds, caller
        self.losses = {name: Measure(objective.loss, learning) for name, objective in objectives.items()}
        self.metrics = {
            name: {key: Measure(metric, learning) for key, metric in objective.metrics.items()}
            for name, objective in objectives.items()
        }
        every = [*self.losses.values(), *(metric for own in self.metrics.values() for metric in own.values())]
        self.calls_network = any(measure.takes_network for measure in every)

    def output(self, plain: nn.Module, batch: Any) -> Any:
        args, kwargs = self.caller(batch)
        return plain(*args, **kwargs)

    def measured(self, plain: nn.Module, feed: Feed, batch: Any, metrics: bool = True) -> list[Any]:
        """The feed's losses, and then their metrics."""
        output, measures = self.output(plain, batch), [self.losses[name] for name in feed.objectives]
        measures += [metric for name in feed.objectives for metric in self.metrics[name].values() if metrics]
        return [measure(plain, output, batch) for measure in measures]

    def _parts(self, batch: Any) -> Iterator[tuple[Feed, Any]]:
        """With several feeds, `batch` has one of each."""
        return zip(self._feeds, batch if len(self._feeds) > 1 else [batch], strict=True)

    def rows_behind(self, batch: Any) -> Tensor:
        """Each loss's."""
        rows = {name: rows_in(part) for feed, part in self._parts(batch) for name in feed.objectives}
        return torch.tensor([rows[name] for name in self.losses])

    def losses_at(self, network: "Conditioner", vector: Tensor, batch: Any) -> Tensor:
        values: dict[str, Tensor] = {}
        with running(network.solution(vector)):
            for feed, part in self._parts(batch):
                # In new containers, since a loss may take entries out of them.
                losses = self.measured(network.plain, feed, moved(part, vector.device), metrics=False)
                values.update(zip(feed.objectives, losses, strict=True))
        return torch.stack([values[name].reshape(()).float() for name in self.losses])

    def means(
        self, network: "Conditioner", vectors: Tensor, split: str, rows: int | None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The losses, of shape (vectors, objectives), and the metrics by key."""
        losses, metrics = dict[str, Tensor](), dict[str, Tensor]()
        for feed in self._feeds:
            means = self._means(network, vectors, feed, split, rows).unbind(1)
            keys = [f"{name}.{key}" for name in feed.objectives for key in self.metrics[name]]
            losses.update(zip(feed.objectives, means, strict=False))
            metrics.update(zip(keys, means[len(feed.objectives) :], strict=True))
        return torch.stack([losses[name] for name in self.losses], dim=1), metrics

    def _means(self, network: "Conditioner", vectors: Tensor, feed: Feed, split: str, rows: int | None) -> Tensor:
        """A metric skips the batches on which it is not finite. Every vector meets the same random numbers."""
        device, seen = vectors.device, 0
        total = count = torch.zeros((), dtype=torch.float64, device=with_float64(device))
        for loaded in feed.held_out(split).read():
            batch, size, found = moved(loaded, device), rows_in(loaded), []
            for vector in vectors:
                with seeded(seen + 1, device), running(network.solution(vector)):
                    measured = self.measured(network.plain, feed, moved(batch, device))
                numbers = [
                    v.detach().to(total.device) if isinstance(v, Tensor) else total.new_tensor(v) for v in measured
                ]
                found.append(torch.stack([number.reshape(()).double() for number in numbers]))
            counted = (values := torch.stack(found)).isfinite()
            counted[:, : len(feed.objectives)] = True
            total, count = total + size * values.where(counted, 0), count + size * counted
            if (seen := seen + size) >= (rows or torch.inf):
                break
        return total / count

"""A caller's network, losses and loaders."""

import copy
import functools
import itertools
import threading
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence, Sized
from typing import TYPE_CHECKING, Any, Self

import torch
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.machine.devices import CPU, listed_gpu, seeded, steady, with_float64
from gmooar.networks.layers import Layer, find_layers
from gmooar.networks.weights import batch_norms
from gmooar.problems.base import Scores
from gmooar.problems.own import batches
from gmooar.problems.own.base import OwnProblem
from gmooar.problems.own.batches import Call, moved
from gmooar.problems.own.objective import Loss, Objective
from gmooar.spec.results import Split

if TYPE_CHECKING:
    from gmooar.conditioners.base import Conditioner

_WEIGHTS_THAT_SUIT_MPS = 1_000_000
_SHOWN_ROWS = 8
_scoring = threading.RLock()  # it borrows the process's random state


def _size(loader: Iterable[Any], name: str) -> tuple[int, int]:
    """Its batches and its rows."""
    if isinstance(loader, Iterator):
        raise InputError(name, "an iterator can be read only once: pass a DataLoader or a list of batches")
    dataset = getattr(loader, "dataset", None)
    if isinstance(loader, Sized) and isinstance(dataset, Sized) and isinstance(getattr(loader, "sampler", None), Sized):
        count, rows = len(loader), len(loader.sampler)  # type: ignore[attr-defined]
    else:
        with seeded(0, CPU):
            sizes = [batches.rows_in(batch) for batch in loader]
        count, rows = len(sizes), sum(sizes)
    if not count:
        raise InputError(name, "it has no batch")
    return count, rows


class Problem(OwnProblem):
    """A network of your own with competing losses.

    Args:
        model: Makes the `nn.Module`, which is not edited. Parameters that it freezes stay frozen.
        objectives: By name, `loss(output, batch)` or an `Objective`.
        train: A DataLoader or a list of batches, like `validation`, which chooses, and `test`, which reports.
        layers: The modules whose outputs the preference scales and shifts, named as in `named_modules()`. By default,
            every linear, convolutional and normalising one.
        inputs: Picks the network's input from a batch: a tensor, a tuple of arguments, or a dict of keywords. By
            default a tuple's first item, and a dict's entries that `forward` names.
        title: For the dashboard.
    """

    def __init__(
        self,
        model: Callable[[], nn.Module],
        objectives: Mapping[str, Loss | Objective],
        train: Iterable[Any],
        validation: Iterable[Any],
        test: Iterable[Any] | None = None,
        *,
        layers: Sequence[str] | None = None,
        inputs: Callable[[Any], Any] | None = None,
        title: str | None = None,
    ) -> None:
        self._model, self._layers, self._inputs = model, layers, inputs
        self._objectives = {name: o if isinstance(o, Objective) else Objective(o) for name, o in objectives.items()}
        self._loaders = {"train": train, "validation": validation} | ({} if test is None else {"test": test})
        self._sizes = {name: _size(loader, name) for name, loader in self._loaders.items()}
        signatures = [
            {"name": k, "maximize": o.maximize, "metrics": list(o.metrics)} for k, o in self._objectives.items()
        ]
        self._set_signature(signatures, title, validation_rows=self.rows["validation"])

    def configured(self, settings: Mapping[str, Any]) -> Self:
        """It has no settings, and a copy would probe the network anew."""
        return self

    @property
    def rows(self) -> dict[str, int]:
        return {name: rows for name, (_, rows) in self._sizes.items()}

    def steps_an_epoch(self, batch_size: int | None) -> int:
        return self._sizes["train"][0]

    @property
    def notes(self) -> list[str]:
        return [] if "test" in self._loaders else ["There is no test loader, so the test figures repeat validation's."]

    @functools.cached_property
    def _example(self) -> Any:
        with seeded(0, CPU):
            return moved(next(iter(self._loaders["validation"])), CPU)

    def _fault_on(self, device: torch.device) -> Exception | None:
        """What goes wrong in one pass there and back, such as a loss that holds a tensor on another device."""
        try:
            with _scoring, seeded(0, device), torch.enable_grad(), steady(network := self.network().to(device)):
                args, kwargs = self._call(network, batch := moved(self._example, device))
                output = network(*args, **kwargs)
                losses = [objective.loss(output, batch) for objective in self._objectives.values()]
                for objective in self._objectives.values():
                    for metric in objective.metrics.values():
                        metric(output, batch)
                weights = [weight for weight in network.parameters() if weight.requires_grad]
                trained = [loss.sum() for loss in losses if isinstance(loss, Tensor) and loss.requires_grad]
                if weights and trained:
                    torch.autograd.grad(trained, weights, allow_unused=True)
        except (RuntimeError, TypeError) as error:
            # A validation batch may be far larger than a training one.
            return None if isinstance(error, torch.OutOfMemoryError) else error
        return None

    @functools.cached_property
    def home(self) -> torch.device:
        return gpu if (gpu := listed_gpu()) and self._fault_on(CPU) and not self._fault_on(gpu) else CPU

    def suits(self, gpu: torch.device) -> bool:
        if self.home != CPU:
            return True
        if gpu.type == "mps":
            with seeded(0, CPU):
                if sum(weight.numel() for weight in self.network().parameters()) < _WEIGHTS_THAT_SUIT_MPS:
                    return False
        if (fault := self._fault_on(gpu)) and not self._fault_on(CPU):
            warnings.warn(f"It trains on the CPU, since on {gpu} its first batch fails: {fault}", stacklevel=2)
        return fault is None

    def _call(self, plain: nn.Module, batch: Any) -> Call:
        return batches.as_call(self._inputs(batch) if self._inputs else batches.default_inputs(plain, batch))

    def network(self) -> nn.Module:
        network = self._model if isinstance(self._model, nn.Module) else self._model()
        if not isinstance(network, nn.Module):
            raise InputError("model", f"it must make an nn.Module, and made a {type(network).__name__}")
        network = copy.deepcopy(network).cpu()  # a factory may hand out the same layers each time
        for layer in network.modules():
            if isinstance(layer, nn.TransformerEncoder):
                layer.use_nested_tensor = False  # hooks cannot work on those
        return network

    @functools.cached_property
    def _found_layers(self) -> list[Layer]:
        with seeded(0, self.home):
            network = self.network().to(self.home).eval()
            args, kwargs = self._call(network, moved(self._example, self.home))
            return find_layers(network, lambda: network(*args, **kwargs), self._layers)

    def layers(self) -> list[Layer]:
        return self._found_layers

    def _steepness(self, name: str, output: Any, batch: Any, weights: list[nn.Parameter]) -> float:
        """The size of a loss's first gradient. Raises InputError if it cannot be trained on."""
        loss, loc = self._objectives[name].loss(output, batch), ("objectives", name)
        if not isinstance(loss, Tensor):
            raise InputError(loc, f"its loss must be a tensor, and is a {type(loss).__name__}: leave out `.item()`")
        if loss.numel() != 1:
            raise InputError(loc, f"its loss must be one number, and has shape {list(loss.shape)}: take the mean")
        if not loss.isfinite():
            raise InputError(loc, f"its loss is {loss.item()} on the first validation batch")
        found = torch.autograd.grad(loss, weights, retain_graph=True, allow_unused=True) if loss.requires_grad else []
        if not (gradients := [gradient for gradient in found if gradient is not None]):
            raise InputError(loc, "its loss has no gradient: make a count such as accuracy a metric of an `Objective`")
        for key, metric in self._objectives[name].metrics.items():
            if torch.as_tensor(metric(output, batch)).numel() != 1:
                raise InputError((*loc, "metrics", key), "it must be one number: take the mean")
        return float(nn.utils.get_total_norm(gradients))

    def loss_scales(self, family: Callable[[], "Conditioner"]) -> list[float]:
        """Before training, only its gradient tells an objective's scale."""
        with seeded(0, self.home), steady(network := family().to(self.home)):
            args, kwargs = self._call(network.plain, batch := moved(self._example, self.home))
            output = network.at(torch.full([self.objectives], 1 / self.objectives, device=self.home), *args, **kwargs)
            weights = [weight for weight in network.parameters() if weight.requires_grad]
            return [self._steepness(name, output, batch, weights) for name in self._objectives]

    def batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Any]:
        first, done = divmod(start, self.steps_an_epoch(None))
        for epoch in itertools.count(first):
            # A loader draws its order when its first batch is asked for.
            with seeded(seed * 100_003 + epoch, CPU):
                remaining = itertools.islice(self._loaders["train"], done if epoch == first else 0, None)
                opening = list(itertools.islice(remaining, 1))
            if not opening:
                raise InputError("train", f"it has no batch in epoch {epoch + 1}")
            yield from (moved(batch, device) for batch in itertools.chain(opening, remaining))

    def _values(self, output: Any, batch: Any) -> Tensor:
        return torch.stack([o.loss(output, batch).reshape(()).float() for o in self._objectives.values()])

    def losses_at(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        for norm in batch_norms(network, frozen=True):
            norm.eval()  # frozen, statistics and all
        args, kwargs = self._call(network.plain, batch)
        return self._minimised(torch.stack([self._values(network.at(v, *args, **kwargs), batch) for v in vectors]))

    @torch.no_grad()
    def scores_at(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """A network that draws random numbers gets the same ones for every vector."""
        metrics = {f"{name}.{key}": f for name, o in self._objectives.items() for key, f in o.metrics.items()}
        shape = len(vectors), self.objectives + len(metrics)
        totals = torch.zeros(shape, dtype=torch.float64, device=with_float64(vectors.device))
        counted, seen = torch.zeros_like(totals), 0
        with _scoring, seeded(0, vectors.device):
            for loaded in self._loaders.get(split, self._loaders["validation"]):
                batch, size = moved(loaded, vectors.device), batches.rows_in(loaded)
                args, kwargs = self._call(network.plain, batch)
                for total, count, vector in zip(totals, counted, vectors, strict=True):
                    with seeded(seen + 1, vectors.device):
                        output = network.at(vector, *args, **kwargs)
                        read = totals.new_tensor([float(metric(output, batch)) for metric in metrics.values()])
                        values = self._values(output, batch).to(totals.device)
                    total += size * torch.cat([values, read.nan_to_num(0, 0, 0)])
                    count += size * torch.cat([torch.ones_like(values), read.isfinite()])
                if (seen := seen + size) >= (rows or torch.inf):
                    break
        values, read = (totals / counted.clamp(min=1)).tensor_split([self.objectives], dim=1)
        return self._scores(values, dict(zip(metrics, read.unbind(1), strict=True)))

    @torch.no_grad()
    def predict_at(self, network: "Conditioner", vector: Tensor, inputs: Any) -> Any:
        """What the network gives. For JSON rows, or none, which means validation's first, it is given as JSON."""
        if inputs is not None and not (isinstance(inputs, list) and all(isinstance(row, Mapping) for row in inputs)):
            given = batches.default_inputs(network.plain, inputs) if isinstance(inputs, Mapping) else inputs
            args, kwargs = moved(batches.as_call(batches.from_arrays(given)), vector.device)
            return network.at(vector, *args, **kwargs)
        example = self._call(network.plain, self._example)
        args, kwargs = batches.from_rows(inputs, network.plain, example) if inputs else example
        try:
            with _scoring, seeded(0, vector.device):
                output = network.at(vector, *args, **kwargs)
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            raise InputError("inputs", f"the network cannot take them: {error}") from None
        count = len(inputs) if inputs else batches.rows_in(self._example)
        columns = {name: t.tolist() for name, t in batches.named_tensors(output) if t.ndim and len(t) == count}
        shown = range(count if inputs else min(count, _SHOWN_ROWS))
        return [{name: {"value": values[row]} for name, values in columns.items()} for row in shown]

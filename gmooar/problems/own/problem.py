"""A caller's network, losses and loaders."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import torch
from torch import Tensor, nn

from gmooar.errors import InputError
from gmooar.machine.devices import CPU, listed_gpu, seeded, steady
from gmooar.machine.processes import Processes
from gmooar.networks.layers import Layer
from gmooar.networks.weights import batch_norms, swapping
from gmooar.problems.base import Scores
from gmooar.problems.own.base import OwnProblem
from gmooar.problems.own.batches import mapped, moved, named_tensors, rows_in
from gmooar.problems.own.calls import Call, Caller
from gmooar.problems.own.checking import Inspector
from gmooar.problems.own.factory import Factory
from gmooar.problems.own.feeds import feeds
from gmooar.problems.own.measures import learns, module_of
from gmooar.problems.own.measuring import Measurer
from gmooar.problems.own.objective import Loss, Objective
from gmooar.problems.own.recomputing import running
from gmooar.problems.own.shared_feeds import shared_feed
from gmooar.problems.own.steering import Steering
from gmooar.spec.base import Spec
from gmooar.spec.results import Split

if TYPE_CHECKING:
    from gmooar.conditioners.base import Conditioner

_WEIGHTS_THAT_SUIT_MPS = 1_000_000
_SHOWN_ROWS = 8
T = TypeVar("T")


class _remembered(cached_property[T]):
    """Python 3.11 takes a lock of its own for a cached property, so ours must always be taken first."""

    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        with swapping:
            return super().__get__(instance, owner)


class NetworkSettings(Spec):
    trains_losses: bool = False
    """Whether a loss's own parameters learn."""
    film_in_weights: bool = False


class Problem(OwnProblem):
    """A network of your own with competing losses.

    Args:
        model: Makes the `nn.Module`, which is not edited. Parameters that it freezes do not train.
        objectives: By name, `loss(output, batch)`, `loss(output, batch, network)` or an `Objective`.
        train: A DataLoader or a list of batches, like `validation`, which chooses, and `test`, which reports.
        layers: The modules that the preference steers, named as in `named_modules()`. By default, all.
        inputs: Picks the network's input from a batch: a tensor, a tuple of arguments, or a dict of keywords. By
            default a tuple's first item, and a dict's entries that `forward` names.
        title: For the dashboard.
    """

    Settings = NetworkSettings
    settings = NetworkSettings()
    keeps_statistics = True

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
        every = feeds(self._objectives, train, validation, test)
        self._loaders, self._feeds = every[0].loaders, [feed for feed in every if feed.objectives]
        self._cautions: list[str] = []
        signatures = [
            {"name": k, "maximize": o.maximize, "metrics": list(o.metrics)} for k, o in self._objectives.items()
        ]
        self._set_signature(signatures, title, validation_rows=self.rows["validation"], names_layers=bool(layers))

    def configured(self, settings: Mapping[str, Any]) -> Self:
        """Makes the network now, from the present random state, and forgets what an earlier one showed."""
        configured = super().configured(settings)
        for name in [name for name in vars(configured) if isinstance(getattr(Problem, name, None), cached_property)]:
            delattr(configured, name)
        configured._cautions = []
        configured._factory  # noqa: B018
        return configured

    @property
    def rows(self) -> dict[str, int]:
        return {split: loader.size.rows for split, loader in self._loaders.items() if loader.size}

    @property
    def has_test(self) -> bool:
        return any("test" in feed.loaders for feed in self._feeds)

    def steps_an_epoch(self, batch_size: int | None) -> int | None:
        return size.batches if (size := self._loaders["train"].counted()) else None

    @property
    def rows_a_batch(self) -> int:
        return super().rows_a_batch if "train" in self.rows else rows_in(self._loaders["train"].example)

    @property
    def notes(self) -> list[str]:
        untested = [name for feed in self._feeds if "test" not in feed.loaders for name in feed.objectives]
        notes = [f"The loss of {name} has parameters, which trained with the network." for name in self.learning_losses]
        if untested:
            whose = "" if len(untested) == self.objectives else f" for {', '.join(untested)}"
            notes.append(f"There is no test loader{whose}, so the test figures repeat validation's.")
        return notes + self._cautions

    @_remembered
    def _learning(self) -> list[nn.Module]:
        modules = dict.fromkeys(module_of(objective.loss) for objective in self._objectives.values())
        return [module for module in modules if module is not None and self.settings.trains_losses and learns(module)]

    @property
    def learning_losses(self) -> dict[str, int]:
        """By objective, its loss's place in `WithLosses`."""
        return {name: loss.place for name, loss in self._measurer.losses.items() if loss.place is not None}

    @_remembered
    def _factory(self) -> Factory:
        return Factory(self._model, self._learning)

    @_remembered
    def caller(self) -> Caller:
        def works(call: Call) -> bool:
            try:
                with swapping, seeded(0, CPU):
                    self._factory.copy().eval()(*call.args, **call.kwargs)
            except Exception:  # the caller's code, given what it was not written for
                return False
            return True

        return Caller(self._factory.original, self._inputs, self._feeds[0].example(CPU), works)

    @_remembered
    def _measurer(self) -> Measurer:
        return Measurer(self._objectives, self._feeds, self._learning, self.caller)

    def example_calls(self) -> Iterator[Call]:
        """Those of the validation batches."""
        return (self.caller(moved(batch, CPU)) for batch in self._feeds[0].loaders["validation"].read())

    @property
    def _example_call(self) -> Call:
        return self.caller(self._feeds[0].example(CPU))

    def _ready(self, plain: nn.Module) -> nn.Module:
        if any(map(nn.parameter.is_lazy, plain.parameters())):  # their shapes come with the first batch
            with steady(plain):
                self._measurer.output(plain, self._feeds[0].example(CPU))
        return plain

    def network(self) -> nn.Module:
        return self._ready(self._factory.new())

    def _probe(self) -> nn.Module:
        with seeded(0, CPU):
            return self._ready(self._factory.copy())

    def _fault_on(self, device: torch.device, gradients: bool = True) -> Exception | None:
        """What goes wrong in one pass there and back, such as a loss that holds a tensor on another device."""
        try:
            with running(nullcontext), seeded(0, device), steady(plain := self._probe().to(device)):
                with torch.set_grad_enabled(gradients):
                    values = [v for f in self._feeds for v in self._measurer.measured(plain, f, f.example(device))]
                weights = [weight for weight in plain.parameters() if weight.requires_grad]
                trained = [value.sum() for value in values if isinstance(value, Tensor) and value.requires_grad]
                if gradients and weights and trained:
                    torch.autograd.grad(trained, weights, allow_unused=True)
        except (RuntimeError, TypeError) as error:
            # A validation batch may be far larger than a training one.
            return None if isinstance(error, torch.OutOfMemoryError) else error
        return None

    @_remembered
    def home(self) -> torch.device:
        return gpu if (gpu := listed_gpu()) and self._fault_on(CPU) and not self._fault_on(gpu) else CPU

    @_remembered
    def needs_gradients(self) -> bool:
        """Whether even scoring does, as where the network or a loss differentiates by the input."""
        return self._fault_on(self.home, gradients=False) is not None

    def suits(self, gpu: torch.device) -> bool:
        if self.home != CPU:
            return True
        if gpu.type == "mps" and sum(w.numel() for w in self._probe().parameters()) < _WEIGHTS_THAT_SUIT_MPS:
            return False
        if (fault := self._fault_on(gpu)) and not self._fault_on(CPU):
            warnings.warn(f"It trains on the CPU, since on {gpu} its first batch fails: {fault}", stacklevel=2)
        return fault is None

    @_remembered
    def _steering(self) -> Steering:
        def run(plain: nn.Module) -> None:
            with torch.set_grad_enabled(self.needs_gradients), seeded(0, self.home):
                for feed in self._feeds:
                    self._measurer.output(plain, feed.example(self.home))

        return Steering(lambda: self._probe().to(self.home), run, self._layers)

    @_remembered
    def _found_layers(self) -> list[Layer]:
        return self._steering.layers(self.settings.film_in_weights)

    def layers(self) -> list[Layer]:
        return self._found_layers

    def steered_weights(self) -> list[str]:
        return self._steering.weights

    def loss_scales(self, family: Callable[[], "Conditioner"]) -> list[float]:
        """Before training, only its gradient tells an objective's scale. Raises InputError if one is unfit."""
        with torch.random.fork_rng([]):
            network, scales = family().to(self.home), dict[str, float]()
        inspector = Inspector(self._measurer, network, self._factory.original)
        vector = torch.full([self.objectives], 1 / self.objectives, device=self.home)
        with seeded(0, self.home), steady(network), running(network.solution(vector)):
            for feed in self._feeds:
                output = self._measurer.output(network.plain, batch := feed.example(self.home))
                scales |= {name: inspector.steepness(name, output, batch) for name in feed.objectives}
        self._cautions = inspector.cautions
        for caution in self._cautions:
            warnings.warn(caution, stacklevel=2)
        return [scales[name] for name in self._objectives]

    def data_sample(self) -> list[Tensor]:
        for loader in (loader for feed in self._feeds for loader in feed.loaders.values()):
            loader.require_whole()
        examples = [feed.loaders[split].example for feed in self._feeds for split in ("train", "validation")]
        return [tensor for _, tensor in named_tensors(examples)]

    def shared_by(self, processes: Processes) -> Self:
        """Its batches are this process's shares, and a loss is the mean of the shares' losses."""
        shared, plain = super().shared_by(processes), self._probe().to(self.home)
        processes.follow_leader([*plain.parameters(), *plain.buffers()])  # it may have been made with no seed
        with running(nullcontext), steady(plain), torch.set_grad_enabled(self._scores_with_gradients):
            found = [shared_feed(feed, processes, self._measurer, plain, self.home) for feed in self._feeds]
        shared._feeds, cautions = [feed for feed, _ in found], [said for _, own in found for said in own]
        for caution in cautions if processes.leads else []:
            warnings.warn(caution, stacklevel=2)
        shared._cautions = self._cautions + cautions
        return shared

    def batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Any]:
        """Where objectives have loaders of their own, a batch is a list with one of each."""
        streams = [feed.loaders["train"].repeated(seed + 7_919 * k, start) for k, feed in enumerate(self._feeds)]
        for parts in zip(*streams, strict=True):
            yield moved(parts[0] if len(parts) == 1 else list(parts), device)

    @property
    def _scores_with_gradients(self) -> bool:
        return self._measurer.calls_network or self.needs_gradients

    def losses_at(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        for norm in batch_norms(network, frozen=True):
            norm.eval()  # frozen, statistics and all
        wanted = torch.is_grad_enabled()
        with torch.set_grad_enabled(wanted or self._scores_with_gradients), self.processes.own_noise():
            values = torch.stack([self._measurer.losses_at(network, vector, batch) for vector in vectors])
        if self.processes.count > 1:
            rows = self._measurer.rows_behind(batch).to(values, non_blocking=True)
            totals = self.processes.total(torch.cat([values * rows, rows[None]]))
            values = totals[:-1] / totals[-1].detach()
        return self._minimised(values)

    def scores_at(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        gradients = self._scores_with_gradients
        with swapping, torch.set_grad_enabled(gradients), steady(network) if gradients else nullcontext():
            return self._scores(*self._measurer.means(network, vectors, split, rows))

    def called(self, network: Callable[..., Any], call: Call) -> Any:
        """As a trained model calls a network."""
        with torch.set_grad_enabled(gradients := self.needs_gradients):
            output = network(*call.args, **call.kwargs)
        return mapped(lambda part: part.detach() if isinstance(part, Tensor) else part, output) if gradients else output

    def predict_at(self, network: "Conditioner", vector: Tensor, inputs: Any) -> Any:
        """What the network gives. For JSON rows, or none, which means validation's first, it is given as JSON."""
        if inputs is not None and not (isinstance(inputs, list) and all(isinstance(row, Mapping) for row in inputs)):
            call = self.caller.of_inputs(inputs, self._example_call)
            return self.called(partial(network.at, vector), moved(call, vector.device))
        rows = self.row_outputs(network, vector, inputs)
        return [{name: {"value": values.tolist()} for name, values in row.items()} for row in rows]

    def row_outputs(self, network: "Conditioner", vector: Tensor, rows: Any = None) -> list[dict[str, Tensor]]:
        """Of JSON rows, or else of validation's first."""
        call = self.caller.of_rows(rows, self._example_call) if rows else self._example_call
        try:
            with swapping, seeded(0, vector.device):
                output = self.called(partial(network.at, vector), call)
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            raise InputError("inputs", f"the network cannot take them: {error}") from None
        count = len(rows) if rows else rows_in(call)
        columns = {name: tensor for name, tensor in named_tensors(output) if tensor.ndim and len(tensor) == count}
        shown = range(count if rows else min(count, _SHOWN_ROWS))
        return [{name: values[row] for name, values in columns.items()} for row in shown]

"""A caller's network, losses and loaders."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self, TypeVar

import torch
from torch import Tensor, nn

from gmooar.core.capabilities import ChoosesDevice, ChoosesTargetModules, Distributable, HasOwnLoaders
from gmooar.core.layers import Layer
from gmooar.core.problem import Scores
from gmooar.core.user_problem import OwnProblem
from gmooar.core.weights import weights_lock
from gmooar.errors import InputError
from gmooar.network.batches import detached, moved, named_tensors, rows_in
from gmooar.network.calls import Call, Caller
from gmooar.network.checking import Inspector
from gmooar.network.distributed.shared_feeds import SharedFeeds
from gmooar.network.distributed.sharing_trial import disturb, rounding_tolerance
from gmooar.network.eval_mode import find_fixed_modules, keep_in_eval_mode
from gmooar.network.factory import Factory
from gmooar.network.feeds import feeds
from gmooar.network.measures import learns, module_of
from gmooar.network.measuring import Measurer
from gmooar.network.objective import Loss, Objective
from gmooar.network.recomputing import running
from gmooar.network.settings import NetworkSettings
from gmooar.network.target_modules import Steering
from gmooar.runtime.devices import CPU, eval_mode, listed_gpu, seeded
from gmooar.runtime.processes import Processes
from gmooar.schema.results import Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

_WEIGHTS_THAT_SUIT_MPS = 1_000_000
_SHOWN_ROWS = 8
T = TypeVar("T")


class _remembered(cached_property[T]):
    """Python 3.11 takes a lock of its own for a cached property, so ours must always be taken first."""

    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        with weights_lock:
            return super().__get__(instance, owner)


class Problem(OwnProblem, Distributable, ChoosesDevice, HasOwnLoaders, ChoosesTargetModules):
    """A network of your own with competing losses.

    Args:
        model: Makes the `nn.Module`, which is not edited. Parameters that it freezes do not change.
        objectives: By name, `loss(output, batch)`, `loss(output, batch, network)` or an `Objective`.
        train: A DataLoader or a list of batches, like `validation`, which chooses, and `test`, which reports.
        layers: The modules that the preference steers, named as in `named_modules()`, frozen or not. By default,
            all that train.
        inputs: Picks the network's input from a batch: a tensor, a tuple of arguments, or a dict of keywords. By
            default a tuple's first item, and a dict's entries that `forward` names.
        title: For the dashboard.
    """

    Settings = NetworkSettings
    settings = NetworkSettings()
    updates_buffers = True
    _sharing: SharedFeeds | None = None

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
        self._set_signature(signatures, title, validation_rows=self.rows["validation"])

    def configure(self, settings: Mapping[str, Any]) -> Self:
        """Makes the network now, from the present random state, and forgets what an earlier one showed."""
        configured = super().configure(settings)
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
        return all("test" in feed.loaders for feed in self._feeds)

    def count_batches(self, batch_size: int | None) -> int | None:
        return size.batches if (size := self._loaders["train"].counted()) else None

    def count_rows_per_batch(self) -> int:
        if "train" not in self.rows:
            return rows_in(self._loaders["train"].example)
        return math.ceil(self.rows["train"] / (self.count_batches(None) or 1))

    @property
    def notes(self) -> list[str]:
        untested = [name for feed in self._feeds if "test" not in feed.loaders for name in feed.objectives]
        if 0 < len(untested) < self.objectives:
            return [
                f"There is no test loader for {', '.join(untested)}, so there are no test figures.",
                *self._cautions,
            ]
        return list(self._cautions)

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
                with weights_lock, seeded(0, CPU):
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
            with eval_mode(plain):
                self._measurer.output(plain, self._feeds[0].example(CPU))
        return plain

    def build_network(self) -> nn.Module:
        return self._ready(self._factory.new())

    def _probe(self) -> nn.Module:
        with seeded(0, CPU):
            return self._ready(self._factory.copy())

    def _fault_on(self, device: torch.device, gradients: bool = True) -> Exception | None:
        """What goes wrong in one pass there and back, such as a loss that holds a tensor on another device."""
        try:
            with running(nullcontext), seeded(0, device), eval_mode(plain := self._probe().to(device)):
                with torch.set_grad_enabled(gradients):
                    values = [v for f in self._feeds for v in self._measurer.losses_on(plain, f, f.example(device))]
                    for feed in self._feeds:
                        self._measurer.try_metrics(plain, feed, feed.example(device))
                weights = [weight for weight in plain.parameters() if weight.requires_grad]
                trained = [value.sum() for value in values if isinstance(value, Tensor) and value.requires_grad]
                if gradients and weights and trained:
                    torch.autograd.grad(trained, weights, allow_unused=True)
        except (RuntimeError, TypeError) as error:
            # A validation batch may be far larger than a training one.
            return None if isinstance(error, torch.OutOfMemoryError) else error
        return None

    @_remembered
    def scoring_device(self) -> torch.device:
        return gpu if (gpu := listed_gpu()) and self._fault_on(CPU) and not self._fault_on(gpu) else CPU

    @_remembered
    def needs_gradients(self) -> bool:
        """Whether even scoring does, as where the network or a loss differentiates by the input."""
        return self._fault_on(self.scoring_device, gradients=False) is not None

    def runs_well_on(self, gpu: torch.device) -> bool:
        if self.scoring_device != CPU:
            return True
        if gpu.type == "mps" and sum(w.numel() for w in self._probe().parameters()) < _WEIGHTS_THAT_SUIT_MPS:
            return False
        if (fault := self._fault_on(gpu)) and not self._fault_on(CPU):
            warnings.warn(f"It trains on the CPU, since on {gpu} its first batch fails: {fault}", stacklevel=2)
        return fault is None

    @_remembered
    def _steering(self) -> Steering:
        def run(plain: nn.Module) -> None:
            with torch.set_grad_enabled(self.needs_gradients), seeded(0, self.scoring_device):
                for feed in self._feeds:
                    self._measurer.output(plain, feed.example(self.scoring_device))

        return Steering(lambda: self._probe().to(self.scoring_device), run, self._layers)

    @_remembered
    def _fixed_modules(self) -> list[str]:
        """The names of those that stay in eval mode while the rest trains."""
        plain = self._probe()

        def compute_losses() -> list[Tensor]:
            plain.to(self.scoring_device)
            with running(nullcontext), seeded(0, self.scoring_device), eval_mode(plain):
                return [
                    v for f in self._feeds for v in self._measurer.losses_on(plain, f, f.example(self.scoring_device))
                ]

        return find_fixed_modules(plain, compute_losses)

    @_remembered
    def _whole_split_losses(self) -> set[str]:
        plain = self._probe().to(self.scoring_device)
        with (
            running(nullcontext),
            seeded(0, self.scoring_device),
            eval_mode(plain),
            torch.set_grad_enabled(self.needs_gradients),
        ):
            tolerance = rounding_tolerance(plain, self.scoring_device)
            return self._measurer.find_whole_split_losses(disturb(plain), self.scoring_device, tolerance)

    @_remembered
    def _found_layers(self) -> list[Layer]:
        return self._steering.layers(self.settings.film_in_weights)

    def list_layers(self) -> list[Layer]:
        return self._found_layers

    def list_target_weights(self) -> list[str]:
        return self._steering.weights

    def measure_loss_scales(self, family: Callable[[], "Conditioner"]) -> list[float]:
        """Before training, only its gradient tells an objective's scale. Raises InputError if anything is unfit."""
        self._require_trainable()
        with torch.random.fork_rng([]):
            network, scales = family().to(self.scoring_device), dict[str, float]()
        inspector = Inspector(self._measurer, network, self._factory.original, self._learning)
        vector = torch.full([self.objectives], 1 / self.objectives, device=self.scoring_device)
        with seeded(0, self.scoring_device), eval_mode(network), running(network.solution(vector)):
            for feed in self._feeds:
                output = self._measurer.output(network.base_model, batch := feed.example(self.scoring_device))
                scales |= {name: inspector.steepness(name, output, batch) for name in feed.objectives}
        with self._scoring(network.eval()):
            self._measurer.check_metrics(network, vector, ["validation", "test"] if self.has_test else ["validation"])
        return [scales[name] for name in self._objectives]

    def _require_trainable(self) -> None:
        trains = any(weight.requires_grad for weight in self._factory.original.parameters())
        if not (trains or self._learning or self._layers):
            raise InputError(
                "model",
                "nothing can train, since no parameter has `requires_grad=True`: unfreeze some, or name in `layers` "
                "the frozen modules that the preference may change",
            )

    def sample_data(self) -> list[Tensor]:
        for loader in (loader for feed in self._feeds for loader in feed.loaders.values()):
            loader.require_whole()
        examples = [feed.loaders[split].example for feed in self._feeds for split in ("train", "validation")]
        return [tensor for _, tensor in named_tensors(examples)]

    def distribute(self, processes: Processes) -> Self:
        """Its batches are this process's shares wherever that leaves the losses as they are, and else whole."""
        shared, plain = super().distribute(processes), self._probe().to(self.scoring_device)
        shared._sharing = SharedFeeds(self._feeds, processes, self._measurer, self._scores_with_gradients)
        shared._feeds, shared._cautions = shared._sharing.decide(plain, self.scoring_device)
        return shared

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Any]:
        """Where objectives have loaders of their own, a batch is a list with one of each."""
        streams = [feed.loaders["train"].repeated(seed + 7_919 * k, start) for k, feed in enumerate(self._feeds)]
        for parts in zip(*streams, strict=True):
            yield moved(parts[0] if len(parts) == 1 else list(parts), device)

    @property
    def _scores_with_gradients(self) -> bool:
        return self._measurer.calls_network or self.needs_gradients

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        keep_in_eval_mode(network.base_model, self._fixed_modules)
        wanted = torch.is_grad_enabled()
        with torch.set_grad_enabled(wanted or self._scores_with_gradients):
            if self._sharing is not None:
                return self._minimised(self._sharing.losses_at(network, vectors, batch))
            solutions = map(network.solution, vectors)
            values = torch.stack(
                [self._measurer.losses_at(network.base_model, s, batch, vectors.device) for s in solutions]
            )
        return self._minimised(values)

    @contextmanager
    def _scoring(self, network: "Conditioner") -> Iterator[None]:
        gradients = self._scores_with_gradients
        with weights_lock, torch.set_grad_enabled(gradients), eval_mode(network) if gradients else nullcontext():
            yield

    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        with self._scoring(network):
            return self._scores(self._measurer.mean_losses(network, vectors, split, rows), {})

    def compute_metrics(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        with self._scoring(network):
            return self._scores(*self._measurer.figures(network, vectors, split, rows, self._whole_split_losses))

    def called(self, network: Callable[..., Any], call: Call) -> Any:
        """As a trained model calls a network."""
        with torch.set_grad_enabled(gradients := self.needs_gradients):
            output = network(*call.args, **call.kwargs)
        return detached(output) if gradients else output

    def predict(self, network: "Conditioner", vector: Tensor, inputs: Any) -> Any:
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
            with weights_lock, seeded(0, vector.device):
                output = self.called(partial(network.at, vector), call)
        except (RuntimeError, ValueError, IndexError, AssertionError) as error:
            raise InputError("inputs", f"the network cannot take them: {error}") from None
        count = len(rows) if rows else rows_in(call)
        columns = {name: tensor for name, tensor in named_tensors(output) if tensor.ndim and len(tensor) == count}
        shown = range(count if rows else min(count, _SHOWN_ROWS))
        return [{name: values[row] for name, values in columns.items()} for row in shown]

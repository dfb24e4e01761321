"""The problem that is made of a user's network, losses and loaders."""

import math
import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self, TypeVar

import torch
from torch import Tensor, nn

from gmooar.core.capabilities import ChoosesDevice, ChoosesTargetModules, Distributable, HasOwnLoaders
from gmooar.core.layers import Layer
from gmooar.core.problem import Scores
from gmooar.core.weights import weights_lock
from gmooar.errors import InputError
from gmooar.network.arguments import read_objectives, refuse_lightning
from gmooar.network.base_problem import NetworkProblem
from gmooar.network.batches import get_batch_size, move_to_device, named_tensors
from gmooar.network.calls import Call, CallBuilder
from gmooar.network.checking import LossChecker
from gmooar.network.distributed.shared_feeds import SharedFeeds
from gmooar.network.distributed.sharing_trial import compute_rounding_tolerance, perturb_weights
from gmooar.network.eval_mode import find_fixed_modules, keep_in_eval_mode
from gmooar.network.factory import NetworkFactory
from gmooar.network.feeds import build_feeds
from gmooar.network.measures import get_owning_module, is_trainable
from gmooar.network.measuring import Measurer
from gmooar.network.objective import Loss, Objective
from gmooar.network.recomputing import use_solution
from gmooar.network.target_modules import TargetFinder
from gmooar.runtime.devices import CPU, eval_mode, find_gpu, fork_seeded_rng
from gmooar.runtime.processes import Processes
from gmooar.schema.loss_weights import read_weights
from gmooar.schema.results import Split

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

_MIN_WEIGHTS_FOR_MPS = 1_000_000
_FEED_SEED_STRIDE = 7_919  # so that each feed draws an order of its own
T = TypeVar("T")


class _locked_cached_property(cached_property[T]):
    """A cached property that holds `weights_lock`.

    Python 3.11 takes a lock of its own for a cached property. To rule out a deadlock, ours must always be taken first.
    """

    def __get__(self, instance: Any, owner: Any = None) -> T:  # type: ignore[override]
        with weights_lock:
            return super().__get__(instance, owner)


class Problem(NetworkProblem, Distributable, ChoosesDevice, HasOwnLoaders, ChoosesTargetModules):
    """A network of your own with competing losses, for `gmooar.fit` to train.

    Before training, `fit` tries each loss and metric, and refuses a loss that is not one finite number with a gradient.

    Args:
        model: A function or class that makes the `nn.Module`. The module is copied and never edited, and parameters
            that it freezes do not change. A `LightningModule` is refused, because its `training_step` would be
            ignored: use `gmooar.integrations.lightning` for one.
        objectives: A dict that maps each name to `loss(output, batch)`, `loss(output, batch, network)` or an
            `Objective`. It may also be one such function that returns all the losses in a dict. A loss that takes the
            network runs with gradients on, even in scoring.
        train: The training batches, as a DataLoader or a list. A loss gets each batch in its own class.
        validation: The batches on which the checkpoint and the solutions are chosen, in the same form.
        test: The batches that are used only for reporting. Without them, `summary.test` and a selection's `test` and
            `met_on_test` are None.
        layers: The modules that the preference may change, named as in `named_modules()`, frozen or not. The default
            is all that train. A module with no weights, such as an activation, needs `conditioning="film"`.
        inputs: A function that picks the network's input from a batch: a tensor, a tuple of arguments, or a dict of
            keywords. By default, a tuple gives its first item, which is unpacked if `forward` cannot take it whole.
            A dict gives the entries that `forward` names and, if it takes `**kwargs`, those that its submodels name.
        title: The name that the dashboard shows.
    """

    updates_buffers = True
    _shared_feeds: SharedFeeds | None = None

    def __init__(
        self,
        model: Callable[[], nn.Module],
        objectives: Mapping[str, Loss | Objective] | Loss,
        train: Iterable[Any],
        validation: Iterable[Any],
        test: Iterable[Any] | None = None,
        *,
        layers: Sequence[str] | None = None,
        inputs: Callable[[Any], Any] | None = None,
        title: str | None = None,
    ) -> None:
        self._model, self._layers, self._inputs = model, layers, inputs
        self._objectives = read_objectives(objectives, model, validation, inputs)
        feeds = build_feeds(self._objectives, train, validation, test)
        self._loaders = feeds[0].loaders
        self._feeds = [feed for feed in feeds if feed.objectives]
        self._warnings: list[str] = []
        ranges = read_weights({name: objective.weight for name, objective in self._objectives.items()})
        signatures = [
            {"name": name, "maximize": objective.maximize, "metrics": list(objective.metrics), "weight": weight}
            for (name, objective), weight in zip(self._objectives.items(), ranges, strict=True)
        ]
        size = self._loaders["train"].size
        batches = size.batches if size else self._loaders["train"].get_length()
        self._set_signature(signatures, title, validation_rows=self.rows["validation"], training_batches=batches)

    def configure(self, settings: Mapping[str, Any]) -> Self:
        """Return a copy under `settings` with no cached results, and make its network from the present random state."""
        configured = super().configure(settings)
        cached = [name for name in vars(configured) if isinstance(getattr(Problem, name, None), cached_property)]
        for name in cached:
            delattr(configured, name)
        configured._warnings = []
        configured._factory  # noqa: B018 (reading it makes the network)
        return configured

    @property
    def rows(self) -> dict[str, int]:
        """The number of rows in each of the problem's own loaders whose size is known."""
        return {split: loader.size.rows for split, loader in self._loaders.items() if loader.size}

    @property
    def has_test(self) -> bool:
        """Whether every objective has a test loader."""
        return all("test" in feed.loaders for feed in self._feeds)

    def count_batches(self, batch_size: int | None) -> int | None:
        """Return the training loader's length, or None if it seems endless. `batch_size` is ignored."""
        size = self._loaders["train"].measure_size()
        return size.batches if size else None

    def count_rows_per_batch(self) -> int:
        """Return the mean size of a training batch, or that of the first if the loader's size is unknown."""
        if "train" not in self.rows:
            return get_batch_size(self._loaders["train"].example)
        return math.ceil(self.rows["train"] / (self.count_batches(None) or 1))

    @property
    def notes(self) -> list[str]:
        """Warnings about missing test loaders, ignored weights, and batches that the processes cannot share."""
        untested = [name for feed in self._feeds if "test" not in feed.loaders for name in feed.objectives]
        notes = []
        if 0 < len(untested) < self.objectives:
            notes.append(f"There is no test loader for {', '.join(untested)}, so there are no test figures.")
        if not self.settings.uses_weights and any(objective.weight for objective in self.signature.objectives):
            notes.append(
                "The objectives' `weight` is ignored: only GMOOAR's weighted sum under `preset: default` has one."
            )
        return [*notes, *self._warnings]

    @_locked_cached_property
    def _trainable_losses(self) -> list[nn.Module]:
        """The user's distinct loss modules whose parameters train."""
        if not self.settings.trains_losses:
            return []
        modules = dict.fromkeys(get_owning_module(objective.loss) for objective in self._objectives.values())
        return [module for module in modules if module is not None and is_trainable(module)]

    @property
    def trainable_loss_indices(self) -> dict[str, int]:
        """For each objective whose loss trains, that loss's index in `NetworkWithLosses.losses`."""
        return {name: loss.loss_index for name, loss in self._measurer.losses.items() if loss.loss_index is not None}

    @_locked_cached_property
    def _factory(self) -> NetworkFactory:
        return NetworkFactory(self._model, self._trainable_losses)

    @_locked_cached_property
    def call_builder(self) -> CallBuilder:
        """The function that turns a batch into the network's arguments."""

        def works(call: Call) -> bool:
            try:
                with weights_lock, fork_seeded_rng(0, CPU):
                    self._factory.copy().eval()(*call.args, **call.kwargs)
            except Exception:  # the user's code, given what it was not written for
                return False
            return True

        return CallBuilder(self._factory.original, self._inputs, self._feeds[0].load_example(CPU), works)

    @_locked_cached_property
    def _measurer(self) -> Measurer:
        return Measurer(self._objectives, self._feeds, self._trainable_losses, self.call_builder)

    def iterate_validation_calls(self) -> Iterator[Call]:
        """Iterate over the network's arguments for each validation batch, on the CPU."""
        return (self.call_builder(move_to_device(batch, CPU)) for batch in self._feeds[0].loaders["validation"].read())

    @property
    def example_call(self) -> Call:
        """The network's arguments for the first validation batch, on the CPU."""
        return self.call_builder(self._feeds[0].load_example(CPU))

    def _initialize_lazy_layers(self, base_model: nn.Module) -> nn.Module:
        """Run one batch through `base_model` if it has lazy parameters, which get their shapes from that."""
        if any(map(nn.parameter.is_lazy, base_model.parameters())):
            with eval_mode(base_model):
                self._measurer.run_network(base_model, self._feeds[0].load_example(CPU))
        return base_model

    def build_network(self) -> nn.Module:
        """Build the user's network anew, in a `NetworkWithLosses` if any loss trains."""
        return self._initialize_lazy_layers(self._factory.build())

    def _copy_base_model(self) -> nn.Module:
        """Return a base model to experiment on, without changing the random state."""
        with fork_seeded_rng(0, CPU):
            return self._initialize_lazy_layers(self._factory.copy())

    def _compute_example_losses(self, base_model: nn.Module, device: torch.device) -> list[Any]:
        """Return every objective's loss on its first validation batch."""
        losses = []
        for feed in self._feeds:
            losses += self._measurer.compute_feed_losses(base_model, feed, feed.load_example(device))
        return losses

    def _run_trial_pass(self, base_model: nn.Module, device: torch.device, gradients: bool) -> None:
        """Compute the losses and metrics on the first validation batches, and with `gradients` a backward pass."""
        with torch.set_grad_enabled(gradients):
            losses = self._compute_example_losses(base_model, device)
            for feed in self._feeds:
                self._measurer.try_metrics(base_model, feed, feed.load_example(device))
        weights = [weight for weight in base_model.parameters() if weight.requires_grad]
        differentiable = [loss.sum() for loss in losses if isinstance(loss, Tensor) and loss.requires_grad]
        if gradients and weights and differentiable:
            torch.autograd.grad(differentiable, weights, allow_unused=True)

    def _find_error_on(self, device: torch.device, gradients: bool = True) -> Exception | None:
        """Return the error of a trial pass on `device`, as from a loss that holds a tensor on another, or None."""
        try:
            with use_solution(nullcontext), fork_seeded_rng(0, device):
                base_model = self._copy_base_model().to(device)
                with eval_mode(base_model):
                    self._run_trial_pass(base_model, device, gradients)
        except (RuntimeError, TypeError) as error:
            # Running out of memory does not count, since a validation batch may be far larger than a training one.
            return None if isinstance(error, torch.OutOfMemoryError) else error
        return None

    @_locked_cached_property
    def scoring_device(self) -> torch.device:
        """The CPU, unless the user's code fails there and works on a GPU."""
        gpu = find_gpu()
        if gpu and self._find_error_on(CPU) and not self._find_error_on(gpu):
            return gpu
        return CPU

    @_locked_cached_property
    def needs_gradients(self) -> bool:
        """Whether even scoring needs gradients, as where the network or a loss differentiates by the input."""
        return self._find_error_on(self.scoring_device, gradients=False) is not None

    def runs_well_on(self, gpu: torch.device) -> bool:
        """Return whether a trial pass works on `gpu`. A small network stays off MPS, unless it fails on the CPU."""
        if self.scoring_device != CPU:
            return True
        if gpu.type == "mps" and sum(w.numel() for w in self._copy_base_model().parameters()) < _MIN_WEIGHTS_FOR_MPS:
            return False
        error = self._find_error_on(gpu)
        if error and not self._find_error_on(CPU):
            warnings.warn(f"It trains on the CPU, since on {gpu} its first batch fails: {error}", stacklevel=2)
        return error is None

    @_locked_cached_property
    def _target_finder(self) -> TargetFinder:
        def run(base_model: nn.Module) -> None:
            with torch.set_grad_enabled(self.needs_gradients), fork_seeded_rng(0, self.scoring_device):
                for feed in self._feeds:
                    self._measurer.run_network(base_model, feed.load_example(self.scoring_device))

        return TargetFinder(lambda: self._copy_base_model().to(self.scoring_device), run, self._layers)

    @_locked_cached_property
    def _fixed_modules(self) -> list[str]:
        """The names of the modules that stay in eval mode while the rest trains."""
        base_model = self._copy_base_model()

        def compute_losses() -> list[Tensor]:
            base_model.to(self.scoring_device)
            with use_solution(nullcontext), fork_seeded_rng(0, self.scoring_device), eval_mode(base_model):
                return self._compute_example_losses(base_model, self.scoring_device)

        return find_fixed_modules(base_model, compute_losses)

    @_locked_cached_property
    def _whole_split_losses(self) -> set[str]:
        """The names of the objectives whose reported loss is taken on a whole split, and not as a mean over batches."""
        base_model = self._copy_base_model().to(self.scoring_device)
        with (
            use_solution(nullcontext),
            fork_seeded_rng(0, self.scoring_device),
            eval_mode(base_model),
            torch.set_grad_enabled(self.needs_gradients),
        ):
            tolerance = compute_rounding_tolerance(base_model, self.scoring_device)
            return self._measurer.find_whole_split_losses(perturb_weights(base_model), self.scoring_device, tolerance)

    @_locked_cached_property
    def _found_layers(self) -> list[Layer]:
        return self._target_finder.find_layers(self.settings.film_in_weights)

    def list_layers(self) -> list[Layer]:
        """Return the layers that FiLM may modulate, as found by running a copy of the network."""
        return self._found_layers

    def list_target_weights(self) -> list[str]:
        """Return the names of the weights that may differ between solutions, within `layers` if the user gave any."""
        return self._target_finder.weights

    def measure_loss_scales(self, build_conditioned: Callable[[], "Conditioner"]) -> list[float]:
        """Check the losses and metrics, and return each loss's gradient norm at equal weights.

        Before training, only its gradient shows an objective's scale.

        Args:
            build_conditioned: Makes the conditioned network to measure on.

        Raises:
            InputError: If nothing can train, or a loss or a metric cannot be used.
        """
        refuse_lightning(self._factory.original)
        self._require_trainable()
        with torch.random.fork_rng([]):
            network = build_conditioned().to(self.scoring_device)
        checker = LossChecker(self._measurer, network, self._factory.original, self._trainable_losses)
        vector = torch.full([self.objectives], 1 / self.objectives, device=self.scoring_device)
        scales: dict[str, float] = {}
        with fork_seeded_rng(0, self.scoring_device), eval_mode(network), use_solution(network.solution(vector)):
            for feed in self._feeds:
                batch = feed.load_example(self.scoring_device)
                output = self._measurer.run_network(network.base_model, batch)
                scales |= {name: checker.measure_gradient_norm(name, output, batch) for name in feed.objectives}
        with self._scoring_mode(network.eval()):
            self._measurer.check_metrics(network, vector, ["validation", "test"] if self.has_test else ["validation"])
        return [scales[name] for name in self._objectives]

    def _require_trainable(self) -> None:
        trains = any(weight.requires_grad for weight in self._factory.original.parameters())
        if not (trains or self._trainable_losses or self._layers):
            raise InputError(
                "model",
                "nothing can train, since no parameter has `requires_grad=True`: unfreeze some, or name in `layers` "
                "the frozen modules that the preference may change",
            )

    def sample_data(self) -> list[Tensor]:
        """Return the tensors of each feed's first training and validation batch.

        Raises:
            InputError: If a loader has a `DistributedSampler`, which would give each process other rows.
        """
        for feed in self._feeds:
            for loader in feed.loaders.values():
                loader.require_no_distributed_sampler()
        examples = [feed.loaders[split].example for feed in self._feeds for split in ("train", "validation")]
        return [tensor for _, tensor in named_tensors(examples)]

    def distribute(self, processes: Processes) -> Self:
        """Return a copy whose batches are sharded among `processes` wherever that leaves the losses unchanged."""
        shared = super().distribute(processes)
        base_model = self._copy_base_model().to(self.scoring_device)
        shared._shared_feeds = SharedFeeds(self._feeds, processes, self._measurer, self._scores_with_gradients)
        shared._feeds, shared._warnings = shared._shared_feeds.shard_feeds(base_model, self.scoring_device)
        return shared

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Any]:
        """Yield the loaders' batches without end. With several feeds, a batch is a list that has one from each."""
        loaders = [feed.loaders["train"] for feed in self._feeds]
        streams = [
            loader.iterate_endlessly(seed + _FEED_SEED_STRIDE * index, start) for index, loader in enumerate(loaders)
        ]
        for parts in zip(*streams, strict=True):
            yield move_to_device(parts[0] if len(parts) == 1 else list(parts), device)

    @property
    def _scores_with_gradients(self) -> bool:
        return self._measurer.calls_network or self.needs_gradients

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        """Run the network and the user's losses once for each vector. Maximised objectives are negated."""
        keep_in_eval_mode(network.base_model, self._fixed_modules)
        with torch.set_grad_enabled(torch.is_grad_enabled() or self._scores_with_gradients):
            if self._shared_feeds is not None:
                return self._negate_maximized(self._shared_feeds.compute_losses(network, vectors, batch))
            per_vector = [
                self._measurer.compute_losses(network.base_model, network.solution(vector), batch, vectors.device)
                for vector in vectors
            ]
            values = torch.stack(per_vector)
        return self._negate_maximized(values)

    @contextmanager
    def _scoring_mode(self, network: "Conditioner") -> Iterator[None]:
        """Hold `weights_lock`, and turn gradients off unless the user's code needs them."""
        gradients = self._scores_with_gradients
        with weights_lock, torch.set_grad_enabled(gradients), eval_mode(network) if gradients else nullcontext():
            yield

    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score solutions by their losses' means over the batches, without the user's metrics."""
        with self._scoring_mode(network):
            return self._make_scores(self._measurer.compute_mean_losses(network, vectors, split, rows), {})

    def compute_metrics(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Score solutions with the user's metrics too. A loss that is no mean over rows is taken on the whole split."""
        with self._scoring_mode(network):
            losses, metrics = self._measurer.compute_metrics(network, vectors, split, rows, self._whole_split_losses)
            return self._make_scores(losses, metrics)

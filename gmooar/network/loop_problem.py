"""The problem of a network that trained in the user's own loop, which is known only through their functions."""

import copy
import math
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import torch
from torch import Tensor, nn

from gmooar.core.capabilities import ChoosesDevice
from gmooar.core.problem import Scores
from gmooar.core.weights import copy_modules, find_frozen_modules, find_frozen_norms, weights_lock
from gmooar.errors import InputError, TrainingError
from gmooar.formatting import format_list
from gmooar.network.base_problem import NetworkProblem
from gmooar.network.batches import move_to_device
from gmooar.network.calls import Call, CallBuilder
from gmooar.network.eval_mode import keep_in_eval_mode
from gmooar.network.loaders import Loader
from gmooar.runtime.devices import CPU, fork_seeded_rng
from gmooar.schema.results import Split
from gmooar.schema.user_code import Signature

if TYPE_CHECKING:
    from gmooar.core.conditioner import Conditioner

Evaluate = Callable[[nn.Module], Mapping[str, Any]]
"""Takes a plain module, and returns its losses and any metrics by name."""
BatchLossFunction = Callable[[nn.Module, Any], Mapping[str, Tensor]]
"""Takes a plain module and a training batch, and returns the differentiable losses by name."""

_RECORDED_CALLS = 4


class Trial(NamedTuple):
    """What one call of the user's `evaluate` showed.

    Attributes:
        figures: The losses and metrics, by name.
        calls: The first few calls that it made of the module, on the CPU.
        needs_gradients: Whether it works only with gradients on.
    """

    figures: dict[str, float]
    calls: list[Call]
    needs_gradients: bool


def get_module_device(module: nn.Module) -> torch.device:
    """Return the device of a `module`'s first parameter."""
    return next((weight.device for weight in module.parameters()), CPU)


def _read_figures(result: object, objective_names: list[str]) -> dict[str, float]:
    """Validate what `evaluate` returned, and convert its values to floats."""
    if not isinstance(result, Mapping):
        raise InputError("evaluate", f"it must return a dict of numbers by name, and gave a {type(result).__name__}")
    missing = [name for name in objective_names if name not in result]
    if missing:
        raise InputError("evaluate", f"it must return every loss by name, and lacks {format_list(missing)}")
    figures = {}
    for name, value in result.items():
        try:
            figures[str(name)] = float(value.detach() if isinstance(value, Tensor) else value)
        except (TypeError, ValueError, RuntimeError):
            raise InputError("evaluate", f"its {name!r} must be one number: take the mean, or leave it out") from None
    return figures


def _run_evaluate(evaluate: Evaluate, module: nn.Module, names: list[str], gradients: bool) -> dict[str, float]:
    """Call `evaluate` with the same random numbers each time, and leave the caller's as they were."""
    with weights_lock, fork_seeded_rng(0, get_module_device(module)), torch.set_grad_enabled(gradients):
        return _read_figures(evaluate(module.eval()), names)


def try_evaluate(evaluate: Evaluate, module: nn.Module, objective_names: list[str]) -> Trial:
    """Call `evaluate` once, and note how it calls the module.

    Args:
        evaluate: The user's function.
        module: A throwaway copy of their module, on the device that `evaluate` expects.
        objective_names: The losses that it must return.

    Raises:
        InputError: If it does not return one number for each of them.
    """
    calls: list[Call] = []

    def record(_module: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        if len(calls) < _RECORDED_CALLS:
            calls.append(move_to_device(Call(args, kwargs).clone(), CPU))

    module.register_forward_pre_hook(record, with_kwargs=True, prepend=True)
    try:
        return Trial(_run_evaluate(evaluate, module, objective_names, gradients=False), calls, needs_gradients=False)
    except RuntimeError as error:
        if "grad" not in str(error):
            raise
    calls.clear()
    return Trial(_run_evaluate(evaluate, module, objective_names, gradients=True), calls, needs_gradients=True)


class LoopProblem(NetworkProblem, ChoosesDevice):
    """A user's module, with whichever they gave of their ways to score it and an example of its input.

    Args:
        module: The plain module, which is only ever copied. Its device is the one that `evaluate` expects.
        signature: The objectives and the metrics.
        evaluators: The user's `evaluate` for each split that they have one for.
        example: The module's input, or a batch that holds it. Without it, the calls that `evaluate` makes are used.
        trial: What `try_evaluate` returned for the validation split, if it was called already.
    """

    _train: Loader | None = None
    _losses: BatchLossFunction | None = None

    def __init__(
        self,
        module: nn.Module,
        signature: Signature,
        evaluators: Mapping[Split, Evaluate],
        example: Any = None,
        trial: Trial | None = None,
    ) -> None:
        self._use_signature(signature)
        self._module, self._evaluators, self._trial = module, evaluators, trial
        self._device = get_module_device(module)
        self._example = None if example is None else self._read_example(move_to_device(example, CPU))

    def _read_example(self, example: Any) -> Call:
        """Take the example as the module's arguments if they fit its `forward`, and otherwise as a whole batch."""
        builder = self.call_builder
        as_arguments = builder(tuple(example) if isinstance(example, list) else example)
        if builder.fits_signature(as_arguments):
            return as_arguments.clone()
        call = CallBuilder(self._module, None, example, works=lambda _: True)(example)
        if not builder.fits_signature(call):
            raise InputError("example", "it must be what `forward` takes: a tensor, a tuple or a dict of keywords")
        return call.clone()

    @cached_property
    def call_builder(self) -> CallBuilder:
        """The function that turns the module's input into its arguments."""
        return CallBuilder(self._module, lambda inputs: inputs, (), works=lambda _: True)

    def _get_trial(self) -> Trial:
        with weights_lock:
            if self._trial is None and self.can_score:
                module = copy_modules(self._module).to(self._device)
                self._trial = try_evaluate(self._evaluators["validation"], module, self.description.objective_names)
            return self._trial or Trial({}, [], needs_gradients=False)

    @property
    def needs_gradients(self) -> bool:
        """Whether `evaluate` works only with gradients on."""
        return self._get_trial().needs_gradients

    @property
    def can_score(self) -> bool:
        """Whether the user gave an `evaluate`."""
        return "validation" in self._evaluators

    @property
    def scoring_device(self) -> torch.device:
        """Where the user's module was, and so where their functions put its batches."""
        return self._device

    def runs_well_on(self, gpu: torch.device) -> bool:
        """Return whether the user's module was on such a `gpu`."""
        return gpu.type == self._device.type

    def iterate_validation_calls(self) -> Iterator[Call]:
        """Iterate over the user's example or, without one, the first calls that `evaluate` makes."""
        return iter(self._get_trial().calls if self._example is None else [self._example])

    def build_network(self) -> nn.Module:
        """Copy the user's module to the CPU."""
        return copy_modules(self._module).cpu()

    def evaluate(self, network: "Conditioner", vectors: Tensor, split: Split, rows: int | None = None) -> Scores:
        """Call the user's `evaluate` on a frozen copy of each solution. `rows` is ignored.

        Raises:
            InputError: If there is no such function for the split, or it does not return the losses.
            TrainingError: If a loss is NaN or infinite.
        """
        if split not in self._evaluators:
            argument = "evaluate" if split == "validation" else "evaluate_test"
            raise InputError(argument, f"scoring on {split} needs this function: give it to `gmooar.load`")
        names, gradients = self.description.objective_names, self.needs_gradients
        results = [_run_evaluate(self._evaluators[split], network.frozen(each), names, gradients) for each in vectors]
        losses = torch.tensor([[figures[name] for name in names] for figures in results], dtype=torch.float64)
        if not losses.isfinite().all():
            name = names[int((~losses.isfinite()).any(dim=0).nonzero()[0])]
            raise TrainingError(f"On {split}, the loss {name!r} is NaN or infinite. Try a lower learning rate.")
        metrics = {}
        for key in self.signature.metric_keys:
            values = torch.tensor([figures.get(key, math.nan) for figures in results], dtype=torch.float64)
            metrics[key] = values.where(values.isfinite(), math.nan)
        return self._make_scores(losses, metrics)

    def with_example(self, example: Call) -> Self:
        """Return a copy that takes the call `example` as its network's input."""
        changed = copy.copy(self)
        changed._example = example
        return changed

    def with_training(self, train: Iterable[Any], losses: BatchLossFunction) -> Self:
        """Return a copy that can train, on the batches of `train` and the user's function of their `losses`."""
        trainable = copy.copy(self)
        trainable._train, trainable._losses = Loader(train, ("train",)), losses
        return trainable

    def iterate_batches(self, batch_size: int | None, seed: int, device: torch.device, start: int) -> Iterator[Any]:
        """Yield the batches that `with_training` was given, without end."""
        assert self._train is not None
        return (move_to_device(batch, device) for batch in self._train.iterate_endlessly(seed, start))

    def compute_losses(self, network: "Conditioner", vectors: Tensor, batch: Any) -> Tensor:
        """Call the function that `with_training` was given, for each vector. Frozen modules stay in eval mode."""
        assert self._losses is not None
        module, names = network.base_model, self.description.objective_names
        frozen = {*find_frozen_modules(module), *find_frozen_norms(module)}
        keep_in_eval_mode(module, [name for name, layer in module.named_modules() if layer in frozen])
        per_vector = []
        for vector in vectors:
            with network.solution(vector)():
                losses = self._losses(module, batch)
            if not (isinstance(losses, Mapping) and all(_is_one_number(losses.get(name)) for name in names)):
                raise InputError("losses", f"it must return a dict with a scalar tensor for {format_list(names)}")
            per_vector.append(torch.stack([losses[name].reshape(()).float() for name in names]))
        return self._negate_maximized(torch.stack(per_vector))


def _is_one_number(value: object) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1

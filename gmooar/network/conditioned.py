"""`condition`, which lets any training loop train a module for all of its loss weights at once."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, distributed, nn
from torch.utils.hooks import RemovableHandle

from gmooar import limits
from gmooar.conditioners.offsets import LowRankOffsets, Offsets, OffsetsConfig
from gmooar.core.conditioner import Conditioner
from gmooar.core.weights import copy_modules, find_target_weights
from gmooar.errors import InputError
from gmooar.methods.preference_sampler import Draw, PreferenceSampler
from gmooar.methods.spec import GmooarUSpec
from gmooar.network.live_weights import LiveWeights, is_live, release_layers
from gmooar.pareto.slider import Slider
from gmooar.schema.loss_weights import Weight, read_weights

if TYPE_CHECKING:
    from gmooar.network.loop_problem import Evaluate
    from gmooar.network.model import NetworkModel

_VECTOR_LEARNING_RATE = 0.03

StepHook = Callable[["ConditionedModule", dict[str, Tensor]], object]


class ConditionedModule(nn.Module):
    """A module that is one solution at a time. `condition` makes one.

    Calling it calls your module at the present preference. Attributes and methods that it lacks are your module's.

    Args:
        conditioner: Holds the module, and makes it depend on the preference.
        names: The objectives' names.
        sampler: Chooses each step's preference.
        live: Makes the module's layers follow the preference. Without it, the caller must run them through
            `conditioner`, at `preference`.
        averages_processes: Whether the losses that the sampler sees are averaged over `torch.distributed`'s processes.

    Attributes:
        module: Your module.
        objective_names: The objectives' names, in the order of a preference's numbers.
        conditioner_config: The JSON from which `build_conditioner` makes the conditioner again.
    """

    module: nn.Module
    _draw: Draw
    _is_sampled: bool | None  # None until a preference is sampled or set

    def __init__(
        self,
        conditioner: Conditioner,
        names: Sequence[str],
        sampler: PreferenceSampler,
        live: LiveWeights | None = None,
        averages_processes: bool = False,
    ) -> None:
        super().__init__()
        for name, child in conditioner.named_children():
            self._modules["module" if name == "base_model" else name] = child
        self._modules["sampler"] = sampler
        vars(self).update(_conditioner=conditioner, _sampler=sampler)
        if live is not None:
            sampler.encode = live.conditioner.compute_coefficients
        self.objective_names = list(names)
        self.conditioner_config: dict[str, Any] = {}
        self._live, self._averages_processes = live, averages_processes
        self._step_hooks: OrderedDict[int, StepHook] = OrderedDict()
        self.training = self.module.training
        self._move_to(torch.full((len(names),), 1 / len(names), dtype=torch.float64), is_sampled=None)

    # The user's module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call your module at the present preference."""
        if self._live is None:
            return self._conditioner.at(self.preference.to(next(self.parameters()).device), *args, **kwargs)
        return self.module(*args, **kwargs)

    def __getattr__(self, name: str) -> Any:
        try:
            return super().__getattr__(name)
        except AttributeError:
            module = vars(self).get("_modules", {}).get("module")
            if module is None or name.startswith("__"):
                raise
            return getattr(module, name)

    def __setattr__(self, name: str, value: Any) -> None:
        module = vars(self).get("_modules", {}).get("module")
        is_own = name in vars(self) or name.startswith("_") or hasattr(type(self), name)
        if "_draw" in vars(self) and not is_own and name not in self._modules and hasattr(module, name):
            setattr(module, name, value)  # or the module's own code would go on reading the old value
        else:
            super().__setattr__(name, value)

    def __getitem__(self, key: Any) -> Any:
        return self.module[key]  # type: ignore[index]

    def named_parameters(self, *args: Any, **kwargs: Any) -> Iterator[tuple[str, Any]]:
        """Yield what an optimizer trains or, from a step's forward pass until `scalarize`, the solution's weights."""
        if self._live is not None and self._live.in_losses and torch.is_grad_enabled():
            return self._live.name_solution_weights(self.module, *args, **kwargs)
        return super().named_parameters(*args, **kwargs)

    def zero_grad(self, set_to_none: bool = True) -> None:
        """Reset the gradients of all that an optimizer trains, at any point of a step."""
        with torch.no_grad():
            super().zero_grad(set_to_none)

    # The preference

    @property
    def preference(self) -> Tensor:
        """The present position on the slider, shape (objectives,), on the CPU."""
        return self._draw.position

    @property
    def loss_weights(self) -> dict[str, float]:
        """The present loss weights by name, in your units."""
        return dict(zip(self.objective_names, self._draw.weights, strict=True))

    @property
    def weight_ranges(self) -> dict[str, tuple[float, float]]:
        """Each objective's lowest and highest weight by name, as given or as found so far."""
        return dict(zip(self.objective_names, self._slider.ranges, strict=True))

    @property
    def reference_vectors(self) -> Tensor:
        """The learned positions, whose solutions cover the front, shape (solutions, objectives)."""
        return self._sampler.vectors.float()

    @property
    def steps_taken(self) -> int:
        """The number of preferences that have been sampled."""
        return self._sampler.step

    @property
    def _slider(self) -> Slider:
        return self._sampler.slider

    def _use(self, draw: Draw, is_sampled: bool | None) -> None:
        vars(self).update(_draw=draw, _is_sampled=is_sampled)
        if self._live is not None:
            self._live.move_to(draw.coefficients)

    def _move_to(self, position: Tensor, is_sampled: bool | None) -> None:
        self._use(self._sampler.plan(position.double()[None])[0], is_sampled)

    @torch.compiler.disable
    def sample_preference(self) -> dict[str, float]:
        """Choose the preference of the next training step, and make the module that solution.

        It draws none of torch's random numbers. Under `torch.distributed`, every process must call it.

        Returns:
            The loss weights by name.
        """
        self._use(self._sampler.advance(), is_sampled=True)
        if self._live is not None:
            self._live.begin_step()
        return self.loss_weights

    def set_preference(self, preference: Sequence[float] | Mapping[str, float]) -> None:
        """Make the module one solution, as for validation.

        Args:
            preference: A list is a position on the slider. A dict is loss weights by name, in which a fixed one may be
                left out.

        Raises:
            InputError: If it is malformed, or its weights lie outside the ranges.
        """
        if isinstance(preference, Mapping):
            preference = self._find_position(preference)
        position = torch.as_tensor(preference, dtype=torch.float64).detach().cpu()
        count = len(self.objective_names)
        if position.shape != (count,) or not position.isfinite().all() or position.min() < 0 or position.sum() == 0:
            rule = f"it must be {count} numbers that are at least 0 and not all 0"
            raise InputError("preference", f"{rule}, or a dict of weights, but it is {position.tolist()}")
        self._move_to(position / position.sum(), is_sampled=False)

    def _find_position(self, given: Mapping[str, float]) -> list[float]:
        ranges = self._slider.describe()
        fixed = {self.objective_names[index]: ranges.ranges[index][0] for index in ranges.fixed}
        weights = fixed | dict(given)
        if set(weights) != set(self.objective_names):
            raise InputError("preference", f"it must have the weights {self.objective_names}, but has {list(given)}")
        ordered = [float(weights[name]) for name in self.objective_names]
        if not ranges.covers(ordered):
            raise InputError("preference", f"the weights {dict(given)} lie outside the ranges {self.weight_ranges}")
        return ranges.to_preference(ordered)

    def estimate_losses(self, positions: Tensor) -> Tensor | None:
        """Estimate the training losses at `positions`, of shape (..., objectives), from the batches seen lately.

        Returns:
            The estimates in that shape, or None in the first few dozen steps.
        """
        return self._sampler.estimate_losses(positions)

    # The loss

    @torch.compiler.disable
    def scalarize(self, losses: Mapping[str, Tensor]) -> Tensor:
        """Combine the losses at the present preference. In training, the reference vectors also learn from them.

        The value is the weighted sum in your units. Its gradient is scaled to the size that it has in the middle of the
        ranges, so that no preference drowns the others. Under `torch.distributed`, every process must call it.

        Args:
            losses: One number for each objective, by name, where lower is better. Other entries are ignored.

        Returns:
            The loss to call `backward` on.

        Raises:
            InputError: If a loss is missing, is not one number, or reads a weight without its offsets, or if no
                preference has been chosen for training.
        """
        values = self._stack(losses)
        if values.requires_grad and self._is_sampled is None and self.module.training:
            raise InputError(
                "scalarize", "no preference is chosen: call `sample_preference()` before each forward pass"
            )
        is_training = values.requires_grad and self._is_sampled
        if is_training:
            self._observe(values)
        if self._live is not None:
            self._live.end_losses()
        if not self._slider.has_weights:
            return self._sampler.compute_tchebycheff(self._draw.position, values)
        draw = self._draw
        if not is_training:
            return (values * values.new_tensor(draw.weights)).sum()
        loss = (values * draw.scaled_weights.to(values.device, non_blocking=True)).sum()
        loss.detach().div_(draw.factor)  # the value loses the factor, and the gradient keeps it
        return loss

    def _stack(self, losses: Mapping[str, Tensor]) -> Tensor:
        if not isinstance(losses, Mapping):
            cause = f"they must be a dict with the keys {self.objective_names}, but are a {type(losses).__name__}"
            raise InputError("losses", cause)
        values = []
        for name in self.objective_names:
            if name not in losses:
                raise InputError("losses", f"{name!r} is missing from {list(losses)}")
            loss = losses[name]
            if not isinstance(loss, Tensor):
                raise InputError(("losses", name), f"it must be a tensor, and is a {type(loss).__name__}")
            if loss.numel() != 1:
                raise InputError(("losses", name), f"it must be one number, and has shape {list(loss.shape)}")
            values.append(loss.reshape(()) if loss.ndim else loss)
        stacked = torch.stack(values)
        return stacked if stacked.dtype in (torch.float32, torch.float64) else stacked.float()

    def _observe(self, values: Tensor) -> None:
        if self._live is not None and not self._live.is_checked:
            self._require_solution_weights(self._live, values)
        seen = values.detach().float()
        if self._averages_processes and distributed.is_available() and distributed.is_initialized():
            seen = seen / distributed.get_world_size()
            distributed.all_reduce(seen)
        if self._sampler.observe(self._draw.position, seen):
            self._move_to(self._draw.position, is_sampled=True)
        for hook in tuple(self._step_hooks.values()):
            hook(self, dict(zip(self.objective_names, seen, strict=True)))

    def _require_solution_weights(self, live: LiveWeights, values: Tensor) -> None:
        overwritten = live.find_overwritten_weight()
        if overwritten is not None:
            raise InputError(
                "module",
                f"it writes to {overwritten!r}, which is now computed for each preference, so the write would be lost. "
                "Before `condition`, call `requires_grad_(False)` on that weight, or leave its layer out of `layers`",
            )
        bypassed = live.find_bypassed_weight(values)
        if bypassed is not None:
            raise InputError(
                "losses",
                f"one reads only the part of {bypassed!r} that all solutions share. Read it as its layer's attribute, "
                "or call `parameters()` on the conditioned module itself, after the forward pass of the same step",
            )

    def register_step_hook(self, hook: StepHook) -> RemovableHandle:
        """Have `scalarize` call `hook(net, losses)` in training, with the detached losses by name.

        Returns:
            A handle whose `remove()` removes the hook.
        """
        handle = RemovableHandle(self._step_hooks)
        self._step_hooks[handle.id] = hook
        return handle

    # After training

    def copy_conditioner(self) -> Conditioner:
        """Return an independent copy of the conditioner in eval mode, around a module of your own plain class.

        Raises:
            InputError: If the weights are sharded.
        """
        if any(hasattr(layer, "reshard") for layer in self.modules()):
            remedy = "load its full `state_dict` into a new `gmooar.condition(...)`, and use that"
            raise InputError("module", f"FSDP has sharded it, so it cannot be copied: {remedy}")
        copied: Conditioner = copy_modules(self._conditioner)
        release_layers(copied.base_model)
        return copied.eval()

    def to_model(
        self,
        evaluate: "Evaluate",
        *,
        example: Any = None,
        evaluate_test: "Evaluate | None" = None,
        name: str | None = None,
    ) -> "NetworkModel":
        """Measure the front, and return it as a model that selects, freezes, exports, saves and publishes.

        The model holds a copy, so training can go on. Under `torch.distributed`, one process may call this alone.

        Args:
            evaluate: `evaluate(module)` returns a dict of numbers on your validation data: every loss by name, and any
                metrics. It gets a plain module in eval mode, on this one's device, for each of about 25 preferences.
            example: An input for the checks of `freeze` and `export`: a tensor, a tuple of arguments or a dict of
                keywords. By default, the first inputs that `evaluate` gives the module. It is never saved.
            evaluate_test: The same as `evaluate` on your test data, which is used only for reporting.
            name: The name that the report and the dashboard show.

        Raises:
            InputError: If `evaluate` does not return one number for each loss, or `example` does not fit `forward`.
            TrainingError: If a loss is NaN or infinite.

        Warns:
            FitWarning: If the front is a single point.
        """
        from gmooar.network.to_model import to_model  # which imports this module

        return to_model(self, evaluate, example, evaluate_test, name)


def _choose_weights(module: nn.Module, layers: Sequence[str] | None) -> list[str]:
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise InputError("module", "it has lazy layers: run one batch through it first")
    known = dict(module.named_modules())
    unknown = [name for name in layers or [] if name not in known]
    if unknown:
        raise InputError("layers", f"the module has no {unknown[0]!r}; see its `named_modules()`")
    scripted = tuple(
        f"{name}.".lstrip(".") for name, layer in known.items() if isinstance(layer, torch.jit.ScriptModule)
    )
    weights = [name for name in find_target_weights(module, layers) if not name.startswith(scripted)]
    if not weights and layers:
        raise InputError("layers", "they have no weights to change: name others")
    if not weights:
        cause = "it has no weights that train outside TorchScript: unfreeze some, or name frozen modules in `layers`"
        raise InputError("module", cause)
    return weights


def _read_objectives(objectives: Mapping[str, Weight] | Sequence[str]) -> dict[str, Weight]:
    names = [] if isinstance(objectives, str) else list(objectives)
    if not all(isinstance(name, str) and name for name in names) or not 2 <= len(names) <= limits.OBJECTIVES:
        rule = f"they must be 2 to {limits.OBJECTIVES} names, in a list or as the keys of a dict of weights"
        raise InputError("objectives", f"{rule}, but are {objectives!r}")
    if len(set(names)) < len(names):
        raise InputError("objectives", "two have the same name")
    return dict(objectives) if isinstance(objectives, Mapping) else dict.fromkeys(names)


def _require_count(name: str, value: object, least: int, most: int) -> None:
    if not isinstance(value, int) or not least <= value <= most:
        raise InputError(name, f"it must be a whole number from {least} to {most:,}, but is {value!r}")


def condition(
    module: nn.Module,
    objectives: Mapping[str, Weight] | Sequence[str],
    *,
    layers: Sequence[str] | None = None,
    rank: int = 8,
    solutions: int = 15,
    steps: int | None = None,
    seed: int = 0,
    synchronize: bool = True,
) -> ConditionedModule:
    """Make a module depend on its loss weights, so that one run of your own loop trains it for all of them.

    Example:
        net = gmooar.condition(module, {"rate": 1, "mse": (10, 1000)})
        optimizer = torch.optim.AdamW(net.parameters())
        for batch in loader:
            net.sample_preference()
            loss = net.scalarize(my_losses(net(batch), batch))
            optimizer.zero_grad(); loss.backward(); optimizer.step()

    Args:
        module: Your network. It is changed in place, and every solution starts as it is now.
        objectives: The losses' names, or by name each one's weight: a fixed number, a range (low, high) that is covered
            in log space, or None for a range that training finds.
        layers: The modules that the preference may change, named as in `named_modules()`, frozen or not. By default,
            all that train.
        rank: The rank of the offsets of large or frozen matrices.
        solutions: The number of reference vectors.
        steps: How often you will call `sample_preference`, if you know. Ranges that training finds then stay fixed for
            the second half. Otherwise they move ever more slowly.
        seed: Fixes the sequence of preferences and the offsets' start. Give every process the same.
        synchronize: Whether all processes of `torch.distributed` train this one module, and so must draw alike.

    Returns:
        An `nn.Module` that holds your module and its offsets.

    Raises:
        InputError: If an argument is malformed, or the module has no weight that could change.
    """
    if not isinstance(module, nn.Module):
        raise InputError("module", f"it must be an nn.Module, and is a {type(module).__name__}")
    if is_live(module):
        raise InputError("module", "it is conditioned already: make a new one, or use what `model.freeze` returns")
    weights = _read_objectives(objectives)
    _require_count("rank", rank, 1, limits.RANK)
    _require_count("solutions", solutions, 2, limits.SOLUTIONS)
    _require_count("seed", seed, 0, limits.SEED)
    if steps is not None:
        _require_count("steps", steps, 1, 2**53)
    config = OffsetsConfig(
        objectives=len(weights), weight_ranges=read_weights(weights), weights=_choose_weights(module, layers), rank=rank
    )
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(seed)
        conditioner = Offsets(lambda: module, config)
    method = GmooarUSpec(start="even", kernel="riesz")
    sampler = PreferenceSampler(
        conditioner.slider, method, solutions=solutions, learning_rate=_VECTOR_LEARNING_RATE, steps=steps, seed=seed
    )
    net = ConditionedModule(conditioner, list(weights), sampler, LiveWeights(conditioner), synchronize)
    full = [names[0] for offsets, names in conditioner.targets if not isinstance(offsets, LowRankOffsets)]
    net.conditioner_config = config.model_dump(mode="json") | {"kind": OffsetsConfig.kind, "full": full}
    return net

"""The module that `gmooar.condition` returns, which any training loop can train for all loss weights at once."""

from collections import OrderedDict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor, distributed, nn
from torch.utils.hooks import RemovableHandle

from gmooar.core.conditioner import Conditioner
from gmooar.core.weights import copy_modules
from gmooar.errors import InputError
from gmooar.methods.preference_sampler import Draw, PreferenceSampler
from gmooar.network.live_weights import LiveWeights, release_layers
from gmooar.network.loop_guard import LoopGuard
from gmooar.network.norm_statistics import RecentCalls
from gmooar.pareto.slider import Slider

if TYPE_CHECKING:
    from gmooar.network.loop_problem import Evaluate
    from gmooar.network.model import NetworkModel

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
        self._guard = None if live is None else LoopGuard(live.conditioner, names)
        norms = {name: self.module.get_submodule(name) for name in live.conditioner.norms} if live else {}
        self._recent_calls = RecentCalls(norms) if norms else None
        self._step_hooks: OrderedDict[int, StepHook] = OrderedDict()
        self.training = self.module.training
        self._move_to(torch.full((len(names),), 1 / len(names), dtype=torch.float64), is_sampled=None)

    # The user's module

    def forward(self, *args: Any, **kwargs: Any) -> Any:
        """Call your module at the present preference."""
        if self._live is None:
            return self._conditioner.at(self.preference.to(next(self.parameters()).device), *args, **kwargs)
        if self._recent_calls is not None:
            self._recent_calls.note_call(args, kwargs)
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

    def expect_steps(self, steps: int) -> None:
        """Set `condition`'s `steps`, for a trainer that knows their number only later."""
        self._sampler._steps = steps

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

        Raises:
            InputError: If the loop keeps updating the weights, and has never called `scalarize`.
        """
        if self._guard is not None:
            self._guard.check_draw()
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

        The value is the weighted sum in your units. Its gradient is scaled towards the size that it has in the middle
        of the ranges, so that no preference drowns the others. Under `torch.distributed`, every process must call it.

        Args:
            losses: One number for each objective, by name, where lower is better. Other entries are ignored.

        Returns:
            The loss to call `backward` on.

        Raises:
            InputError: If a loss is missing, is not one number, never has a gradient, or reads a weight without its
                offsets, or if the loop does not call `sample_preference` before its forward passes.
        """
        values = self._stack(losses)
        if values.requires_grad and self._is_sampled is None and self.module.training:
            raise InputError(
                "scalarize", "no preference is chosen: call `sample_preference()` before each forward pass"
            )
        is_training = values.requires_grad and self._is_sampled
        if self._guard is not None and values.requires_grad:
            if is_training:
                self._guard.check_losses(losses)
            else:
                self._guard.note_set_preference()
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
            self._live.check_loss(values)
        if self._recent_calls is not None:
            self._recent_calls.end_step()
        seen = values.detach().float()
        if self._averages_processes and distributed.is_available() and distributed.is_initialized():
            seen = seen / distributed.get_world_size()
            distributed.all_reduce(seen)
        if self._sampler.observe(self._draw.position, seen):
            self._move_to(self._draw.position, is_sampled=True)
        for hook in tuple(self._step_hooks.values()):
            hook(self, dict(zip(self.objective_names, seen, strict=True)))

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
            InputError: If `evaluate` does not return one number for each loss, `example` does not fit `forward`, or
                the loop left out the offsets, `scalarize` or a loss's gradient.
            TrainingError: If a loss is NaN or infinite.

        Warns:
            FitWarning: If the front is a single point.
        """
        from gmooar.network.to_model import to_model  # which imports this module

        return to_model(self, evaluate, example, evaluate_test, name)

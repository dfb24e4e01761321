"""Trains one frozen solution a little further on its own weighted loss, and measures what that changed."""

import torch
from torch import nn

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.optimizers import GradientAccumulator, clip_gradients
from gmooar.core.weights import (
    build_parameter_groups,
    copy_modules,
    get_trainable_weights,
)
from gmooar.errors import InputError, TrainingError
from gmooar.network.base_problem import NetworkProblem
from gmooar.network.one_solution import OneSolution
from gmooar.runtime.devices import fork_seeded_rng
from gmooar.runtime.progress import Bar
from gmooar.schema.base import Training
from gmooar.schema.preference import format_weights
from gmooar.schema.recipe import SCHEDULES, ModelRecipe
from gmooar.schema.results import Point, Refinement

_SHARE_OF_STEPS = 1 / 8  # a conditioned run is about twice as long as a plain one, so this is a quarter of that
_MIN_STEPS = 20
_SMALL_NETWORK = 20_000  # parameters
_SMALL_NETWORK_RATE = 0.008
_BETAS = (0.9, 0.99)
_LARGE_GAIN = 0.1
_CLEAR_LOSS = 0.01


def choose_training(
    frozen: nn.Module, run: Training, steps_taken: int, steps: int | None, learning_rate: float | None
) -> Training:
    """Choose the settings of a refinement.

    Args:
        frozen: The solution to refine.
        run: The settings that the model was trained with. Those of a user's own loop are not known.
        steps_taken: The number of steps that it was trained for.
        steps: The user's choice, if any.
        learning_rate: The user's choice, if any.

    Raises:
        pydantic.ValidationError: If a choice is out of range.
    """
    if steps is None:
        steps = max(round(_SHARE_OF_STEPS * steps_taken), _MIN_STEPS)
    if learning_rate is None:
        size = max(sum(weight.numel() for weight in get_trainable_weights(frozen)), _SMALL_NETWORK)
        learning_rate = run.learning_rate or _SMALL_NETWORK_RATE * (_SMALL_NETWORK / size) ** 0.5
    kept = run.model_dump(include={"weight_decay", "max_grad_norm", "gradient_accumulation_steps", "mixed_precision"})
    return Training(steps=steps, learning_rate=learning_rate, **kept)


class Refiner:
    """The further training of one solution.

    Args:
        problem: Gives the training batches and their losses, and scores on validation.
        recipe: The model's recipe.
        start: The solution's preference.
        weights: The loss weights to train on, by objective.
        device: Where to train.
    """

    def __init__(
        self,
        problem: NetworkProblem,
        recipe: ModelRecipe,
        start: list[float],
        weights: dict[str, float],
        device: torch.device,
    ) -> None:
        self._problem, self._recipe, self._start, self._weights, self._device = problem, recipe, start, weights, device

    def refine(self, frozen: nn.Module, training: Training, seed: int, bar: Bar) -> tuple[nn.Module, Refinement]:
        """Train a copy of the solution, and keep whichever of the two is better on validation.

        Args:
            frozen: The solution as a base model.
            training: What `choose_training` returned.
            seed: Fixes the batches and the network's random numbers.
            bar: Shows the progress.

        Returns:
            The better base model, on the CPU and in eval mode, and the figures of both.

        Raises:
            InputError: If the module has no parameter that may train.
            TrainingError: If the loss becomes NaN or infinite.
        """
        assert training.steps is not None
        network = OneSolution(copy_modules(frozen)).to(self._device)
        if not get_trainable_weights(network):
            raise InputError("refine", "nothing can train, since no parameter has `requires_grad=True`")
        before = self._score(network)
        with fork_seeded_rng(seed, self._device), torch.enable_grad():
            self._train(network, training, seed, bar)
        refinement = Refinement(before=before, after=self._score(network), steps=training.steps)
        network.zero_grad()
        return network.base_model.cpu() if refinement.gain >= 0 else frozen, refinement

    def _score(self, network: OneSolution) -> Point:
        model = ConditionedModel(self._problem, network, self._recipe, self._device)
        (point,) = model.points([self._start], "validation")
        return point.model_copy(update={"weights": self._weights})

    def _train(self, network: OneSolution, training: Training, seed: int, bar: Bar) -> None:
        assert training.steps is not None and training.learning_rate is not None
        device, parameters = self._device, get_trainable_weights(network)
        groups = build_parameter_groups(parameters, network.list_decaying_weights(), training.weight_decay or 0)
        optimizer = torch.optim.AdamW(groups, betas=_BETAS, eps=1e-12, foreach=device.type != "mps")
        accumulator = GradientAccumulator(training.gradient_accumulation_steps or 1)
        vectors = torch.tensor([self._start], device=device)
        loss_weights = torch.tensor(list(self._weights.values()), device=device)
        batches = self._problem.iterate_batches(None, seed, device, 0)
        network.train()
        for step in range(training.steps):
            for index in range(accumulator.batches):
                with torch.autocast(device.type, torch.bfloat16, enabled=bool(training.mixed_precision)):
                    loss = self._problem.compute_losses(network, vectors, next(batches))[0].mul(loss_weights).sum()
                network.zero_grad()  # only now, since a loss may have run a backward pass of its own
                loss.backward(inputs=parameters)
                accumulator.batch = index
                accumulator.add(parameters)
            if training.max_grad_norm:
                clip_gradients(parameters, training.max_grad_norm)
            for group in optimizer.param_groups:
                group["lr"] = training.learning_rate * SCHEDULES["cosine"].compute_factor(step / training.steps)
            optimizer.step()
            bar.show((step + 1) / training.steps)
        if not all(weight.isfinite().all() for weight in parameters):
            rate = training.learning_rate
            raise TrainingError(f"The loss became NaN or infinite in refining. Try a `learning_rate` below {rate:g}.")


def explain_large_change(refinement: Refinement) -> str | None:
    """Return a warning if refining changed the weighted loss by much, for better or worse."""
    where = f"At {format_weights(refinement.before.weights)}, {refinement.steps:,} more steps"
    if refinement.gain > _LARGE_GAIN:
        return (
            f"{where} lowered the weighted loss on validation by {refinement.gain:.0%}, so the front understates what "
            "this network can reach there. Train for longer before you rely on it."
        )
    if refinement.gain < -_CLEAR_LOSS:
        return (
            f"{where} raised the weighted loss on validation by {-refinement.gain:.0%}, so the module is returned "
            "unrefined. It may overfit, or need a lower `learning_rate`."
        )
    return None

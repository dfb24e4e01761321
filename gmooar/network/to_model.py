"""Makes a `Model` of a conditioned module that the user's own loop trained, and opens a saved one again."""

import weakref
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from pydantic import ValidationError
from torch import Tensor, nn

from gmooar import limits
from gmooar.conditioners.offsets import Offsets
from gmooar.core.conditioned_model import ConditionedModel, stack_objectives
from gmooar.core.conditioner import Conditioner
from gmooar.core.model_files import ProblemBuilder
from gmooar.core.weights import copy_modules
from gmooar.errors import FitWarning, InputError, format_error, warn_caller
from gmooar.network.batches import move_to_device
from gmooar.network.conditioned import ConditionedModule
from gmooar.network.live_weights import release_layers
from gmooar.network.loop_problem import Evaluate, LoopProblem, get_module_device, try_evaluate
from gmooar.network.model import NetworkModel
from gmooar.network.norm_statistics import count_batches, recompute_statistics
from gmooar.network.settings import NetworkSettings
from gmooar.pareto.hypervolume import compute_hypervolume
from gmooar.pareto.simplex import to_preferences
from gmooar.pareto.slider import get_slider, list_loss_weights
from gmooar.pareto.uniformity import compute_spread
from gmooar.runtime.devices import get_device_name
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.results import Point, Snapshot, Split, Summary
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import OwnSpec, Signature
from gmooar.training.summary import compute_curve

_CURVE_POINTS = 11
_NO_DIFFERENCE = (
    "`evaluate` gave the same losses at every preference. It must run the module that it is given, and not the one "
    "that trained. If it does, the network has not trained yet."
)

model_listeners: "weakref.WeakKeyDictionary[ConditionedModule, Callable[[NetworkModel], None]]"
model_listeners = weakref.WeakKeyDictionary()
"""For a module that is being watched, the function that takes its next model."""


def describe_run(net: ConditionedModule, name: str | None, metrics: Sequence[str] = ()) -> tuple[RunSpec, ModelRecipe]:
    """Return the spec and the recipe of a run in the user's own loop. They hold nothing that only the loop knows.

    Args:
        net: The conditioned module.
        name: The run's name, or None to name it by its objectives.
        metrics: The names of the figures that `evaluate` returns beside the losses.

    Raises:
        InputError: If a name is empty or too long.
    """
    title = " against ".join(net.objective_names)[: limits.NAME_LENGTH]
    objectives = [{"name": objective} for objective in net.objective_names]
    try:
        signature = Signature.model_validate(
            {"title": title, "objectives": objectives, "metrics": metrics, "own_loop": True}
        )
        spec = RunSpec(
            name=title if name is None else name,
            problem=OwnSpec(outline=signature),
            solutions=len(net.reference_vectors),
        )
    except ValidationError as error:
        raise InputError("name", format_error(error)) from None
    return spec, ModelRecipe(problem=NetworkSettings().model_dump(mode="json"), conditioner=net.conditioner_config)


def place_reference_point(objectives: Tensor) -> Tensor:
    """Return a point a tenth beyond the worst of some `objectives`, which have the shape (solutions, objectives)."""
    best, worst = objectives.aminmax(dim=0)
    return worst + 0.1 * worst.abs().maximum(worst - best).clamp(min=1e-20)


def make_snapshot(
    net: ConditionedModule, seq: int, progress: float, objectives: Tensor, reference_point: Tensor
) -> Snapshot:
    """Describe the solutions of a module's reference vectors at its present step.

    Args:
        net: The conditioned module.
        seq: The number of snapshots before this one.
        progress: The share of the run that is done.
        objectives: The solutions' losses, shape (solutions, objectives).
        reference_point: The corner from which hypervolume is measured.
    """
    return Snapshot(
        seq=seq,
        step=net.steps_taken,
        progress=progress,
        vectors=to_preferences(net.reference_vectors),
        objectives=objectives.tolist(),
        plotted=objectives.tolist(),
        hypervolume=compute_hypervolume(objectives, reference_point),
        spread=float(compute_spread(objectives)),
        reference_point=reference_point.tolist(),
        weights=list_loss_weights(net._conditioner, to_preferences(net.reference_vectors)),
    )


def _collect_evaluators(evaluate: Evaluate | None, evaluate_test: Evaluate | None) -> dict[Split, Evaluate]:
    given: dict[Split, Evaluate | None] = {"validation": evaluate, "test": evaluate_test}
    for argument, function in (("evaluate", evaluate), ("evaluate_test", evaluate_test)):
        if function is not None and not callable(function):
            raise InputError(argument, f"it must be a function of the module, and is a {type(function).__name__}")
    return {split: function for split, function in given.items() if function is not None}


@torch.inference_mode(False)  # or a model that is made in a validation block could never be refined
def to_model(
    net: ConditionedModule,
    evaluate: Evaluate,
    example: Any,
    evaluate_test: Evaluate | None,
    name: str | None,
    run_step: Callable[..., object] | None = None,
) -> NetworkModel:
    """Score a copy of a conditioned module along its front. `ConditionedModule.to_model` documents the other arguments.

    A trainer that records batches, and not the module's inputs, gives `run_step(module, *recorded)` to repeat one.
    """
    if evaluate is None:
        raise InputError("evaluate", "it must be a function that takes the module, and returns its losses by name")
    if any(base.__name__ == "FSDPModule" for layer in net.modules() for base in type(layer).__mro__):
        cause = "the module is sharded: load its full `state_dict` into a newly conditioned module, and use that"
        raise InputError("to_model", cause)
    if net._guard is not None:
        net._guard.check_run(net.steps_taken)
    evaluators = _collect_evaluators(evaluate, evaluate_test)
    conditioner = net.copy_conditioner()
    conditioner.zero_grad()
    device = get_module_device(conditioner.base_model)
    trial = try_evaluate(evaluate, conditioner.frozen(net.preference.to(device)), net.objective_names)
    spec, recipe = describe_run(net, name, [key for key in trial.figures if key not in net.objective_names])
    assert isinstance(spec.problem, OwnSpec)
    problem = LoopProblem(conditioner.base_model, spec.problem.outline, evaluators, example, trial)

    _recompute_statistics(net, conditioner, problem, run_step)
    scored = ConditionedModel(problem, conditioner, recipe, device)
    preferences = to_preferences(net.reference_vectors)
    solutions = scored.points(preferences, "validation")
    curve = compute_curve(scored, solutions, continuous=True, count=_CURVE_POINTS)
    corner = place_reference_point(stack_objectives(curve))
    reference_point = corner.tolist()
    slider = get_slider(conditioner)
    summary = Summary(
        description=problem.description,
        validation=scored.make_front(solutions, "validation", reference_point),
        test=None if evaluate_test is None else scored.front(preferences, "test", reference_point),
        curve=curve,
        region=[],
        notes=_collect_notes(curve),
        rows={},
        parameters=sum(weight.numel() for weight in conditioner.parameters()),
        steps=net.steps_taken,
        best_step=net.steps_taken,
        seconds=0,
        training_seconds=0,
        device=get_device_name(device),
        weight_map=None if slider is None else slider.describe(),
    )
    spec = spec.with_defaults(reference_point=reference_point)
    model = NetworkModel(spec, summary, ConditionedModel(problem, conditioner, recipe))
    model.snapshots = [make_snapshot(net, 0, 1, stack_objectives(solutions), corner)]
    for note in summary.notes:
        warn_caller(note, FitWarning)
    if net in model_listeners:
        model_listeners[net](model)
    return model


def _recompute_statistics(
    net: ConditionedModule, conditioner: Conditioner, problem: LoopProblem, run_step: Callable[..., object] | None
) -> None:
    """Measure batch norm's statistics in `conditioner`, a copy of that of `net`, on the last training steps' inputs."""
    recent = net._recent_calls
    if recent is None or not isinstance(conditioner, Offsets):
        return
    calls = list(recent.calls)[-count_batches(net.steps_taken) :]

    def run(solution: nn.Module) -> None:
        network = solution if run_step is None else partial(run_step, solution)
        for call in calls:
            problem.call_network(network, move_to_device(call.clone(), problem.scoring_device))

    recompute_statistics(conditioner, recent.training_norms, run)


def _collect_notes(curve: Sequence[Point]) -> list[str]:
    """Return the warnings about a front that has no trade-off."""
    if all(point.objectives == curve[0].objectives for point in curve):
        return [_NO_DIFFERENCE]
    if sum(not point.dominated for point in curve) == 1:
        return ["One solution is the best at every objective. They barely conflict, or the network needs more steps."]
    return []


@dataclass(frozen=True)
class SavedLoop(ProblemBuilder):
    """What a user gave to `gmooar.load` in place of a `Problem`, which documents the fields."""

    module: nn.Module
    evaluate: Evaluate | None
    evaluate_test: Evaluate | None
    example: Any

    def build_problem(self, spec: RunSpec, summary: Summary) -> LoopProblem:
        """Make the problem of a saved model, whose `spec` and `summary` say what its objectives and splits are.

        Raises:
            InputError: If the model is not a network's, or only one of the functions of its two splits is given.
        """
        signature = getattr(spec.problem, "outline", None)
        if not isinstance(signature, Signature) or signature.form != "network":
            raise InputError("problem", "the model was not trained from a module of your own")
        if self.evaluate is not None and self.evaluate_test is None and summary.test is not None:
            raise InputError("evaluate_test", "the model has test figures, so it needs this function beside `evaluate`")
        module = copy_modules(self.module.module if isinstance(self.module, ConditionedModule) else self.module)
        release_layers(module)
        return LoopProblem(module, signature, _collect_evaluators(self.evaluate, self.evaluate_test), self.example)

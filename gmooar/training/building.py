"""Builds a model from a run's best state, and measures all that its summary holds."""

from functools import partial

from gmooar.core.capabilities import HasOwnLoaders, finalize_problem
from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.conditioner import Conditioner
from gmooar.core.model import Model, get_model_class
from gmooar.pareto.simplex import to_preferences
from gmooar.pareto.slider import get_slider
from gmooar.runtime import devices
from gmooar.schema.results import Point, Summary
from gmooar.schema.run import RunSpec
from gmooar.training import summary
from gmooar.training.flat_front import explain_flat_front
from gmooar.training.trainer import Trainer


def build_model(trainer: Trainer) -> Model:
    """Make a model of the best state so far, and score its front on the whole held-out splits.

    Args:
        trainer: A trainer at any tick, which can go on training afterwards.

    Returns:
        An instance of the model class that the problem's spec names.
    """
    run, position = trainer.run, trainer.position
    spec = run.spec.with_defaults(reference_point=trainer.best.reference_point.tolist())
    assert spec.reference_point is not None

    network = _build_untrained(trainer)
    network.load_state_dict(trainer.best.weights)
    trainer.method.finish_network(network.to(run.device), run.problem, position.best_step)
    problem = finalize_problem(run.problem, network)
    conditioned = ConditionedModel(problem, network, run.recipe, run.device, run.training_problem.processes)

    preferences = to_preferences(trainer.best.vectors)
    validation = conditioned.front(preferences, "validation", spec.reference_point)
    curve = summary.compute_curve(
        conditioned, validation.points, spec.method.continuous, run.recipe.scoring.curve_points
    )
    has_test = problem.has_test if isinstance(problem, HasOwnLoaders) else True
    test = conditioned.front(preferences, "test", spec.reference_point) if has_test else None
    notes = [*run.notes, *trainer.method.notes(), *_describe_front(trainer, conditioned, spec, curve)]
    slider = get_slider(network)
    own_fields = problem.get_summary_fields([validation] if test is None else [validation, test])
    if slider is not None:
        own_fields["weight_map"] = slider.describe()
    results = Summary(
        description=run.problem.description,
        algorithm=trainer.method.describe_algorithm(),
        validation=validation,
        test=test,
        curve=curve,
        region=conditioned.points(run.region_boundary, "validation", curve) if run.region_boundary else [],
        notes=notes,
        rows=run.problem.rows,
        parameters=sum(weight.numel() for weight in network.parameters()),
        steps=position.step,
        best_step=position.best_step,
        seconds=trainer.seconds,
        training_seconds=position.training_seconds,
        device=devices.get_device_name(run.device),
        processes=run.processes.count,
        **own_fields,
    )
    return get_model_class(spec)(spec, results, ConditionedModel(problem, network, run.recipe))


def _build_untrained(trainer: Trainer) -> Conditioner:
    """Build the conditioned network as it was first made, with no effect on the run's random numbers."""
    method = trainer.method
    with devices.fork_seeded_rng(trainer.spec.seed, devices.CPU):
        return method.build_network(method.problem, method.spec)


def _describe_front(trainer: Trainer, conditioned: ConditionedModel, spec: RunSpec, curve: list[Point]) -> list[str]:
    """Return the summary's notes on the front."""
    position = trainer.position
    if position.collapsed:  # the reference point is then too far out to say whether the front is flat
        return [
            f"Training got much worse after step {position.best_step:,}, so the model is that step's. "
            f"A `learning_rate` below {spec.training.learning_rate:g} may give a better one."
        ]
    build_untrained = partial(_build_untrained, trainer)
    probe = partial(explain_flat_front, trainer.problem, conditioned, build_untrained, spec, position.step)

    def explain_flatness() -> str:
        return trainer.method.explain_flat_front() or probe()

    return summary.collect_notes(spec, conditioned.problem, curve, explain_flatness)

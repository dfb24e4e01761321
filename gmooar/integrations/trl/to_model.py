"""Makes a `Model` of what a `GRPOTrainer` has learned."""

import math
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import torch
from pydantic import ValidationError
from torch import Tensor

from gmooar.core.conditioned_model import ConditionedModel, stack_objectives
from gmooar.errors import FitWarning, InputError, format_error, warn_caller
from gmooar.integrations.trl.base_model import find_base_model
from gmooar.integrations.trl.scoring import Rows, score_front, take_rows
from gmooar.language.reward_model import RewardTunedModel
from gmooar.language.reward_problem import RewardProblem, RewardStored
from gmooar.network.to_model import place_reference_point
from gmooar.pareto.hypervolume import compute_hypervolume
from gmooar.pareto.simplex import to_preferences
from gmooar.pareto.uniformity import compute_spread
from gmooar.runtime.devices import get_device_name
from gmooar.schema.algorithms import Algorithm
from gmooar.schema.description import Description
from gmooar.schema.preference import Preference
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.results import Point, Snapshot, Summary
from gmooar.schema.run import RunSpec

if TYPE_CHECKING:
    from gmooar.integrations.trl.trainer import GRPOTrainer

_COMPLETIONS = 128
_EXAMPLE_PROMPTS = 5
_RECORDED_ARGUMENTS = (
    "learning_rate",
    "generation_batch_size",
    "num_generations",
    "num_iterations",
    "max_completion_length",
    "temperature",
    "top_p",
    "top_k",
    "beta",
    "reward_weights",
    "loss_type",
)
_ON_TRAINING_PROMPTS = (
    "There was no `eval_dataset`, so the figures are of prompts that it trained on, and may flatter it. "
    "`to_model` also takes one."
)


def describe_run(trainer: "GRPOTrainer", name: str | None = None) -> tuple[RunSpec, ModelRecipe]:
    """Return the spec and the recipe of a `trainer`'s run, under a `name` or else its own.

    Raises:
        InputError: If the name is empty or too long.
    """
    args, config = trainer.args, trainer.policy.config
    if name is None:
        name = args.run_name or trainer.problem.describe().title
    try:
        spec = RunSpec(name=name, problem=trainer.problem, solutions=len(trainer.reference_vectors), rank=config.rank)
    except ValidationError as error:
        raise InputError("name", format_error(error)) from None
    conditioner = config.model_dump(mode="json") | {"kind": config.kind}
    settings = {argument: getattr(args, argument) for argument in _RECORDED_ARGUMENTS}
    return spec, ModelRecipe.model_validate({"conditioner": conditioner, "grpo": settings})


def make_snapshot(trainer: "GRPOTrainer", seq: int, vectors: Tensor, costs: Tensor, corner: Tensor) -> Snapshot:
    """Describe some solutions at a trainer's present step.

    Args:
        trainer: The trainer.
        seq: The number of snapshots before this one.
        vectors: The solutions' preferences, shape (solutions, objectives).
        costs: Their objectives with the rewards negated, in the same shape.
        corner: The reference point of the hypervolume.
    """
    signs = costs.new_tensor([objective.sign for objective in trainer.problem.objectives])
    return Snapshot(
        seq=seq,
        step=trainer.state.global_step,
        progress=min(trainer.state.global_step / max(trainer.state.max_steps, 1), 1),
        vectors=to_preferences(vectors),
        objectives=costs.tolist(),
        plotted=(costs * signs).tolist(),
        hypervolume=compute_hypervolume(costs, corner),
        spread=float(compute_spread(costs)),
        reference_point=corner.tolist(),
    )


def _choose_preferences(trainer: "GRPOTrainer", given: Sequence[Preference] | None) -> list[list[float]]:
    """Return the distinct positions to score, from the most weight on the first objective to the most on the last."""
    if given is None:
        ends = torch.eye(len(trainer.objective_names))
        given = torch.cat([trainer.reference_vectors, ends]).double().round(decimals=3).tolist()
    distinct = {tuple(trainer.read_preference(preference)) for preference in given}
    if len(distinct) < 2:
        raise InputError("preferences", f"a front needs two different ones at least, and there are {len(distinct)}")
    return [list(preference) for preference in sorted(distinct, reverse=True)]


def _choose_dataset(trainer: "GRPOTrainer", given: Any) -> Any:
    """Return the dataset that `to_model` was given or that it names, or else the trainer's, which may be None."""
    dataset = trainer.eval_dataset if given is None or isinstance(given, str) else given
    known = dataset if isinstance(dataset, Mapping) else {}
    if isinstance(given, str):
        if given not in known:
            raise InputError("eval_dataset", f"the trainer has no set named {given!r}; it has {list(known)}")
        return known[given]
    if len(known) > 1:
        raise InputError("eval_dataset", f"the front is scored on one set: give `to_model` one of {list(known)}")
    return next(iter(known.values()), dataset)


def _list_example_prompts(rows: Rows) -> list[str]:
    """Return a few prompts for the dashboard's box, which holds text: of a chat, the last message."""
    prompts = (row.get("prompt") for row in rows)
    texts = (prompt[-1].get("content") if isinstance(prompt, list) else prompt for prompt in prompts)
    return list(dict.fromkeys(text for text in texts if isinstance(text, str) and text))[:_EXAMPLE_PROMPTS]


def _describe_flat_front(points: Sequence[Point], description: Description) -> list[str]:
    """Return a note for a front along which an objective does not move beyond the luck of its prompts."""
    flat = []
    for name in description.objective_names:
        intervals = [point.intervals.get(name, (-math.inf, math.inf)) for point in points]
        values = [description.measures(point)[name] for point in points]
        if all(low <= min(values) and max(values) <= high for low, high in intervals):
            flat.append(name)
    if not flat:
        return []
    return [
        f"No preference makes a clear difference to {', '.join(flat)}. The rewards may not conflict, or the run needs "
        "more steps, a higher `learning_rate` or more prompts to score on."
    ]


def _describe_silent_rewards(trainer: "GRPOTrainer") -> list[str]:
    """Return a note for the rewards that gave training no signal."""
    spreads = zip(trainer.reward_func_names, trainer.reward_scales.spreads.tolist(), strict=True)
    silent = [name for name, spread in spreads if spread == 0]
    if not silent or trainer.sampler.step == 0:
        return []
    return [
        f"Nothing was learned from {', '.join(silent)}: in training, a prompt's completions never differed in that. "
        "Check the function, and whether `max_completion_length` leaves room to earn it."
    ]


def _write_defaults(chats: Sequence[Any], options: Mapping[str, Any]) -> str:
    """Write the Jinja statements that make a chat template prompt as the trainer did, with nothing else to pass.

    Args:
        chats: Some prompts. A system message that all begin with is given to any chat that has none.
        options: TRL's `chat_template_kwargs`, such as `enable_thinking`.
    """
    defaults = [(f"{name} is not defined", name, repr(value)) for name, value in options.items()]
    openings: list[dict[str, Any]] = [chat[0] if chat else {} for chat in chats]
    if openings[0].get("role") == "system" and len(openings) > 1 and openings.count(openings[0]) == len(openings):
        system = {"role": "system", "content": openings[0]["content"]}
        defaults.append(("messages[0].role != 'system'", "messages", f"[{system!r}] + messages"))
    return "".join("{%% if %s %%}{%% set %s = %s %%}{%% endif +%%}" % default for default in defaults)  # noqa: UP031


def _build_problem(trainer: "GRPOTrainer", rows: dict[str, Rows], notes: list[str]) -> RewardProblem:
    tokenizer: Any = getattr(trainer.processing_class, "tokenizer", trainer.processing_class)
    base, base_template = find_base_model(trainer, tokenizer)
    prompts = [row.get("prompt") for row in rows["validation"]]
    is_chat, template = not isinstance(prompts[0], str), None
    if is_chat:
        template = _write_defaults(prompts, trainer.chat_template_kwargs) + tokenizer.get_chat_template()
    if base.model != trainer.problem.model:
        notes.append(f"The base model was made or changed in memory, so it is saved in {base.model}. Keep that folder.")
    counts = {split: len(each) for split, each in rows.items()}
    if hasattr(trainer.train_dataset, "__len__"):
        counts = {"train": len(trainer.train_dataset), **counts}
    stored = RewardStored(
        base=base,
        chat=is_chat,
        rows=counts,
        notes=notes,
        prompts=_list_example_prompts(rows["validation"]),
        template=None if template == base_template else template,
        end_tokens=trainer.eos_token_ids,
    )
    return RewardProblem(trainer.problem.model_copy(update={"model": base.model}), stored)


def build_model(
    trainer: "GRPOTrainer",
    eval_dataset: Any,
    test_dataset: Any,
    preferences: Sequence[Preference] | None,
    max_prompts: int,
    generations: int | None,
    name: str | None,
) -> RewardTunedModel:
    """Score a trainer's front, and copy its adapters. `GRPOTrainer.to_model` documents the arguments."""
    for argument, count in (("max_prompts", max_prompts), ("generations", 1 if generations is None else generations)):
        if not isinstance(count, int) or count < 1:
            raise InputError(argument, f"it must be a whole number above 0, but is {count!r}")
    spec, recipe = describe_run(trainer, name)
    positions = _choose_preferences(trainer, preferences)
    dataset, notes = _choose_dataset(trainer, eval_dataset), []
    is_held_out = dataset is not None
    if not is_held_out:
        dataset, notes = trainer.train_dataset, [_ON_TRAINING_PROMPTS]
    rows = {"validation": take_rows(dataset, max_prompts, "eval_dataset")}
    if test_dataset is not None:
        rows["test"] = take_rows(test_dataset, max_prompts, "test_dataset")
    generations = generations or min(math.ceil(_COMPLETIONS / len(rows["validation"])), trainer.num_generations_eval)
    problem = _build_problem(trainer, rows, notes)
    conditioned = ConditionedModel(problem, trainer.policy.copy_adapters(), recipe)

    points = score_front(trainer, positions, rows["validation"], generations, "eval_dataset")
    costs = stack_objectives(points)
    corner = place_reference_point(costs)
    test = None
    if "test" in rows:
        on_test = score_front(trainer, positions, rows["test"], generations, "test_dataset")
        test = conditioned.make_front(on_test, "test", corner.tolist())
    own_fields = problem.get_summary_fields() | {"weight_map": trainer.weight_map}
    if not is_held_out:
        own_fields["certifying_rows"] = 0
    summary = Summary(
        description=problem.description,
        algorithm=Algorithm(
            title="GMOOAR in TRL's GRPO",
            description="Each batch of rollouts trained one preference, and the rewards moved the vectors.",
        ),
        validation=conditioned.make_front(points, "validation", corner.tolist()),
        test=test,
        curve=points,
        region=[],
        notes=notes + _describe_silent_rewards(trainer) + _describe_flat_front(points, problem.description),
        rows=problem.rows,
        parameters=sum(weight.numel() for weight in trainer.model.parameters() if weight.requires_grad),
        steps=trainer.state.global_step,
        best_step=(trainer.args.load_best_model_at_end and trainer.state.best_global_step) or trainer.state.global_step,
        seconds=trainer.training_seconds,
        training_seconds=trainer.training_seconds,
        device=get_device_name(trainer.accelerator.device),
        processes=trainer.accelerator.num_processes,
        **own_fields,
    )
    spec = spec.model_copy(update={"problem": problem.spec, "reference_point": corner.tolist()})
    model = RewardTunedModel(spec, summary, conditioned)
    model.snapshots = [make_snapshot(trainer, 0, torch.tensor(positions), costs, corner)]
    for note in summary.notes:
        warn_caller(note, FitWarning)
    return model

"""Prepares a run for its first step: its spec, its data, its recipe, its device and its memory check."""

import math
import time
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import torch

from gmooar import limits
from gmooar.core.capabilities import HasOwnLoaders, PreprocessesData, list_layers
from gmooar.core.layers import expand_layer_range
from gmooar.core.problem import BaseProblem, Source, import_problem_class
from gmooar.errors import InputError
from gmooar.runtime import devices
from gmooar.runtime.downloads import ProgressCallback, fetch_file, ignore_progress
from gmooar.runtime.hub import fetch_model_files, require_libraries
from gmooar.runtime.processes import SINGLE_PROCESS, Processes
from gmooar.schema.base import Training
from gmooar.schema.memory import StepMemory
from gmooar.schema.recipe import Recipe
from gmooar.schema.results import Matrix
from gmooar.schema.run import RunSpec
from gmooar.storage.checkpoint import Checkpoint
from gmooar.training import replicas
from gmooar.training.device_choice import choose_device
from gmooar.training.resolving import resolve_recipe

if TYPE_CHECKING:
    from gmooar.io.table import Table

_CONDITIONING_FIELDS = dict.fromkeys(["conditioning", "rank"])


@dataclass(frozen=True)
class PreparedRun:
    """Everything that is decided about a run before its first step.

    Attributes:
        spec: The run's spec, validated and with its defaults filled in.
        recipe: The resolved configuration, which the checkpoints and the model store.
        problem: The configured problem, which scores solutions.
        training_problem: The problem that the method trains on. It shares each batch among the processes if it can.
        device: Where the run trains.
        processes: Those that take part in the run.
        steps: The number of updates of the weights.
        rows_per_step: The rows that one update learns from.
        notes: Warnings about the run that are known before it trains. The model keeps these.
        warnings: Warnings about the files and this machine, which the model does not keep.
        checkpoint: What the run resumes from. Its trainer takes the tensors out, so only one trainer can.
        started_at: When preparation began, by `time.perf_counter`, leaving out downloads of public data.
    """

    spec: RunSpec
    recipe: Recipe
    problem: BaseProblem
    training_problem: BaseProblem
    device: torch.device
    processes: Processes
    steps: int
    rows_per_step: int
    notes: list[str]
    warnings: list[str]
    checkpoint: Checkpoint | None
    started_at: float

    @property
    def batches_per_step(self) -> int:
        """The number of batches whose mean gradient makes one update."""
        return self.spec.training.gradient_accumulation_steps or 1

    @cached_property
    def region_boundary(self) -> Matrix:
        """The preferences along the edge of the method's region of interest, or none if it has no region."""
        region = self.spec.method.region_of_interest
        return region.compute_boundary(self.problem.objectives) if region else []


def prepare_run(
    spec: RunSpec,
    table: "Table | None" = None,
    report: ProgressCallback = ignore_progress,
    *,
    problem: BaseProblem | None = None,
    cpu_only: bool = False,
    checkpoint: bytes | None = None,
    processes: Processes = SINGLE_PROCESS,
) -> PreparedRun:
    """Validate a spec, load its data, resolve its recipe, choose its device, and check that a step fits in memory.

    Args:
        spec: The run as it was asked for.
        table: The problem's data. By default it is read from the paths that the spec names, if it names any.
        report: Receives the progress of slow work, such as a download or the encoding of a column.
        problem: A problem made of the caller's code, which a spec cannot hold.
        cpu_only: Whether `device: auto` means the CPU.
        checkpoint: What `Trainer.checkpoint` returned. The run then keeps the defaults that it began with.
        processes: Those that share the run. All must call this together.

    Returns:
        What a `Trainer` needs.

    Raises:
        InputError: If the spec does not fit its data or this machine, or the checkpoint cannot be read.
    """
    saved = None if checkpoint is None else Checkpoint.read(checkpoint)
    if table is None:
        table = spec.problem.read_table()
    spec = validate_spec(spec, table, saved)
    for remote in spec.problem.remotes:
        fetch_file(remote, report)
    started_at = time.perf_counter()

    cpu_only |= processes.count > 1 and processes.nccl is None  # as Apple's GPU cannot be shared
    asked_device = "cpu" if cpu_only and spec.device == "auto" else spec.device
    if saved is None:
        require_memory_for_pretrained(spec, table, asked_device, processes.count, report)
    source: Source = problem or import_problem_class(spec.problem).from_spec(spec.problem, table)
    reading_warnings = []
    if isinstance(source, PreprocessesData):
        reading_warnings, source = source.reading_warnings, source.with_device(asked_device, report)

    with devices.fork_seeded_rng(spec.seed, devices.CPU):
        problem, recipe = configure_problem(spec, source, table, saved)
    replicas.require_same_run(processes, spec, problem)
    if processes.count > 1:  # the recipe holds what was measured, on a network that may have had no seed
        recipe = Recipe.model_validate(processes.all_gather(recipe.to_json())[0])
    spec = spec.model_copy(update={"training": spec.training.with_defaults(learning_rate=recipe.learning_rate)})

    device = choose_device(asked_device, problem)
    processes = processes.with_device(device)
    memory_warnings = require_memory(spec, table, device, processes.count)
    training_problem, notes_on_sharing = replicas.distribute_problem(processes, spec, problem)
    if not spec.reference_point:
        spec = spec.with_defaults(reference_point=problem.compute_reference_point())
    return PreparedRun(
        spec=spec,
        recipe=recipe,
        problem=problem,
        training_problem=training_problem,
        device=device,
        processes=processes,
        steps=_count_steps(spec.training, problem),
        rows_per_step=_count_rows_per_step(spec.training, problem),
        notes=[*training_problem.notes, *notes_on_sharing],
        warnings=[*reading_warnings, *memory_warnings],
        checkpoint=saved,
        started_at=started_at,
    )


def _count_steps(training: Training, problem: BaseProblem) -> int:
    if training.steps:
        return training.steps
    batches = problem.count_batches(training.batch_size)
    if batches is None:
        cause = f"it has no length, and does not end within {limits.UNSIZED_BATCHES:,} batches"
        raise InputError("train", f"{cause}: give `steps` in place of epochs, or give its dataset a `__len__`")
    return (training.epochs or 1) * math.ceil(batches / (training.gradient_accumulation_steps or 1))


def _count_rows_per_step(training: Training, problem: BaseProblem) -> int:
    batch_size = training.batch_size
    if batch_size is None:
        batch_size = problem.count_rows_per_batch() if isinstance(problem, HasOwnLoaders) else 1
    return batch_size * (training.gradient_accumulation_steps or 1)


def record_spec(spec: RunSpec) -> dict[str, Any]:
    """Return what a checkpoint records of `spec`: the fields that have defaults, and the problem's own state."""
    filled = spec.model_dump(
        mode="json", include={"method", "training", "solutions", "reference_point", *_CONDITIONING_FIELDS}
    )
    return filled | spec.problem.get_resume_state()


def validate_spec(spec: RunSpec, table: "Table | None", saved: Checkpoint | None) -> RunSpec:
    """Validate a spec and fill in its defaults.

    Args:
        spec: The run as it was asked for.
        table: The problem's data, if it has a table.
        saved: The checkpoint to resume from, if any. The run then keeps the defaults that it began with.

    Raises:
        InputError: If the spec does not fit its data.
    """
    if saved is None:
        return spec.fill_defaults(table)
    filled = {name: saved.record.spec.get(name, value) for name, value in record_spec(spec).items()}
    state = {name: filled.pop(name) for name in spec.problem.get_resume_state()}
    spec = spec.model_copy(update={"problem": spec.problem.with_resume_state(state)})
    # A run may resume with any number of processes.
    training = Training(**filled["training"] | {"processes": spec.training.processes})
    parts = {"method": type(spec.method).model_validate(filled["method"]), "training": training}
    validated = spec.model_copy(update=parts).fill_defaults(table)
    # Validation fills in the present defaults, which the recorded values then replace.
    return validated.model_copy(update=_CONDITIONING_FIELDS | filled | parts)


def require_memory(spec: RunSpec, table: "Table | None", device: torch.device, processes: int) -> list[str]:
    """Check that one training step fits in a device's memory.

    Args:
        spec: A validated spec.
        table: The problem's data, if it has a table.
        device: The device to train on.
        processes: The number of processes that share the run.

    Returns:
        Warnings, if the step may not fit.

    Raises:
        InputError: If the step cannot fit.
    """
    memory = StepMemory(spec, table, processes, on_gpu=device.type == "cuda")
    available, holder = devices.get_device_memory(device), f"the {devices.get_device_name(device)}"
    memory.require(available, holder)
    return memory.list_warnings_for(available, holder)


def require_memory_for_pretrained(
    spec: RunSpec, table: "Table | None", device: str, processes: int, report: ProgressCallback
) -> None:
    """Fetch a new run's pretrained models, and check before loading them that a step fits in memory.

    Args:
        spec: A validated spec. If it names no pretrained model, nothing is done.
        table: The problem's data, if it has a table.
        device: "auto", "cpu" or "cuda".
        processes: The number of processes that share the run.
        report: Receives the progress of downloads.

    Raises:
        InputError: If the step cannot fit.
    """
    models = spec.problem.list_pretrained_models()
    if models:
        require_libraries("transformers")
        for model in models:
            fetch_model_files(model, None, report, partial(spec.problem.check_pretrained_model, model))
        require_memory(spec, table, devices.choose_encoder_device(device), processes)


def configure_problem(
    spec: RunSpec, source: Source, table: "Table | None", saved: Checkpoint | None
) -> tuple[BaseProblem, Recipe]:
    """Build the problem under its recipe.

    Args:
        spec: A validated spec.
        source: The problem's data.
        table: The user's table, if the problem has one.
        saved: The checkpoint to resume from, whose recipe is then used. For a new run, the recipe is resolved now.

    Returns:
        The configured problem, and the recipe.
    """
    if saved is None:
        return resolve_recipe(spec, source, table)
    recipe = saved.find_recipe(spec, source.rows.get("train", 0))
    problem = source.configure(recipe.problem)
    return problem, expand_layer_range(recipe, partial(list_layers, problem))

"""What a run follows: today's defaults if it is new, and else those that it began with."""

from typing import Any

import torch

from gmooar.core.layers import name_layers
from gmooar.core.problem import BaseProblem, Source
from gmooar.io.table import Table
from gmooar.runtime import devices
from gmooar.runtime.downloads import Report
from gmooar.runtime.hub import model_files, require_libraries
from gmooar.schema.base import Training
from gmooar.schema.memory import StepMemory
from gmooar.schema.recipe import Recipe
from gmooar.schema.run import RunSpec
from gmooar.storage.checkpoint import Checkpoint
from gmooar.training.resolving import resolve_recipe

_STEERING = dict.fromkeys(["conditioning", "rank"])


def filled_in(spec: RunSpec) -> dict[str, Any]:
    """Returns what a checkpoint records of a spec: the fields that have defaults, and the problem's own state."""
    filled = spec.model_dump(mode="json", include={"method", "training", "solutions", "reference_point", *_STEERING})
    return filled | spec.problem.get_resume_state()


def checked(spec: RunSpec, table: Table | None, saved: Checkpoint | None) -> RunSpec:
    if saved is None:
        return spec.checked(table)
    filled = {name: saved.record.spec.get(name, value) for name, value in filled_in(spec).items()}
    state = {name: filled.pop(name) for name in spec.problem.get_resume_state()}
    spec = spec.model_copy(update={"problem": spec.problem.with_resume_state(state)})
    training = Training(**filled["training"] | {"processes": spec.training.processes})  # any number may go on
    parts = {"method": type(spec.method).model_validate(filled["method"]), "training": training}
    return spec.model_copy(update=parts).checked(table).model_copy(update=_STEERING | filled | parts)


def require_memory(spec: RunSpec, table: Table | None, device: torch.device, processes: int) -> list[str]:
    """Raises InputError if one step of a checked spec cannot fit on `device`, and returns a warning if it may not."""
    memory = StepMemory(spec, table, processes, on_gpu=device.type == "cuda")
    available, holder = devices.memory_bytes(device), f"the {devices.name(device)}"
    memory.require(available, holder)
    return memory.warnings_on(available, holder)


def require_memory_for_pretrained(
    spec: RunSpec, table: Table | None, device: str, processes: int, report: Report
) -> None:
    """Fetches a new run's pretrained models, and refuses the run before they are loaded if it cannot fit."""
    if models := spec.problem.pretrained_models():
        require_libraries("transformers")
        for model in models:
            model_files(model, None, report)
        require_memory(spec, table, devices.for_encoders(device), processes)


def resolved(
    spec: RunSpec, source: Source, table: Table | None, saved: Checkpoint | None
) -> tuple[BaseProblem, Recipe]:
    if saved is None:
        return resolve_recipe(spec, source, table)
    recipe = saved.find_recipe(spec, source.rows.get("train", 0))
    problem = source.configured(recipe.problem)
    return problem, name_layers(recipe, problem.layers)

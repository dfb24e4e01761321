"""A model as files: weights in safetensors, and everything else in JSON."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import partial
from typing import NamedTuple

import safetensors.torch
from safetensors import SafetensorError

from gmooar.core.capabilities import finalize_problem, list_layers
from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.layers import expand_layer_range
from gmooar.core.plugins import build_conditioned_network
from gmooar.core.problem import Source, import_problem_class
from gmooar.core.user_problem import OwnProblem
from gmooar.core.weights import weights_lock
from gmooar.errors import InputError, format_error
from gmooar.runtime.devices import CPU, fork_seeded_rng
from gmooar.runtime.tensor_files import serialize_tensors
from gmooar.schema.base import ProblemSpec
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.results import Snapshot, Summary
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import Signature
from gmooar.storage.manifest import MANIFEST_FILE, SNAPSHOTS, SNAPSHOTS_FILE, Manifest, open_model_files

_WEIGHTS_FILE = "weights.safetensors"
_SIGNS_OF_DAMAGE = (
    FileNotFoundError,
    NotADirectoryError,
    ValueError,
    LookupError,
    TypeError,
    AssertionError,
    SafetensorError,
)


class Contents(NamedTuple):
    """The contents of a saved model.

    Attributes:
        spec: The run's spec.
        summary: The run's results.
        conditioned: The trained network, or None if its code is not available.
        snapshots: The front at intervals during training.
        data_paths: The paths of the files that training read.
        extra_files: The files that the model's class writes and reads itself. After reading, it holds all the files.
    """

    spec: RunSpec
    summary: Summary
    conditioned: ConditionedModel | None
    snapshots: list[Snapshot]
    data_paths: list[str]
    extra_files: Mapping[str, bytes]


class ProblemBuilder(ABC):
    """A user's code that becomes a problem only with what a saved model says of its objectives."""

    @abstractmethod
    def build_problem(self, spec: RunSpec, summary: Summary) -> OwnProblem:
        """Make the problem of the saved model that has this `spec` and `summary`."""


def to_files(contents: Contents, include_data: bool) -> dict[str, bytes]:
    """Serialize `contents` to files, by name. They hold the user's data only with `include_data`."""
    conditioned = contents.conditioned
    assert conditioned is not None
    with weights_lock:
        state = conditioned.network.state_dict()
    if conditioned.recipe.precision is not None:  # it was trained in float32
        state = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in state.items()}
    files = {_WEIGHTS_FILE: serialize_tensors(state), **conditioned.problem.to_files(include_data)}
    if contents.snapshots:
        files[SNAPSHOTS_FILE] = SNAPSHOTS.dump_json(contents.snapshots)
    files.update(contents.extra_files)
    manifest = Manifest(
        spec=contents.spec,
        recipe=conditioned.recipe.to_json(),
        summary=contents.summary,
        files=list(files),
        data_paths=contents.data_paths,
    )
    return files | {MANIFEST_FILE: manifest.model_dump_json().encode()}


def from_files(files: Mapping[str, bytes], problem: object) -> Contents:
    """Read the files that `to_files` returned. Call this inside `explain_damage`.

    Args:
        files: The model's files by name.
        problem: The user's own problem or a `ProblemBuilder`, if they gave one. Anything else is ignored.

    Raises:
        InputError: If the model was fitted on another problem.
    """
    manifest, listed = open_model_files(files)
    if isinstance(problem, ProblemBuilder):
        problem = problem.build_problem(manifest.spec, manifest.summary)
    conditioned = _read_network(manifest, listed, problem if isinstance(problem, OwnProblem) else None)
    snapshots = SNAPSHOTS.validate_json(listed.get(SNAPSHOTS_FILE, "[]"))
    return Contents(manifest.spec, manifest.summary, conditioned, snapshots, manifest.data_paths, listed)


@contextmanager
def explain_damage() -> Iterator[None]:
    """Turn the errors that missing or damaged files cause into one InputError."""
    try:
        yield
    except InputError:
        raise
    except _SIGNS_OF_DAMAGE as error:
        raise InputError(
            "model", f"its folder does not hold a whole saved model ({format_error(error)[:300]})"
        ) from error


def _read_network(manifest: Manifest, files: Mapping[str, bytes], own: OwnProblem | None) -> ConditionedModel | None:
    """Rebuild the trained network, or return None if the code of the problem or the method is not available."""
    spec = manifest.spec
    if spec.method.cannot_predict or (own is None and spec.problem.cannot_predict):
        return None
    source: Source = own or import_problem_class(spec.problem).from_files(spec.problem, files)
    if isinstance(source, OwnProblem):
        _require_same_problem(source, spec.problem)
    # The run's seed reproduces any random tensors that a network creates and does not save.
    with weights_lock, fork_seeded_rng(spec.seed, CPU):
        return _build_network(manifest, source, files[_WEIGHTS_FILE])


def _require_same_problem(given: OwnProblem, fitted_on: ProblemSpec) -> None:
    description, signature = fitted_on.describe(), getattr(fitted_on, "outline", None)
    if given.description.objective_names != description.objective_names:
        names = ", ".join(description.objective_names)
        raise InputError("problem", f"the model was fitted on the objectives {names}, in that order")
    if isinstance(signature, Signature) and signature.constrained and not given.signature.constrained:
        raise InputError("problem", "the model was fitted with `constraints`, and needs them to give feasible designs")
    if given.description.inputs != description.inputs:
        raise InputError("problem", "the model was fitted on another kind of problem")


def _build_network(manifest: Manifest, source: Source, weights: bytes) -> ConditionedModel:
    spec = manifest.spec
    recipe = ModelRecipe.model_validate(manifest.recipe)
    problem = source.configure(recipe.problem)
    recipe = expand_layer_range(recipe, partial(list_layers, problem))
    # A server checks the pretrained models that the summary names, and would load those that the problem names.
    fields, summary = problem.get_summary_fields(), manifest.summary
    if (fields.get("encoders", {}), fields.get("base_model")) != (summary.encoders, summary.base_model):
        raise ValueError("its files name different encoders, or base models")
    try:
        network = build_conditioned_network(problem, spec.with_recipe(recipe))
        network.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, AttributeError) as error:
        raise InputError("problem", f"its network is not the one that was fitted: {str(error)[:300]}") from None
    return ConditionedModel(finalize_problem(problem, network), network, recipe)

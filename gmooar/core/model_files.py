"""A model as files: weights in safetensors, and everything else in JSON."""

from collections.abc import Callable, Mapping
from typing import NamedTuple

import safetensors.torch
from safetensors import SafetensorError

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.plugins import new_network
from gmooar.core.problem import Source, problem_class
from gmooar.core.user_problem import OwnProblem
from gmooar.core.weights import weights_lock
from gmooar.errors import InputError, MissingDataError, explain
from gmooar.runtime.devices import CPU, seeded
from gmooar.runtime.tensor_files import storable
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.results import Snapshot, Summary
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import Signature
from gmooar.storage import upgrade
from gmooar.storage.manifest import MANIFEST_FILE, SNAPSHOTS, SNAPSHOTS_FILE, Manifest
from gmooar.tabular.analysis.stored_figures import StoredFigures
from gmooar.tabular.problem import EncodedTable
from gmooar.training.resolving import Resolver

_WEIGHTS_FILE, _FIGURES_FILE = "weights.safetensors", "figures.json"
_NOT_WHOLE = (
    FileNotFoundError,
    NotADirectoryError,
    ValueError,
    LookupError,
    TypeError,
    AssertionError,
    SafetensorError,
)


class Contents(NamedTuple):
    """What a saved model holds."""

    spec: RunSpec
    summary: Summary
    family: ConditionedModel | None
    """None if its code is not here."""
    snapshots: list[Snapshot]
    figures: StoredFigures | None
    """Of a table's model without its rows."""
    data_paths: list[str]


def to_files(contents: Contents, include_data: bool) -> dict[str, bytes]:
    """Gives a model's files by name. Only with `include_data` do they hold any of its data."""
    spec, summary, family, snapshots, figures, data_paths = contents
    assert family is not None
    with weights_lock:
        state = family.network.state_dict()
    if family.recipe.precision is not None:  # it was trained in float32
        state = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in state.items()}
    files = {_WEIGHTS_FILE: storable(state), **family.problem.to_files(include_data)}
    if snapshots:
        files[SNAPSHOTS_FILE] = SNAPSHOTS.dump_json(snapshots)
    if not include_data:
        summary = summary.model_copy(update={"prompts": []})
        if isinstance(family.problem, EncodedTable):
            if not summary.curve:
                raise MissingDataError("saving it with a moved cut-off")
            figures = figures or StoredFigures.compute(family.problem, family, summary)
            files[_FIGURES_FILE] = figures.model_dump_json().encode()
    recipe = family.recipe.stored()
    manifest = Manifest(spec=spec, recipe=recipe, summary=summary, files=list(files), data_paths=data_paths)
    return files | {MANIFEST_FILE: manifest.model_dump_json().encode()}


def from_files(read_files: Callable[[], Mapping[str, bytes]], problem: object) -> Contents:
    """Opens the files that `read_files` gives. Raises InputError if they are not a whole model of the problem."""
    try:
        files = read_files()
        manifest = Manifest.read(files[MANIFEST_FILE])
        files = {name: files[name] for name in manifest.files}
        family = _family(manifest, files, problem if isinstance(problem, OwnProblem) else None)
        figures = None
        if family is not None and isinstance(family.problem, EncodedTable) and not family.problem.has_rows:
            figures = StoredFigures.model_validate_json(files[_FIGURES_FILE])
        snapshots = SNAPSHOTS.validate_json(files.get(SNAPSHOTS_FILE, "[]"))
        return Contents(manifest.spec, manifest.summary, family, snapshots, figures, manifest.data_paths)
    except InputError:
        raise
    except _NOT_WHOLE as error:
        raise InputError("model", f"its folder does not hold a whole saved model ({explain(error)[:300]})") from error


def _family(manifest: Manifest, files: Mapping[str, bytes], own: OwnProblem | None) -> ConditionedModel | None:
    """None if its code is not here."""
    spec, fitted_on = manifest.spec, manifest.spec.problem.describe()
    if spec.method.cannot_predict or (own is None and spec.problem.cannot_predict):
        return None
    source: Source = own or problem_class(spec.problem).from_files(spec.problem, files)
    if isinstance(source, OwnProblem):
        if source.description.objective_names != fitted_on.objective_names:
            names = ", ".join(fitted_on.objective_names)
            raise InputError("problem", f"the model was fitted on the objectives {names}, in that order")
        if (
            isinstance(fitted := getattr(spec.problem, "outline", None), Signature)
            and fitted.constrained > source.signature.constrained
        ):
            raise InputError(
                "problem", "the model was fitted with `constraints`, and needs them to give feasible designs"
            )
        if source.description.inputs != fitted_on.inputs:
            raise InputError("problem", "the model was fitted on another kind of problem")
    # What a network draws at random and does not save comes out the same.
    with weights_lock, seeded(spec.seed, CPU):
        return _build_family(manifest, source, files[_WEIGHTS_FILE])


def _build_family(manifest: Manifest, source: Source, weights: bytes) -> ConditionedModel:
    spec = manifest.spec
    if manifest.format_version == 1:
        recipe = Resolver(spec, source, manifest.summary.rows, upgrade.RULES).model_recipe()
    else:
        recipe = ModelRecipe.model_validate(manifest.recipe)
    problem = source.configured(recipe.problem)
    # A server checks the summary's, and would load the problem's.
    if (problem.encoders, problem.base_model) != (manifest.summary.encoders, manifest.summary.base_model):
        raise ValueError("its files name different encoders, or base models")
    try:
        network = new_network(problem, spec.resolved(recipe))
        network.load_state_dict(safetensors.torch.load(weights))
    except (RuntimeError, AttributeError) as error:
        raise InputError("problem", f"its network is not the one that was fitted: {str(error)[:300]}") from None
    return ConditionedModel(problem.trained(network), network, recipe)

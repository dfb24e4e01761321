"""A model as files: weights in safetensors, and everything else in JSON."""

from collections.abc import Callable, Mapping
from pathlib import Path

import safetensors.torch
from safetensors import SafetensorError

from gmooar.errors import InputError, explain
from gmooar.machine.devices import CPU, seeded
from gmooar.machine.once import once
from gmooar.machine.tensor_files import storable
from gmooar.methods.plugins import new_network
from gmooar.model.family import Family
from gmooar.networks.weights import swapping
from gmooar.problems.base import Source, problem_class
from gmooar.problems.own.base import OwnProblem
from gmooar.recipes import format_1
from gmooar.recipes.resolving import Resolver
from gmooar.spec.manifest import MANIFEST_FILE, SNAPSHOTS, SNAPSHOTS_FILE, Manifest
from gmooar.spec.own import Signature
from gmooar.spec.recipe import ModelRecipe
from gmooar.spec.results import Snapshot, Summary
from gmooar.spec.run import RunSpec

_WEIGHTS_FILE = "weights.safetensors"
_NOT_WHOLE = (
    FileNotFoundError,
    NotADirectoryError,
    ValueError,
    LookupError,
    TypeError,
    AssertionError,
    SafetensorError,
)


def to_files(spec: RunSpec, summary: Summary, family: Family, snapshots: list[Snapshot]) -> dict[str, bytes]:
    with swapping:
        state = family.network.state_dict()
    if family.recipe.precision is not None:  # it was trained in float32
        state = {name: tensor.float() if tensor.is_floating_point() else tensor for name, tensor in state.items()}
    files = {_WEIGHTS_FILE: storable(state), **family.problem.to_files()}
    files |= {SNAPSHOTS_FILE: SNAPSHOTS.dump_json(snapshots)} if snapshots else {}
    manifest = Manifest(spec=spec, recipe=family.recipe.stored(), summary=summary, files=list(files))
    return files | {MANIFEST_FILE: manifest.model_dump_json().encode()}


def write(task: str, folder: Path, files: Callable[[], Mapping[str, bytes]]) -> None:
    """Of a run's processes, only the first writes, unless another names a folder of its own."""

    def write_all() -> str:
        for name, data in files().items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(data)
        return str(folder.resolve())

    if once(task, write_all) != str(folder.resolve()):
        write_all()


def from_files(read: Callable[[str], bytes], problem: object) -> tuple[Manifest, Family | None, list[Snapshot]]:
    try:
        manifest = Manifest.read(read(MANIFEST_FILE))
        files = {name: read(name) for name in manifest.files}
        # What a network draws at random and does not save comes out the same.
        with swapping, seeded(manifest.spec.seed, CPU):
            family = _family(manifest, files, problem if isinstance(problem, OwnProblem) else None)
        return manifest, family, SNAPSHOTS.validate_json(files.get(SNAPSHOTS_FILE, "[]"))
    except InputError:
        raise
    except _NOT_WHOLE as error:
        raise InputError("model", f"its folder does not hold a whole saved model ({explain(error)[:300]})") from error


def _family(manifest: Manifest, files: Mapping[str, bytes], own: OwnProblem | None) -> Family | None:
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
    if manifest.format_version == 1:
        recipe = Resolver(spec, source, manifest.summary.rows, format_1.RULES).model_recipe()
    else:
        recipe = ModelRecipe.model_validate(manifest.recipe)
    problem = source.configured(recipe.problem)
    # A server checks the summary's, and would load the problem's.
    if (problem.encoders, problem.base_model) != (manifest.summary.encoders, manifest.summary.base_model):
        raise ValueError("its files name different encoders, or base models")
    try:
        network = new_network(problem, spec.resolved(recipe))
        network.load_state_dict(safetensors.torch.load(files[_WEIGHTS_FILE]))
    except (RuntimeError, AttributeError) as error:
        raise InputError("problem", f"its network is not the one that was fitted: {str(error)[:300]}") from None
    return Family(problem.trained(network), network, recipe)

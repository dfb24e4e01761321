"""Defaults are read once, above the recipe, and a run keeps what it read."""

import ast
import json
from pathlib import Path

import pytest
import safetensors.torch
import torch
from torch import nn

import gmooar
from gmooar.methods.gmooar import Gmooar
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import OwnSpec
from gmooar.storage.checkpoint import BrokenCheckpointError
from gmooar.tabular.objective_specs import OBJECTIVES
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support.cases import INPUTS, OPPOSED, Case, outcome
from tests.support.rules import every_default_changed
from tests.support.tiers import long

LIBRARY = Path(gmooar.__file__).parent


def files_with(matches):
    sources = {str(file.relative_to(LIBRARY)): ast.parse(file.read_text("utf-8")) for file in LIBRARY.rglob("*.py")}
    return {name for name, tree in sources.items() if any(map(matches, ast.walk(tree)))}


def test_nothing_below_the_recipe_asks_for_the_preset():
    asking = files_with(lambda node: "preset" in (getattr(node, "attr", None), getattr(node, "id", None)))
    above = {name for name in asking if name.startswith("schema/") or Path(name).name in ("spec.py", "defaults.py")}
    # `fit` takes it as an argument, a plug-in names a class for each, and the paper's experiments are specs.
    assert asking - above == {"presets.py", "api.py", "core/plugins.py", "paper/experiments.py"}


def test_only_an_objectives_own_files_ask_for_its_type():
    names = {spec.__name__ for spec in OBJECTIVES.values()}
    names |= {spec.implementation.rpartition(":")[2] for spec in OBJECTIVES.values()}

    def switches(node):
        if isinstance(node, ast.Call) and getattr(node.func, "id", None) == "isinstance":
            return any(getattr(part, "id", None) in names for part in ast.walk(node.args[1]))
        return isinstance(node, ast.Compare) and any(
            getattr(part, "value", None) in [*OBJECTIVES] for part in ast.walk(node)
        )

    assert files_with(switches) == {"tabular/objective_specs/fairness.py"}  # which must be `of` a classification


@pytest.mark.parametrize("kind", ["test function", "table", long("images"), "network", "function"])
def test_changed_defaults_do_change_a_new_run(kind):
    """Or the tests that they change no stored one would prove nothing."""
    case = Case("gmooar-u", "default", kind)
    with every_default_changed():
        changed = case.trainer()
    usual = case.trainer()
    for part in ("conditioner", "optimiser", "schedule", "scoring", "method"):
        assert getattr(changed.run.recipe, part) != getattr(usual.run.recipe, part)
    assert list(zip(range(2), changed, strict=False))[1] != list(zip(range(2), usual, strict=False))[1]


def test_a_plug_ins_spec_gets_the_preset_and_the_first_releases_fields():
    training = {"epochs": None, "steps": 5000, "batch_size": None, "learning_rate": 0.01, "vector_learning_rate": 0.005}
    training |= dict.fromkeys(["mixed_precision", "compile", "optimizer", "weight_decay", "scheduler", "max_grad_norm"])
    training |= {"gradient_accumulation_steps": None, "processes": None}
    given = Case("own-optimiser", "paper", "test function").trainer().spec.method.given
    assert given == ["paper", training, 36, [2, 2, 2], "random", 5, 0.02, None]


def test_an_attribute_of_a_built_in_method_is_no_part_of_a_checkpoint():
    trainer = Case("gmooar-u", "default", "test function").trainer()
    assert isinstance(trainer.method, Gmooar)
    before = safetensors.torch.load(trainer.checkpoint()).keys()
    trainer.method.cached = torch.ones(3)
    trainer.method.renamed = vars(trainer.method).pop("weights")[0]
    assert safetensors.torch.load(trainer.checkpoint()).keys() == before


@pytest.mark.parametrize(
    ("part", "change"),
    [
        *(("conditioner", change) for change in ({"generator_width": 10**9}, {"kind": "os.system"}, {"layers": []})),
        ("problem", {"network": {"widths": [10**9], "activation": "relu"}}),
        ("method", {"deep": json.loads("[" * 300 + "]" * 300)}),
    ],
)
def test_a_model_with_an_unfit_recipe_is_refused(fair_model, part, change):
    files = fair_model.to_files()
    manifest = json.loads(files["model.json"])
    manifest["recipe"][part] |= change
    with pytest.raises(gmooar.InputError, match="does not hold a whole saved model"):
        gmooar.Model.from_files((files | {"model.json": json.dumps(manifest).encode()}).__getitem__)


def on_backbone(backbone, checkpoint=None):
    problem = gmooar.Problem(lambda: nn.Sequential(backbone, nn.Linear(700, 1)), OPPOSED, [INPUTS], [INPUTS], [INPUTS])
    spec = RunSpec(problem=OwnSpec(outline=problem.signature), solutions=2, training={"steps": 8})
    return Trainer(prepare_run(spec, problem=problem, checkpoint=checkpoint))


def test_a_checkpoint_refers_to_frozen_weights_and_a_model_holds_them_once():
    backbone = nn.Sequential(nn.Linear(3, 700), nn.Tanh(), *(nn.Linear(700, 700) for _ in range(3))).requires_grad_(
        False
    )
    frozen = sum(weight.nbytes for weight in backbone.parameters())
    unbroken = on_backbone(backbone)
    checkpoint = next(unbroken.checkpoint() for _ in unbroken.ticks() if unbroken.position.step == 5)
    assert not [name for name in safetensors.torch.load(checkpoint) if "base_model.0." in name]

    resumed = on_backbone(backbone, checkpoint)
    assert list(resumed) == list(unbroken)
    assert outcome(build_model(resumed)) == outcome(build_model(unbroken))
    assert frozen < len(build_model(resumed).to_files()["weights.safetensors"]) < 1.2 * frozen

    backbone[2].weight[3, 4] += 1e-3
    with pytest.raises(BrokenCheckpointError, match=r"'base_model\.0\.2\.weight' is not what it was"):
        on_backbone(backbone, checkpoint)


def test_a_frozen_weight_that_training_has_changed_is_stored():
    backbone = nn.Sequential(nn.Linear(3, 700), nn.Linear(700, 700)).requires_grad_(False)
    trainer = on_backbone(backbone)
    trainer.method.network.base_model[0][1].bias.data += 1
    resumed = on_backbone(backbone, trainer.checkpoint())
    assert resumed.method.network.base_model[0][1].bias.equal(backbone[1].bias + 1)

"""The path that a GPU takes, checked with none: on fake tensors, which refuse mixed devices and have no values."""

import importlib
import itertools

import pytest
import torch
from torch._subclasses.fake_tensor import DataDependentOutputException, FakeTensorMode

from gmooar.core.plugins import build_method
from gmooar.core.problem import import_problem_class
from gmooar.paper.datasets.image_specs import MultiDigitsSpec
from gmooar.schema.run import RunSpec
from gmooar.training.prepare import configure_problem
from tests.support import tables
from tests.support.rules import all_tables_large

pytestmark = pytest.mark.long

# Autograd refuses a fake `cuda` where there is no driver, so `meta` stands for it.
ELSEWHERE = torch.device("meta")
PROBLEMS = {
    "three objectives": {"kind": "maf1"},
    "fifteen objectives": {"kind": "dtlz2", "objectives": 15},
    "penalized table": tables.problem([tables.APPROVED | {"selection_rate": 0.4}, tables.BY_SEX], group_use="none"),
    "table": tables.problem([tables.APPROVED, tables.GRADE, tables.BY_SEX, tables.AMOUNT]),
    "fair decision": tables.problem(),
    "pictures": {"kind": "multi-digits"},
}
MOVING_AND_RESEEDING = [0, 800, 804]


class GeneratorElsewhere(torch.Generator):
    device = ELSEWHERE

    def __new__(cls, device="cpu"):
        return super().__new__(cls) if torch.device(device) == ELSEWHERE else cls.__base__()

    def __init__(self, device):
        super().__init__()


@pytest.fixture(autouse=True)
def stand_ins(monkeypatch):
    importlib.import_module("torch._dynamo")  # optimisers import it, and it looks at the real Generator
    monkeypatch.setattr(torch, "Generator", GeneratorElsewhere)
    monkeypatch.setattr(importlib.import_module("torch.optim.adam"), "_device_dtype_check_for_fused", id)
    monkeypatch.setattr(torch.Tensor, "exponential_", lambda tensor, generator: tensor)  # on meta it takes none
    monkeypatch.setattr(MultiDigitsSpec, "pairs", {"train": 256, "validation": 8, "test": 8})
    with all_tables_large():
        yield


def steps_elsewhere(table, problem, method, preset="default"):
    spec = RunSpec(problem=PROBLEMS[problem], method=method, preset=preset, solutions=4).fill_defaults(table)
    built, recipe = configure_problem(
        spec, import_problem_class(spec.problem).from_spec(spec.problem, table), table, None
    )
    reference = torch.tensor(built.compute_reference_point(), device=ELSEWHERE)
    learner = build_method(built, spec.with_recipe(recipe), 2000, reference)
    batches = built.iterate_batches(spec.training.batch_size, 0, ELSEWHERE, 0)
    steps = [(next(batches), step) for step in MOVING_AND_RESEEDING]
    with FakeTensorMode(allow_non_fake_inputs=True):
        return learner, [learner.step(*step) for step in steps]


@pytest.mark.parametrize(
    ("problem", "method", "preset"), list(itertools.product(PROBLEMS, ["gmooar-u", "gmooar-hv"], ["default", "paper"]))
)
def test_a_gmooar_step_stays_on_its_device_and_never_waits_for_a_value(loans_table, problem, method, preset):
    learner, losses = steps_elsewhere(loans_table, problem, {"kind": method}, preset)
    assert {tensor.device for tensor in (*losses, learner.vectors.grad)} == {ELSEWHERE}


@pytest.mark.parametrize("preset", ["default", "paper"])
@pytest.mark.parametrize("problem", ["three objectives", "table", "penalized table", "fair decision", "pictures"])
def test_so_does_a_step_in_a_region(loans_table, problem, preset):
    method = {"kind": "gmooar-u", "region": {"min_angle": 25, "max_angle": 75}}
    assert steps_elsewhere(loans_table, problem, method, preset)[0].vectors.grad.device == ELSEWHERE


def test_a_step_that_does_wait_is_caught(loans_table):
    """EPO solves a linear programme on the host."""
    with pytest.raises((DataDependentOutputException, RuntimeError), match=r"numpy|_local_scalar_dense"):
        steps_elsewhere(loans_table, "table", {"kind": "epo"})

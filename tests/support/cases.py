"""Short runs of GMOOAR on each kind of problem, and of every other method on some, under each preset."""

import contextlib
import itertools
from typing import Literal
from unittest import mock

import torch
from torch import nn

import gmooar
from gmooar.paper.datasets.image_specs import MultiDigitsSpec
from gmooar.registry import METHODS
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import OwnSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support import tables
from tests.support.rules import all_tables_large

STEPS, SOLUTIONS, INTERRUPTED_AT = 40, 4, 27
INPUTS = torch.linspace(-1, 1, 192).view(64, 3)
LOADERS = INPUTS.split(16), [INPUTS], [INPUTS]
OPPOSED = {"up": lambda out, _: (out - 1).square().mean(), "down": lambda out, _: (out + 1).square().mean()}


def deep_network(norm=nn.LayerNorm, bias=True):
    """Deep enough for FiLM's damping."""
    hidden = [layer for _ in range(5) for layer in (nn.Linear(8, 8), nn.SiLU())]
    return nn.Sequential(nn.Linear(3, 8, bias), norm(8), nn.Dropout(0.1), *hidden, nn.Linear(8, 1))


def distances(x):
    return torch.stack([x.square().sum(1), (x - 1).square().sum(1)], dim=1)


OWN = {
    "network": lambda: gmooar.Problem(deep_network, OPPOSED, *LOADERS),
    "batch norm": lambda: gmooar.Problem(lambda: deep_network(nn.BatchNorm1d), OPPOSED, *LOADERS),
    # Before batch norm, a bias's gradient is only rounding error, which Adam follows differently on each processor.
    "bare batch norm": lambda: gmooar.Problem(lambda: deep_network(nn.BatchNorm1d, False), OPPOSED, *LOADERS),
    "function": lambda: gmooar.FunctionProblem(distances, [-2, -2], [2, 2], ["near", "far"]),
}
_THREE = [tables.APPROVED, tables.BY_SEX, tables.AMOUNT]
_REGION = {"min_angle": 25, "max_angle": 75}
_SPECS = {
    "test function": {"problem": {"kind": "maf1"}},
    "many objectives": {"problem": {"kind": "dtlz2", "objectives": 5}},
    "region": {"problem": {"kind": "dtlz2"}},
    "table": {"problem": tables.problem(_THREE)},
    "penalized table": {"problem": tables.problem(_THREE, group_use="none")},
    "penalized table at a held volume": {
        "problem": tables.problem([tables.APPROVED | {"selection_rate": 0.4}, *_THREE[1:]], group_use="none")
    },
    "small table": {"problem": tables.problem()},
    "rare outcome": {"problem": tables.problem()},
    "images": {"problem": {"kind": "multi-digits"}, "reference_point": [3, 3]},  # beyond an untrained network's losses
    "network": {"reference_point": [4, 4]},
    "function": {"reference_point": [20, 20]},
    "batch norm": {},
    "bare batch norm": {},
}
_TABLES = {"table": (1000, 0.4), "small table": (300, 0.4), "rare outcome": (1000, 0.08)}
_TABLES |= dict.fromkeys(["penalized table", "penalized table at a held volume"], _TABLES["table"])


class OwnOptimiser(gmooar.Method):
    """A plug-in's method that names no state, so a checkpoint holds its attributes."""

    def __init__(self, problem, spec, steps, reference_point):
        super().__init__(problem, spec, steps, reference_point)
        self.momentum = torch.optim.SGD(self.weights, spec.method.rate, 0.9, weight_decay=0.005)
        self.draws = torch.Generator().manual_seed(spec.seed)
        self.typical = torch.ones(problem.objectives)

    @staticmethod
    def build_network(problem, spec):
        return problem.film()

    def step(self, batch, step):
        vectors = torch.rand(3, self.problem.objectives, generator=self.draws).softmax(dim=1)
        losses = self.losses(batch, vectors)
        self.typical.lerp_(losses.detach().mean(dim=0), 0.5)
        loss = (vectors * losses).sum(dim=1).mean() / self.typical.mean().clamp(min=0.1)
        self.momentum.zero_grad()
        loss.backward()
        self.momentum.step()
        return loss.detach()


class OwnOptimiserSpec(gmooar.MethodSpec):
    implementations = dict.fromkeys(["default", "paper"], f"{__name__}:OwnOptimiser")
    title = "Own optimiser"
    kind: Literal["own-optimiser"] = "own-optimiser"
    rate: float | None = None
    given: list | None = None

    def fill_defaults(self, preset, recipe, description):
        fields = ("solutions", "reference_point", "start", "penalty", "bandwidth", "concentration")
        given = [preset, recipe.training.model_dump(), *(getattr(recipe, field) for field in fields)]
        return self.with_defaults(rate=recipe.training.learning_rate, given=given)


_KINDS = ["test function", "table", "images", "network", "function"]
_GMOOAR = ["gmooar-u", "gmooar-hv"]
_BASELINES = [method for method in METHODS.built_in if method not in _GMOOAR]
CASES = [
    *itertools.product(_GMOOAR, ["default", "paper"], _KINDS),
    # Each baseline runs on two kinds, one under each preset, and together they cover every kind under both.
    *zip(_BASELINES, itertools.repeat("default"), itertools.cycle(_KINDS)),
    *zip(_BASELINES, itertools.repeat("paper"), itertools.cycle([*_KINDS[1:], _KINDS[0]])),
    *itertools.product(
        ["gmooar-u"],
        ["default"],
        ["many objectives", "small table", "rare outcome", "penalized table at a held volume"],
    ),
    *itertools.product(["gmooar-hv"], ["default", "paper"], ["region"]),
    ("gmooar-hv", "default", "bare batch norm"),
    ("gmooar-hv", "paper", "batch norm"),
    *itertools.product(["own-optimiser"], ["default"], ["small table", "network"]),
    ("own-optimiser", "paper", "test function"),
]


@contextlib.contextmanager
def few_rows(large_tables=True):
    with (
        mock.patch.object(MultiDigitsSpec, "pairs", {"train": 600, "validation": 48, "test": 24}),
        all_tables_large() if large_tables else contextlib.nullcontext(),
    ):
        yield


class Case:
    def __init__(self, method, preset, problem):
        self.name, self.kind = f"{method}, {preset}, {problem}", problem
        self.own = OWN[problem]() if problem in OWN else None
        self.table = None
        spec = _SPECS[problem] | {"method": {"kind": method}, "preset": preset, "solutions": SOLUTIONS}
        spec["training"] = {"steps": STEPS}
        if self.own:
            spec["problem"] = OwnSpec(outline=self.own.signature)
        if problem in _TABLES:
            rows, approved_share = _TABLES[problem]
            self.table = tables.table_of(tables.loans(rows, approved_share=approved_share))
        if self.table or problem == "images":
            spec["training"] |= {"batch_size": 16}
        if problem == "images" and preset == "paper" and not method.startswith("phn"):
            spec["training"] |= {"batch_size": 48, "learning_rate": 0.005}  # or so few steps teach it nothing
        if problem == "network" and method in ("epo", "moo-svgd"):
            spec["training"] |= {"learning_rate": 0.03}
        if problem == "region":
            spec["method"]["region"] = _REGION
        if preset == "paper" and method == "gmooar-u":
            spec["method"]["bandwidth"] = 100 if problem == "table" else 0.2
        if method == "own-optimiser":
            spec["method"] = OwnOptimiserSpec()
        self.spec = RunSpec.model_validate(spec)

    def trainer(self, checkpoint=None):
        with few_rows(large_tables=self.kind != "small table"):
            return Trainer(prepare_run(self.spec, self.table, problem=self.own, checkpoint=checkpoint))

    def load(self, folder):
        with mock.patch.object(METHODS, "_plugged_in", {"own-optimiser": OwnOptimiserSpec}):
            return gmooar.load(folder, self.own)

    def run(self):
        trainer, self.snapshots = self.trainer(), []
        for snapshot in trainer.ticks():
            self.snapshots += [snapshot] if snapshot else []
            if snapshot is None and trainer.position.step == INTERRUPTED_AT:
                self.checkpoint = trainer.checkpoint()
        self.filled_spec, self.model = trainer.spec, build_model(trainer)
        return self


def outcome(model):
    """What a run came to, as a flat list."""
    points = [*model.front("test").points, model.evaluate(range(1, 1 + len(model.front().objective_names)))]
    return [model.summary.best_step, *(value for p in points for value in (*p.preference, *p.objectives))]

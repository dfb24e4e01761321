"""An ordinary loop's controls, against a hand-written loop where there is one."""

import json
import signal
import subprocess
import sys

import numpy as np
import pytest
import torch
from torch import nn
from torch.optim import lr_scheduler

import gmooar
from gmooar.pareto.scalarization import cosine_penalized
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import OwnSpec
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support.architectures import APART
from tests.support.cases import INPUTS, OwnOptimiserSpec
from tests.support.rules import with_rule

STEPS = 12


def mlp():
    return nn.Sequential(nn.Linear(3, 8), nn.Tanh(), nn.Linear(8, 1))


def problem(rows=16, objectives=APART, model=mlp):
    return gmooar.Problem(model, objectives, INPUTS.split(rows), [INPUTS])


def by_hand(optimiser, scheduler=None, clip=None):
    """COSMOS, whose step is short enough to write out. Its untrained network is the library's."""
    spec = RunSpec(problem=OwnSpec(outline=problem().signature), method={"kind": "cosmos"})
    method = Trainer(prepare_run(spec, problem=problem())).method
    network = method.network
    optimiser = optimiser(network)
    scheduler = scheduler and scheduler(optimiser)
    for step in range(STEPS):
        vector = method.dirichlet([1, 1], step)
        output = network.at(vector[0], INPUTS.split(16)[step % 4])
        losses = torch.stack([loss(output, None) for loss in APART.values()])
        optimiser.zero_grad()
        cosine_penalized(losses[None], vector, 0.01).backward()
        clip and nn.utils.clip_grad_norm_(network.parameters(), clip)
        optimiser.step()
        scheduler and scheduler.step()
    return [loss(network.at(torch.tensor([0.25, 0.75]), INPUTS), None).item() for loss in APART.values()]


def last_state(rows=16, **options):
    with with_rule({"scoring": {"snapshots": [1, 1]}}):
        return gmooar.fit(problem(rows), "cosmos", solutions=2, steps=STEPS, **options).evaluate([1, 3]).objectives


def decayed(network, decay):
    matrices = [network.base_model[0].weight, network.base_model[2].weight]
    others = [weight for weight in network.parameters() if all(weight is not matrix for matrix in matrices)]
    return [{"params": matrices, "weight_decay": decay}, {"params": others, "weight_decay": 0}]


def one_cycle(optimiser):
    return lr_scheduler.OneCycleLR(optimiser, 0.05, STEPS)


def two_rates(weights):
    return torch.optim.RMSprop([{"params": weights[:1], "lr": 0.02}, {"params": weights[1:]}], 0.001)


@pytest.mark.parametrize(
    ("options", "loop"),
    [
        (
            {"optimizer": "sgd", "scheduler": "constant", "max_grad_norm": 0.3},
            (lambda network: torch.optim.SGD(network.parameters(), 0.05, 0.9), None, 0.3),
        ),
        (
            {"optimizer": "adamw", "scheduler": "constant", "weight_decay": 5, "learning_rate": 0.02},
            (lambda network: torch.optim.AdamW(decayed(network, 5), 0.02, (0.9, 0.99)),),
        ),
        (
            {"optimizer": "adam", "scheduler": "linear", "weight_decay": 0.5},
            (
                lambda network: torch.optim.Adam(decayed(network, 0.5), 0.003, (0.9, 0.99)),
                lambda o: lr_scheduler.LambdaLR(o, lambda step: np.interp(step / STEPS, [0, 0.1, 1], [0.04, 1, 0])),
            ),
        ),
        (
            {"optimizer": two_rates, "scheduler": lambda o: lr_scheduler.StepLR(o, 5, 0.3)},
            (lambda network: two_rates(list(network.parameters())), lambda o: lr_scheduler.StepLR(o, 5, 0.3)),
        ),
        (
            {"optimizer": torch.optim.Adam, "scheduler": one_cycle},
            (lambda network: torch.optim.Adam(network.parameters()), one_cycle),
        ),
        (
            {"optimizer": torch.optim.SGD, "scheduler": "constant", "learning_rate": 0.1},
            (lambda network: torch.optim.SGD(network.parameters(), 0.1),),
        ),
    ],
)
def test_optimiser_schedule_and_clipping(options, loop):
    assert last_state(**options) == pytest.approx(by_hand(*loop), rel=1e-4)


def test_accumulated_batches_are_one_larger_batch():
    options = {"optimizer": "sgd", "max_grad_norm": 1}
    with with_rule({"spec": {"penalty": 0}}):  # which is no mean over rows
        whole, parts = last_state(32, **options), last_state(8, gradient_accumulation_steps=4, **options)
        assert parts == pytest.approx(whole, rel=1e-5) and last_state(8, **options) != pytest.approx(whole, rel=1e-3)
    assert gmooar.fit(problem(8), solutions=2, epochs=2, gradient_accumulation_steps=3).summary.steps == 6


class Counting(torch.optim.SGD):
    """Keeps a plain number in its state, as some published optimisers do."""

    def step(self):
        for weight in self.param_groups[0]["params"]:
            self.state[weight]["count"] = self.state[weight].get("count", 0) + 1
            weight.grad /= self.state[weight]["count"] ** 0.5
        super().step()


@pytest.mark.parametrize(
    "options",
    [
        {
            "optimizer": lambda weights: Counting(weights, 0.1),
            "scheduler": lambda o: lr_scheduler.ExponentialLR(o, 0.95),
        },
        {"gradient_accumulation_steps": 3, "conditioning": "film"},
        {"gradient_accumulation_steps": 2, "preset": "paper"},
        {"method": {"kind": "gmooar-hv", "scalariser": "tchebycheff"}},
    ],
)
def test_a_callback_stops_a_run_and_the_same_call_goes_on(options, tmp_path):
    def run(**more):
        return gmooar.fit(problem(), solutions=3, steps=40, **options | more)

    stopped, seen = run(checkpoint=tmp_path, callback=lambda snapshot: np.float64(snapshot.progress) >= 0.5), []
    assert stopped.summary.notes[-1] == "It was stopped by its callback after 20 of 40 steps."
    resumed, unbroken = run(checkpoint=tmp_path, callback=lambda snapshot: seen.append(snapshot) or 12), run()
    assert (resumed.front(), resumed.snapshots) == (unbroken.front(), unbroken.snapshots)
    assert [*stopped.snapshots, *seen] == unbroken.snapshots
    assert run(checkpoint=tmp_path, callback=lambda _: pytest.fail("it had finished")).front() == unbroken.front()


SCRIPT = """
import os, signal, sys, torch, gmooar
from torch import nn
from torch.utils.data import DataLoader

torch.set_num_threads(1)
rows, calls = torch.linspace(-1, 1, 600).view(-1, 3), []

def up(out, batch):
    calls.append(out.requires_grad)
    if sum(calls) == int(sys.argv[2]):
        os.kill(os.getpid(), signal.SIGKILL)
    return (out - batch[:, :1]).square().mean()

def network():
    return nn.Sequential(nn.Linear(3, 8), nn.BatchNorm1d(8), nn.Dropout(0.2), nn.Linear(8, 1))

objectives = {"up": up, "flat": lambda out, _: out.abs().mean()}
problem = gmooar.Problem(network, objectives, DataLoader(rows, 16, True), [rows])
model = gmooar.fit(problem, solutions=4, epochs=30, checkpoint=sys.argv[1])
print(sum(calls), model.front().model_dump_json())
"""


@pytest.mark.long
def test_a_script_that_is_killed_and_run_again_ends_on_the_same_front(tmp_path):
    def run(folder, killed_at=-1):
        return subprocess.run([sys.executable, "-c", SCRIPT, tmp_path / folder, str(killed_at)], capture_output=True)

    assert run("broken", killed_at=333).returncode == -signal.SIGKILL
    (rest, resumed), (whole, unbroken) = (run(folder).stdout.split(maxsplit=1) for folder in ("broken", "unbroken"))
    assert json.loads(resumed) == json.loads(unbroken) and int(rest) < int(whole)


def test_a_folder_of_another_run_is_refused_and_left_alone(tmp_path):
    gmooar.fit(problem(), solutions=2, steps=4, checkpoint=tmp_path)
    stored = (tmp_path / "checkpoint.safetensors").read_bytes()
    for other, options, cause in [
        (problem(), {"steps": 5}, "its `steps` was 4"),
        (problem(), {"optimizer": torch.optim.Adam}, "another run"),
        (problem(model=lambda: nn.Sequential(nn.Linear(3, 9), nn.Tanh(), nn.Linear(9, 1))), {}, "another network"),
        (problem(model=lambda: nn.Linear(3, 1)), {}, "another network"),
        (problem(objectives=APART | {"up": lambda out, _: (out - 2).square().mean()}), {}, "score differently"),
    ]:
        with pytest.raises(gmooar.InputError, match=f"checkpoint: .*{cause}"):
            gmooar.fit(other, **{"solutions": 2, "steps": 4, "checkpoint": tmp_path} | options)
    assert (tmp_path / "checkpoint.safetensors").read_bytes() == stored


def test_a_built_in_problem_has_the_controls_too(tmp_path):
    options = {"steps": 30, "optimizer": "adam", "max_grad_norm": 0.1}
    gmooar.fit("dtlz2", **options, checkpoint=tmp_path, callback=lambda snapshot: snapshot.step > 9)
    assert gmooar.fit("dtlz2", **options, checkpoint=tmp_path).front() == gmooar.fit("dtlz2", **options).front()


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"optimizer": torch.optim.SGD(mlp().parameters())}, "optimizer: a copy of the network trains"),
        ({"optimizer": lambda _: torch.optim.SGD(mlp().parameters())}, "optimizer: a copy of the network trains"),
        ({"optimizer": torch.optim.LBFGS}, "needs a closure"),
        ({"optimizer": torch.optim.Adam, "weight_decay": 0.1}, "weight_decay: an optimizer of your own"),
        ({"scheduler": lr_scheduler.ReduceLROnPlateau}, "no one loss"),
        ({"scheduler": lr_scheduler.StepLR(torch.optim.SGD(mlp().parameters()), 1)}, "scheduler: it must be a name"),
        ({"method": OwnOptimiserSpec(), "max_grad_norm": 1}, "takes its own steps"),
        ({"method": OwnOptimiserSpec(), "optimizer": torch.optim.Adam}, "takes its own steps"),
    ],
)
def test_a_control_that_could_not_work_is_refused(options, cause):
    with pytest.raises(gmooar.InputError, match=cause):
        gmooar.fit(problem(), steps=10**7, **options)


def test_a_learning_rate_of_0_is_refused_and_not_replaced_by_the_optimizers_own():
    with pytest.raises(ValueError, match=r"learning_rate\s+Input should be greater than 0"):
        gmooar.fit(problem(), steps=2, optimizer=torch.optim.Adam, learning_rate=0)


class SlowingDown(torch.optim.SGD):
    """Keeps its own step size in its parameter groups, as Prodigy and D-Adaptation do."""

    def step(self, closure=None):
        for group in self.param_groups:
            group["scale"] = 0.8 * group.get("scale", 1)
            for weight in group["params"]:
                if weight.grad is not None:
                    weight.grad *= group["scale"]
        super().step()


def test_a_resumed_optimizer_keeps_what_it_held_in_its_groups(tmp_path):
    options = {"solutions": 2, "steps": STEPS, "optimizer": lambda parameters: SlowingDown(parameters, 0.1)}
    stopped = gmooar.fit(problem(), checkpoint=tmp_path, callback=lambda snapshot: snapshot.step >= 5, **options)
    assert stopped.summary.steps < STEPS
    assert gmooar.fit(problem(), checkpoint=tmp_path, **options).front() == gmooar.fit(problem(), **options).front()

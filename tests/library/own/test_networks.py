"""A caller's unedited networks."""

import copy
import itertools
import math
import sys

import pytest
import torch
import torchvision
from sklearn.datasets import load_digits
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss
from torch.utils.data import DataLoader, StackDataset, TensorDataset

import gmooar
from examples.autoencoder import OBJECTIVES, Autoencoder
from gmooar.errors import NotInStateDictWarning
from gmooar.registry import METHODS
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import OwnSpec
from gmooar.training.building import build_model
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer
from tests.support.tiers import long_except


class Transformer(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.head = nn.Embedding(9, 16), nn.Linear(16, 2)
        self.encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(16, 2, 32, batch_first=True), 2)

    def forward(self, tokens):
        return self.head(self.encoder(self.embedding(tokens), src_key_padding_mask=tokens == 0)[:, 0])


class Residual(nn.Sequential):
    def __init__(self):
        super().__init__(nn.Linear(96, 96), nn.ReLU(), nn.Linear(96, 96))

    def forward(self, features):
        return (features + super().forward(features)).relu()


def mlp():
    return nn.Sequential(nn.Linear(5, 16), nn.ReLU(inplace=True), nn.Dropout(0.1), nn.Linear(16, 2, bias=False))


random = torch.Generator().manual_seed(0)
NETWORKS = {
    "mlp": (mlp, torch.randn(64, 5, generator=random)),
    "resnet": (lambda: torchvision.models.resnet18(num_classes=2), torch.randn(16, 3, 8, 8, generator=random)),
    "transformer": (Transformer, torch.randint(1, 9, (32, 6), generator=random) * torch.tensor([1, 1, 1, 1, 1, 0])),
}
OPPOSED = {
    "first": lambda out, batch: cross_entropy(out, batch[1]),
    "second": lambda out, batch: cross_entropy(out, 1 - batch[1]),
}


def problem_of(name="mlp", objectives=OPPOSED, model=None, **options):
    make, inputs = NETWORKS[name]
    data = TensorDataset(inputs, torch.zeros(len(inputs), dtype=torch.long))
    return gmooar.Problem(
        model or make, objectives, DataLoader(data, 16, shuffle=True), DataLoader(data, 24), **options
    )


def trainer_of(problem, **spec):
    return Trainer(prepare_run(RunSpec(problem=OwnSpec(outline=problem.signature), **spec), problem=problem))


def untrained(problem, conditioning="film"):
    return trainer_of(problem, conditioning=conditioning).method.network


@pytest.mark.parametrize("conditioning", ["low-rank", "film"])
@pytest.mark.parametrize("name", long_except(NETWORKS, ["mlp"]))
def test_an_unedited_network_starts_as_itself_follows_the_preference_and_freezes(name, conditioning, tmp_path):
    make, inputs = NETWORKS[name]
    original = make().eval()
    before = copy.deepcopy(original.state_dict())
    problem = problem_of(name, model=lambda: original)
    family = untrained(problem, conditioning).eval()
    with torch.no_grad():
        torch.testing.assert_close(family.at(torch.tensor([0.9, 0.1]), inputs), original(inputs))

    rate = 0.01 if name != "resnet" else None
    model = gmooar.fit(problem, solutions=3, steps=60, learning_rate=rate, conditioning=conditioning)
    first, second = (model.evaluate(preference).objectives for preference in ([1, 0], [0, 1]))
    assert first[0] < 0.8 * second[0] and second[1] < 0.8 * first[1]
    torch.testing.assert_close(original.state_dict(), before, rtol=0, atol=0)

    model.save(tmp_path)
    predicted, plain = model.predict(inputs, preference=[0.7, 0.3]), make().eval()
    plain.load_state_dict(model.freeze([0.7, 0.3]).state_dict())
    for network in (model.freeze([0.7, 0.3]), plain):
        torch.testing.assert_close(network(inputs), predicted, atol=1e-5, rtol=1e-5)
    assert gmooar.load(tmp_path, problem=problem_of(name)).predict(inputs, preference=[7, 3]).equal(predicted)
    with pytest.raises(gmooar.InputError, match="Pass it again"):
        gmooar.load(tmp_path)


@pytest.mark.parametrize("conditioning", ["low-rank", "film"])
def test_frozen_parameters_and_their_statistics_stay(conditioning):
    trunk = nn.Sequential(nn.Linear(5, 8), nn.BatchNorm1d(8)).requires_grad_(False)
    problem = problem_of(model=lambda: nn.Sequential(trunk, nn.ReLU(), nn.Linear(8, 2)))
    family = gmooar.fit(problem, solutions=3, steps=20, conditioning=conditioning).conditioned
    torch.testing.assert_close(family.network.base_model[0].state_dict(), trunk.state_dict(), rtol=0, atol=0)
    steered = family.recipe.conditioner.get("weights") or [layer.name for layer in family.network.layers]
    assert steered == {"film": ["2"], "low-rank": ["2.weight", "2.bias"]}[conditioning]


@pytest.mark.parametrize("depth", [2, 4, 40])
def test_films_effect_stops_compounding_past_four_layers(depth):
    """Each layer is asked for 5% more. Undamped, forty of them would give seven times the output."""
    film = untrained(problem_of(model=lambda: nn.Sequential(*[nn.Linear(5, 5, bias=False) for _ in range(depth)])))
    for layer in film.base_model:
        nn.init.eye_(layer.weight)
    nn.init.constant_(film.generator[-1].bias, 0.05)
    vector, inputs = torch.tensor([0.9, 0.1]), NETWORKS["mlp"][1]
    for output in (film.at(vector, inputs), film.frozen(vector)(inputs)):
        torch.testing.assert_close(output, 1.05 ** min(depth, 4) * inputs, rtol=0.01, atol=0)


def test_the_learning_rate_drops_only_when_live_statistics_freeze():
    def rates(norm):
        problem = problem_of(model=lambda: nn.Sequential(nn.Linear(5, 8), norm, nn.Linear(8, 2)))
        spec = RunSpec(problem=OwnSpec(outline=problem.signature), solutions=2, training={"steps": 10})
        trainer = Trainer(prepare_run(spec, problem=problem))
        return torch.tensor([trainer.method.optimizer.param_groups[0]["lr"] for s in trainer.ticks() if s is None])

    plain = rates(nn.ReLU())
    assert rates(nn.BatchNorm1d(8).requires_grad_(False)).equal(plain)
    assert (rates(nn.BatchNorm1d(8)) / plain).tolist() == pytest.approx([1] * 7 + [0.3] * 3)


def test_named_layers():
    model = gmooar.fit(problem_of(layers=["1"]), solutions=3, steps=20, conditioning="film")
    inputs = NETWORKS["mlp"][1]
    assert [layer.name for layer in model.conditioned.network.layers] == ["1"]
    with pytest.warns(NotInStateDictWarning, match="hook on '1'.*`state_dict` does not hold.*low-rank"):
        frozen = model.freeze([1, 0])
    torch.testing.assert_close(frozen(inputs), model.predict(inputs, preference=[1, 0]))
    with pytest.raises(gmooar.InputError, match="layers: the network has no 'trunk'"):
        gmooar.fit(problem_of(layers=["trunk"]))


def test_dict_batches_a_maximised_objective_of_any_scale_and_metrics():
    """The output's mean is wanted at 0 and at 1, so the front is known: sqrt(low) + sqrt(high) = 1."""
    inputs = NETWORKS["mlp"][1]
    loader = DataLoader(StackDataset(note=list(map(str, range(64))), input=inputs, one=torch.ones(64, 2)), 16, True)
    fronts = []
    for scale in (1, 1024):
        objectives = {
            "low": gmooar.Objective(
                lambda out, _: out.square().mean(), metrics={"mean": lambda out, _: out.mean().item()}
            ),
            "high": gmooar.Objective(lambda out, batch, s=scale: -s * mse_loss(out, batch["one"]), maximize=True),
        }
        model = gmooar.fit(gmooar.Problem(mlp, objectives, loader, loader), solutions=5, steps=400, learning_rate=0.02)
        fronts.append([value for p in model.front().points for value in (p.objectives[0], p.objectives[1] / scale)])
    assert fronts[0] == pytest.approx(fronts[1], abs=0.02)
    assert [low**0.5 + high**0.5 for low, high in zip(fronts[1][::2], fronts[1][1::2], strict=True)] == pytest.approx(
        [1] * 5, abs=0.06
    )
    assert min(fronts[1][::2]) < 0.02 and min(fronts[1][1::2]) < 0.02
    chosen = model.select(maximize="high", at_most={"low.mean": 0.6}).point
    assert 0.45 < chosen.metrics["low.mean"] <= 0.6 and chosen.metrics["high"] == -chosen.objectives[1]
    assert model.front().hypervolume > 0


@pytest.mark.parametrize(
    ("loss", "cause"),
    [
        (lambda out, batch: cross_entropy(out, batch[1], reduction="none"), r"one number, and has shape \[24\]"),
        (lambda out, batch: (out.argmax(1) == batch[1]).float().mean(), "no gradient"),
        (lambda out, batch: torch.ones((), requires_grad=True), "no gradient"),
        (lambda out, batch: out.mean().item(), "must be a tensor"),
        (lambda out, batch: out.mean() * torch.nan, "is nan"),
    ],
)
def test_an_unfit_loss_is_named_before_training(loss, cause):
    with pytest.raises(gmooar.InputError, match=rf"objectives\.odd: .*{cause}"):
        gmooar.fit(problem_of(objectives={"first": OPPOSED["first"], "odd": loss}), steps=10**7)


def test_ctrl_c_keeps_the_best_state_so_far():
    calls = itertools.count()

    def interrupting(out, batch):
        if out.requires_grad and next(calls) == 140:  # some are probes, and no steps
            raise KeyboardInterrupt
        return OPPOSED["second"](out, batch)

    model = gmooar.fit(problem_of(objectives=OPPOSED | {"second": interrupting}), steps=2000, learning_rate=0.02)
    assert 100 < model.summary.best_step == model.summary.steps <= 150
    assert "interrupted" in model.summary.notes[-1]
    assert model.evaluate([1, 0]).objectives[0] < 0.8 * model.evaluate([0, 1]).objectives[0]


@pytest.mark.parametrize("method", long_except(METHODS, ["gmooar-u", "cosmos"]))
def test_every_method_resumes_exactly(method):
    def trainer(checkpoint=None):
        problem = problem_of()
        spec = RunSpec(
            problem=OwnSpec(outline=problem.signature), method={"kind": method}, solutions=3, training={"epochs": 6}
        )
        return Trainer(prepare_run(spec, problem=problem, checkpoint=checkpoint))

    unbroken = trainer()
    for snapshot in unbroken.ticks():
        if snapshot is None and unbroken.position.step == 10:
            checkpoint = unbroken.checkpoint()
    resumed = trainer(checkpoint)
    assert list(resumed)[-1] == snapshot
    assert build_model(resumed).front() == build_model(unbroken).front()


def test_json_rows():
    model, inputs = gmooar.fit(problem_of(), solutions=2, steps=4), NETWORKS["mlp"][1][:2]
    answers = model.predict([{"input": row} for row in inputs.tolist()], preference=[1, 1])
    assert [answer["output"]["value"] for answer in answers] == model.predict(
        inputs.numpy(), preference=[1, 1]
    ).tolist()
    for rows, cause in (([{"x": [1]}], r"needs 'input'.*\[5\]"), ([{"input": [1, 2]}], "cannot take them")):
        with pytest.raises(gmooar.InputError, match=cause):
            model.predict(rows, preference=[1, 1])


def test_a_metric_that_is_undefined_meets_no_limit(tmp_path):
    metrics = {"some": lambda out, _: 3 if len(out) == 64 else torch.nan, "none": lambda *_: torch.nan}
    metrics["above"] = lambda out, _: margin if (margin := (out[:, 0] - out[:, 1]).mean()) > 0 else torch.nan
    problem = problem_of(objectives=OPPOSED | {"first": gmooar.Objective(OPPOSED["first"], metrics=metrics)})
    gmooar.fit(problem, solutions=4, steps=60).save(tmp_path)
    assert "NaN" not in (tmp_path / "model.json").read_text()
    model = gmooar.load(tmp_path, problem)
    found = model.evaluate([0, 1]).metrics
    assert found == pytest.approx({"first.some": 3, "first.none": math.nan, "first.above": math.nan}, nan_ok=True)
    for limit in ("at_most", "at_least"):
        selection = model.select(minimize="first", **{limit: {"first.none": 0}})
        assert not (selection.feasible or selection.met_on_test) and "it has no value" in selection.warnings[0]
    for goal in ({"minimize": "second", "at_most": {"first.above": 1e9}}, {"minimize": "first.above"}):
        assert model.select(**goal).point.metrics["first.above"] > 0
    with pytest.raises(gmooar.InputError, match="no value for any model"):
        model.select(maximize="first.none")


def test_a_bar_shows_in_a_notebook_and_not_in_a_pipe(capsys, monkeypatch):
    gmooar.fit("dtlz2", steps=2)
    assert capsys.readouterr().err == ""
    monkeypatch.setitem(sys.modules, "ipykernel", object())
    gmooar.fit("dtlz2", steps=2)
    assert "Training" in capsys.readouterr().err


@pytest.mark.long
def test_a_penalty_that_starts_at_its_best_does_not_hold_every_solution_there():
    def silent_at_first():
        network = nn.Sequential(nn.Linear(3, 16), nn.ReLU(), nn.Linear(16, 1))
        nn.init.zeros_(network[2].weight)
        nn.init.zeros_(network[2].bias)
        return network

    x = torch.randn(512, 3, generator=torch.Generator().manual_seed(0))
    loader = [(part, part.sum(dim=1, keepdim=True)) for part in x.split(32)]
    losses = {"error": lambda out, batch: (out - batch[1]).square().mean(), "size": lambda out, _: out.square().mean()}
    points = gmooar.fit(gmooar.Problem(silent_at_first, losses, loader, loader), steps=400).front().points
    errors = [point.objectives[0] for point in points]
    assert min(errors) < 0.2 and max(errors) > 2  # giving 0 costs 3


@pytest.mark.long
def test_a_deep_autoencoder_does_not_collapse_to_the_mean_image():
    """Its code is slow to start carrying anything, so a short look shows too little of code length's range."""

    def stack(inputs, outputs):
        return nn.Sequential(nn.Linear(inputs, 96), *[Residual() for _ in range(4)], nn.Linear(96, outputs))

    def deep():
        network = Autoencoder()
        network.encoder, network.decoder = stack(64, 64), stack(32, 64)
        return network

    digits = torch.tensor(load_digits().data).float() / 16
    problem = gmooar.Problem(deep, OBJECTIVES, DataLoader(digits[:1500], 64, shuffle=True), [digits[1500:]])
    sharpest = min(point.objectives[0] for point in gmooar.fit(problem, epochs=60).front().points)
    assert sharpest < 19  # the mean image costs 26.6

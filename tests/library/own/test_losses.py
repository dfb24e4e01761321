"""Each kind of loss has the value that a hand-written loop gives for the frozen network."""

import functools

import pytest
import torch
from torch import nn
from torch.nn.functional import cross_entropy, mse_loss

import gmooar
from tests.support.tiers import long_except

random = torch.Generator().manual_seed(0)
X = torch.randn(96, 3, generator=random)
Y = (X[:, 0] + 0.3 * X[:, 1] > 0).long()
BATCHES = list(zip(X.split(40), Y.split(40), strict=True))
PREFERENCE = [0.7, 0.3]
WAYS = {
    "low-rank": {},
    "film": {"conditioning": "film"},
    "hypernetwork": {"method": "phn-ls"},
    "concat": {"method": "cosmos"},
}


def mlp():
    return nn.Sequential(nn.Linear(3, 16), nn.Tanh(), nn.Linear(16, 2))


def task(out, batch):
    return cross_entropy(out, batch[1])


def by_hand(network, loss, batches=BATCHES):
    return sum(len(batch[0]) * loss(network(batch[0]), batch, network).item() for batch in batches) / sum(
        len(batch[0]) for batch in batches
    )


def penalty(out, batch, network):
    return sum(weight.square().sum() for weight in network.parameters())


def adversarial(out, batch, network):
    """As tutorials write it, with `backward` and `zero_grad`."""
    x = batch[0].clone().requires_grad_()
    cross_entropy(network(x), batch[1]).backward()
    network.zero_grad()
    return cross_entropy(network(x.detach() + 0.5 * x.grad.sign()), batch[1])


def physics(out, batch, *, network):
    """The first output should obey u'' = -u along the first input."""
    x = batch[0].clone().requires_grad_()
    u = network(x)[:, 0]
    (slope,) = torch.autograd.grad(u.sum(), x, create_graph=True)
    (bend,) = torch.autograd.grad(slope[:, 0].sum(), x, create_graph=True)
    return (bend[:, 0] + u).square().mean()


@pytest.mark.parametrize("way", long_except(WAYS, ["low-rank"]))
@pytest.mark.parametrize("loss", [penalty, adversarial, physics])
def test_a_loss_that_takes_the_network(loss, way):
    def same(out, batch, network):
        return loss(out, batch, network=network)

    objectives = {"task": task, "other": gmooar.Objective(loss, metrics={"same": same})}
    model = gmooar.fit(gmooar.Problem(mlp, objectives, BATCHES, BATCHES), solutions=3, steps=100, **WAYS[way])
    point = model.evaluate(PREFERENCE)
    assert [point.objectives[1], point.metrics["other.same"]] == pytest.approx(
        [by_hand(model.freeze(PREFERENCE), same)] * 2, rel=1e-5
    )
    assert model.evaluate([0, 1]).objectives[1] < model.evaluate([1, 0]).objectives[1]


def test_an_attack_that_switches_modes_does_not_train_the_network_while_it_is_scored():
    def attack(out, batch, network):
        network.eval()
        x = batch[0].clone().requires_grad_()
        (slope,) = torch.autograd.grad(task(network(x), batch), x)
        network.train()
        return task(network(batch[0] + 0.5 * slope.sign()), batch)

    def make():
        return nn.Sequential(nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 2))

    model = gmooar.fit(gmooar.Problem(make, {"task": task, "attack": attack}, BATCHES, BATCHES), solutions=2, steps=20)
    wanted = by_hand(model.freeze(PREFERENCE), adversarial)
    assert [model.evaluate(PREFERENCE).objectives[1] for _ in range(2)] == pytest.approx([wanted] * 2, rel=1e-5)


class Penalised(nn.Sequential):
    def forward(self, x):
        return super().forward(x), penalty(None, None, self)


@pytest.mark.parametrize("way", WAYS)
def test_a_penalty_that_the_network_itself_gives(way):
    objectives = {"task": lambda out, batch: task(out[0], batch), "size": lambda out, _: out[1]}
    problem = gmooar.Problem(lambda: Penalised(*mlp()), objectives, BATCHES, BATCHES)
    model = gmooar.fit(problem, solutions=3, steps=30, **WAYS[way])
    assert model.evaluate(PREFERENCE).objectives[1] == pytest.approx(
        by_hand(model.freeze(PREFERENCE), penalty), rel=1e-5
    )


class Forces(nn.Sequential):
    def forward(self, x):
        x = x.detach().requires_grad_()
        return torch.autograd.grad(super().forward(x).sum(), x, create_graph=True)[0]


def test_a_network_that_differentiates_by_its_input():
    objectives = {"spring": lambda out, batch: mse_loss(out, -batch[0]), "calm": lambda out, _: out.square().mean()}
    model = gmooar.fit(gmooar.Problem(lambda: Forces(*mlp()), objectives, BATCHES, BATCHES), solutions=3, steps=30)
    forces = model.freeze(PREFERENCE)(X)
    assert model.evaluate(PREFERENCE).objectives[0] == pytest.approx(mse_loss(forces, -X).item(), rel=1e-5)
    assert model.predict(X, preference=PREFERENCE).equal(forces)


class Centres(nn.Module):
    def __init__(self):
        super().__init__()
        self.centres, self.fixed = nn.Parameter(torch.full((2, 2), 1.5)), nn.Linear(2, 2).requires_grad_(False)

    def forward(self, out, batch):
        return mse_loss(self.fixed(out), self.centres[batch[1]])

    def mean(self, out, batch):
        return self.centres.mean()


@pytest.mark.parametrize("way", long_except(WAYS, ["low-rank", "hypernetwork"]))
def test_a_loss_with_parameters_trains_a_copy_of_them_which_is_saved(way, tmp_path):
    loss = Centres()
    objectives = {"task": task, "tight": gmooar.Objective(loss, metrics={"mean": loss.mean})}
    problem = gmooar.Problem(mlp, objectives, BATCHES, BATCHES)
    gmooar.fit(problem, solutions=3, steps=100, **WAYS[way]).save(tmp_path)
    model = gmooar.load(tmp_path, problem)
    (network, trained), point = (
        (model.freeze(PREFERENCE), model.freeze_losses(PREFERENCE)["tight"]),
        model.evaluate(PREFERENCE),
    )
    assert (trained.centres - 1.5).abs().min() > 0.02 and (loss.centres == 1.5).all()
    assert trained.fixed.weight.equal(loss.fixed.weight)
    assert network.state_dict().keys() == mlp().state_dict().keys()
    assert point.objectives[1] == pytest.approx(by_hand(network, lambda out, b, _: trained(out, b)), rel=1e-5)
    assert point.metrics["tight.mean"] == pytest.approx(trained.centres.mean().item())


def closure_over(module):
    return lambda out, batch: module(out, batch)


def scaled_by(scale):
    return lambda out, batch: task(out * scale, batch)


@pytest.mark.parametrize(
    "loss",
    [
        closure_over(Centres()),
        functools.partial(Centres()),
        scaled_by(nn.Parameter(torch.ones(2))),
        scaled_by(torch.ones((), requires_grad=True)),
    ],
)
def test_a_loss_that_closes_over_trainable_parameters_is_refused(loss):
    with pytest.raises(gmooar.InputError, match=r"objectives\.odd: .*never train.*nn\.Module.*requires_grad_\(False\)"):
        gmooar.fit(gmooar.Problem(mlp, {"task": task, "odd": loss}, BATCHES, BATCHES), steps=2)


def test_a_metric_that_closes_over_a_learning_loss_is_refused():
    loss = Centres()
    tight = gmooar.Objective(loss, metrics={"stale": closure_over(loss)})
    with pytest.raises(gmooar.InputError, match=r"tight\.metrics\.stale: .*a method of that loss"):
        gmooar.fit(gmooar.Problem(mlp, {"task": task, "tight": tight}, BATCHES, BATCHES), steps=2)


def test_tensors_that_are_not_meant_to_train_are_accepted():
    grid, judge, unused = torch.randn(8, 3, requires_grad=True), Centres().eval(), Centres()

    def on_grid(out, batch, network):
        return torch.autograd.grad(network(grid).sum(), grid, create_graph=True)[0].square().mean()

    def fresh(out, batch):
        return task(out + nn.Parameter(torch.zeros(2)), batch)

    objectives = {
        "grid": on_grid,
        "judge": judge,
        "frozen": closure_over(Centres().requires_grad_(False)),
        "detached": lambda out, batch: task(out, batch) * unused(out, batch).detach(),
        "fresh": fresh,
    }
    model = gmooar.fit(gmooar.Problem(mlp, objectives, BATCHES, BATCHES), solutions=5, steps=10)
    wanted = by_hand(model.freeze([1] * 5), lambda out, batch, _: judge(out, batch))
    assert model.evaluate([1] * 5).objectives[1] == pytest.approx(wanted, rel=1e-5)
    assert model.freeze_losses([1] * 5) == {} and (judge.centres == 1.5).all()


def test_a_closure_over_the_network_is_refused_with_the_way_named():
    network = mlp()

    def attack(out, batch):
        with torch.no_grad():
            return task(out, (None, network(batch[0]).argmin(dim=1)))

    closures = [
        (lambda: network, lambda out, batch: task(out, batch) + penalty(out, batch, network)),
        (network, lambda out, batch: attack(out, batch) + task(out, batch)),
        (network, gmooar.Objective(task, metrics={"size": lambda out, batch: penalty(out, batch, network)})),
        (mlp, lambda out, batch: penalty(out, batch, network)),
    ]
    for model, loss in closures:
        with pytest.raises(gmooar.InputError, match=r"objectives\.odd.*`loss\(output, batch, network\)`"):
            gmooar.fit(gmooar.Problem(model, {"task": task, "odd": loss}, BATCHES, BATCHES), steps=10**7)


def test_a_loss_with_its_own_loaders():
    train, validation, test = ([(x, 1 - y) for x, y in BATCHES[part]] for part in (slice(1), slice(1, 3), slice(2, 3)))
    seen = set()

    def opposite(out, batch):
        seen.update([batch[1].data_ptr()] * out.requires_grad)
        return task(out, batch)

    objectives = {"opposite": gmooar.Objective(opposite, train=train, validation=validation, test=test), "task": task}
    model = gmooar.fit(gmooar.Problem(mlp, objectives, BATCHES, BATCHES, BATCHES), solutions=3, epochs=30)
    assert seen == {train[0][1].data_ptr(), validation[0][1].data_ptr()}  # the second, to check it before training
    for split, own in (("validation", validation), ("test", test)):
        wanted = [by_hand(model.freeze(PREFERENCE), lambda o, b, _: task(o, b), batches) for batches in (own, BATCHES)]
        assert model.evaluate(PREFERENCE, split).objectives == pytest.approx(wanted, rel=1e-5)
    assert model.summary.steps == 90
    with pytest.warns(gmooar.FitWarning, match="no test loader for task, so there are no test figures"):
        assert gmooar.fit(gmooar.Problem(mlp, objectives, BATCHES, BATCHES), solutions=2, steps=2).summary.test is None
    assert model.evaluate([1, 0]).objectives[0] < 0.4 and model.evaluate([0, 1]).objectives[1] < 0.4
    with pytest.raises(gmooar.InputError, match=r"objectives\.a\.validation: loaders come as"):
        gmooar.Problem(mlp, {"a": gmooar.Objective(task, train=train), "b": task}, BATCHES, BATCHES)

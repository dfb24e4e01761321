"""What a caller has frozen stays as it is."""

import copy

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss

import gmooar
from tests.support.architectures import APART, ROWS

BATCHES = list(torch.randn(96, 8, generator=torch.Generator().manual_seed(0)).split(32))
WAYS = {
    "low-rank": {},
    "film": {"conditioning": "film"},
    "paper": {"preset": "paper"},
    "concat": {"method": "cosmos"},
    "hypernetwork": {"method": "phn-ls"},
    "ensemble": {"method": "moo-svgd"},
}
DISTILLING = {"distil": lambda out, _: mse_loss(*out), "small": lambda out, _: out[0].square().mean()}


class Distiller(nn.Module):
    def __init__(self, teacher):
        super().__init__()
        self.teacher, self.student = teacher, nn.Linear(8, 2)

    def forward(self, rows):
        return self.student(rows), self.teacher(rows)


def new_teacher():
    layers = nn.Linear(8, 16), nn.BatchNorm1d(16), nn.Dropout(), nn.BatchNorm1d(16, affine=False), nn.Linear(16, 2)
    return nn.Sequential(*layers)


def fit(network, objectives=DISTILLING, batches=BATCHES, layers=None, **options):
    problem = gmooar.Problem(network, objectives, batches, batches, layers=layers)
    return gmooar.fit(problem, **{"solutions": 2, "steps": 20} | options)


def assert_unchanged(module, original):
    torch.testing.assert_close(module.state_dict(), original.state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("way", WAYS)
def test_a_frozen_teacher_stays_and_the_distillation_loss_is_true(way):
    teacher = new_teacher().requires_grad_(False)
    model = fit(Distiller(teacher), weight_decay=0.5, **WAYS[way])
    frozen, rows = model.freeze([1, 0]), torch.cat(BATCHES)
    assert_unchanged(frozen.teacher, teacher)
    truth = mse_loss(frozen.student(rows), copy.deepcopy(teacher).eval()(rows)).item()
    assert model.evaluate([1, 0]).objectives[0] == pytest.approx(truth, rel=1e-5)


class Undifferentiated(Distiller):
    def forward(self, rows):
        return self.student(rows), self.teacher(rows).detach()


@pytest.mark.parametrize(("kind", "requires_grad"), [(Distiller, False), (Undifferentiated, True)])
def test_a_teacher_in_eval_mode_teaches_without_dropout(kind, requires_grad):
    teacher, errors = new_teacher().requires_grad_(requires_grad).eval(), []

    def distil(out, batch):
        errors.append((out[1] - teacher_as_function(batch)).abs().max().item())
        return mse_loss(*out)

    teacher_as_function = copy.deepcopy(teacher).requires_grad_(False)
    # After training, the loss is probed on a copy of the network whose weights are perturbed on purpose.
    while_training = []
    model = fit(kind(teacher), DISTILLING | {"distil": distil}, callback=lambda _: while_training.append(errors[:]))
    assert_unchanged(model.freeze([1, 0]).teacher, teacher)
    assert len(while_training[-1]) > 20 and max(while_training[-1]) < 1e-6


def test_a_part_in_eval_mode_that_learns_trains_as_from_pretrained_would_want():
    backbone, norm = nn.Sequential(nn.Linear(8, 8), nn.BatchNorm1d(8)).eval(), nn.BatchNorm1d(8).eval()
    trained = fit(nn.Sequential(backbone, norm), APART).freeze([1, 1])
    assert trained[0][1].running_mean.any() and not trained[1].running_mean.any()
    assert not trained[1].weight.equal(norm.weight)


class Tied(nn.Module):
    def __init__(self):
        super().__init__()
        self.embedding, self.middle, self.head = nn.Embedding(9, 4), nn.Linear(4, 4), nn.Linear(4, 9)
        self.head.weight = self.embedding.weight.requires_grad_(False)
        self.middle.bias.requires_grad_(False)
        self.last = nn.Linear(9, 2)

    def forward(self, tokens):
        return self.last(self.head(self.middle(self.embedding(tokens))))


@pytest.mark.parametrize("way", WAYS)
def test_frozen_embeddings_tied_weights_and_half_frozen_layers_stay(way):
    network = Tied()
    trained = fit(network, APART, [torch.arange(9)], **WAYS[way]).freeze([1, 0])
    for name, weight in network.named_parameters():
        assert trained.get_parameter(name).equal(weight) != weight.requires_grad, name


@pytest.mark.parametrize("conditioning", ["low-rank", "film"])
@pytest.mark.parametrize("named", ["0", "1"], ids=["linear", "norm"])
def test_a_frozen_layer_follows_the_preference_if_it_is_named(named, conditioning):
    network = nn.Sequential(nn.Linear(8, 8), nn.LayerNorm(8), nn.Linear(8, 2)).requires_grad_(False)
    model = fit(network, APART, layers=[named], conditioning=conditioning)
    assert model.evaluate([1, 0]).objectives[0] < model.evaluate([0, 1]).objectives[0]
    for name, weight in model.freeze([1, 0]).named_parameters():
        assert weight.equal(network.get_parameter(name)) != name.startswith(named), name


@pytest.mark.parametrize("way", WAYS)
def test_a_network_in_which_nothing_can_train_is_refused(way):
    with pytest.raises(gmooar.InputError, match=r"model: nothing can train.*`layers`"):
        fit(nn.Linear(8, 2).requires_grad_(False), APART, [ROWS], **WAYS[way])


@pytest.mark.parametrize("method", ["cosmos", "phn-ls", "epo"])
def test_a_baseline_does_not_train_frozen_layers_that_are_named(method):
    with pytest.raises(gmooar.InputError, match=r"method: (nothing can train|COSMOS needs)"):
        fit(nn.Sequential(nn.Linear(8, 2)).requires_grad_(False), APART, [ROWS], layers=["0"], method=method)

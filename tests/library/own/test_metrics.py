"""A metric has the whole split's value, whatever the batches are like. Scikit-learn is the oracle."""

import dataclasses
import weakref

import pytest
import torch
from sklearn.metrics import f1_score, roc_auc_score
from torch import nn
from torch.nn.functional import binary_cross_entropy_with_logits, cross_entropy
from torch.nn.utils.rnn import pad_sequence
from torch.utils.data import DataLoader, TensorDataset
from torchmetrics import MeanMetric
from torchmetrics.classification import BinaryAUROC, BinaryF1Score

import gmooar
from gmooar import limits
from gmooar.network.metrics import functions
from gmooar.network.metrics.joining import PADDINGS, Joiner
from tests.support.rules import with_rule
from tests.support.tiers import long

random = torch.Generator().manual_seed(0)
X = torch.randn(60, 3, generator=random)
Y = (X[:, 0] + 0.7 * torch.randn(60, generator=random) > 0.6).long()
PREFERENCE = [1, 0]


@pytest.fixture(autouse=True)
def _few_scores():
    with with_rule({"scoring": {"snapshots": [1, 1], "curve_points": 0}}):
        yield


def fit(model, loss, metrics, held_out, train=None, small=lambda out, _: out.square().mean(), steps=30):
    objectives = {"task": gmooar.Objective(loss, metrics=metrics), "small": small}
    problem = gmooar.Problem(model, objectives, train or held_out, held_out, held_out)
    return gmooar.fit(problem, solutions=2, steps=steps, learning_rate=0.05)


def binary(out, batch):
    return binary_cross_entropy_with_logits(out[:, 0], batch[1].float())


def fit_binary(metrics, batch_size=7, **options):
    held_out = DataLoader(TensorDataset(X, Y), batch_size)
    return fit(lambda: nn.Linear(3, 1), binary, metrics, held_out, [(X, Y)], **options)


def metrics_of(model, split="validation"):
    return {key.removeprefix("task."): value for key, value in model.evaluate(PREFERENCE, split).metrics.items()}


def f1(out, batch):
    return f1_score(batch[1], out[:, 0] > 0, zero_division=0)


@pytest.mark.parametrize("batch_size", [long(1), long(2), 7, 60])
def test_f1_and_auc_are_the_whole_splits_at_any_batch_size(batch_size):
    given = BinaryF1Score()
    metrics = {
        "f1": f1,
        "auc": lambda out, batch: roc_auc_score(batch[1], out[:, 0]),
        "f1 object": given,
        "auc object": (BinaryAUROC(), lambda out, batch: (out[:, 0].sigmoid(), batch[1])),
        "f1 of network": lambda out, batch, network: f1(network(batch[0]).detach(), batch),
    }
    model = fit_binary(metrics, batch_size)
    scores = model.freeze(PREFERENCE)(X).detach()[:, 0]
    truth = {"f1": f1_score(Y, scores > 0), "auc": roc_auc_score(Y, scores)}
    wanted = {key: truth[key.split()[0]] for key in metrics}
    assert [metrics_of(model), metrics_of(model, "test")] == [pytest.approx(wanted, rel=1e-6)] * 2
    selection = model.select(minimize="small", at_least={"task.f1": truth["f1"] - 1e-6})
    assert truth["f1"] > 0.5 and selection.feasible and selection.met_on_test and not given.update_called


@pytest.mark.parametrize("batch_size", [1, 7])
def test_a_loss_is_reported_on_the_whole_split_unless_it_grows_with_the_rows(batch_size):
    on_whole = {
        "gap": lambda out, batch: (out[:, 0] * (batch[1] - batch[1].float().mean())).mean().abs(),
        "root": lambda out, _: out.square().mean().sqrt(),
    }
    by_batch = {"sum": lambda out, _: out.square().sum(), "pairs": lambda out, _: (out - out.T + 1).abs().mean()}
    loader = DataLoader(TensorDataset(X, Y), batch_size)
    problem = gmooar.Problem(lambda: nn.Linear(3, 1), on_whole | by_batch, [(X, Y)], loader)
    model, even = gmooar.fit(problem, solutions=4, steps=4), [1] * 4
    network = model.freeze(even).requires_grad_(False)
    wanted = [loss(network(X), (X, Y)) for loss in on_whole.values()]
    wanted += [sum(len(x) * loss(network(x), None) for x, _ in loader) / 60 for loss in by_batch.values()]
    assert model.evaluate(even).objectives == pytest.approx(list(map(float, wanted)), rel=1e-4)


@dataclasses.dataclass
class Answer:
    scores: torch.Tensor
    stacked: torch.Tensor
    belief: torch.distributions.Normal
    mean: torch.Tensor


class Structured(nn.Linear):
    def forward(self, x):
        scores = super().forward(x)
        belief = torch.distributions.Normal(scores[:, 0], 1)
        return {"answer": Answer(scores, torch.stack([scores, -scores]), belief, scores.mean()), "weight": self.weight}


class Graph:
    def __init__(self, y):
        self.y = y


def test_structured_outputs_and_batches_are_joined():
    names = [f"row {index}" for index in range(60)]
    spans = [slice(start, start + 7) for start in range(0, 60, 7)]
    batches = [
        {"x": X[rows], "y": Y[rows], "names": names[rows], "boxes": list(X[rows]), "graph": Graph(Y[rows].numpy())}
        for rows in spans
    ]
    metrics = {
        "f1": lambda out, batch: f1_score(batch["graph"].y, out["answer"].scores[:, 0] > 0),
        "order": lambda out, batch: batch["names"] == names and torch.stack(batch["boxes"]).equal(X),
        "median": lambda out, _: out["answer"].stacked[1].median(),
        "likeliest": lambda out, batch: out["answer"].belief.log_prob(batch["y"]).max(),
        "mean": lambda out, _: out["answer"].mean,
        "weight": lambda out, _: out["weight"].sum(),
    }
    model = fit(
        lambda: Structured(3, 1),
        lambda out, batch: binary(out["answer"].scores, (None, batch["y"])),
        metrics,
        batches,
        small=lambda out, _: out["answer"].scores.square().mean(),
    )
    whole = {"y": Y, "names": names, "boxes": list(X), "graph": Graph(Y)}
    with torch.no_grad():
        output = model.freeze(PREFERENCE)(X)
        wanted = {key: float(metric(output, whole)) for key, metric in metrics.items()}
    assert metrics_of(model) == pytest.approx(wanted, rel=1e-5)


TEXTS = [torch.randint(2, 9, (2 + index * 3 % 7,), generator=random) for index in range(22)]
PAD = 1


def tagged(texts, side="right"):
    tokens = pad_sequence(texts, batch_first=True, padding_value=PAD, padding_side=side)
    return {"input": tokens, "mask": (tokens != PAD).long(), "labels": (tokens % 2).masked_fill(tokens == PAD, -100)}


def tagging(out, batch):
    return cross_entropy(out.transpose(1, 2), batch["labels"])


def token_f1(out, batch, counted):
    return f1_score(batch["labels"][counted], out.argmax(-1)[counted], average="macro")


@pytest.mark.parametrize(("batch_size", "side"), [long(1, "right"), (2, "right"), (3, "left")])
def test_batches_of_different_lengths_are_padded_as_the_metric_expects(batch_size, side):
    metrics = {
        "by label": lambda out, batch: token_f1(out, batch, batch["labels"] != -100),
        "by mask": lambda out, batch: token_f1(out, batch, batch["mask"] == 1),
    }
    if batch_size > 1:
        metrics["by token"] = lambda out, batch: token_f1(out, batch, batch["input"] != PAD)
        metrics["edge"] = lambda out, _: out[:, -1 if side == "left" else 0, 0].std()
    loader = DataLoader(TEXTS, batch_size, collate_fn=lambda texts: tagged(texts, side))
    model = fit(lambda: nn.Embedding(9, 2), tagging, metrics, loader, steps=2)
    whole = tagged(TEXTS, side)
    output = model.freeze(PREFERENCE)(whole["input"]).detach()
    wanted = {key: float(metric(output, whole)) for key, metric in metrics.items()}
    assert metrics_of(model) == pytest.approx(wanted, rel=1e-5) and 0 < wanted["by mask"] < 1


@pytest.mark.parametrize(("side", "wanted"), [("left", [[0, 0], [0, 3], [1, 2]]), ("right", [[0, 0], [3, 0], [1, 2]])])
def test_a_batch_of_length_0_is_all_padding(side, wanted):
    batches = [torch.empty(1, 0), torch.tensor([[3.0]]), torch.tensor([[1.0, 2.0]])]
    padding = next(each for each in PADDINGS if each.side == side and not each.beyond_longest)
    assert Joiner([1, 1, 1], padding).join(batches).tolist() == wanted


def test_a_metric_that_no_joining_suits_is_refused_before_training():
    ragged = DataLoader(TEXTS, 2, collate_fn=tagged)
    with pytest.raises(gmooar.InputError, match=r"task\.metrics\.size: .*padding them changes.*torchmetrics"):
        fit(lambda: nn.Embedding(9, 2), tagging, {"size": lambda out, _: out.abs().mean()}, ragged, steps=10**7)
    time_first, last = list(X.view(3, 5, 4, 3)), {"last": lambda out, _: out[-1].mean()}
    with pytest.raises(gmooar.InputError, match=r"task\.metrics\.last: .*first axis.*torchmetrics"):
        fit(lambda: nn.Linear(3, 1), lambda out, _: out.mean(), last, time_first, steps=10**7)


@pytest.mark.parametrize("edges_last", [True, False])
def test_a_metric_that_follows_a_graphs_edges_is_not_given_shifted_rows(edges_last):
    def smoothness(out, batch):
        sources, targets = batch[2] if edges_last else batch[2].T
        return (out[sources] - out[targets]).abs().mean()

    edges = torch.randint(20, (3, 2, 30), generator=torch.Generator().manual_seed(0))
    graphs = list(zip(X.split(20), Y.split(20), edges if edges_last else edges.transpose(1, 2), strict=True))
    with pytest.raises(gmooar.InputError, match=r"task\.metrics\.smooth: .*torchmetrics"):
        fit(lambda: nn.Linear(3, 1), binary, {"smooth": smoothness}, graphs, steps=2)
    by_label = {"true class": lambda out, batch: torch.cat([-out, out], 1)[torch.arange(len(out)), batch[1]].mean()}
    model = fit(lambda: nn.Linear(3, 1), binary, by_label, graphs)
    wanted = by_label["true class"](model.predict(X, preference=PREFERENCE), (X, Y))
    assert metrics_of(model)["true class"] == pytest.approx(float(wanted), rel=1e-5)


def test_past_the_size_limit_an_object_is_asked_for_and_works(monkeypatch):
    monkeypatch.setattr(limits, "METRIC_BYTES", 500)
    with pytest.raises(gmooar.InputError, match=r"task\.metrics\.f1: .*the limit is.*torchmetrics"):
        fit_binary({"f1": f1}, steps=10**7)
    metrics = {
        "f1": BinaryF1Score(),
        "mean": (MeanMetric(), lambda out, batch, network: network(batch[0])),
        "weights": lambda out, batch, network: network.weight.sum(),
    }
    model = fit_binary(metrics)
    network = model.freeze(PREFERENCE).requires_grad_(False)
    wanted = {"f1": f1(network(X), (X, Y)), "mean": network(X).mean().item(), "weights": network.weight.sum().item()}
    assert metrics_of(model) == pytest.approx(wanted, rel=1e-5)


def test_inputs_that_no_metric_reads_are_not_held(monkeypatch):
    monkeypatch.setattr(limits, "METRIC_BYTES", X.nbytes + 100)
    monkeypatch.setattr(functions, "_ALWAYS_HELD_BYTES", 0)
    model = fit_binary({"f1": f1})
    assert metrics_of(model)["f1"] == pytest.approx(f1(model.freeze(PREFERENCE)(X).detach(), (X, Y)))


def test_one_solutions_outputs_are_held_at_a_time():
    storages, most_alive = [], []

    def loss(out, batch):
        storages.append(weakref.ref(out.untyped_storage()))
        # The loss may be given one output several times.
        most_alive.append(len({storage().data_ptr() for storage in storages if storage() is not None}))
        return binary(out, batch)

    held_out = DataLoader(TensorDataset(X, Y), 6)
    fit(lambda: nn.Linear(3, 1), loss, {"f1": f1}, held_out, steps=2)
    assert len(held_out) <= max(most_alive) <= len(held_out) + 2


@pytest.mark.parametrize(
    ("metric", "cause"),
    [
        (lambda out, _: out, "must be one number"),
        (BinaryF1Score(multidim_average="samplewise"), "what its `update` gets"),
    ],
)
def test_an_unfit_metric_is_named_before_training(metric, cause):
    with pytest.raises(gmooar.InputError, match=rf"task\.metrics\.odd: .*{cause}"):
        fit_binary({"odd": metric}, steps=10**7)

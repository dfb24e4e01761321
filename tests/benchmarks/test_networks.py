"""The benchmarks on a user's own network."""

import pytest
import torch

from benchmarks import own_networks
from benchmarks.loss_weights import __main__ as loss_weights
from tests.support.printed_tables import numbers, rows

pytestmark = pytest.mark.long


def test_own_networks(monkeypatch, capsys):
    images, labels = torch.rand(128, 1, 14, 14), torch.arange(128) % 10
    data = own_networks.Data(own_networks.Rows(images, labels), [(images[:8], labels[:8])], (images, labels))
    monkeypatch.setattr(own_networks, "fashion", lambda _: data)
    monkeypatch.setattr(own_networks, "REFERENCE", [9, 9])
    plan = {"epochs": 1, "rates": [0.02, 0.003], "our_epochs": [2, 1], "conditionings": ["low-rank", "film"]}
    own_networks.main(["LSTM"], seeds=1, rows=128, **plan)
    theirs, *others = rows(capsys.readouterr().out)
    alone = own_networks.separate("LSTM", data.train, (1, 0), 1, 0.02, seed=0)
    assert float(theirs["Cross-entropy"]) == pytest.approx(own_networks.losses(alone, data.test)[0], rel=0.01)
    assert len(others) == 7 and all(0.8 < numbers(row["Cross-entropy"])[0] < 1.2 for row in others)


def test_loss_weights(monkeypatch, capsys):
    task = loss_weights.TASKS["lasso"]()._replace(steps=40)
    monkeypatch.setitem(loss_weights.TASKS, "lasso", lambda: task)
    monkeypatch.setitem(loss_weights.OUR_RUNS, "lasso", (80, 0.032))
    loss_weights.main(["lasso"], seeds=[0])
    theirs, ranged, refined, _ = rows(capsys.readouterr().out)
    alone = loss_weights.train_separately(task, task.weights[-1], 0, task.rate)
    assert float(theirs["Highest"]) == pytest.approx(loss_weights.score(task, alone, task.test, 3e-3), rel=0.01)
    assert 0.5 < float(refined["Mean"]) < 2 and 0.5 < float(ranged["Mean"]) < 2

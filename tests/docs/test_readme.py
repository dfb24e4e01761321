"""The README's example, run as printed."""

import pytest
import torch
from torch import nn

from tests.support.docs import block


def test_the_example_ships_a_smaller_network_within_its_limit():
    torch.manual_seed(0)
    names = {}
    exec(block("README.md", "python"), names)
    plain, choice = names["plain"], names["choice"]

    assert type(plain) is nn.Sequential
    measured = {name: loss.item() for name, loss in names["losses"](plain, slice(1400, None)).items()}
    assert list(measured.values()) == pytest.approx(choice.objectives, rel=1e-3)
    assert measured["error"] <= 0.42
    lightest = names["model"].evaluate({"l1": 1e-4})
    assert 1e-4 < choice.weights["l1"] <= 1e-2 and measured["l1"] < 0.6 * lightest.objectives[1]

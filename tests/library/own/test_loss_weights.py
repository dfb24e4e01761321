"""Loss weights in a caller's units: where they lie on the slider, and what `fit` makes of them."""

import math
import random

import pytest
import torch
from torch import nn

import gmooar
from gmooar.pareto.slider import Slider
from gmooar.schema.loss_weights import WeightRanges
from tests.support.architectures import ROWS


@pytest.mark.parametrize(("fixed", "varying"), [(1, 1), (0, 2), (1, 2), (2, 1), (0, 3), (2, 4)])
def test_every_combination_of_weights_has_a_position(fixed, varying):
    draw = random.Random(fixed + 10 * varying)
    lows = [10 ** draw.uniform(-4, 4) for _ in range(fixed + varying)]
    ranges = [(low, low * (1 if index < fixed else 10 ** draw.uniform(0.5, 3))) for index, low in enumerate(lows)]
    draw.shuffle(ranges)
    record = WeightRanges(ranges=ranges)
    centre = record.to_weights([1 / len(ranges)] * len(ranges))
    assert centre == pytest.approx([math.sqrt(low * high) for low, high in ranges])
    for _ in range(50):
        weights = [low * (high / low) ** draw.choice([0, 1, draw.random()]) for low, high in ranges]
        position = record.to_preference([7 * weight for weight in weights])
        assert record.covers(weights) and sum(position) == pytest.approx(1) and min(position) >= 0
        found = record.to_weights(position)
        assert [each / found[0] for each in found] == pytest.approx([each / weights[0] for each in weights], rel=1e-6)
        on_tensors = Slider(ranges).compute_weights(torch.tensor(position, dtype=torch.float64))
        assert on_tensors.tolist() == pytest.approx(found, rel=1e-6)


def problem(up=1, down=(0.1, 10)):
    objectives = {
        "up": gmooar.Objective(lambda out, _: -(out - 1).square().mean(), weight=up, maximize=True),
        "down": gmooar.Objective(lambda out, _: (out + 1).square().mean(), weight=down),
    }
    return gmooar.Problem(lambda: nn.Linear(8, 1), objectives, [ROWS], [ROWS])


@pytest.mark.parametrize("conditioning", ["low-rank", "film"])
def test_fit_reaches_the_optimum_of_each_weight_in_the_range(conditioning):
    model = gmooar.fit(problem(), steps=300, learning_rate=0.03, solutions=3, conditioning=conditioning)
    for position, weight in (([1, 0], 0.1), ([0.5, 0.5], 1), ([0, 1], 10)):
        assert model.evaluate(position).weights == pytest.approx({"up": 1, "down": weight})
        best = (1 - weight) / (1 + weight)
        assert model.predict(ROWS, preference=position).mean().item() == pytest.approx(best, abs=0.08)


def test_a_method_that_ignores_the_weights_says_so():
    with pytest.warns(gmooar.FitWarning, match="`weight` is ignored"):
        gmooar.fit(problem(), "cosmos", steps=2, solutions=2)


def test_a_malformed_weight_is_refused_by_name():
    with pytest.raises(gmooar.InputError, match=r"down\.weight"):
        problem(down=(10, 0.1))

"""The search for a weight's range, on losses that are given as functions of the weight in place of a network's."""

import math

import pytest
import torch

from gmooar.methods.preference_sampler import PreferenceSampler
from gmooar.methods.spec import GmooarUSpec
from gmooar.pareto.slider import Slider


def search(compute_losses, steps):
    """Return the second loss's range. `compute_losses` takes its weight and the step, and gets 3% of noise."""
    method, generator = GmooarUSpec(start="even", kernel="riesz"), torch.Generator().manual_seed(0)
    sampler = PreferenceSampler(Slider([None, None]), method, solutions=5, learning_rate=0, steps=None, seed=0)
    for step in range(steps):
        draw = sampler.advance()
        losses = torch.tensor(compute_losses(draw.weights[1], step))
        sampler.observe(draw.position, losses * (1 + 0.03 * torch.randn(2, generator=generator)))
    return sampler.slider.ranges[1]


def test_a_front_that_never_opens_keeps_the_weights_at_which_both_terms_count():
    low, high = search(lambda weight, step: [1 + 2 * math.exp(-step / 9), 0.1 + 0.2 * math.exp(-step / 9)], 600)
    assert (low, high) == pytest.approx((0.2, 500), rel=0.3)  # where one term is 2% of the other


def test_a_penalty_that_its_weight_squeezes_is_set_free_in_the_first_windows():
    """The first range is about 250 to 100,000. As in a variational autoencoder, the code opens near a weight of 1."""

    def compute_losses(weight, step):
        penalty = 0.04 if step < 8 else 0.002 + 10 / (1 + weight)
        return [200 - 10 * min(penalty, 10), penalty]

    assert search(compute_losses, 5 * 32)[0] < 3  # four ordinary strides would end at 15


def test_a_codecs_range_ends_near_its_collapse_and_reaches_its_fine_end():
    """Gaussian sources under reverse water-filling. Nothing is coded at a weight under 10."""
    variances = 0.05 / torch.arange(1, 9.0)

    def compute_losses(weight, step):
        errors = variances.clamp(max=1 / (2 * weight))
        rate = float((variances / errors).log().sum() / 2)
        return [rate + 0.01 + 2 * math.exp(-step / 9), float(errors.sum()) + 0.005]

    low, high = search(compute_losses, 1500)
    assert 1 < low < 20 and high > 1000

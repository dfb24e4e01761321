"""Bounds and intervals hold as often as they say, when rows weigh unlike amounts or come in customers."""

import dataclasses

import numpy as np
import pytest
import torch
from scipy import stats
from sklearn.metrics import balanced_accuracy_score, roc_auc_score

from gmooar.tabular.analysis.bounds import MeanRate, RateRatio
from gmooar.tabular.analysis.ranking import compute_auc, compute_auc_influences
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.target import Target

DRAWS = 2000


def target(weights, clusters=None):
    weights = torch.tensor(weights, dtype=torch.float64)
    return Target(torch.zeros_like(weights), weights, weights, weights if clusters is None else torch.tensor(clusters))


def unequal(random):
    return random.random(400) < 0.2, random.lognormal(0, 1, 400), None


def rare_hits_weigh_more(random):
    hits = random.random(400) < 0.2 / 8 / (0.2 / 8 + 0.8)
    return hits, np.where(hits, 8.0, 1), None


def customers_repeat(random):
    return np.repeat(random.random(80) < 0.2, 5), np.ones(400), np.full(400, 5.0)


@pytest.mark.parametrize("draw", [unequal, rare_hits_weigh_more, customers_repeat])
def test_a_rates_bound_is_wrong_at_most_a_tenth_of_the_time(draw):
    random, missed, missed_if_plain = np.random.default_rng(0), 0, 0
    for _ in range(DRAWS):
        hits, weights, clusters = draw(random)
        tally = MeanRate(*target(weights, clusters).sum_hits(torch.tensor(hits)[None]))
        missed += tally.compute_bounds(0.1, upper=True).item() < 0.2
        missed_if_plain += MeanRate(tally.rates * 400, np.array([400])).compute_bounds(0.1, upper=True).item() < 0.2
    assert 0.03 < missed / DRAWS < 0.115 < 0.15 < missed_if_plain / DRAWS


def test_the_balanced_accuracys_interval_is_near_a_bootstraps():
    random = np.random.default_rng(0)
    good, weights = random.random(1500) < 0.15, random.lognormal(0, 0.5, 1500)
    logits = random.normal(size=1500) + 2 * good - 1.5
    task = ClassificationObjective(
        name="y", start=0, classes=["a", "b"], shares=[0.85, 0.15], favourable=1, threshold=0.5
    )
    labels = dataclasses.replace(target(weights), values=torch.tensor(good).double())
    found = task.evidence(torch.tensor(logits)[None, :, None], labels, {"auc": 0.9}, "test").estimates[
        "balanced_accuracy"
    ]
    draws = [
        balanced_accuracy_score(good[rows], logits[rows] > 0, sample_weight=weights[rows])
        for rows in random.integers(0, 1500, (400, 1500))
    ]
    assert (found.low, found.high) == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.006)


def test_equal_weights_of_any_size_give_the_plain_bound():
    hits = torch.arange(90)[None] < 20
    bound = MeanRate(*target(np.full(90, 250.0)).sum_hits(hits)).compute_bounds(0.05, upper=True).item()
    assert bound == pytest.approx(stats.binomtest(20, 90, alternative="less").proportion_ci(0.95).high)


@pytest.mark.parametrize(
    ("rates", "sizes"), [((0.4, 0.5), (60, 600)), ((0.88, 0.95), (300, 300)), ((0.05, 0.1), (400, 90))]
)
def test_a_ratios_bound_is_wrong_at_most_a_tenth_of_the_time(rates, sizes):
    hits = np.random.default_rng(0).binomial(sizes, rates, (20_000, 2))[..., None]
    tally = RateRatio(hits, np.array(sizes)[:, None], pairs=(np.array([0]), np.array([1])))
    assert 0.03 < (tally.compute_bounds(0.1, upper=False) > rates[0] / rates[1]).mean() <= 0.1


def test_the_weighted_auc_counts_ties_as_half_and_its_interval_is_near_a_bootstraps():
    random = np.random.default_rng(0)
    good, weights = random.random(1500) < 0.3, random.lognormal(0, 0.7, 1500)
    scores = (random.normal(size=1500) + good).round(1)
    ranking = torch.tensor(scores)[None], torch.tensor(weights * good), torch.tensor(weights * ~good)
    assert compute_auc(*ranking).item() == pytest.approx(roc_auc_score(good, scores, sample_weight=weights))
    draws = [
        roc_auc_score(good[rows], scores[rows], sample_weight=weights[rows])
        for rows in random.integers(0, 1500, (400, 1500))
    ]
    found = target(weights).estimate_mean(compute_auc(*ranking) + compute_auc_influences(*ranking))
    assert (found.low, found.high) == pytest.approx(np.quantile(draws, [0.025, 0.975]), abs=0.005)

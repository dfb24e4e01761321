"""Coverage, by simulation from known rates."""

import numpy as np
import pytest
from scipy import stats

from gmooar.tabular.analysis.bounds import MeanRate, RateGap
from gmooar.tabular.analysis.certifying import Claims, certify, find_rows_factor
from tests.support.tiers import long, long_except

DRAWS, RISK, MODELS = 2000, 0.1, 24
MOST_WRONG = stats.binom.ppf(0.999, DRAWS, RISK)


def gap_claims(hits, sizes, truth, limit):
    ends = RateGap(truth[[0, -1], :, None], np.ones((len(sizes), 1))).parts
    return Claims(RateGap(hits[..., None], sizes[:, None]), limit, True, True, ends[1] <= ends[0])


def drawn_hits(random, truth, sizes, nested):
    """A real curve's models share most decisions. Independent ones give a search the most chances to be fooled."""
    if not nested:
        return random.binomial(sizes, truth)
    return np.stack(
        [np.sort(random.random(size)).searchsorted(rates) for size, rates in zip(sizes, truth.T, strict=True)], 1
    )


def closing(offsets, stays_at=0.0):
    """Groups' rates, which draw together and then cross, unless they stay apart."""
    return 0.4 + np.maximum(np.linspace(1, -0.15, MODELS), stays_at or -1)[:, None] * np.array(offsets)


CASES = {
    "two groups": (closing([0.1, -0.1]), [4000, 800], 0.05),
    "eight groups": (closing(np.linspace(-0.15, 0.15, 8)), [1200] * 8, 0.1),
    "a tiny group": (closing([0.1, 0.0, -0.35]), [1500, 700, 12], 0.33),
    "a rare outcome": (closing([0.15, -0.15]) / 10, [3000, 300], 0.025),
}


@pytest.mark.parametrize(
    ("case", "nested"),
    long_except([*((case, True) for case in CASES), ("two groups", False)], [("a tiny group", True)], unpack=True),
)
def test_a_wrong_model_passes_in_no_more_draws_than_the_risk(case, nested):
    (truth, sizes, limit), random = CASES[case], np.random.default_rng(0)
    wrong, sizes = np.ptp(truth, axis=1) > limit, np.array(sizes)
    broken = answered = fooled = 0
    for _ in range(DRAWS):
        hits = drawn_hits(random, truth, sizes, nested)
        passed = certify([gap_claims(hits, sizes, truth, limit)], RISK, ordered=True).passed
        broken, answered = broken + (passed & wrong).any(), answered + passed.any()
        fooled += (wrong & (np.ptp(hits / sizes, axis=1) <= limit)).any()
    assert broken <= MOST_WRONG < fooled
    assert answered > DRAWS / 4


@pytest.mark.parametrize("ordered", [True, long(False)])
def test_many_models_just_over_the_limit_do_not_add_up_to_a_pass(ordered):
    truth, sizes, random = closing([0.1, -0.1], stays_at=0.251), np.array([3000, 3000]), np.random.default_rng(1)
    claims = (gap_claims(random.binomial(sizes, truth), sizes, truth, 0.05) for _ in range(DRAWS))
    assert 0 < sum(certify([own], RISK, ordered).passed.any() for own in claims) <= MOST_WRONG


def test_limits_that_pull_opposite_ways_share_the_risk():
    random, wrong = np.random.default_rng(2), 0
    falling, rising = np.where(np.arange(MODELS) < 8, 0.301, 0.1), np.where(np.arange(MODELS) > 15, 0.301, 0.1)
    for _ in range(DRAWS):
        tallies = [MeanRate(random.binomial(5000, rates)[:, None], np.array([5000])) for rates in (falling, rising)]
        limits = [
            Claims(tally, 0.3, True, last, np.array([last])) for tally, last in zip(tallies, (True, False), strict=True)
        ]
        passed = certify(limits, RISK, ordered=True).passed
        assert passed[8:16].all()
        wrong += passed.sum() > 8
    assert DRAWS * RISK / 2 < wrong <= MOST_WRONG


@pytest.mark.parametrize(("hits", "rows"), [(0, 12), (12, 12), (3, 10), (860, 1000)])
def test_one_rates_bounds_are_the_exact_ones(hits, rows):
    tally, exact = MeanRate(np.array([[hits]]), np.array([rows])), stats.binomtest(hits, rows).proportion_ci(0.8)
    assert [tally.compute_bounds(0.1, upper).item() for upper in (False, True)] == pytest.approx(list(exact))


def test_a_balanced_accuracy_with_a_rare_class_is_covered():
    truth, sizes = np.array([0.97, 0.6]), np.array([2000, 15])
    bounds = MeanRate(np.random.default_rng(3).binomial(sizes, truth, (DRAWS, 2)), sizes).compute_bounds(
        RISK, upper=False
    )
    assert 0 < (bounds > truth.mean()).sum() <= MOST_WRONG


def test_a_group_with_no_row_could_have_any_rate():
    tally = RateGap(np.array([[[300], [0]]]), np.array([[1000], [0]]))
    assert tally.compute_bounds(RISK, upper=True).max() >= 0.7


def test_the_rows_that_it_would_take_are_just_enough():
    truth, sizes = closing([0.1, -0.1], stays_at=0.1), np.array([100, 40])
    claims, anyone = gap_claims(truth * sizes, sizes, truth, 0.05), np.ones(MODELS, bool)
    factor = find_rows_factor([claims], RISK, True, anyone)
    by_hand = (stats.norm.isf(0.09) / (0.05 - 0.02)) ** 2 * (0.24 / sizes).sum()
    assert factor == pytest.approx(by_hand, rel=0.15)
    assert find_rows_factor([claims._replace(limit=0.01)], RISK, True, anyone) is None

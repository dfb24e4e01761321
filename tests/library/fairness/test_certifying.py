"""Coverage, by simulation from known rates."""

import numpy as np
import pytest
from scipy import stats

from gmooar.tabular.analysis.bounds import MeanGap, MeanRate, RateGap, RootMeanGap
from gmooar.tabular.analysis.certifying import Claims, certify, find_rows_factor
from gmooar.tabular.analysis.joint_test import CountedLimit, certify_jointly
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

    def factor_for(limit):
        def passes(factor, risk):
            return certify([gap_claims(truth * sizes * factor, sizes * factor, truth, limit)], risk, True).passed.any()

        return find_rows_factor(passes, RISK)

    by_hand = (stats.norm.isf(0.09 / 4) / (0.05 - 0.02)) ** 2 * (0.24 / sizes).sum()
    assert factor_for(0.05) == pytest.approx(by_hand, rel=0.15)
    assert factor_for(0.01) is None


def test_gaps_that_are_each_steered_to_their_edge_break_no_more_often_than_the_risk():
    """Three gaps, each with its own multiplier: the choice is the widest in all that passes on the same rows."""
    random, sizes, limit = np.random.default_rng(4), np.array([900, 400]), 0.08
    steps = np.linspace(0.1, 0, 41)
    broken = broken_one_by_one = 0
    for _ in range(300):
        errors = random.normal(0, np.sqrt((0.21 / sizes).sum()), 3)
        measured = RateGap(((0.3 + steps[:, None] * [0.5, -0.5]) * sizes)[..., None], sizes[:, None])
        together = certify_jointly([CountedLimit(measured, limit, True)] * 3, RISK).passed
        alone = certify_jointly([CountedLimit(measured, limit, True)], RISK).passed
        broken += (np.abs(steps[together.argmax()] + errors) > limit).any()
        broken_one_by_one += (np.abs(steps[alone.argmax()] + errors) > limit).any()
    assert together.any() and broken <= stats.binom.ppf(0.999, 300, RISK) < broken_one_by_one


def test_a_joint_bound_is_inside_its_limit_where_a_model_passes_and_a_slack_limit_costs_nothing():
    sizes = np.array([900, 400])
    gaps = RateGap(((0.3 + np.linspace(0.1, 0, 41)[:, None] * [0.5, -0.5]) * sizes)[..., None], sizes[:, None])
    accuracy = MeanRate(np.full((41, 1), 1100), np.array([1300]))
    passed, (of_gap, of_accuracy) = certify_jointly(
        [CountedLimit(gaps, 0.08, True), CountedLimit(accuracy, 0.5, False)], RISK
    )
    assert 0 < passed.sum() < 41 and ((of_gap <= 0.08) == passed).all()
    assert (passed == certify_jointly([CountedLimit(gaps, 0.08, True)], RISK).passed).all()
    assert ((of_accuracy > 0.8) & (of_accuracy < 1100 / 1300)).all()


@pytest.mark.parametrize("kind", [MeanGap, RootMeanGap])
def test_a_gap_between_means_of_skewed_values_is_covered(kind):
    random, sizes, scales = np.random.default_rng(5), np.array([300, 80]), np.array([3.0, 2.0])
    groups = [random.exponential(scale, (DRAWS, size)) for scale, size in zip(scales, sizes, strict=True)]
    hits, squares = (np.stack([(values**power).sum(1) for values in groups], 1)[..., None] for power in (1, 2))
    bounds = kind(hits, sizes[:, None], second_moments=squares).compute_bounds(RISK, upper=True).max(axis=1)
    truth = np.ptp(scales if kind is MeanGap else np.sqrt(scales))
    assert DRAWS * RISK / 2 < (bounds < truth).sum() <= MOST_WRONG

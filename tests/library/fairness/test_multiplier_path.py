"""The path of multipliers, against a linear programme over all ways to decide the same rows."""

import numpy as np
import pytest
from scipy import optimize, special

from gmooar.tabular.postprocessing.multiplier_path import GapCloser
from tests.support.tiers import long


def people(shares, rows=3000, seed=0):
    """Each row's benefit, its chances of each group given a noisy clue, and its group."""
    random = np.random.default_rng(seed)
    groups = random.choice(len(shares), rows, p=shares)
    clues = 1.5 * np.eye(len(shares))[groups] + random.normal(size=(rows, len(shares)))
    benefit = special.expit(clues @ np.linspace(-0.8, 0.8, len(shares)) + random.normal(size=rows)) - 0.5
    return benefit, special.softmax(1.5 * clues + np.log(shares), axis=1), groups


def decisions(benefit, chances, knots):
    return benefit > knots.multipliers[..., 0] @ chances.T


def rates(selected, groups):
    return np.stack([selected[:, groups == group].mean(axis=1) for group in np.unique(groups)], axis=1)


def best_benefit(benefit, chances, gap):
    """Of any decisions whose expected rates lie within `gap`."""
    expected, count = (chances / chances.sum(axis=0)).T, chances.shape[1]
    pairs = [expected[one] - expected[other] for one in range(count) for other in range(count) if one != other]
    return -optimize.linprog(
        -benefit, pairs, [gap] * len(pairs), bounds=(0, 1), method="highs-ipm", options={"presolve": False}
    ).fun


@pytest.mark.parametrize("shares", [[0.7, 0.3], long([0.3, 0.25, 0.2, 0.15, 0.1])])
def test_each_knot_closes_more_of_the_gap_at_nearly_the_least_cost(shares):
    benefit, chances, groups = people(shares, rows=20_000)  # or the rows' true rates stray from the expected ones
    knots = GapCloser(benefit, chances[..., None], groups).solve(24, errors_past=2, most_past=0.25)
    selected = decisions(benefit, chances, knots)[:-1]
    gaps = np.ptp(rates(selected, groups), axis=1)
    assert gaps[0] > 0.25 and gaps[-1] < 0.01 and (np.diff(gaps) < 0).all()
    assert knots.gaps[:-1] == pytest.approx(gaps) and (np.diff(knots.weights) > 0).all()
    whole_cost = (selected[0] * 1 - selected[-1]) @ benefit
    for own in selected[4::10]:
        best = best_benefit(benefit, chances, np.ptp(own @ chances / chances.sum(axis=0)))
        assert best - own @ benefit < 0.05 * whole_cost


def test_the_path_ends_two_standard_errors_past_the_closing_unless_that_is_too_far():
    benefit, chances, groups = people([0.7, 0.3])
    knots = GapCloser(benefit, chances[..., None], groups).solve(24, errors_past=2, most_past=0.25)
    (_, closed, past), sizes = rates(decisions(benefit, chances, knots)[[0, -2, -1]], groups), np.bincount(groups)
    assert past[0] - past[1] == pytest.approx(2 * np.sqrt((closed * (1 - closed) / sizes).sum()), rel=0.15)
    short = GapCloser(benefit, chances[..., None], groups).solve(24, errors_past=2, most_past=0.01)
    assert -np.diff(rates(decisions(benefit, chances, short), groups)[-1]) == pytest.approx([0.01], abs=0.003)


def test_a_tiny_groups_chance_gap_is_not_paid_for():
    benefit, chances, groups = people([0.7, 0.3])
    with_tiny, unlucky = groups.copy(), np.argsort(benefit)[:3]
    with_tiny[unlucky] = 2
    three = np.column_stack([chances, np.random.default_rng(0).random(len(groups)) * 0.002])
    costs = []
    for own, members in ((chances, groups), (three, with_tiny)):
        selected = decisions(benefit, own, GapCloser(benefit, own[..., None], members).solve(24, 2, 0.25))
        assert np.ptp(rates(selected, groups), axis=1).min() < 0.015
        costs.append((selected[0] * 1 - selected[-2]) @ benefit)
    assert costs[1] < 1.2 * costs[0]


@pytest.mark.parametrize("case", ["no gap", "no clue", "an empty group"])
def test_where_nothing_can_be_done_the_path_is_still_whole(case):
    benefit, chances, groups = people([0.7, 0.3])
    if case == "no gap":
        benefit = np.abs(benefit)
    elif case == "no clue":
        chances = np.tile(np.bincount(groups) / len(groups), (len(groups), 1))
    else:
        groups = np.where(groups == 0, 0, -1)
    knots = GapCloser(benefit, chances[..., None], groups).solve(24, 2, 0.25)
    assert np.isfinite(knots.multipliers).all() and knots.weights[[0, -1]].tolist() == [0, 1]
    assert not knots.multipliers[0].any() and len(knots.gaps) == len(knots.weights) >= 2

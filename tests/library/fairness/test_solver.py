"""The solver against a linear programme over all ways to decide the same rows, and the parts around it."""

import numpy as np
import pytest
import torch
from scipy import optimize, sparse, special

from gmooar.tabular.postprocessing.knots import Knots, choose_knots, list_candidates, place_knots
from gmooar.tabular.postprocessing.responses import Argmax, Prediction, Threshold
from gmooar.tabular.postprocessing.shares import find_quantile_cuts, find_share_costs
from gmooar.tabular.postprocessing.solver import FIXED, Rates, solve_multipliers

ROWS = 2_000


def draw_people(attributes, seed=0):
    """Return a merit for each row and, for each attribute's shares, the chance of each group given a noisy clue."""
    random = np.random.default_rng(seed)
    merit, chances = random.normal(size=ROWS), []
    for shares in attributes:
        clues = 1.5 * np.eye(len(shares))[random.choice(len(shares), ROWS, p=shares)]
        clues += random.normal(size=clues.shape)
        merit += clues @ np.linspace(-0.6, 0.6, len(shares))
        chances.append(special.softmax(1.5 * clues + np.log(shares), axis=1))
    return merit, chances


def state_rates(chances, options):
    """Each group's rate as it is expected, which a linear programme can bound too, and then the volume."""
    expected = np.column_stack([*(own / own.mean(axis=0) for own in chances), np.ones(ROWS)])
    blocks = [*(index for index, own in enumerate(chances) for _ in own.T), FIXED]
    expected = np.tile(expected, (options, 1, 1))
    return Rates(expected / ROWS, expected, np.array(blocks), np.full(ROWS, 1 / ROWS))


def solve(response, benefits, rates, volume, gap):
    is_fixed = rates.blocks == FIXED
    targets = (np.array(volume)[:, None] * is_fixed)[None]
    radii = np.broadcast_to(gap / 2 * ~is_fixed, targets.shape)
    multipliers = solve_multipliers(response, benefits[None], rates, targets, radii, steps=12)
    responses = response.respond(benefits - rates.compute_costs(multipliers))
    measured = rates.measure(responses)[0]
    widest = max(np.ptp(measured[:, rates.blocks == block], axis=1).max() for block in range(rates.blocks.max() + 1))
    return responses[0], measured[:, -1], widest


def find_best_benefit(benefits, rates, volume, gap):
    options, members, blocks = len(benefits), rates.members[0].T, rates.blocks
    pairs = [members[one] - members[other] for one, other in np.argwhere(blocks[:, None] == blocks) if one != other]
    bounded = sparse.kron(np.eye(options), np.array(pairs))
    equal, values = sparse.kron(np.eye(options), members[-1:]), list(volume)
    if options > 1:
        equal, values = (
            sparse.vstack([equal, sparse.kron(np.ones((1, options)), sparse.eye(ROWS))]),
            values + [1] * ROWS,
        )
    return -optimize.linprog(-benefits.ravel(), bounded, [gap] * bounded.shape[0], equal, values, bounds=(0, 1)).fun


@pytest.mark.parametrize(
    ("attributes", "volume"),
    [
        ([[0.7, 0.3]], [0.4]),
        ([[0.3, 0.25, 0.2, 0.15, 0.1]], [0.8]),
        ([[0.5, 0.5], [0.8, 0.2], [0.4, 0.3, 0.3]], [0.15]),
        ([[0.6, 0.4]], [0.3, 0.55, 0.15]),
    ],
)
@pytest.mark.parametrize("gap", [0.08, 0.01])
def test_it_meets_every_bound_at_nearly_the_least_cost(attributes, volume, gap):
    merit, chances = draw_people(attributes)
    if len(volume) == 1:
        response, benefits = Threshold(), special.expit(merit)[None] - 0.5
    else:
        response, benefits = Argmax(), special.softmax([-merit, np.ones(ROWS), merit - 1], axis=0)
        benefits += np.random.default_rng(1).normal(0, 0.05, benefits.shape)
    rates = state_rates(chances, len(volume))
    free, _, first_gap = solve(response, benefits, rates, volume, 2)
    decisions, shares, widest = solve(response, benefits, rates, volume, gap)
    assert first_gap > 0.1 and widest < gap + 0.006 and shares == pytest.approx(volume, abs=0.004)
    best = find_best_benefit(benefits, rates, list(shares), widest)
    assert best - (decisions * benefits).sum() < 0.03 * ((free - decisions) * benefits).sum()


def test_a_regressions_gap_closes_by_the_orthogonal_projection():
    merit, chances = draw_people([[0.5, 0.3, 0.2], [0.6, 0.4]])
    rates = state_rates(chances, 1)
    predictions, _, widest = solve(Prediction(lambda margins: margins), merit[None], rates, [merit.mean()], 0)
    explained = rates.expected[0] @ np.linalg.lstsq(rates.expected[0], merit)[0]
    assert widest < 1e-3 and predictions[0] == pytest.approx(merit - explained + merit.mean(), abs=5e-3)


def test_a_gap_that_no_estimate_can_close_keeps_finite_multipliers_and_the_volume():
    merit, _ = draw_people([])
    benefits, rates = special.expit(merit)[None] - 0.5, state_rates([np.full((ROWS, 2), 0.5)], 1)
    in_group = np.column_stack([merit > 0, merit <= 0, np.ones(ROWS)])
    rates = rates._replace(members=(in_group / in_group.sum(axis=0))[None])
    _, shares, widest = solve(Threshold(), benefits, rates, [0.3], 0)
    assert widest > 0.5 and shares == pytest.approx([0.3], abs=0.01)


@pytest.mark.parametrize("shares", [[0.85], [0.01], [0.2, 0.7, 0.1], [0.02, 0.3, 0.3, 0.3, 0.08]])
@pytest.mark.parametrize("weighted", [False, True])
def test_share_costs_give_each_outcome_its_share(shares, weighted):
    random = np.random.default_rng(0)
    margins = random.normal(size=(4, len(shares), ROWS)) + random.normal(0, 3, (4, len(shares), 1))
    weights = random.exponential(size=ROWS) if weighted else None
    response = Threshold() if len(shares) == 1 else Argmax()
    decisions = response.respond(margins - find_share_costs(margins, shares, weights)[..., None])
    assert np.average(decisions, axis=2, weights=weights) == pytest.approx(np.tile(shares, (4, 1)), abs=0.004)


@pytest.mark.parametrize("weighted", [False, True])
def test_quantile_cuts_have_their_shares_above_them(weighted):
    random = np.random.default_rng(0)
    margins, shares = random.normal(size=(3, ROWS)), np.array([1.004, 0.85, 0.1, -0.004])
    weights = np.exp(margins[0] / 4) if weighted else None
    above = margins[:, None] > find_quantile_cuts(margins, shares, weights)[..., None]
    assert np.average(above, axis=2, weights=weights) == pytest.approx(np.tile(shares.clip(0, 1), (3, 1)), abs=0.002)


def test_tied_rows_stay_together_on_the_nearer_side():
    margins = np.repeat([1.0, 2.0, 3.0], [50, 30, 20])[None, None]
    cuts = [find_share_costs(margins, [share], None).item() for share in (0.01, 0.3, 0.4, 0.99)]
    assert cuts == [2.5, 2.5, 1.5, 1.5]


def test_chosen_knots_follow_a_bend_better_than_a_grid_of_as_many():
    def bend(places):
        return (places[:, :1] - 0.6 * places[:, 1:] - 0.23).abs()

    solved, grid = place_knots(2, 25), place_knots(2, 121)
    candidates, places = list_candidates(solved, 900), torch.rand(3000, 2, generator=torch.manual_seed(0)).double()
    chosen = Knots(choose_knots(candidates, bend(candidates), torch.ones(925, 1), 25, 121))
    assert chosen.points[:25].equal(solved.points) and len(chosen.points.unique(dim=0)) == 121
    ours, grids = ((each.interpolate(bend(each.points), places) - bend(places)).abs().max() for each in (chosen, grid))
    assert ours < 0.6 * grids


def test_knots_on_a_line_interpolate_linearly():
    knots, values = place_knots(1, 49), torch.randn(49, dtype=torch.float64, generator=torch.manual_seed(0))
    places = torch.linspace(0, 1, 200, dtype=torch.float64)
    expected = np.interp(places, np.linspace(0, 1, 49), values)
    assert knots.interpolate(values, places[:, None]).numpy() == pytest.approx(expected, abs=1e-9)


@pytest.mark.parametrize(("dimensions", "most"), [(2, 27), (3, 125), (4, 27), (7, 125), (39, 27)])
def test_knots_give_back_their_values_and_any_linear_function(dimensions, most):
    knots, generator = place_knots(dimensions, most), torch.manual_seed(0)
    values = torch.randn(len(knots.points), 2, dtype=torch.float64, generator=generator)
    assert knots.interpolate(values, knots.points).numpy() == pytest.approx(values.numpy(), abs=1e-6)
    assert knots.interpolate(values, torch.zeros(1, dimensions)).equal(values[:1])
    slopes, places = torch.arange(dimensions).double(), torch.rand(9, dimensions, generator=generator).double()
    assert knots.interpolate(knots.points @ slopes, places).numpy() == pytest.approx(
        (places @ slopes).numpy(), abs=1e-5
    )

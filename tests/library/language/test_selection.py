"""A language model's limits hold on new rows, with the goal's confidence."""

import pytest
import torch

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.intervals import estimate_mean
from gmooar.core.problem import Scores
from gmooar.language.reward_spec import RewardsSpec
from gmooar.language.selection import LanguageSelector
from gmooar.schema.goal import Goal
from gmooar.schema.results import Front, Summary
from gmooar.schema.scaled_weights import ScaledWeights

SHARES = torch.linspace(0, 1, 21).double()


def simulate(generator, rows=40):
    """A front whose true KL divergence and reward are both the first share, measured on one draw of skewed rows."""
    shared, own = (torch.randn(size, rows, generator=generator) for size in (1, len(SHARES)))
    mean = estimate_mean(SHARES[:, None] * (0.5 * shared + 0.1 * own - 0.13).exp())
    objectives = torch.stack([-SHARES, mean.value], dim=1)
    scores = Scores(objectives, {"reward": SHARES}, SHARES < 0, {"kl": mean.interval}, {"kl": mean.basis})
    points = ConditionedModel.make_points(torch.stack([SHARES, 1 - SHARES], dim=1).tolist(), scores)
    spec = RewardsSpec(model="some/model", objectives=[{"name": "reward"}, {"name": "kl", "type": "kl"}])
    summary = Summary.model_construct(
        description=spec.describe(),
        validation=Front.model_construct(points=points),
        test=None,
        curve=points,
        certifying_rows=rows,
        weight_map=ScaledWeights(kind="exact", scales=[1, 1]),
    )
    return LanguageSelector(summary, conditioned=None, continuous=True, has_data=False)


def test_a_limit_is_broken_about_as_rarely_as_the_confidence_says():
    generator = torch.Generator().manual_seed(0)
    selectors = [simulate(generator) for _ in range(200)]

    def share_broken(confidence):
        goal = Goal(maximize="reward", at_most={"kl": 0.79}, confidence=confidence)
        return sum(each.select(goal).point.preference[0] > 0.79 for each in selectors) / len(selectors)

    assert share_broken(0) > 0.35 and 0.04 < share_broken(0.9) < 0.15 and share_broken(0.99) < 0.035


def test_a_limit_that_is_met_only_as_measured_is_not_feasible():
    selector = simulate(torch.Generator().manual_seed(0))
    highest = {"kl": max(point.objectives[1] for point in selector._summary.curve)}
    assert selector.select(Goal(at_least=highest, confidence=0)).feasible
    unsure = selector.select(Goal(at_least=highest))
    assert not unsure.feasible and unsure.guarantee is None and unsure.bounds["kl"] < highest["kl"]
    assert "a `confidence` of 0" in unsure.warnings[0]
    within = selector.select(Goal(maximize="reward", within={"kl": 0.5}))
    assert within.feasible and within.guarantee is None and "`within` is measured" in within.warnings[-1]


@pytest.mark.long
def test_the_search_between_solutions_keeps_the_bound_inside_the_limit(preferring):
    limit = preferring.front().points[2].objectives[1]
    sure, measured = (preferring.select(minimize="cats", at_most={"base": limit}, confidence=c) for c in (None, 0))
    assert sure.point.objectives[1] < sure.bounds["base"] <= limit == measured.point.objectives[1]
    assert sure.bounds["base"] == pytest.approx(limit, rel=0.05) and sure.warnings == []
    report = preferring.report(sure.point.preference, {"minimize": "cats", "at_most": {"base": limit}})
    assert sure.guarantee in report and "gmooar ship model --minimize=cats --at-most=base=" in report

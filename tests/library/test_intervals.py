"""Intervals from per-row values, against SciPy and against how often they cover the truth."""

import pytest
import torch
from scipy import stats

from gmooar.core.intervals import compute_bound, estimate_mean, estimate_rate, exponentiate


def covered(mean, truth):
    low, high = mean.interval.T
    return ((low <= truth) & (truth <= high)).double().mean().item()


def bound_of(mean, risk, upper):
    return compute_bound(mean.value.item(), tuple(mean.interval[0].tolist()), mean.basis, risk, upper)


@pytest.mark.parametrize("risk", [0.001, 0.1, 0.4])
def test_a_stored_interval_gives_the_rows_own_bound_at_any_risk(risk):
    values = torch.tensor([[0.01, 0.02, 0.1, 0.05, 2.0, 0.3]]).double()
    mean = estimate_mean(values, lowest=0)
    assert mean.interval[0, 0] == 0  # so the low end no longer shows the standard error
    expected = stats.ttest_1samp(values[0].numpy(), 0).confidence_interval(1 - 2 * risk)
    for upper, end in zip((False, True), expected, strict=True):
        assert bound_of(mean, risk, upper) == pytest.approx(end)
        assert bound_of(exponentiate(mean), risk, upper) == pytest.approx(torch.tensor(end).exp().item())
    for hits in (0, 30, 2000):
        rate = estimate_rate((torch.arange(2000) < hits)[None].double())
        expected = stats.binomtest(hits, 2000).proportion_ci(1 - 2 * risk, method="wilson")
        assert [bound_of(rate, risk, upper) for upper in (False, True)] == pytest.approx(list(expected), rel=5e-3)


def test_plain_rows_get_students_interval():
    values = torch.randn(1, 12, generator=torch.Generator().manual_seed(0)).double()
    expected = stats.ttest_1samp(values[0].numpy(), 0).confidence_interval()
    assert estimate_mean(values).interval[0].tolist() == pytest.approx(list(expected))


def test_a_rate_of_many_rows_gets_wilsons_interval_and_twelve_of_twelve_is_not_certain():
    hits = (torch.arange(2000) < 60).double()[None]
    expected = stats.binomtest(60, 2000).proportion_ci(method="wilson")
    assert estimate_rate(hits).interval[0].tolist() == pytest.approx(list(expected), rel=1e-3)
    assert estimate_rate(torch.ones(1, 12)).interval[0].tolist() == pytest.approx([0.71, 1], abs=0.01)


def test_tokens_of_one_row_and_rows_of_one_group_are_not_taken_as_independent():
    generator = torch.Generator().manual_seed(0)
    groups = torch.arange(120) // 3
    levels = torch.randn(3000, 40, generator=generator)[:, groups]  # each of 3000 trials stands for a solution
    counts = torch.randint(1, 30, (120,), generator=generator)
    assert 0.93 < covered(estimate_mean((3 + levels) * counts, counts, groups), 3) < 0.96
    assert covered(estimate_mean((3 + levels) * counts, counts), 3) < 0.85
    assert 0.93 < covered(estimate_rate((levels > 0) * counts, counts, groups), 0.5) < 0.97


def test_rows_that_count_nothing_are_left_out_and_one_row_has_no_interval():
    values, counts = torch.tensor([[1.0, 0, 4, 2]]), torch.tensor([1, 0, 1, 1])
    found, expected = estimate_mean(values, counts), estimate_mean(values[:, [0, 2, 3]])
    torch.testing.assert_close((found.value, found.interval), (expected.value, expected.interval))
    assert found.basis == expected.basis
    assert estimate_mean(values[:, :1]).interval.isnan().all()

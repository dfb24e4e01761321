"""Each shortcut beside its plain form."""

import itertools
from typing import get_args

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st

from gmooar.io.inputs import rows_to_grid
from gmooar.tabular.analysis.intervals import compute_widest_gap
from gmooar.tabular.objective_specs.fairness import Criterion
from gmooar.tabular.objectives.classification import ClassificationObjective
from gmooar.tabular.objectives.fairness import FairnessObjective, Surrogate
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.preprocessing.typed_rows import TypedRows

ROW = {"income": 1.234, "debt": None, "age": 40, "city": "Zürich", "plan": "007", "joined": "2021-02-03", "id": 1}
numbers = st.none() | st.integers(-(10**20), 10**20) | st.floats(-1e30, 1e30) | st.sampled_from([1.234, 12.5, -0.0])
spellings = ["ZÜRICH ", "Zu\u0308rich", "na", "?", "", "007", "7", 7, 12.0, True, None]
categories = st.sampled_from(spellings) | st.text(max_size=3)
days = st.none() | st.dates().filter(lambda day: 1900 <= day.year < 2100).map(str)
cells = {"income": numbers, "debt": numbers, "age": numbers, "city": categories, "plan": categories, "joined": days}


@given(st.lists(st.fixed_dictionaries(cells), min_size=1, max_size=3))
@example([ROW])
def test_typed_rows_are_encoded_as_a_file_would_be(fair_model, rows):
    problem = fair_model.problem
    quick = TypedRows(problem.fitted.encoding).encode(rows)
    parsed = problem.reader._encode_grid(rows_to_grid(rows, problem.fitted.encoding.cell_kinds))
    torch.testing.assert_close(quick, parsed.encoded, rtol=0, atol=0, equal_nan=True)


@pytest.mark.parametrize(
    "odd",
    [{"income": "1,5"}, {"income": True}, {"age": 1e31}, {"Age ": 3}, {"joined": "2021-02-30"}, {"joined": 45322}],
)
def test_any_other_row_is_left_to_the_reader(fair_model, odd):
    assert TypedRows(fair_model.problem.fitted.encoding).encode([ROW, ROW | odd]) is None


RARE = [0.95, 0.05]
SURROGATE = Surrogate(temperature=0.5, rare_share=0.1, rare_gap_weight=2, rare_error_weight=1.5)


def plain_fairness_loss(head, outputs, target):
    def rates(selected, rows):
        sizes = head.to_compared_rates(head.sum_by_cell(torch.ones_like(selected[:1, rows]), target[rows]))
        return head.to_compared_rates(head.sum_by_cell(selected[:, rows], target[rows])) / sizes.clamp(min=1), sizes > 0

    margin = head.of.margin(outputs, head.favourable)
    hard, soft, soft_gap = (margin > 0).double(), (margin / 0.5).sigmoid(), 0
    for judging, trained in itertools.permutations([slice(0, None, 2), slice(1, None, 2)]):
        judged, known = rates(hard, judging)
        (signs,) = torch.autograd.grad(compute_widest_gap(judged.requires_grad_(), known).sum(), judged)
        soft_gap = soft_gap + (signs * rates(soft, trained)[0]).sum() / 2
    if head.of.shares == RARE:
        good, threshold = target % 2, head.of.threshold
        errors = 2 * (threshold * soft * (1 - good) + (1 - threshold) * (1 - soft) * good)
        soft_gap = 2 * soft_gap + 1.5 * errors.mean(dim=1).sum()
    return compute_widest_gap(*rates(hard, slice(None))), torch.autograd.grad(soft_gap, outputs)[0]


@pytest.mark.parametrize(
    ("shares", "threshold"), [([0.6, 0.4], 0.5), ([0.9, 0.05, 0.05], 0.5), (RARE, 0.5), (RARE, 0.2)]
)
@given(st.integers(0, 1000), st.integers(2, 60), st.integers(2, 5), st.sampled_from(get_args(Criterion)))
def test_the_fairness_loss_equals_autograd_through_each_halfs_rates(shares, threshold, seed, rows, groups, criterion):
    classes = list("abc")[: len(shares)]
    of = ClassificationObjective(name="y", start=0, classes=classes, shares=shares, favourable=1, threshold=threshold)
    head = FairnessObjective(name="gap", of=of, criterion=criterion, groups=list("ABCDE")[:groups], surrogate=SURROGATE)
    random = torch.Generator().manual_seed(seed)
    outputs = torch.randn(3, rows, len(classes) - 1, generator=random, dtype=torch.float64).requires_grad_()
    target = torch.randint(2 * groups, (rows,), generator=random).double()
    gaps = head.loss(outputs, Target(target))
    quick = gaps, torch.autograd.grad(gaps.sum(), outputs)[0]
    torch.testing.assert_close(quick, plain_fairness_loss(head, outputs, target), rtol=0, atol=1e-7)

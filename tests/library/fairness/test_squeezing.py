"""A gap that is closed by favouring nearly all or none, and the gap at other thresholds."""

import numpy as np
import pytest
import torch
from fairlearn.metrics import demographic_parity_difference

from gmooar.core.model import Model


@pytest.fixture
def squeezed(fair_model):
    """Call it with a push: weight on fairness then moves everyone's score alike, and changes no ranking."""
    model = Model.from_files(fair_model.to_files(include_data=True).__getitem__)

    def squeeze(push):
        family = model.conditioned
        for path in (family.network.path, family.network.fold_path):
            path.copy_(push * (1 - torch.logspace(0, -3, len(path)))[:, None, None])
        model.summary.curve = family.points([[1 - weight, weight] for weight in np.linspace(0, 1, 21)], "validation")
        return model

    return squeeze


@pytest.mark.parametrize(("push", "who"), [(-0.5, "everyone"), (0.5, "no one")])
def test_squeezing_is_named_on_both_splits_wherever_the_choice_is_shown(squeezed, push, who):
    model = squeezed(push)
    chosen = model.select(minimize="fairness.gap")
    said = [warning for warning in chosen.warnings if f"by giving 'yes' to nearly {who}" in warning]
    assert [warning.split(",")[0] for warning in said] == ["On validation", "On test"]
    assert model.selection_at(chosen.point.preference).warnings == said
    assert said[1] in model.evidence(chosen.point.preference).warnings
    assert model.report(chosen.point.preference).count("mainly by giving") == 2


def test_a_gap_that_is_truly_closed_draws_no_such_warning(fair_model):
    chosen = fair_model.select(minimize="fairness.gap")
    assert chosen.point.metrics["fairness.gap"] < 0.02 and chosen.warnings == []


def test_the_selection_rate_and_the_gaps_at_other_cut_offs_are_those_of_the_predictions(fair_model):
    found, rows = fair_model.evidence([1, 1], examples=0), fair_model.summary.rows
    cells = fair_model.problem.held_rows.to_records(list(range(rows["validation"], rows["validation"] + rows["test"])))
    scores = np.array([row["approved"]["score"] for row in fair_model.predict(cells, preference=[1, 1])])
    assert found.point.metrics["approved.selection_rate"] == pytest.approx((scores > 0.5).mean())
    assert [metric.key for metric in fair_model.summary.description.headline_metrics][-2:] == [
        "fairness.gap",
        "approved.selection_rate",
    ]
    for tenth, cut in enumerate(found.cut_offs["fairness"], 1):
        selected = scores > np.quantile(scores, 1 - tenth / 10)
        gap = demographic_parity_difference(selected, selected, sensitive_features=[row["sex"] for row in cells])
        assert (cut.selection_rate, cut.gap) == pytest.approx((tenth / 10, gap))
    assert tenth == 9

import copy

import numpy as np
import pandas as pd
import pytest
import torch
from fairlearn import metrics as fair
from scipy import stats

from gmooar.tabular.analysis.intervals import compute_gap_interval, compute_rate_interval, take_square_root
from gmooar.tabular.model import TableModel
from gmooar.tabular.objectives.target import Target
from tests.support import tables

PREFERENCE = [3, 3, 1, 1, 1, 1]


@pytest.mark.parametrize(
    ("name", "task", "good", "difference"),
    [
        ("parity", "approved", "yes", fair.demographic_parity_difference),
        ("opportunity", "approved", "yes", fair.equal_opportunity_difference),
        ("odds", "grade", "A", fair.equalized_odds_difference),
    ],
)
def test_group_metrics_equal_fairlearns(mixed_model, name, task, good, difference):
    found = mixed_model.evidence(PREFERENCE, "test", examples=10_000)
    cells = [example.cells for example in found.examples]
    rows, said = pd.DataFrame(cells), [p[task] for p in mixed_model.predict(cells, preference=PREFERENCE)]
    truth, decided = rows[task] == good, np.array([prediction["label"] == good for prediction in said])
    groups = rows[["sex"]]
    if name == "parity":
        bands = ["age under 35", "age 35 to under 60", "age 60 and over"]
        groups = groups.assign(age=pd.cut(rows.age, [0, 34.5, 59.5, 200], labels=bands))
    rates = {rate: getattr(fair, rate) for rate in ("selection_rate", "true_positive_rate", "false_positive_rate")}
    expected = fair.MetricFrame(
        metrics=rates | {"rows": fair.count}, y_true=truth, y_pred=decided, sensitive_features=groups
    )

    assert len(found.groups[name]) == len(expected.by_group) == (6 if name == "parity" else 2)
    probability = pd.Series([prediction["probabilities"][good] for prediction in said])
    for group in found.groups[name]:
        key = tuple(group.name.split(", ")) if name == "parity" else group.name
        assert {"rows": group.rows, **{r: getattr(group, r).value for r in rates}} == pytest.approx(
            dict(expected.by_group.loc[key])
        )
        members = groups.astype(str).agg(", ".join, axis=1) == group.name
        assert (group.mean_probability, group.positive_share) == pytest.approx(
            (probability[members].mean(), truth[members].mean())
        )
        surplus = (probability - truth)[members].groupby((probability * 10).astype(int).clip(upper=9)).sum()
        assert group.calibration_error == pytest.approx(surplus.abs().sum() / group.rows)
    labels = np.array([prediction["label"] for prediction in said])
    classes = "ABC" if task == "grade" else [good]
    gap = max(difference(rows[task] == each, labels == each, sensitive_features=groups) for each in classes)
    assert found.point.metrics[f"{name}.gap"] == pytest.approx(gap)
    assert found.headline[f"{name}.gap"].value == pytest.approx(gap)


def test_changed_rows_are_those_that_the_most_accurate_model_decides_otherwise(fair_model):
    found = fair_model.evidence([0, 1], "test", examples=10_000)
    rows, best = [example.cells for example in found.examples], fair_model.select(maximize="approved.accuracy").point
    ours, theirs = (fair_model.predict(rows, preference=preference) for preference in ([0, 1], best.preference))
    differs = [a["approved"]["label"] != b["approved"]["label"] for a, b in zip(ours, theirs, strict=True)]
    assert 0 < found.changed < found.rows
    assert differs == [example.changed for example in found.examples] == sorted(differs, reverse=True)
    assert found.changed == sum(differs)
    assert fair_model.evidence(best.preference, "validation").changed == 0


def test_among_equally_accurate_models_the_baseline_is_the_one_that_select_gives(fair_model):
    summary = copy.deepcopy(fair_model.summary)
    for point in summary.curve:
        point.metrics.update({"approved.accuracy": 0.8, "approved.error_rate": 0.2})
    tied = TableModel(fair_model.spec, summary, fair_model.conditioned)
    assert tied.evidence(tied.select(maximize="approved.accuracy").point.preference).changed == 0


def test_with_many_objectives_the_baseline_is_the_one_that_select_gives(mixed_model):
    for name in ("approved", "grade"):
        best = mixed_model.select(maximize=f"{name}.accuracy").point.preference
        for example in mixed_model.evidence(best).examples:
            assert example.baseline[name]["score"] == pytest.approx(example.prediction[name]["score"], abs=1e-5)


def test_a_group_with_12_positives_gets_a_wide_interval_and_a_warning(loans):
    frame = loans.copy()
    frame.loc[frame.index[frame.approved == "yes"][:60].union(frame.index[frame.approved == "no"][:200]), "sex"] = "X"
    problem = tables.problem(
        [tables.APPROVED, tables.BY_SEX | {"criterion": "equal_opportunity"}], split={"validation": 0.1}
    )
    model, _ = tables.trained({"problem": problem, "training": {"steps": 100}}, tables.table_of(frame))
    found = model.evidence([1, 1])
    _, large, small = found.groups["fairness"]
    assert small.positives == 12
    widths = [estimate.high - estimate.low for estimate in (small.true_positive_rate, large.true_positive_rate)]
    assert widths[0] > max(0.24, 2 * widths[1])
    assert found.headline["fairness.gap"].high - found.headline["fairness.gap"].low > 0.15
    assert [warning.split(" has ")[0] for warning in found.warnings] == ["Group 'X'"]
    assert any("'X'" in note for note in model.summary.notes)


@pytest.mark.parametrize(("hits", "rows"), [(12, 12), (0, 5), (40, 300)])
def test_rate_intervals_equal_scipys(hits, rows):
    estimate = compute_rate_interval(hits, rows)
    assert (estimate.low, estimate.high) == pytest.approx(
        stats.binomtest(hits, rows).proportion_ci(method="wilson"), abs=1e-6
    )


def test_the_rmse_interval_of_a_large_split_is_near_a_full_bootstrap():
    errors = np.random.default_rng(0).normal(0, 3, 8000) ** 2
    expected = np.sqrt(
        stats.bootstrap([errors], np.mean, n_resamples=1000, method="percentile", rng=0).confidence_interval
    )
    estimate = take_square_root(Target(torch.zeros(8000)).estimate_mean(torch.tensor(errors)))
    assert (estimate.low, estimate.high) == pytest.approx(tuple(expected), abs=0.01)


@pytest.mark.parametrize("rates", [(0.3, 0.3), (0.2, 0.35)])
def test_the_gap_interval_covers_the_true_gap_95_times_in_100(rates):
    random = np.random.default_rng(1)
    sizes = torch.tensor([[200.0, 0], [300, 0]], dtype=torch.float64)
    draws = [torch.tensor(random.binomial(sizes.long(), np.array(rates)[:, None])).double() for _ in range(400)]
    intervals = [compute_gap_interval(selected[:, :1] / sizes[:, :1], sizes[:, :1]) for selected in draws]
    assert 0.92 <= np.mean([interval.low <= rates[1] - rates[0] <= interval.high for interval in intervals]) <= 0.98

"""Every measure beside scikit-learn's or Fairlearn's, computed from the model's own predictions."""

import io
import json
import math

import fairlearn.metrics as fair
import numpy as np
import onnx
import pandas as pd
import pytest
from pydantic import ValidationError
from sklearn import metrics
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import gmooar
from gmooar.tabular.preprocessing.design import build_design
from tests.support import tables
from tests.support.tables import AMOUNT, APPROVED, BY_SEX, GRADE
from tests.support.tiers import long

COSTED = APPROVED | {"threshold": 0.5, "costs": {"false_positive": 5, "false_negative": 1}}
BY_REGION = BY_SEX | {"groups": ["region"]}
OBJECTIVES = [
    COSTED,
    GRADE,
    AMOUNT,
    BY_REGION | {"name": "parity"},
    BY_REGION | {"name": "opportunity", "criterion": "equal_opportunity"},
    BY_SEX | {"name": "odds", "criterion": "equalized_odds"},
    BY_REGION | {"name": "referred", "reference": "South", "min_group_size": 40},
    BY_REGION | {"name": "means", "of": "amount"},
    BY_REGION | {"name": "errors", "of": "amount", "criterion": "error_parity"},
]


def people(rows=3000, seed=0):
    frame, random = tables.loans(rows, seed), np.random.default_rng(seed + 1)
    region = np.where(frame.income > 52, "north", np.where(frame.age > 45, "south", "west"))
    frame["region"] = np.where((frame.income < 42) & (random.random(rows) < 0.2), "isles", region)
    return frame.assign(weight=random.lognormal(0, 0.8, rows) * np.where(frame.approved == "yes", 3, 1))


def held_out(model, split):
    table = model.problem
    return pd.DataFrame(table.held_rows.to_records(table.held_positions(split)))


def expected(model, rows, preference, weighted):
    said = model.predict(rows, preference=preference)
    weights = rows.weight.to_numpy() if weighted else np.ones(len(rows))
    w, good = {"sample_weight": weights}, (rows.approved == "yes").to_numpy()
    chosen = np.array([each["approved"]["label"] == "yes" for each in said])
    chance, table = np.array([each["approved"]["score"] for each in said]), model.problem
    outputs = table.outputs(model.conditioned.network, model._make_vector(preference)[None], table.encode(rows))
    grades = table.tasks[1].logits(outputs[0]).softmax(dim=1).numpy()  # a prediction has only the favourable one's
    assert grades[:, 0] == pytest.approx([each["grade"]["score"] for each in said])
    amounts = np.array([each["amount"]["value"] for each in said])
    (_, false_positives), (false_negatives, _) = metrics.confusion_matrix(good, chosen, **w)
    region, sex = {"sensitive_features": rows.region, **w}, {"sensitive_features": rows.sex, **w}

    def by_region(metric, truth, predicted):
        frame = fair.MetricFrame(
            metrics=metric, y_true=truth, y_pred=predicted, sensitive_features=rows.region, sample_params=w
        )
        return frame.by_group

    rates = by_region(fair.selection_rate, good, chosen)
    return {
        "approved.accuracy": metrics.accuracy_score(good, chosen, **w),
        "approved.balanced_accuracy": metrics.balanced_accuracy_score(good, chosen, **w),
        "approved.auc": metrics.roc_auc_score(good, chance, **w),
        "approved.log_loss": metrics.log_loss(good, chance, **w),
        "approved.selection_rate": fair.selection_rate(good, chosen, **w),
        "approved.precision": metrics.precision_score(good, chosen, **w),
        "approved.recall": metrics.recall_score(good, chosen, **w),
        "approved.f1": metrics.f1_score(good, chosen, **w),
        "approved.cost": (5 * false_positives + false_negatives) / weights.sum(),
        "grade.auc": metrics.roc_auc_score(rows.grade, grades, multi_class="ovr", **w),
        "grade.log_loss": metrics.log_loss(rows.grade, grades, **w),
        "amount.rmse": metrics.root_mean_squared_error(rows.amount, amounts, **w),
        "parity.gap": fair.demographic_parity_difference(good, chosen, **region),
        "parity.ratio": fair.demographic_parity_ratio(good, chosen, **region),
        "opportunity.gap": np.ptp(by_region(fair.true_positive_rate, good, chosen)[rows.region[good].unique()]),
        "odds.gap": fair.equalized_odds_difference(good, chosen, **sex),
        "odds.ratio": fair.equalized_odds_ratio(good, chosen, **sex),
        "referred.ratio": rates[rows.region.value_counts() >= 40].min() / rates["south"],
        "means.gap": np.ptp(by_region(fair.mean_prediction, rows.amount, amounts)),
        "errors.gap": np.ptp(by_region(metrics.root_mean_squared_error, rows.amount, amounts)),
    }


@pytest.fixture(scope="module", params=[long(False), True], ids=["plain", "weighted"])
def weighted(request):
    return request.param


@pytest.fixture(scope="module")
def model(weighted):
    problem = gmooar.TableProblem(
        people(), OBJECTIVES, ignore=["id", "weight"], weights="weight" if weighted else None, split={"validation": 0.1}
    )
    return gmooar.fit(problem, steps=100, solutions=9)


@pytest.mark.parametrize("threshold", [None, 0.3])
def test_every_measure_equals_its_oracle_on_both_splits_and_in_an_audit(model, weighted, threshold):
    model, preference = (
        model.with_threshold({"approved": threshold}) if threshold else model,
        [6, 3, 3, 1, 1, 1, 1, 1, 1],
    )
    later = people(900, seed=4)
    found = [(held_out(model, split), model.evaluate(preference, split).metrics) for split in ("validation", "test")]
    for rows, measures in [*found, (later, model.audit(later, preference).measures)]:
        oracle = expected(model, rows, preference, weighted)
        assert {key: measures[key] for key in oracle} == pytest.approx(oracle, rel=2e-5, abs=1e-6)
    assert 0 < (later.region == "isles").sum() < 40


def test_the_groups_rates_are_weighted_and_their_rows_are_counted(model, weighted):
    rows, found = held_out(model, "test"), model.evidence(preference := [1] * 9)
    rows["chosen"] = [each["approved"]["label"] == "yes" for each in model.predict(rows, preference=preference)]
    for group, numbers in zip(found.groups["parity"], found.regression_groups["means"], strict=True):
        own = rows[rows.region == group.name]
        w = {"sample_weight": own.weight if weighted else None}
        assert (group.rows, group.positives, numbers.rows) == (len(own), (own.approved == "yes").sum(), len(own))
        assert group.selection_rate.value == pytest.approx(fair.selection_rate(own.chosen, own.chosen, **w))
        assert group.false_positive_rate.value == pytest.approx(
            fair.false_positive_rate(own.approved == "yes", own.chosen, **w), abs=1e-6
        )
        assert numbers.mean_label == pytest.approx(np.average(own.amount, weights=w["sample_weight"]))
    assert all(each.low <= each.value <= each.high for each in found.headline.values())
    assert "The ratio of 'referred' leaves out 'isles': fewer than 40 test rows." in found.warnings


def test_the_challengers_are_scikit_learns_on_the_same_rows(loans):
    frame = loans[["income", "age", "sex", "approved"]].assign(weight=1 + loans.id % 4)
    problem = gmooar.TableProblem(frame, [APPROVED, BY_SEX], weights="weight", split={"validation": 0.1})
    model, splits = gmooar.fit(problem, steps=20), build_design(problem.spec, problem.table).splits
    train, test, inputs = frame.iloc[splits["train"]], frame.iloc[splits["test"]], ["income", "age"]
    weights = train.weight / frame.weight.mean()
    oracles = [
        make_pipeline(StandardScaler(), LogisticRegression()).fit(
            train[inputs], train.approved, logisticregression__sample_weight=weights
        ),
        HistGradientBoostingClassifier().fit(train[inputs], train.approved, weights),
    ]
    assert [each.name for each in model.summary.challengers] == ["Logistic regression", "Boosted trees"]
    for challenger, oracle, near in zip(model.summary.challengers, oracles, (1e-4, 5e-3), strict=True):
        chance = oracle.predict_proba(test[inputs])[:, 1]
        area = metrics.roc_auc_score(test.approved, chance, sample_weight=test.weight)
        assert challenger.test.metrics["approved.auc"] == pytest.approx(area, abs=near)
        assert challenger.name in model.report([1, 1]) and challenger.name in [
            trace.name for trace in model.plot().data
        ]


def test_a_moved_cut_off_reaches_every_figure_and_file_and_outlasts_saving(fair_model, loans, tmp_path):
    preference, rows = [0.6, 0.4], loans.head(300)
    fair_model.with_threshold(0.8).save(tmp_path, include_data=True)
    moved = gmooar.load(tmp_path)
    before, after = (model.predict(rows, preference=preference) for model in (fair_model, moved))
    chances = [each["approved"]["score"] for each in after]
    assert chances == [each["approved"]["score"] for each in before]
    labels = ["yes" if chance > 0.8 else "no" for chance in chances]
    assert [each["approved"]["label"] for each in after] == labels
    assert pd.read_csv(io.BytesIO(moved.score(rows, preference).csv))["predicted approved"].tolist() == labels
    exported = {each.key: each.value for each in onnx.load_from_string(moved.export(preference)).metadata_props}
    assert json.loads(exported["approved.threshold"]) == 0.8
    assert "above 0.8 (moved after training, from 0.5)" in " ".join(moved.report(preference).split())

    def rates(summary):
        points = [*summary.curve, *summary.test.points, *(each.test for each in summary.challengers)]
        return np.array([point.metrics["approved.selection_rate"] for point in points])

    assert (rates(moved.summary) < rates(fair_model.summary)).all()
    assert (moved.summary.thresholds, moved.with_threshold(0.5).summary) == ({"approved": 0.8}, fair_model.summary)


def test_a_bound_is_worked_out_again_at_a_moved_cut_off(fair_model):
    goal = {"maximize": "approved.accuracy", "at_least": {"approved.selection_rate": 0.3}, "confidence": 0.9}
    usual, near, far = (fair_model.with_threshold(cut).select(**goal) for cut in (0.5, 0.45, 0.9))
    assert usual.feasible and near.feasible and near.band != usual.band
    assert "threshold was not moved to suit" in near.guarantee and "threshold" not in usual.guarantee
    assert (far.feasible, far.guarantee) == (False, None)


@pytest.mark.parametrize(
    ("threshold", "message"),
    [(1, "from 0.001 to 0.999"), (math.nan, "from 0.001"), ({"fairness": 0.5}, "'fairness' is none")],
)
def test_a_wrong_cut_off_is_refused(fair_model, threshold, message):
    with pytest.raises(gmooar.InputError, match=message):
        fair_model.with_threshold(threshold)


def test_a_goal_can_ask_for_the_best_auc_under_a_ratio(fair_model):
    best = fair_model.select(maximize="approved.auc").point.metrics
    chosen = fair_model.select(maximize="approved.auc", at_least={"fairness.ratio": 0.8}, confidence=0)
    assert best["fairness.ratio"] < 0.8 <= chosen.point.metrics["fairness.ratio"]
    allowed = [p.metrics["approved.auc"] for p in fair_model.summary.curve if p.metrics["fairness.ratio"] >= 0.8]
    assert chosen.point.metrics["approved.auc"] == max(allowed)
    assert chosen.rule.startswith("The highest AUC with parity ratio at least 0.800")
    sure = fair_model.select(maximize="approved.auc", at_least={"fairness.ratio": 0.6}, confidence=0.9)
    assert sure.feasible and 0.6 <= sure.bounds["fairness.ratio"] < sure.point.metrics["fairness.ratio"]


@pytest.mark.long
def test_fair_regression_closes_the_gap_in_means_for_far_less_than_a_constant_would():
    model = gmooar.fit(
        gmooar.TableProblem(
            tables.loans(15_000), [AMOUNT, BY_SEX | {"of": "amount"}], ignore=["id", "grade", "approved"]
        )
    )
    later = tables.loans(6000, seed=8)
    accurate, even = (
        model.audit(later, goal=goal).measures for goal in ({"minimize": "amount.rmse"}, {"minimize": "fairness.gap"})
    )
    assert even["fairness.gap"] < 50 and accurate["fairness.gap"] > 220
    assert even["amount.rmse"] < 0.75 * later.amount.std()
    assert "Mean prediction" in model.report([1, 1])


@pytest.mark.long
def test_fair_regression_narrows_the_gap_in_errors():
    def rows(count, seed):
        """One slope has to serve two groups that need opposite ones."""
        random = np.random.default_rng(seed)
        (x, shared), small = random.normal(size=(2, count)), random.random(count) < 0.25
        amount = shared + np.where(small, -x, x) + random.normal(0, 0.3, count)
        return pd.DataFrame({"x": x, "shared": shared, "sex": small, "amount": amount})

    model = gmooar.fit(
        gmooar.TableProblem(rows(15_000, 0), [AMOUNT, BY_SEX | {"of": "amount", "criterion": "error_parity"}])
    )
    accurate, even = (
        model.audit(rows(4000, 1), goal={"minimize": key}).measures for key in ("amount.rmse", "fairness.gap")
    )
    assert even["fairness.gap"] < 0.15 and accurate["fairness.gap"] > 0.7 and even["amount.rmse"] < 1.15


@pytest.mark.parametrize(
    ("fairness", "message"),
    [
        ({"of": "amount", "criterion": "equalized_odds"}, "one of demographic_parity, error_parity"),
        ({"criterion": "error_parity"}, "one of demographic_parity, equal_opportunity"),
        ({"of": "amount", "reference": "F"}, "has no ratio"),
        ({"reference": "X"}, "reference: 'sex' never holds 'X', only 'F', 'M'"),
    ],
)
def test_a_fairness_objective_that_does_not_fit_its_task_is_refused(loans, fairness, message):
    with pytest.raises((ValidationError, gmooar.InputError), match=message):
        gmooar.fit(gmooar.TableProblem(loans, [APPROVED, AMOUNT, BY_SEX | fairness]))

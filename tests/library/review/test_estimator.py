import pickle
from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
import sklearn
from fairlearn.metrics import demographic_parity_ratio
from sklearn.compose import make_column_transformer
from sklearn.exceptions import NotFittedError
from sklearn.model_selection import cross_validate
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler
from sklearn.utils.estimator_checks import estimator_checks_generator

import gmooar
from gmooar.errors import LimitNotMetWarning
from tests.support import tables
from tests.support.rules import all_tables_large

GOAL = {"maximize": "auc", "at_least": {"ratio": 0.85}}
EXCEPTIONS = {
    "check_sample_weight_equivalence_on_dense_data": "repeated rows are dealt into other splits than one heavy row is"
}


# The check of the array API runs only where SciPy was started in that mode, and the estimator claims no such support.
CHECKS = [
    pair
    for pair in estimator_checks_generator(gmooar.ParetoClassifier(steps=50))
    if "array_api" not in pair[1].func.__name__
]


@pytest.mark.long
@pytest.mark.parametrize(("estimator", "check"), CHECKS, ids=[check.func.__name__ for _, check in CHECKS])
def test_scikit_learns_checks(estimator, check):
    outcome = pytest.raises(AssertionError) if check.func.__name__ in EXCEPTIONS else nullcontext()
    with outcome, all_tables_large():  # which spares each of a hundred tiny fits its search for a weight decay
        check(estimator)


@pytest.mark.parametrize("routed", [False, True])
@pytest.mark.long
def test_it_works_in_a_pipeline_under_cross_validate(routed):
    loans = tables.loans(14_000)
    inputs, labels = loans[["income", "debt", "age", "city", "plan"]], loans.approved
    prepare = make_column_transformer(
        (OneHotEncoder(sparse_output=False), ["city", "plan"]), remainder=StandardScaler()
    )
    with sklearn.config_context(enable_metadata_routing=routed):
        fair = gmooar.ParetoClassifier(GOAL)
        pipeline = Pipeline(
            [("prepare", prepare), ("fair", fair.set_fit_request(sensitive_features=True) if routed else fair)]
        )
        params = {"fair__" * (not routed) + "sensitive_features": loans.sex}
        found = cross_validate(
            pipeline, inputs, labels, params=params, cv=2, scoring="roc_auc", return_estimator=True, return_indices=True
        )
    assert found["test_score"].min() > 0.88
    for fitted, rows in zip(found["estimator"], found["indices"]["test"], strict=True):
        good, sex = labels[rows] == "yes", loans.sex[rows]
        assert demographic_parity_ratio(good, good, sensitive_features=sex) < 0.6
        assert demographic_parity_ratio(good, fitted.predict(inputs.iloc[rows]) == "yes", sensitive_features=sex) > 0.72


@pytest.mark.filterwarnings("error::UserWarning")
@pytest.mark.compatibility
def test_it_takes_a_frame_with_categories_several_groups_and_any_labels(loans):
    shuffled = loans.sample(frac=1, random_state=0)
    inputs, labels = shuffled[tables.INPUTS], np.where(shuffled.approved == "yes", -1, 7)
    groups = shuffled[["sex"]].assign(old=shuffled.age > 50)
    fitted = gmooar.ParetoClassifier({"at_least": {"ratio": 0.7}}, favourable=-1, threshold=0.6)
    with pytest.warns(gmooar.FitWarning, match="can stand in for 'sensitive feature"):  # any other is an error
        fitted.fit(inputs, labels, sensitive_features=groups)
    assert len(fitted.model_.evidence([1, 1]).groups["fairness"]) == 4
    fitted = pickle.loads(pickle.dumps(fitted))
    assert (fitted.predict(inputs) == np.where(fitted.decision_function(inputs) > 0, 7, -1)).all()
    assert (fitted.predict(inputs) != np.where(fitted.predict_proba(inputs)[:, 0] > 0.6, -1, 7)).any()
    assert fitted.score(inputs, labels) > 0.75 and fitted.selection_.point.metrics["fairness.ratio"] >= 0.7


def test_without_groups_it_predicts_the_likeliest_of_several_classes():
    random = np.random.default_rng(0)
    inputs = random.normal(size=(400, 2))
    labels = np.digitize(inputs[:, 0] + random.normal(size=400), [-1.5, 1.5])
    fitted = gmooar.ParetoClassifier(steps=30).fit(inputs, labels)
    assert (fitted.predict(inputs) == fitted.predict_proba(inputs).argmax(axis=1)).all()


def test_a_goal_that_cannot_be_met_or_measured_is_not_passed_over(loans):
    inputs = loans[["income", "age"]]
    with pytest.raises(gmooar.InputError, match="pass `sensitive_features`"):
        gmooar.ParetoClassifier(GOAL).fit(inputs, loans.approved)
    with pytest.raises(gmooar.InputError, match="rename its column 'Y'"):
        gmooar.ParetoClassifier().fit(inputs.assign(Y=1), loans.approved, sensitive_features=loans.sex)
    hopeless = gmooar.ParetoClassifier({"at_least": {"auc": 0.999}}, steps=30, validation_fraction=0.2)
    with pytest.raises(gmooar.LimitNotMetError, match="No model meets the limits"):
        hopeless.fit(inputs, loans.approved, sensitive_features=loans.sex)
    with pytest.raises(NotFittedError):
        hopeless.predict(inputs)
    with pytest.warns(LimitNotMetWarning, match="No model meets the limits"):
        hopeless.set_params(accept_nearest=True).fit(inputs, loans.approved, sensitive_features=loans.sex)


def test_it_holds_a_volume_on_an_existing_score_with_two_known_gaps(loans):
    inputs = pd.DataFrame({"score": loans.income - loans.debt.fillna(20) + loans.age / 5})
    groups = pd.DataFrame({"sex": loans.sex.mask(loans.id % 9 == 0), "old": (loans.age > 50).astype(int)})
    goal = {"maximize": "accuracy", "at_most": {"gap": 0.08}}
    options = {"score_column": "score", "group_use": "known", "selection_rate": 0.3, "separate_gaps": True}
    fitted = gmooar.ParetoClassifier(goal, **options).fit(inputs, loans.approved, sensitive_features=groups)
    assert fitted.selection_.feasible and fitted.selection_.bounds.keys() == {"fairness.gap", "fairness 2.gap"}
    selected = pd.Series(fitted.predict(inputs, sensitive_features=groups) == "yes")
    assert selected.mean() == pytest.approx(0.3, abs=0.02)
    assert all(np.ptp(selected.groupby(groups[name]).mean()) < 0.08 for name in groups)
    assert np.diff(fitted.predict_proba(inputs.sort_values("score"))[:, 1]).min() >= 0
    assert fitted.model_.select(maximize="y.accuracy").point.preference == [1, 0, 0]
    with pytest.raises(gmooar.InputError, match="a decision needs them too"):
        fitted.predict(inputs)

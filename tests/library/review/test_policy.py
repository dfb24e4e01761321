"""What a user can ask of a fair decision, and what comes back: groups, the split, predictions and the export."""

import html
import io

import numpy as np
import onnxruntime
import pandas as pd
import pytest
from pydantic import ValidationError
from sklearn import metrics

import gmooar
from gmooar.schema.goal import Goal
from gmooar.storage.upgrade import FORMAT_VERSION, upgrade_pin
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.spec import TableSpec
from tests.support import media, tables
from tests.support.tables import AMOUNT, APPROVED, BY_SEX, GRADE

BY_CITY = BY_SEX | {"name": "city", "groups": ["city"], "compare": ["zürich", "NA"]}


def design_of(table, objectives=(APPROVED, BY_SEX), **more):
    return build_design(TableSpec.model_validate(tables.problem(objectives, **more)), table)


def feed_of(session, frame):
    days = (pd.to_datetime(frame.joined) - pd.Timestamp(0)).dt.days
    cells = frame.assign(joined=days)
    return {
        each.name: cells[each.name].fillna("").to_numpy(object)
        if "string" in each.type
        else np.float32(cells[each.name])
        for each in session.get_inputs()
        if each.name != "preference"
    }


@pytest.fixture(scope="module")
def people(loans):
    return loans.assign(sex=loans.sex.mask(loans.id % 5 == 0))


@pytest.fixture(scope="module")
def known_model(people):
    by_age = BY_SEX | {"name": "age", "groups": ["sex", "age"], "bands": {"age": [40]}}
    problem = tables.problem([APPROVED | {"selection_rate": 0.1}, by_age, BY_CITY], group_use="known")
    return tables.trained({"problem": problem, "training": {"steps": 60}}, tables.table_of(people))[0]


@pytest.mark.parametrize(
    ("objectives", "more", "message"),
    [
        ([APPROVED | {"threshold": 0.6, "selection_rate": 0.3}, BY_SEX], {}, "not both"),
        ([APPROVED | {"score_column": "income"}, BY_SEX], {"group_use": "none"}, "nothing to adjust.*audit"),
        ([APPROVED | {"score_column": "income"}, AMOUNT], {}, "needs a fairness objective"),
        ([APPROVED | {"score_column": "city"}, BY_SEX], {}, "score_column: it needs numbers"),
        ([APPROVED | {"score_column": "amount"}, BY_SEX], {}, "cannot be the score"),
        ([GRADE | {"score_column": "income"}, BY_SEX | {"of": "grade"}], {}, "exactly two classes"),
        ([APPROVED, AMOUNT], {"group_use": "known"}, "needs a fairness objective"),
        ([APPROVED, BY_SEX], {"monotone": {"city": 1}}, "only numbers and dates"),
        ([APPROVED, BY_SEX], {"monotone": {"amount": 1}}, "not an input"),
        ([APPROVED, BY_SEX | {"compare": ["F", "X"]}], {}, "never holds 'X'"),
        ([APPROVED, BY_SEX | {"compare": ["F", "f"]}], {}, "a gap needs two groups"),
        ([APPROVED, BY_CITY | {"reference": "New York"}], {}, "not among the groups"),
        ([AMOUNT | {"column": "debt", "loss": "poisson"}, APPROVED], {}, "numbers of 0 or more"),
        ([APPROVED, BY_SEX], {"split": {"time": "joined", "cross_fit": True}}, "earlier than training's"),
    ],
)
def test_a_policy_that_cannot_be_kept_is_refused(loans_table, objectives, more, message):
    with pytest.raises((gmooar.InputError, ValidationError), match=message):
        design_of(loans_table, objectives, **more)


def test_the_default_split_suits_the_smallest_group_and_a_given_one_is_kept(loans_table):
    large = tables.loans(20_000)
    table = tables.table_of(large.assign(rare=large.id % 8 == 0))
    assert design_of(table).spec.split.validation == 0.1
    assert design_of(table, [APPROVED, BY_SEX | {"groups": ["rare"]}]).spec.split.validation == 0.2
    assert design_of(loans_table, [APPROVED, AMOUNT]).spec.split.validation == 0.1
    given = design_of(loans_table, split={"validation": 0.1}).spec
    assert given.split.validation == 0.1 and not given.allows_cross_fitting

    sent = TableSpec.model_validate_json(TableSpec.model_validate(tables.problem()).model_dump_json())
    filled = build_design(sent, loans_table).spec
    assert filled.split.validation == 0.3 and filled.allows_cross_fitting
    assert build_design(TableSpec.model_validate_json(filled.model_dump_json()), loans_table).spec.split == filled.split


def test_blank_and_unnamed_groups_count_for_accuracy_and_for_no_gap(known_model):
    later = tables.loans(2000, seed=1).pipe(lambda rows: rows.assign(sex=rows.sex.mask(rows.id % 3 == 0)))
    selected = pd.Series(
        [row["approved"]["label"] == "yes" for row in known_model.predict(later, preference=[3, 1, 1])]
    )
    good, found = later.approved == "yes", known_model.audit(later, [3, 1, 1]).measures
    by_city = selected.groupby(later.city).mean()
    wanted = {
        "age.gap": np.ptp(selected.groupby([later.sex, later.age >= 40]).mean()),
        "city.gap": abs(by_city["Zürich"] - by_city["NA"]),
        "approved.accuracy": metrics.accuracy_score(good, selected),
        "approved.precision": metrics.precision_score(good, selected),
        "approved.recall": metrics.recall_score(good, selected),
        "approved.f1": metrics.f1_score(good, selected),
    }
    assert {key: found[key] for key in wanted} == pytest.approx(wanted)


def test_a_known_group_moves_the_score_and_never_the_probability(known_model, loans):
    women, men = (known_model.predict(loans.head(200).assign(sex=sex), preference=[1, 3, 0]) for sex in "FM")
    assert [row["approved"]["probabilities"] for row in women] == [row["approved"]["probabilities"] for row in men]
    assert (
        np.mean([one["approved"]["score"] - other["approved"]["score"] for one, other in zip(women, men, strict=True)])
        > 0.02
    )
    cut_off = known_model.summary.trained_thresholds["approved"]
    assert all((row["approved"]["score"] > cut_off) == (row["approved"]["label"] == "yes") for row in women + men)
    with pytest.raises(gmooar.InputError, match="sex"):
        known_model.predict(loans.head(1).drop(columns="sex"), preference=[1, 1, 1])
    page = html.unescape(known_model.report([1, 1, 1]))
    assert "The decision is given each row's group" in page and "selects 10.0% of the rows" in page


def test_with_three_classes_the_gap_is_the_widest_of_any(loans_table):
    problem = tables.problem([GRADE | {"favourable": "B"}, BY_SEX | {"of": "grade"}], split={"validation": 0.2})
    model, later = tables.trained({"problem": problem, "training": {"steps": 40}}, loans_table)[0], tables.loans(900, 2)
    labels = [row["grade"]["label"] for row in model.predict(later, preference=[1, 0])]
    shares, audit = pd.crosstab(later.sex, np.array(labels), normalize="index"), model.audit(later, [1, 0])
    gaps = shares.diff().iloc[1].abs()
    assert audit.measures["fairness.gap"] == pytest.approx(gaps.max()) and gaps.max() > 2 * gaps["B"]
    assert audit.groups["fairness"][0].class_shares == pytest.approx(shares.loc["F"].to_dict())


def test_every_declined_row_has_a_reason_and_only_ones_that_counted_against_it(known_model, loans):
    scored = pd.read_csv(io.BytesIO(known_model.score(loans.head(120), [1, 1, 1], reasons=3).csv))
    effects = scored.filter(regex=r"^effect \d")
    declined = scored["predicted approved"] == "no"
    assert declined.any() and (effects[declined].iloc[:, 0] < 0).all() and not (effects[declined] >= 0).any(axis=None)
    total = scored["baseline (approved)"] + effects.sum(axis=1) + scored["other effects (approved)"]
    assert total.to_numpy() == pytest.approx(scored["score (approved)"].to_numpy(), abs=1e-6)


@pytest.fixture(scope="module")
def blind_model(loans_table):
    objectives = [APPROVED | {"selection_rate": 0.3}, AMOUNT, BY_SEX]
    problem = tables.problem(objectives, group_use="none", monotone={"income": 1})
    return tables.trained({"problem": problem, "training": {"steps": 30}}, loans_table)[0]


@pytest.mark.parametrize("name", ["fair_model", "mixed_model", "known_model", "blind_model"])
def test_one_exported_file_predicts_as_the_model_does_at_any_preference(name, people, request):
    model, rows = request.getfixturevalue(name), people.head(300)
    session = onnxruntime.InferenceSession(model.export(slider=True))
    count = len(model.summary.description.objectives)
    for preference in np.random.default_rng(0).dirichlet(np.ones(count), 10):
        feed = feed_of(session, rows) | {"preference": np.float32(7 * preference)}
        scores, labels, probabilities = session.run(["approved", "approved.label", "approved.probabilities"], feed)
        said = [row["approved"] for row in model.predict(rows, preference=preference.tolist())]
        assert scores[:, 1] == pytest.approx([row["score"] for row in said], abs=1e-4)
        assert probabilities[:, 1] == pytest.approx([row["probabilities"]["yes"] for row in said], abs=1e-4)
        assert labels.tolist() == [row["label"] for row in said]
    with pytest.raises(gmooar.InputError, match="either a preference"):
        model.export([1] * count, slider=True)


def test_the_report_says_that_no_group_is_estimated(blind_model):
    page = html.unescape(blind_model.report([1, 1, 1]))
    assert "no part of it estimates one" in page and "never makes the outcome less favourable" in page


@pytest.mark.parametrize(
    ("goal", "confidence"),
    [
        ({"at_most": {"fair.gap": 0.1}}, 0),
        ({"at_most": {"fair.gap": 0.1}, "confidence": None}, 0),
        ({"at_most": {"fair": 0.1}, "at_least": {"y.accuracy": 0.7}, "confidence": 0.8}, 0.8),
        ({"at_most": {"fair.gap": 0.1}, "at_least": {"y.auc": 0.7}, "confidence": 0.8}, 0),
        ({"at_most": {"of a regression.gap": 3}, "confidence": 0.9}, 0),
        ({"at_most": {"fair.gap": 0.1}, "within": {"y.accuracy": 0.1}, "confidence": 0.9}, 0),
    ],
)
def test_an_earlier_pin_asks_for_bounds_only_if_they_chose_it(goal, confidence):
    point = {"metrics": dict.fromkeys(["y.accuracy", "y.auc", "fair.gap", "fair.ratio", "of a regression.gap"], 0.5)}
    assert Goal(**upgrade_pin({"goal": goal, "point": point}, None)["goal"]).confidence == confidence
    todays = {"goal": Goal(**goal).model_dump(), "point": point, "format_version": FORMAT_VERSION}
    assert upgrade_pin(todays, None) == todays


def test_costs_set_the_cut_off_and_take_the_error_rates_place_on_the_front(loans_table):
    costed = APPROVED | {"costs": {"false_positive": 3, "false_negative": 1}}
    problem = tables.problem([costed, BY_SEX], split={"validation": 0.2})
    model, _ = tables.trained({"problem": problem, "training": {"steps": 30}}, loans_table)
    assert model.summary.trained_thresholds == {"approved": 0.75}
    assert model.summary.description.objectives[0].plotted.key == "approved.cost"
    assert model.evidence(model.select(minimize="approved.cost").point.preference).changed == 0


@pytest.mark.long
def test_a_sliders_example_runs_on_a_text(tmp_path):
    problem = gmooar.TableProblem(media.reviews(300), [media.LIKED, media.BY_AGE], encoders={"review": None})
    model, row = gmooar.fit(problem, steps=20), {"review": "Lovely, and so warm.", "price": 30.5, "shop": "web"}
    printed = media.run_example(model.export(slider=True), [row], tmp_path)
    assert media.largest_difference(printed, model.predict([row], preference=[1, 1])) < 1e-4

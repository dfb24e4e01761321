import io
import itertools
import math

import numpy as np
import pandas as pd
import pytest
import torch

import gmooar
from gmooar import limits
from gmooar.tabular.spec import TableSpec
from tests.support import tables
from tests.support.tables import APPROVED, BY_SEX
from tests.support.tiers import long


def planted(rows=6000):
    """The label follows `signal` and the group, and only `proxy` tells of the group."""
    random = np.random.default_rng(0)
    men, signal = random.random(rows) < 0.5, random.normal(size=rows)
    good = 2 * signal + 2.5 * (men - 0.5) + random.logistic(size=rows) > 0
    columns = {"noise": random.normal(size=rows), "signal": signal, "town": random.choice(list("abc"), rows)}
    columns["proxy"] = np.where(men ^ (random.random(rows) < 0.05), "golf", "yoga")
    return pd.DataFrame(columns | {"sex": np.where(men, "M", "F"), "approved": np.where(good, "yes", "no")})


@pytest.fixture(scope="module", params=["demographic parity by multipliers", long("a conditioned network")])
def model(request):
    again = [APPROVED | {"name": "again"}] * ("network" in request.param)
    return gmooar.fit(gmooar.TableProblem(planted(), [APPROVED, BY_SEX, *again]))


def test_importances_find_the_signal_and_show_the_proxy_being_given_up(model):
    fair = model.select(maximize="approved.accuracy", at_most={"fairness.gap": 0.04}).point.preference
    found = model.importances(fair)
    by_name = {each.column: each for each in found.tasks["approved"]}
    signal, proxy = by_name["signal"], by_name["proxy"]
    assert (
        signal.most_accurate > proxy.most_accurate > 3 * max(by_name[name].most_accurate for name in ("noise", "town"))
    )
    assert proxy.chosen < 0.5 * proxy.most_accurate and signal.chosen > 0.8 * signal.most_accurate
    assert "it relies less on 'proxy'" in found.summary("approved")
    assert len(proxy.along) == len(found.path) == (11 if len(fair) == 2 else 0)
    assert not found.path or min(proxy.along) < 0.35 * proxy.along[0]


def test_reasons_are_near_exact_shapley_values(model):
    preference, rows = [1] + [0] * (len(model.spec.problem.objectives) - 1), planted(3)
    explainer, table = model._explainer, model.problem
    background = explainer._sample
    for row, reasons in zip(table.encode(rows), model.reasons(rows, preference=preference), strict=True):
        worth = {
            taken: explainer._compute_scores(
                model._make_vector(preference)[None], row.where(torch.tensor(taken), background)
            )[0].mean()
            for taken in itertools.product([False, True], repeat=4)
        }
        for place, name in enumerate(explainer.columns):
            exact = sum(
                (worth[*taken[:place], True, *taken[place + 1 :]] - worth[taken]) / (4 * math.comb(3, sum(taken)))
                for taken in worth
                if not taken[place]
            )
            assert reasons["approved"].effects[name] == pytest.approx(float(exact), abs=0.02)


def test_a_rows_reasons_add_up_to_its_scores_difference_from_the_baseline(mixed_model, loans):
    preference, rows = [3, 2, 2, 1, 1, 1], loans.head(25)
    said, found = mixed_model.predict(rows, preference=preference), mixed_model.reasons(rows, preference=preference)
    typical = mixed_model._explainer._walks[0]
    table, vector = mixed_model.problem, mixed_model._make_vector(preference)[None]
    usual = table.decode(table.outputs(mixed_model.conditioned.network, vector, typical)[0])
    for task, score in {
        "approved": lambda each: each["score"],
        "grade": lambda each: each["score"],
        "amount": lambda each: each["value"],
    }.items():
        baseline = np.mean([score(each[task]) for each in usual])
        for prediction, reasons in zip(said, found, strict=True):
            assert (reasons[task].score, reasons[task].baseline) == pytest.approx((score(prediction[task]), baseline))
            assert sum(reasons[task].effects.values()) == pytest.approx(score(prediction[task]) - baseline, abs=1e-6)


def test_reasons_tell_the_shift_from_the_effects_on_the_probability(fair_model, loans):
    rows = loans.head(5)
    accurate, fair = ([row["approved"] for row in fair_model.reasons(rows, preference=at)] for at in ([1, 0], [1, 3]))
    probabilities = [row["approved"]["probabilities"]["yes"] for row in fair_model.predict(rows, preference=[1, 3])]
    for before, after in zip(accurate, fair, strict=True):
        assert after.includes_shift and not after.is_probability
        assert after.effects_without_shift == pytest.approx(before.effects_without_shift, abs=1e-6)
        assert after.effects != pytest.approx(after.effects_without_shift, abs=1e-3)
    totals = [sum(each.effects_without_shift.values()) for each in fair]
    assert np.diff(totals) == pytest.approx(np.diff(probabilities), abs=1e-5)
    unfair = gmooar.fit(gmooar.TableProblem(planted(400), [APPROVED, APPROVED | {"name": "again"}]), steps=4)
    plain = unfair.reasons(planted(1), preference=[1, 1])[0]["approved"]
    assert (plain.is_probability, plain.includes_shift, plain.effects_without_shift) == (True, False, None)


def test_a_scored_file_has_the_same_main_reasons(fair_model, loans):
    rows = loans.head(12)
    scored = pd.read_csv(io.BytesIO(fair_model.score(rows, [1, 1], reasons=2).csv))
    for (_, line), reasons in zip(scored.iterrows(), fair_model.reasons(rows, preference=[1, 1]), strict=True):
        effects, is_declined = reasons["approved"].effects, line["predicted approved"] == "no"
        named = [column for column, effect in effects.items() if effect < 0 or not is_declined]
        assert line[["reason 1 (approved)", "reason 2 (approved)"]].dropna().tolist() == named[:2]
    parts = scored.filter(regex=r"^(baseline|effect|other effects)")
    np.testing.assert_allclose(parts.sum(axis=1), scored["score (approved)"], atol=1e-6)
    assert parts.shape[1] == 4


def test_too_many_rows_for_reasons_are_refused_at_once(fair_model, loans, monkeypatch):
    monkeypatch.setattr(limits, "REASONS_WORK", 12_000)
    with pytest.raises(gmooar.InputError, match="given for 100 rows at once, and there are 3,000"):
        fair_model.score(loans, [1, 1], reasons=3)


@pytest.mark.parametrize(
    ("column", "named"),
    [
        (lambda rows: rows.sex, True),
        (lambda rows: (rows.sex == "M") * 100 + rows.age, True),
        (lambda rows: rows.age.where(rows.sex == "M"), True),
        (lambda rows: rows.age, False),
        (lambda rows: "c" + (rows.id // 7).astype(str), False),
    ],
)
@pytest.mark.parametrize("rows", [120, 3000])
def test_a_proxy_is_named_before_training(column, named, rows):
    frame = tables.loans(rows).drop(columns="plan")
    warnings = TableSpec(**tables.problem()).warnings(tables.table_of(frame.assign(other=column(frame))))
    assert [warning.split(":")[0] for warning in warnings if "stand in" in warning] == [
        "'other' can stand in for 'sex'"
    ] * named


def test_a_proxy_of_one_small_group_is_named_too(loans):
    frame = loans.assign(sex=loans.sex.mask(loans.id % 25 == 0, "X"), plan=loans.id % 25 == 0)
    assert any("'plan' can stand in" in each for each in TableSpec(**tables.problem()).warnings(tables.table_of(frame)))

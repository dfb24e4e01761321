"""An existing score under default settings: blank, reversed, on another scale, or the only input."""

import contextlib

import numpy as np
import onnxruntime
import pytest

import gmooar
from gmooar.errors import UnusualInputWarning
from gmooar.tabular.preprocessing.design import build_design
from gmooar.tabular.preprocessing.score_columns import require_rising_scores
from gmooar.tabular.spec import TableSpec
from tests.library.fairness.test_policy import CLAIM, HIRED, INPUTS, OTHERS, draw_people, draw_preferences, run
from tests.support import tables

BY_SEX = {"name": "sex", "type": "fairness", "of": "y", "groups": ["sex"]}
SCORED = HIRED | {"score_column": "risk"}
PEOPLE = draw_people(1_500, 0)
FAIR = [0.2, 0.8]


def fit(frame, *objectives):
    return gmooar.fit(gmooar.TableProblem(frame, [*objectives, BY_SEX]))


@pytest.fixture(scope="module")
def model():
    """The good outcome is the first class, which the argmax of NaNs would pick. The score tells much of the sex."""
    people = PEOPLE.assign(hired=PEOPLE["hired"].map({"yes": "hired", "no": "rejected"}))
    frame = people[["debt", "accent", "risk", "hired", "sex"]]
    return fit(frame, SCORED | {"favourable": "hired", "selection_rate": 0.6})


@pytest.fixture
def with_blanks():
    rows = OTHERS[:200].assign(hired=OTHERS["hired"].map({"yes": "hired", "no": "rejected"}))
    return rows.assign(risk=rows["risk"].mask(rows.index.isin([1, 4])))


def test_a_row_with_no_score_gets_no_decision(model, with_blanks):
    records = with_blanks[["debt", "accent", "risk"]].astype(object).where(with_blanks.notna(), None).to_dict("records")
    for rows in (with_blanks, records):
        with pytest.raises(gmooar.InputError, match=r"no score in 'risk'.*rows 2, 5\b"):
            model.predict(rows, preference=FAIR)
    with pytest.raises(gmooar.InputError, match=r"no score in 'risk'.*row 1\b"):
        model.trace(records[1], [FAIR])
    with pytest.raises(gmooar.InputError, match=r"no score in 'risk'.*rows 3, 6\b"):  # the header is row 1
        model.score(tables.csv(with_blanks), FAIR)


def test_an_audit_leaves_out_the_rows_with_no_score(model, with_blanks):
    audit = model.audit(with_blanks, FAIR)
    assert audit.measures == model.audit(with_blanks.dropna(), FAIR).measures
    assert "2 rows have no score in 'risk' and are left out." in audit.warnings
    with pytest.raises(gmooar.InputError, match="no row has a score"):
        model.audit(with_blanks.assign(risk=np.nan), FAIR)


@pytest.mark.parametrize("slider", [False, True])
def test_the_export_gives_a_row_with_no_score_nan_and_no_label(model, with_blanks, slider):
    feed = {name: with_blanks[name].to_numpy(np.float32) for name in ("debt", "accent", "risk")}
    feed |= {"preference": np.float32(FAIR)} if slider else {}
    session = onnxruntime.InferenceSession(model.export(slider=True) if slider else model.export(FAIR))
    scores, labels, probabilities = session.run(["y", "y.label", "y.probabilities"], feed)
    blank = with_blanks["risk"].isna().to_numpy()
    assert (np.isnan(np.hstack([scores, probabilities])) == blank[:, None]).all() and set(labels[blank]) == {""}
    assert list(labels[~blank]) == [row["y"]["label"] for row in model.predict(with_blanks[~blank], preference=FAIR)]


def test_a_higher_score_never_counts_against_a_row(model):
    rows = OTHERS.loc[OTHERS.index[:50].repeat(40)].assign(risk=np.tile(np.linspace(0.01, 0.99, 40), 50))
    task, outputs = run(model, draw_preferences(model), rows)
    assert task.scores(outputs)[..., 0].unflatten(1, (50, 40)).diff().min() > -1e-6


@pytest.mark.long
def test_another_task_may_fall_as_the_score_rises():
    frame = PEOPLE[["accent", "risk", "hired", "sex"]].assign(claim=100 - 50 * PEOPLE["risk"])
    model = fit(frame, SCORED, CLAIM | {"name": "loss"})
    assert model.evaluate([0.5, 0.5, 0]).metrics["loss.rmse"] < 0.15 * frame["claim"].std()


def test_a_score_alone_trains_and_says_that_it_gives_no_groups():
    model = fit(PEOPLE[["risk", "hired", "sex"]], SCORED | {"selection_rate": 0.6})
    assert any("nothing to estimate a row's group from" in note for note in model.summary.notes)
    task, outputs = run(model, draw_preferences(model), OTHERS[:4_000])
    assert (task.decisions(outputs) == task.favourable).double().mean(dim=1).numpy() == pytest.approx(0.6, abs=0.04)


@pytest.mark.parametrize(("task", "sign"), [(HIRED, -1), (HIRED | {"favourable": "no"}, 1), (CLAIM, -1)])
def test_a_reversed_score_is_refused_and_noise_seldom_is(task, sign):
    spec = TableSpec(dataset="people", objectives=[task | {"score_column": "risk"}, BY_SEX])
    frame = PEOPLE[[*INPUTS, task["column"], "sex"]]
    design = build_design(spec, tables.table_of(frame.assign(risk=-sign * PEOPLE["risk"])))
    passed = 0
    for noise in np.random.default_rng(1).random((300, len(frame))):
        with contextlib.suppress(gmooar.InputError):
            require_rising_scores(design.spec, frame.assign(risk=noise), design.targets)
            passed += 1
    assert passed >= 294  # one in 160 is refused by chance
    with pytest.raises(gmooar.InputError, match=r"'risk' is reversed.*[Nn]egate"):
        build_design(spec, tables.table_of(frame.assign(risk=sign * PEOPLE["risk"])))


def test_scores_on_another_scale_get_a_warning(model):
    rows = OTHERS[:100]
    assert not model.score(rows, FAIR).warnings and not model.score(rows[:1].assign(risk=1.0), FAIR).warnings
    with pytest.warns(UnusualInputWarning, match=r"'risk' lies outside .* another scale"):
        model.predict(rows.assign(risk=np.log(rows["risk"] / (1 - rows["risk"]))), preference=FAIR)

"""What a policy promises at every preference, checked on rows that the model never saw."""

import itertools

import numpy as np
import onnx
import onnxruntime
import pandas as pd
import pytest
import torch
from scipy import special, stats
from sklearn.metrics import mean_tweedie_deviance

import gmooar
from tests.support import tables
from tests.support.tiers import long

HIRED = {"name": "y", "type": "classification", "column": "hired", "favourable": "yes"}
GRADE = {"name": "y", "type": "classification", "column": "grade", "favourable": "A"}
CLAIM = {"name": "y", "type": "regression", "column": "claim"}
INPUTS = ["skill", "debt", "hobby", "accent"]


def draw_people(rows, seed):
    """Skill differs by sex and debt by origin, and each has a proxy. Outcomes dip as skill passes 1."""
    random = np.random.default_rng(seed)
    male, local = random.random((2, rows)) < [[0.5], [0.7]]
    skill, debt, hobby, accent = random.normal([0.8 * male, -0.8 * local, 2 * male, 2 * local])
    merit = 1.5 * (skill - debt - 1) - 2 * ((skill > 1) & (skill < 1.5))
    noisy = merit + random.logistic(size=rows)
    return pd.DataFrame(
        {"skill": skill, "debt": debt, "hobby": hobby, "accent": accent, "score": np.exp(merit) * 1e4}
        | {"sex": np.where(male, "M", "F"), "origin": np.where(local, "here", "away")}
        | {"hired": np.where(noisy > 0, "yes", "no"), "grade": np.array(list("CBA"))[np.digitize(noisy, [-1, 2.5])]}
        | {"repaid": np.where(0.4 * merit + random.logistic(size=rows) > -2.6, "yes", "no")}
        | {"claim": random.poisson(np.exp(0.4 * merit - 0.5)) * random.gamma(4, 25, rows), "risk": special.expit(merit)}
    ).astype(dict.fromkeys([*INPUTS, "score"], np.float32))


OTHERS = draw_people(20_000, 1)


def train(task, groups=("sex",), rows=8_000, criterion="demographic_parity", spec=None, frame=None, **problem):
    gaps = [{"name": name, "type": "fairness", "of": "y", "groups": [name], "criterion": criterion} for name in groups]
    frame = draw_people(rows, 0) if frame is None else frame
    columns = [*INPUTS, task["column"], *groups, *filter(None, [task.get("score_column"), problem.get("weights")])]
    problem = {"kind": "table", "dataset": "people", "objectives": [task, *gaps], **problem}
    return tables.trained({"problem": problem, **(spec or {})}, tables.table_of(frame[columns]))[0]


def draw_preferences(model, count=12):
    objectives = len(model.spec.problem.objectives)
    return [*np.eye(objectives).tolist(), *np.random.default_rng(0).dirichlet([1] * objectives, count).tolist()]


def run(model, preferences, rows=OTHERS):
    """Return the task, and its outputs for each preference and row."""
    table, conditioned = model.problem, model.conditioned
    inputs = table.encode(rows[list(table.fitted.encoding.kinds)])
    return table.tasks[0], table.outputs(conditioned.network, conditioned.vectors(preferences), inputs)


def measure_gaps(values, column):
    values = np.asarray(values, float)
    return np.ptp([values[:, OTHERS[column] == name].mean(axis=1) for name in OTHERS[column].unique()], axis=0)


def list_curve(model):
    return [point.preference for point in model.summary.curve]


def assert_export_predicts_alike(model):
    rows, preference = OTHERS[:300], draw_preferences(model)[-1]
    kinds = model.problem.fitted.encoding.kinds
    feed = {name: rows[name].to_numpy(object if kind == "category" else np.float32) for name, kind in kinds.items()}
    session, (task, outputs) = onnxruntime.InferenceSession(model.export(preference)), run(model, [preference], rows)
    (exported,) = session.run(["y"], feed)
    if not task.decides:
        assert exported == pytest.approx(task.scores(outputs)[0, :, 0].numpy(), rel=1e-3, abs=1e-2)
        return
    assert exported[:, task.favourable] == pytest.approx(task.scores(outputs)[0, :, 0].numpy(), abs=2e-3)
    assert session.run(["y.probabilities"], feed)[0] == pytest.approx(task.probabilities(outputs)[0].numpy(), abs=1e-4)


@pytest.fixture(scope="module")
def two_gaps():
    return train(HIRED | {"selection_rate": 0.2}, ("sex", "origin"), rows=12_000)


@pytest.fixture(scope="module")
def blind():
    task = HIRED | {"selection_rate": 0.3}
    return train(task, rows=16_000, group_use="none", monotone={"skill": 1, "debt": -1})


def test_two_gaps_close_together_while_the_volume_holds(two_gaps):
    task, outputs = run(two_gaps, [*list_curve(two_gaps), *draw_preferences(two_gaps)])
    selected = (task.decisions(outputs) == task.favourable).numpy()
    widest = np.maximum(measure_gaps(selected, "sex"), measure_gaps(selected, "origin"))
    assert widest[0] > 0.12 and widest.min() < 0.015
    assert selected.mean(axis=1) == pytest.approx(0.2, abs=0.015)
    assert (OTHERS["hired"] == "yes")[selected[widest.argmin()]].mean() > 0.8
    assert_export_predicts_alike(two_gaps)


def test_knots_that_moved_to_hold_the_volume_are_saved_and_exported(two_gaps, tmp_path):
    assert len(two_gaps.conditioned.network.knots.points[:, 0].unique()) > 100  # a grid has 17 levels
    two_gaps.save(tmp_path / "model")
    loaded, preferences = gmooar.load(tmp_path / "model"), draw_preferences(two_gaps)
    assert run(loaded, preferences, OTHERS[:300])[1].equal(run(two_gaps, preferences, OTHERS[:300])[1])
    assert_export_predicts_alike(loaded)


def test_probabilities_stay_calibrated_in_each_group_while_the_score_moves(two_gaps, blind):
    for model in (two_gaps, blind):
        preferences = draw_preferences(model)
        task, outputs = run(model, preferences)
        probabilities, scores = task.probabilities(outputs)[..., task.favourable], task.scores(outputs)[..., 0]
        assert probabilities[1:].allclose(probabilities[0]) and scores[0].allclose(probabilities[0], atol=1e-5)
        assert (scores[1] - scores[0]).abs().mean() > 0.05
        by_sex = OTHERS.assign(error=probabilities[1].numpy() - (OTHERS["hired"] == "yes")).groupby("sex")["error"]
        assert by_sex.mean().abs().max() < 0.03
        threshold = model.summary.trained_thresholds["y"]
        assert (scores > threshold).equal(task.decisions(outputs) == task.favourable)


def test_without_a_group_model_the_gap_still_closes_at_a_held_volume(blind):
    task, outputs = run(blind, draw_preferences(blind))
    selected = (task.decisions(outputs) == task.favourable).numpy()
    gaps = measure_gaps(selected, "sex")
    assert gaps[0] > 0.15 and gaps.min() < 0.04 and selected.mean(axis=1) == pytest.approx(0.3, abs=0.015)
    assert_export_predicts_alike(blind)


@pytest.mark.long
def test_without_a_group_model_a_small_tables_gap_closes_too():
    model = train(HIRED | {"selection_rate": 0.3}, rows=2_000, group_use="none")
    task, outputs = run(model, [[1, 0], [0, 1]])
    first, last = measure_gaps(task.decisions(outputs), "sex")
    assert last < first / 5
    accurate = (task.decisions(outputs)[0] == task.favourable).numpy()
    best = OTHERS["risk"] > OTHERS["risk"].quantile(0.7)
    assert np.mean(accurate == (OTHERS["hired"] == "yes")) > np.mean(best == (OTHERS["hired"] == "yes")) - 0.03


def test_without_a_group_model_the_export_is_one_network_with_one_output(blind, two_gaps):
    def list_last_widths(model):
        """The number of outputs of each linear layer that feeds no further one."""
        graph = onnx.load_from_string(model.export(draw_preferences(model)[-1])).graph
        shapes = {constant.name: constant.dims for constant in graph.initializer}
        activated = {node.input[0] for node in graph.node if node.op_type == "Sigmoid"}
        last = [node for node in graph.node if node.op_type == "Gemm" and node.output[0] not in activated]
        return {shapes[node.input[1]][0] for node in last}, {each.name for each in graph.input}

    assert "estimates the" not in blind.report([1, 1])
    assert list_last_widths(blind) == ({1}, set(INPUTS))
    assert list_last_widths(two_gaps) == ({1 + 4 + 4}, set(INPUTS))


def assert_monotone(model):
    people, steps = OTHERS[:60], np.linspace(-5, 5, 41, dtype=np.float32)
    for column, direction in model.spec.problem.monotone.items():
        rows = people.loc[people.index.repeat(len(steps))].assign(**{column: np.tile(direction * steps, len(people))})
        task, outputs = run(model, draw_preferences(model), rows)
        results = (task.decisions(outputs) == task.favourable).double() if task.decides else task.scores(outputs)
        changes = results.reshape(len(outputs), len(people), len(steps)).diff()
        assert changes.min() > -1e-9 and changes[0].sum() > 10


def test_monotone_columns_never_reverse_a_penalized_networks_decision(blind):
    assert_monotone(blind)


@pytest.mark.parametrize(
    ("task", "options"),
    [
        (HIRED | {"selection_rate": 0.7}, {"criterion": "equalized_odds", "rows": 1_500}),
        long(HIRED, {"groups": ("sex", "origin")}),
        long(HIRED | {"favourable": "no"}, {"monotone": {"skill": -1}, "group_use": "known"}),
        long(GRADE, {"criterion": "equal_opportunity"}),
        long(GRADE, {"group_use": "none"}),
        long(CLAIM, {}),
        long(CLAIM | {"loss": "tweedie"}, {"rows": 2_000}),
        long(HIRED, {"spec": {"method": {"kind": "cosmos"}}}),
        long(HIRED, {"spec": {"method": {"kind": "phn-ls"}}}),
    ],
)
def test_monotone_columns_never_reverse_a_decision(task, options):
    model = train(task, **{"monotone": {"skill": 1, "debt": -1}} | options)
    assert_monotone(model)
    assert_export_predicts_alike(model)


@pytest.mark.parametrize("group_use", ["estimated", long("none")])
def test_a_decision_that_would_be_constant_holds_the_labels_share_and_says_so(group_use):
    model = train(HIRED | {"column": "repaid"}, rows=11_000, group_use=group_use)
    task, outputs = run(model, draw_preferences(model))
    selected, share = (task.decisions(outputs) == task.favourable).double(), (OTHERS["repaid"] == "yes").mean()
    assert selected.mean(dim=1).numpy() == pytest.approx(share, abs=0.015)
    assert task.selection_rate == pytest.approx(share, abs=0.01)
    assert sum("as the labels do" in note for note in model.summary.notes) == 1


def draw_unequal_people(rows, seed):
    """Few are local, and hardly anyone else is likely to be hired. So the cheapest way to parity is to hire nobody."""
    random = np.random.default_rng(seed)
    local = random.random(rows) < 0.25
    people = draw_people(rows, seed).assign(origin=np.where(local, "here", "away"), accent=random.normal(4 * local))
    merit = 0.5 * random.normal(size=rows)
    hired = merit + random.logistic(size=rows) > np.where(local, -0.7, 2)
    return people.assign(skill=merit, hired=np.where(hired, "yes", "no"))


@pytest.mark.parametrize(
    ("rows", "group_use"), [(8_000, "estimated"), long(2_000, "known"), long(2_000, "none"), long(16_000, "none")]
)
def test_no_gap_closes_by_selecting_hardly_anyone(rows, group_use):
    model = train(HIRED, ["origin"], frame=draw_unequal_people(rows, 0), group_use=group_use)
    others = draw_unequal_people(10_000, 1)
    task, outputs = run(model, list_curve(model), others)
    selected = (task.decisions(outputs) == task.favourable).numpy()
    rates = selected.mean(axis=1)
    gaps = np.ptp([selected[:, others["origin"] == name].mean(axis=1) for name in ("here", "away")], axis=0)
    error = np.sqrt(rates[0] * (1 - rates[0]) / model.summary.rows["train"])
    assert rates.min() > 0.9 * rates[0] - 3 * error > 0.1 and gaps.min() < gaps[0] / 5
    assert model.summary.trained_thresholds == {"y": 0.5} and "Every model on the front" not in model.report([1, 1])
    assert_export_predicts_alike(model)


def test_a_lottery_is_never_the_answer():
    """Skill alone tells the sexes apart, so only decisions that ignore it have no gap."""
    people = draw_people(3_000, 0)
    people["hired"] = np.where(2 * people["skill"] + np.random.default_rng(1).logistic(size=3_000) > 1, "yes", "no")
    people = people.assign(merit=people["skill"])[["skill", "merit", "sex", "hired"]]
    objectives = [HIRED | {"score_column": "merit"}, {"name": "sex", "type": "fairness", "of": "y", "groups": ["sex"]}]
    model = gmooar.fit(gmooar.TableProblem(people, objectives))
    lotteries = [point for point in model.summary.curve if point.metrics["y.balanced_accuracy"] < 0.52]
    assert lotteries and all(point.constant for point in lotteries)
    assert not any(point.constant for point in model.summary.curve if point.metrics["y.balanced_accuracy"] > 0.58)
    assert model.select(minimize="sex.gap").point.metrics["y.balanced_accuracy"] > 0.52


@pytest.mark.long
@pytest.mark.parametrize("method", ["gmooar-u", "cosmos", "epo"])
def test_the_volume_is_a_weighted_share_under_any_method(method):
    def weigh(people):
        return np.where(people["debt"] > 0, 4.0, 1.0)

    frame = draw_people(12_000, 0).assign(weight=weigh)
    spec = {"method": {"kind": method}, "solutions": 4}
    model = train(HIRED | {"selection_rate": 0.4}, frame=frame, weights="weight", spec=spec)
    task, outputs = run(model, draw_preferences(model))
    selected = (task.decisions(outputs) == task.favourable).numpy()
    assert np.average(selected, axis=1, weights=weigh(OTHERS)) == pytest.approx(0.4, abs=0.02)


@pytest.mark.parametrize("group_use", ["estimated", long("none")])
def test_every_class_keeps_its_share_and_closes_its_gap(group_use):
    model = train(GRADE, rows=11_000, group_use=group_use)
    task, outputs = run(model, list_curve(model)[::4])
    given = [(task.decisions(outputs) == label).numpy() for label in range(3)]
    for name, own in zip(task.classes, given, strict=True):
        assert own.mean(axis=1) == pytest.approx((OTHERS["grade"] == name).mean(), abs=0.025)
    widest = np.max([measure_gaps(own, "sex") for own in given], axis=0)
    assert widest[0] > 0.12 and widest.min() < 0.04
    assert_export_predicts_alike(model)


@pytest.mark.parametrize(("loss", "power"), [("squared_error", 0), long("poisson", 1), long("tweedie", 1.5)])
def test_a_regressions_gap_closes_and_no_amount_is_negative(loss, power):
    model = train(CLAIM | {"loss": loss}, rows=11_000)
    task, outputs = run(model, [[1, 0], [0.5, 0.5], [0, 1]])
    amounts, claims = task.scores(outputs)[..., 0].numpy(), OTHERS["claim"].to_numpy()
    gaps = measure_gaps(amounts, "sex")
    assert amounts.min() >= 0 and gaps[2] < gaps[0] / 5 and gaps[1] == pytest.approx(gaps[0] / 2, rel=0.3)
    assert amounts.mean(axis=1) == pytest.approx(claims.mean(), rel=0.06)
    assert np.mean((amounts[2] - claims) ** 2) < 0.7 * claims.var()

    rows = model.problem.held_rows.frame[model.problem.held_positions("test")]
    predicted = [row["y"]["value"] for row in model.predict(rows[INPUTS], preference=[0.5, 0.5])]
    deviance = mean_tweedie_deviance(rows["claim"], predicted, power=power)
    assert model.evaluate([0.5, 0.5], "test").objectives[0] == pytest.approx(deviance, rel=1e-3)
    assert_export_predicts_alike(model)


@pytest.mark.parametrize(("group_use", "favourable"), [long("estimated", "yes"), ("known", "no")])
def test_an_existing_score_keeps_its_ranking_and_gets_calibrated(group_use, favourable):
    def rescale(people):
        return people.assign(score=people["score"] if favourable == "yes" else -people["score"])

    task = HIRED | {"favourable": favourable, "score_column": "score", "selection_rate": 0.4}
    model, others = train(task, frame=rescale(draw_people(11_000, 0)), group_use=group_use), rescale(OTHERS)
    task, outputs = run(model, list_curve(model)[::2], others)
    scores = task.scores(outputs)[..., 0].numpy()
    assert (stats.rankdata(scores[0]) == stats.rankdata(others["score"])).all()
    assert np.abs(task.probabilities(outputs)[0, :, 1].numpy() - others["risk"]).mean() < 0.02
    selected = (task.decisions(outputs) == task.favourable).numpy()
    assert measure_gaps(selected, "sex").min() < 0.01 and selected.mean(axis=1) == pytest.approx(0.4, abs=0.015)
    if group_use == "known":  # each group has one threshold
        for own, sex in itertools.product(selected, "FM"):
            members = (others["sex"] == sex).to_numpy()
            assert others["score"][members & own].min() > others["score"][members & ~own].max()
    assert_export_predicts_alike(model)


@pytest.mark.long
def test_a_score_that_has_no_gap_gives_one_point_and_no_advice_to_train_longer():
    frame = draw_people(8_000, 0).assign(score=lambda people: (people["hired"] == "yes") * 1.0)
    task, spec = HIRED | {"score_column": "score"}, {"training": {"steps": 200}}
    model = train(task, frame=frame, criterion="equal_opportunity", spec=spec, group_use="known")
    assert any("hardly any gap" in note for note in model.summary.notes)


def test_a_small_table_is_validated_out_of_fold_and_keeps_a_customers_rows_in_one_fold(tmp_path):
    """Each customer's four rows are alike and their label is noise, so any leak shows as accuracy."""
    customers = draw_people(300, 0).assign(hired=np.random.default_rng(0).choice(["yes", "no"], 300))
    frame = customers.loc[customers.index.repeat(4), [*INPUTS, "sex", "hired"]].reset_index(names="customer")
    objectives = [HIRED, {"name": "sex", "type": "fairness", "of": "y", "groups": ["sex"]}]
    problem = {"kind": "table", "dataset": "people", "objectives": objectives, "split": {"group": "customer"}}
    model, _ = tables.trained({"problem": problem}, tables.table_of(frame))
    assert model.summary.rows == {"train": 960, "validation": 960, "test": 240}
    task, outputs = run(model, [[1, 0]], model.problem.held_rows.frame[:960])
    in_sample = (task.decisions(outputs)[0] == model.problem.held_out("validation").targets[:, 0]).double().mean()
    assert in_sample > 0.7 and model.evaluate([1, 0]).metrics["y.accuracy"] < 0.58
    assert all(each.validation.metrics["y.accuracy"] < 0.58 for each in model.summary.challengers)

    model.save(tmp_path)
    loaded = gmooar.load(tmp_path, data=tables.csv(frame))
    assert loaded.evaluate([0.31, 0.69]) == model.evaluate([0.31, 0.69])
    assert loaded.with_threshold({}).summary.challengers == model.summary.challengers
    assert torch.equal(run(loaded, [[0.5, 0.5]], OTHERS[:50])[1], run(model, [[0.5, 0.5]], OTHERS[:50])[1])


@pytest.mark.long
def test_each_task_closes_its_own_gap():
    gaps = [{"name": f"{task} by sex", "type": "fairness", "of": task, "groups": ["sex"]} for task in ("y", "amount")]
    objectives = [gaps[1], HIRED, CLAIM | {"name": "amount"}, gaps[0], GRADE | {"name": "class"}]
    frame = draw_people(8_000, 0)[[*INPUTS, "sex", "hired", "claim", "grade"]]
    problem = {"kind": "table", "dataset": "people", "objectives": objectives}
    model, _ = tables.trained({"problem": problem}, tables.table_of(frame))
    accurate, one, both = (
        model.evaluate(weights).metrics for weights in ([0, 1, 1, 0, 1], [0, 1, 0, 6, 0], [6, 1, 0, 6, 0])
    )
    assert one["y by sex.gap"] < accurate["y by sex.gap"] / 5 and one["amount.rmse"] == pytest.approx(
        accurate["amount.rmse"], rel=1e-3
    )
    assert both["amount by sex.gap"] < accurate["amount by sex.gap"] / 5
    assert both["class.accuracy"] == accurate["class.accuracy"] > 0.6
    assert_export_predicts_alike(model)

"""One decision against one gap, judged on people that the model never saw."""

import numpy as np
import onnxruntime
import pytest
import torch
from fairlearn import metrics

from gmooar.pareto.uniformity import compute_spread
from tests.support import tables
from tests.support.tiers import long

GAPS = {
    "demographic_parity": metrics.demographic_parity_difference,
    "equal_opportunity": metrics.equal_opportunity_difference,
    "equalized_odds": metrics.equalized_odds_difference,
}
RARE = {"approved_share": 0.92}


def people(rows, seed, **options):
    """The label is noisy, so that error rates differ by sex too, and `plan` hints at one of four regions."""
    frame, random = tables.loans(rows, seed, **options), np.random.default_rng(seed + 1)
    score = frame["income"] - frame["debt"].fillna(20) + random.normal(0, 12, rows)
    frame["approved"] = np.where(score > score.quantile(1 - options.get("approved_share", 0.4)), "yes", "no")
    frame["region"] = frame["sex"] + np.where(
        frame["income"] / 10 + frame["age"] / 6 + random.normal(0, 2, rows) > 14, "1", "2"
    )
    return frame


def fitted(frame, criterion="demographic_parity", group="sex", threshold=0.5, **spec):
    objectives = [
        tables.APPROVED | {"threshold": threshold},
        tables.BY_SEX | {"criterion": criterion, "groups": [group]},
    ]
    problem = tables.problem(objectives)
    problem["ignore"].append("region")
    return tables.trained({"problem": problem, **spec}, tables.table_of(frame))


def selected(model, frame, points):
    family = model.conditioned
    outputs = family.problem.outputs(
        family.network,
        family.vectors([point.preference for point in points]),
        family.problem.encode(frame[tables.INPUTS]),
    )
    return outputs[..., 0].sigmoid().numpy() > model.spec.problem.objectives[0].threshold


@pytest.fixture(scope="module")
def run():
    return fitted(people(12_000, 0))


@pytest.mark.parametrize(
    ("criterion", "group", "options", "smallest"),
    [
        ("demographic_parity", "sex", {}, 0.004),
        long("equal_opportunity", "sex", {}, 0.004),
        long("equalized_odds", "sex", {}, 0.03),
        long("demographic_parity", "region", {}, 0.03),
        long("demographic_parity", "sex", RARE, 0.004),
    ],
)
def test_the_front_reaches_the_populations_zero_and_still_tells_people_apart(criterion, group, options, smallest):
    model, _ = fitted(people(12_000, 0, **options), criterion, group, threshold=options.get("approved_share", 0.5))
    others = people(60_000, 10, **options)
    good, decisions = (others["approved"] == "yes").to_numpy(), selected(model, others, model.summary.curve)
    among = {"demographic_parity": [good | True], "equal_opportunity": [good], "equalized_odds": [good, ~good]}[
        criterion
    ]
    members = [(others[group] == name).to_numpy() for name in others[group].unique()]
    gaps = np.ptp([[decisions[:, own & some].mean(axis=1) for own in members] for some in among], axis=1).max(axis=0)
    fairest = decisions[gaps.argmin()]
    assert gaps[0] > 0.12 and GAPS[criterion](good, fairest, sensitive_features=others[group]) < smallest
    assert fairest[good].mean() - fairest[~good].mean() > 0.7 * (decisions[0, good].mean() - decisions[0, ~good].mean())


def test_it_is_as_accurate_as_the_best_rule_that_the_made_up_table_allows(run):
    others = people(60_000, 10)
    good, score = others["approved"] == "yes", others["income"] - others["debt"].fillna(20)
    best = max(((score > cut) == good).mean() for cut in range(30, 50))
    assert (selected(run[0], others, run[0].summary.curve[:1])[0] == good.to_numpy()).mean() > best - 0.006


@pytest.mark.long
def test_the_vectors_spread_the_solutions_over_the_curve_that_people_see(run):
    frozen, _ = fitted(
        people(12_000, 0), method={"kind": "gmooar-u", "start": "even"}, training={"vector_learning_rate": 0}
    )
    others, spreads = people(60_000, 10), []
    for model in (run[0], frozen):
        decisions, men = selected(model, others, model.front().points), (others["sex"] == "M").to_numpy()
        errors = (decisions != (others["approved"] == "yes").to_numpy()).mean(axis=1)
        shown = np.column_stack([errors, abs(decisions[:, men].mean(axis=1) - decisions[:, ~men].mean(axis=1))])
        spreads.append(compute_spread(torch.from_numpy(shown / np.ptp(shown, axis=0))))
    assert spreads[0] < spreads[1] / 2


def test_snapshots_are_scored_on_the_whole_split_and_settle(run):
    model, snapshots = run
    assert np.array(snapshots[-1].objectives) == pytest.approx(
        np.array([p.objectives for p in model.front().points]), abs=3e-3
    )
    assert np.abs(np.diff([snapshot.plotted for snapshot in snapshots[-6:-1]], axis=0)).mean() < 0.004


@pytest.mark.parametrize(("favourable", "reverse"), [long("yes", False), long("no", False), ("no", True)])
def test_the_export_decides_as_predict_does_whichever_class_and_objective_comes_first(
    loans, loans_table, favourable, reverse
):
    task = tables.APPROVED | {"favourable": favourable, "threshold": 0.6}
    objectives = [task, tables.BY_SEX | {"criterion": "equalized_odds"}][:: -1 if reverse else 1]
    model, _ = tables.trained({"problem": tables.problem(objectives)}, loans_table)
    ends = [model.evaluate(weights[:: -1 if reverse else 1], "test").metrics for weights in ([1, 0], [1, 2])]
    assert ends[0]["approved.accuracy"] > 0.85 and ends[1]["fairness.gap"] < ends[0]["fairness.gap"]
    feed = {name: loans[name].to_numpy(np.float32) for name in ("income", "debt", "age")}
    feed |= {name: loans[name].to_numpy(object) for name in ("city", "plan")}
    feed["joined"] = loans["joined"].to_numpy("datetime64[D]").astype(np.float32)
    for preference in ([1, 0], [0.4, 0.6], [0, 1]):
        (exported,) = onnxruntime.InferenceSession(model.export(preference)).run(["approved"], feed)
        predicted = [row["approved"] for row in model.predict(loans[tables.INPUTS], preference=preference)]
        assert exported[:, int(favourable == "yes")] == pytest.approx([row["score"] for row in predicted], abs=1e-4)
        assert all((row["score"] > 0.6) == (row["label"] == favourable) for row in predicted)


def test_the_report_says_that_the_model_estimates_the_group(fair_model):
    assert "estimates the\ngroup from the other columns" in fair_model.report([1, 1])

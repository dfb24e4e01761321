import math

import numpy as np
import pytest

from gmooar.core.goals import Chooser
from gmooar.errors import InputError
from gmooar.paper.datasets.table_specs import AdultSpec
from gmooar.schema.goal import Goal
from gmooar.schema.results import Point

DESCRIPTION = AdultSpec().describe()


def point(accuracy, gap, constant=False):
    metrics = {"accuracy": accuracy, "error_rate": 1 - accuracy, "balanced_accuracy": accuracy, "selection_rate": 0.2}
    metrics = {f"income.{key}": value for key, value in metrics.items()} | {"fairness.gap": gap}
    return Point(
        preference=[gap, 1 - gap], objectives=[1 - accuracy, gap], metrics=metrics, dominated=False, constant=constant
    )


CURVE = [
    point(0.87, 0.18),
    point(0.868, 0.1),
    point(0.865, 0.04),
    point(0.85, 0.03),
    point(0.82, 0.02),
    point(0.76, 0, True),
]


def choose(**goal):
    chooser = Chooser(Goal(**goal), DESCRIPTION, CURVE)
    chosen = chooser.choose_best(CURVE)
    return CURVE.index(chosen), chooser.make_selection(chosen, lambda point: point)


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ({"maximize": "income.accuracy"}, 0),
        ({"maximize": "income.accuracy", "at_most": {"fairness.gap": 0.03}}, 3),
        ({"minimize": "income", "at_most": {"fairness": 0.1}}, 1),
        ({"minimize": "fairness.gap", "at_least": {"income.accuracy": 0.866}}, 1),
        ({"minimize": "fairness.gap", "within": {"income.accuracy": 0.01}}, 2),
        ({"minimize": "fairness.gap"}, 4),
        ({}, 2),
    ],
)
def test_goals(goal, expected):
    index, selection = choose(**goal)
    assert (index, selection.feasible, selection.warnings) == (expected, True, [])


def test_a_limit_that_only_a_constant_model_meets_is_not_met():
    index, selection = choose(maximize="income.accuracy", at_most={"fairness.gap": 0.001})
    assert (index, selection.feasible) == (4, False)
    assert "parity gap at most 0.100 points: it has 2.00 points" in selection.warnings[0]


def test_a_limit_missed_only_on_test_is_reported():
    chooser = Chooser(Goal(maximize="income.accuracy", at_most={"fairness.gap": 0.03}), DESCRIPTION, CURVE)
    selection = chooser.make_selection(CURVE[3], lambda _: point(0.85, 0.041))
    assert (selection.feasible, selection.met_on_test) == (True, False)
    assert "missed on test" in selection.warnings[0]
    assert selection.rule == "The highest accuracy with parity gap at most 3.00 points, chosen on validation."


@pytest.mark.parametrize(("further_loss", "met"), [(0, True), (0.006, False)])
def test_within_is_judged_on_test_beside_the_best_model_there(further_loss, met):
    """Every model is two points worse on this test split, which is no miss."""

    def on_test(seen):
        accuracy = seen.metrics["income.accuracy"] - 0.02 - further_loss * (seen is CURVE[2])
        return point(accuracy, seen.metrics["fairness.gap"])

    chooser = Chooser(Goal(minimize="fairness.gap", within={"income.accuracy": 0.01}), DESCRIPTION, CURVE)
    selection = chooser.make_selection(chooser.choose_best(CURVE), on_test)
    assert (selection.met_on_test, selection.warnings == []) == (met, met)


@pytest.mark.parametrize(
    ("goal", "cause"),
    [
        ({"at_most": {"fairness.gap": 5}}, "at_most: 'fairness.gap' is a fraction .* for 5 points, write 0.05$"),
        ({"at_most": {"fairness": 1}}, "for 1 point, write 0.01$"),
        ({"at_most": {"fairness.gap": -0.05}}, "-0.05 is no limit on it$"),
        ({"at_least": {"income.accuracy": 85}}, "for 85%, write 0.85$"),
        ({"at_least": {"fairness.ratio": 80}}, "write 0.8$"),
        ({"at_least": {"fairness.ratio": 1.25}}, "1.25 is no limit on it$"),
        ({"at_least": {"income.auc": 90}}, "write 0.9$"),
        ({"within": {"income.accuracy": 1}}, "for 1%, write 0.01$"),
        ({"maximize": "income"}, r"'income' \(cross-entropy\).* worst model: maximize 'income.accuracy', or minimize"),
        ({"maximize": "fairness.gap"}, "maximize 'fairness.ratio', or minimize 'fairness.gap'$"),
        ({"minimize": "income.accuracy"}, "higher is better .* minimize 'income.error_rate'"),
    ],
)
def test_a_goal_that_cannot_be_meant_is_refused_with_the_likely_one(goal, cause):
    with pytest.raises(InputError, match=cause):
        choose(**goal)


def test_a_loss_takes_any_limit_and_a_neutral_measure_either_aim():
    assert choose(at_most={"income": 3})[1].warnings == []
    assert not choose(at_least={"income.accuracy": 1})[1].feasible
    assert all(choose(**{aim: "income.selection_rate"})[1].feasible for aim in ("maximize", "minimize"))


def test_an_unknown_key_is_refused_with_the_known_ones():
    with pytest.raises(InputError, match=r"at_most: there is no measure 'gap'.*fairness\.gap"):
        choose(at_most={"gap": 1})


def test_nothing_is_suggested_when_every_model_is_constant():
    with pytest.raises(InputError, match="same answer"):
        Chooser(Goal(), DESCRIPTION, CURVE[-1:])


@pytest.mark.parametrize("goal", [{}, {"minimize": "fairness.gap"}, {"at_most": {"fairness.gap": 0.5}}])
def test_no_model_beats_the_chosen_one_on_the_figures_shown_whatever_the_losses_say(goal):
    random = np.random.default_rng(0)
    for _ in range(50):
        figures = random.integers(0, 8, (12, 2)) / 20
        curve = [
            point(1 - error, gap).model_copy(update={"dominated": random.random() < 0.6}) for error, gap in figures
        ]
        chosen = figures[curve.index(Chooser(Goal(**goal), DESCRIPTION, curve).choose_best(curve))]
        assert not any((other <= chosen).all() and (other < chosen).any() for other in figures)


def test_the_knee_of_a_concave_front_is_its_middle():
    angles = [step * math.pi / 20 for step in range(11)]
    curve = [point(0.9 - 0.1 * math.cos(angle), 0.2 * math.sin(angle)) for angle in angles]
    assert Chooser(Goal(), DESCRIPTION, curve).choose_best(curve) is curve[5]

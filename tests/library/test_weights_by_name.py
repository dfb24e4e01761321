"""Every point has loss weights by name, and a dict of them stands for a preference, for any kind of problem."""

import numpy as np
import pytest
import torch

import gmooar
from gmooar.errors import OutOfRangeWarning
from gmooar.schema.preference import format_preference, parse_preference
from gmooar.schema.scaled_weights import estimate_weights


def near_and_far(x):
    return torch.stack([x.square().sum(1), 100 * (x - 1).square().sum(1)], dim=1)


@pytest.fixture(scope="module")
def model():
    problem = gmooar.FunctionProblem(near_and_far, lower=[-2, -2], upper=[2, 2], objectives=["near", "<far>"])
    return gmooar.fit(problem, steps=150, name="Two bowls", solutions=6)


@pytest.mark.parametrize("far", [0.003, 0.01, 0.04])
def test_a_dict_gives_about_the_least_weighted_sum_in_the_users_units(model, far):
    near_value, far_value = model.evaluate({"near": 1, "<far>": far}).objectives
    least = 2 * 100 * far / (1 + 100 * far)  # at x = 100 far / (1 + 100 far)
    assert near_value + far * far_value == pytest.approx(least, rel=0.05)


def test_a_points_weights_give_that_point_back(model):
    points = [*model.front().points, *model.front("test").points, model.select(at_most={"near": 0.7}).point]
    for point in points:
        assert list(point.weights) == ["near", "<far>"]
        assert model.evaluate(point.weights).preference == pytest.approx(point.preference, abs=1e-9)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        ({"near": 1, "fra": 1}, "no objective 'fra'; there are 'near', '<far>'"),
        ({"near": 1}, "no weight for '<far>'"),
        ({}, "no weight for 'near'"),
        ({"near": 1, "<far>": -1}, "negative"),
        ({"near": 0, "<far>": 0}, "all zero"),
        ({"near": 1, "<far>": (1, 2)}, "must be one number"),
        ({"near": 1, "<far>": float("nan")}, "finite"),
    ],
)
def test_bad_weights_are_refused_by_name(model, weights, cause):
    with pytest.raises(gmooar.InputError, match=cause):
        model.predict(preference=weights)


def test_a_table_warns_of_weights_beyond_every_slope_of_its_front(fair_model):
    summary = fair_model.summary
    with pytest.warns(OutOfRangeWarning, match="beyond every slope .* for a position, give a list"):
        summary.to_preference({"approved": 1, "fairness": 1e9})
    meant = [
        {"approved": 0, "fairness": 1},
        summary.to_weights([0.41, 0.59]),
        *(each.weights for each in summary.curve),
    ]
    assert [summary.find_preference(weights)[1] for weights in meant] == [None] * len(meant)


def test_the_estimate_recovers_the_units_of_a_weighted_sum():
    """On a sphere, f = 1 - p / |p| has the least sum under the weights p, and other units rescale them."""
    preferences = np.random.default_rng(0).dirichlet([1, 1, 1], 400)
    units = np.array([1, 1e3, 1e-4])
    objectives = units * (1 - preferences / np.linalg.norm(preferences, axis=1, keepdims=True))
    estimated = estimate_weights(preferences.tolist(), objectives.tolist(), 3)
    assert estimated.to_preference((np.array([0.5, 0.3, 0.2]) / units).tolist()) == pytest.approx(
        [0.5, 0.3, 0.2], abs=0.05
    )


def test_weights_survive_as_text():
    weights = {"a, b=c": 1 / 3, "é": 1e-30}
    assert parse_preference(format_preference(weights)) == weights
    assert parse_preference("rate=1, mse=1e2") == {"rate": 1, "mse": 100}
    for text in ("rate=1,2", '{"rate": [1]}', "{"):
        with pytest.raises(gmooar.InputError, match="rate=1,mse=100"):
            parse_preference(text)


def test_a_front_is_a_dataframe(model):
    front = model.front()
    frame = front.to_pandas()
    assert frame[["near", "<far>"]].to_numpy().tolist() == [point.objectives for point in front.points]
    assert frame["weight.<far>"].tolist() == [point.weights["<far>"] for point in front.points]
    assert frame["preference.near"].tolist() == [point.preference[0] for point in front.points]


def test_a_model_and_a_front_print_as_short_tables(model):
    title, head, *rows = repr(model).splitlines()
    assert title == "Two bowls: 6 solutions after 150 steps"
    assert head.split() == ["preference", "near", "<far>"]
    shown = [float(row.split()[2]) for row in rows]
    assert shown == pytest.approx(sorted(point.objectives[0] for point in model.front().points), rel=0.01)
    # A reader who copies the first column must get the same solution, and a list of numbers is a preference.
    assert [row[:10] for row in str(model.front()).splitlines()[2:]] == [row[:10] for row in rows]
    long_front = model.front().model_copy(update={"points": model.summary.curve})
    assert len(str(long_front).splitlines()) < 20 < len(long_front.points)
    first, *others = model.front().points
    beaten = model.front().model_copy(update={"points": [first.model_copy(update={"dominated": True}), *others]})
    assert sorted(row.split()[-1] for row in str(beaten).splitlines()[1:]) == ["dominated", *["no"] * 5, "yes"]
    for each in (model, model.front()):
        assert "<th>&lt;far&gt;</th>" in each._repr_html_() and "<far>" not in each._repr_html_()

"""The model of a user's own loop: its weights, `select`, `refine`, and the ways in which it leaves."""

import copy
import math
import pickle

import pytest
import torch
from torch import nn
from torch.distributed.fsdp import FSDPModule

import gmooar
from gmooar.errors import OutOfRangeWarning
from tests.support.own_loop import BATCHES, Ridge, X, Y, compute_losses, evaluate, make_net, solve, train

REFINING = {"train": BATCHES, "losses": compute_losses, "progress": False}


@pytest.fixture(scope="module")
def net():
    return train(make_net(), 400)


@pytest.fixture(scope="module")
def model(net):
    return net.to_model(evaluate, evaluate_test=lambda module: compute_losses(module, BATCHES[0]), name="Ridge")


def weigh(module, size_weight):
    figures = evaluate(module)
    return (figures["error"] + size_weight * figures["size"]).item()


def test_every_point_is_near_the_best_at_its_own_weights(model):
    points = [*model.front().points, *model.summary.curve]
    assert {point.weights["error"] for point in points} == {1}
    assert [model.summary.curve[end].weights["size"] for end in (0, -1)] == [0.1, 10]
    for point in points:
        error, size = point.objectives
        assert error + point.weights["size"] * size == pytest.approx(solve(point.weights["size"]), rel=0.05)


def test_a_dict_is_weights_in_the_users_units_and_a_list_is_a_position(model, net):
    point = model.evaluate({"error": 1, "size": 1})
    assert point.preference == pytest.approx([0.5, 0.5]) and point.weights == {"error": 1, "size": 1}
    assert model.evaluate({"size": 1}) == model.evaluate({"error": 7, "size": 7}) == model.evaluate([1, 1]) == point
    frozen = model.freeze({"size": 3})
    net.set_preference({"size": 3})
    assert type(frozen) is Ridge and type(frozen.linear) is nn.Linear and not frozen.training
    torch.testing.assert_close(frozen(X), net(X))
    torch.testing.assert_close(model.predict(X, preference={"size": 3}), net(X))
    assert model.evaluate({"size": 3}).metrics["worst"] == pytest.approx((frozen(X) - Y).abs().max().item())


def test_weights_beyond_the_range_are_not_answered_in_silence(model):
    with pytest.warns(OutOfRangeWarning, match="not trained for error 1, size 50. .* at error 1, size 10") as caught:
        assert model.evaluate({"size": 50}).weights["size"] == 10
    assert caught[0].filename == __file__


def test_the_weights_are_shown(model):
    assert repr(model).splitlines()[1].split() == ["weights", "(error,", "size)", "error", "size", "worst"]
    assert model.snapshots[-1].objectives == [point.objectives for point in model.front().points]
    assert "Loss weights: error 1, size 3." in model.report({"size": 3})


@pytest.mark.parametrize("share", [0.2, 0.5, 0.9])
def test_select_finds_a_limit_between_two_stored_points(model, share):
    pairs = zip(model.summary.curve, model.summary.curve[1:], strict=False)
    larger, smaller = max(((a.objectives[1], b.objectives[1]) for a, b in pairs), key=lambda pair: pair[0] - pair[1])
    gap = larger - smaller
    limit = smaller + share * gap
    choice = model.select(minimize="error", at_most={"size": limit})
    assert choice.feasible and limit - 0.03 * gap < choice.point.objectives[1] <= limit
    assert model.freeze(choice.point.weights).measure_size().item() == pytest.approx(choice.point.objectives[1])
    window = model.select(at_most={"size": limit}, at_least={"size": limit - 0.1 * gap})
    assert window.feasible and limit - 0.1 * gap <= window.point.objectives[1] <= limit


def test_making_a_model_leaves_the_training_alone():
    def noisy(module):
        return evaluate(module) | {"noise": torch.rand(())}

    net = train(make_net(), 30)
    before, random_state = copy.deepcopy(net.state_dict()), torch.get_rng_state()
    model = net.to_model(noisy)
    assert net.training and torch.get_rng_state().equal(random_state)
    torch.testing.assert_close(net.state_dict(), before)
    predicted = model.predict(X, preference=[1, 1])
    train(net, 30)
    assert model.predict(X, preference=[1, 1]).equal(predicted)


@pytest.mark.parametrize(
    ("function", "cause"),
    [
        (lambda module: 0.5, "must return a dict"),
        (lambda module: {"error": 1.0}, "lacks 'size'"),
        (lambda module: evaluate(module) | {"outputs": module(X)}, "'outputs' must be one number"),
        (BATCHES, "must be a function"),
    ],
)
def test_a_wrong_evaluate_is_refused(net, function, cause):
    with pytest.raises(gmooar.InputError, match=cause):
        net.to_model(function)


def test_a_sharded_module_is_refused_with_the_way_to_go():
    net = make_net()
    layer = net.module.linear
    layer.__class__ = type("FSDPLinear", (FSDPModule, type(layer)), {})  # as `fully_shard` marks a layer
    with pytest.raises(gmooar.InputError, match="load its full `state_dict`"):
        net.to_model(evaluate)


def test_a_loss_that_is_not_finite_is_refused(net):
    with pytest.raises(gmooar.TrainingError, match="'size' is NaN"):
        net.to_model(lambda module: evaluate(module) | {"size": math.nan})


def test_an_evaluate_that_ignores_its_module_is_pointed_out(net):
    with pytest.warns(gmooar.FitWarning, match="must run the module that it is given"):
        net.to_model(lambda module: evaluate(net))


def test_an_evaluate_may_need_gradients(net):
    def with_slope(module):
        x = X.clone().requires_grad_()
        (slope,) = torch.autograd.grad(module(x).sum(), x)
        return evaluate(module) | {"slope": slope[0].square().sum()}

    point = net.to_model(with_slope).evaluate([1, 2])
    assert point.metrics["slope"] == pytest.approx(point.objectives[1])


def test_it_saves_no_data_and_loads_into_a_module_of_the_users_class(net, tmp_path):
    example = torch.full((2, 4), 1234.5678)
    model = net.to_model(evaluate, example=example)
    model.save(tmp_path)
    for file in tmp_path.iterdir():
        assert example.numpy().tobytes()[:8] not in file.read_bytes() and b"1234.56" not in file.read_bytes()
    with pytest.raises(gmooar.InputError, match="a module of your class"):
        gmooar.load(tmp_path)
    for module in (Ridge(), net, net.module):
        loaded = gmooar.load(tmp_path, module)
        assert loaded.front() == model.front()
        assert loaded.freeze({"size": 2})(X).equal(model.predict(X, preference={"size": 2}))
    goal = {"minimize": "error", "at_most": {"size": 1.234}}
    assert loaded.select(**goal).point.preference in [point.preference for point in model.summary.curve]
    assert gmooar.load(tmp_path, Ridge(), evaluate=evaluate).select(**goal) == model.select(**goal)
    problem = gmooar.Problem(Ridge, lambda output, batch, module: compute_losses(module, batch), BATCHES, [(X, Y)])
    by_problem = gmooar.load(tmp_path, problem).select(**goal, at_least={"worst": 0})
    assert by_problem.feasible and by_problem.point.metrics["worst"] > 0
    with pytest.raises(gmooar.InputError, match="give `example=`"):
        loaded.export([1, 1])
    with pytest.raises(gmooar.InputError, match="not the one that was fitted"):
        gmooar.load(tmp_path, nn.Linear(4, 1))


def test_the_slider_module_switches_at_run_time(model):
    slider = pickle.loads(pickle.dumps(model.slider({"size": 0.1})))
    assert slider.measure_size().item() == pytest.approx(model.evaluate({"size": 0.1}).objectives[1])
    for preference in ([0.3, 0.7], {"size": 5}, [1, 0]):
        torch.testing.assert_close(slider(X, preference=preference), model.predict(X, preference=preference))
    with torch.inference_mode():
        slider.double().set_preference(torch.tensor([1.0, 3.0]))
    torch.testing.assert_close(slider(X.double()).float(), model.predict(X, preference=[1, 3]))


def test_refine_reaches_the_best_and_warns_that_the_front_was_short():
    model = train(make_net(), 12).to_model(evaluate)
    before = model.predict(X, preference={"size": 0.2})
    with pytest.warns(gmooar.FitWarning, match="the front understates"):
        refined = model.refine({"size": 0.2}, steps=150, learning_rate=0.1, **REFINING)
    assert type(refined) is Ridge and not refined.training
    assert weigh(refined, 0.2) == pytest.approx(solve(0.2), rel=0.005)
    assert model.refinements[-1].losses == pytest.approx((weigh(model.freeze({"size": 0.2}), 0.2), weigh(refined, 0.2)))
    assert model.predict(X, preference={"size": 0.2}).equal(before)


@pytest.mark.filterwarnings("error")
def test_refining_a_good_front_reports_a_small_change(model, capsys):
    random_state = torch.get_rng_state()
    model.refine({"size": 1}, train=BATCHES, losses=compute_losses)
    assert "Refined at error 1, size 1 for 50 steps" in capsys.readouterr().err
    assert abs(model.refinements[-1].gain) < 0.05 and torch.get_rng_state().equal(random_state)


def test_refine_never_returns_a_worse_module(model):
    shifted = [(x, -y) for x, y in BATCHES]
    with pytest.warns(gmooar.FitWarning, match="returned unrefined"):
        refined = model.refine([1, 0], learning_rate=0.1, **REFINING | {"train": shifted})
    assert refined(X).equal(model.freeze([1, 0])(X))


def test_refine_says_what_it_needs(model):
    with pytest.raises(gmooar.InputError, match="give `train=loader` and `losses=`"):
        model.refine([1, 1])
    with pytest.raises(gmooar.InputError, match="scalar tensor for 'error', 'size'"):
        model.refine([1, 1], train=BATCHES, losses=lambda module, batch: {"error": 1.0})


def test_refining_outside_the_range_says_that_it_trains_at_the_given_weights(model):
    with pytest.warns((OutOfRangeWarning, gmooar.FitWarning)) as caught:
        refined = model.refine({"size": 0.01}, steps=150, learning_rate=0.05, **REFINING)
    (message,) = (str(warning.message) for warning in caught if warning.category is OutOfRangeWarning)
    assert message.endswith("size 0.1. Refining starts there, and trains at the weights that you gave.")
    assert weigh(refined, 0.01) == pytest.approx(solve(0.01), rel=0.02)


@pytest.mark.parametrize("preference", [2.0, None, "size=2", ["a", "b"], torch.tensor(2.0)])
def test_a_preference_in_neither_form_is_told_both(model, preference):
    with pytest.raises(gmooar.InputError, match=r"a list of 2 numbers \(error, size\), or a dict of loss weights"):
        model.freeze(preference)


def deep_with_norms():
    torch.manual_seed(0)
    blocks = [layer for _ in range(3) for layer in (nn.Linear(8, 8), nn.BatchNorm1d(8, momentum=0.02), nn.ReLU())]
    return nn.Sequential(*blocks, nn.Linear(8, 1))


NORMED_ROWS = 3 + 5 * torch.randn(256, 8, generator=torch.Generator().manual_seed(0))
NORMED_LOSSES = {
    "first": lambda out, rows: (5 * out[:, 0] - rows[:, 0]).square().mean(),
    "second": lambda out, rows: (5 * out[:, 0] - rows[:, 1]).square().mean(),
}


def train_with_norms(module, steps=30):
    def compute_losses(module):
        inputs = NORMED_ROWS.clone()
        output = module(inputs)
        return {name: loss(output, NORMED_ROWS) for name, loss in NORMED_LOSSES.items()}, inputs

    net = gmooar.condition(module, {"first": 1, "second": (0.1, 10)}, solutions=2)
    optimizer = torch.optim.Adam(net.parameters(), 0.01)
    for _ in range(steps):
        net.sample_preference()
        losses, inputs = compute_losses(net)
        optimizer.zero_grad()
        net.scalarize(losses).backward()
        optimizer.step()
        inputs.zero_()  # as in a loop that reuses its buffer
    return net, net.to_model(lambda module: compute_losses(module)[0])


@pytest.mark.parametrize("loop", ["own", "fit"])
def test_batch_norm_has_the_statistics_of_the_final_weights_after_a_short_run(loop):
    if loop == "own":
        _, model = train_with_norms(deep_with_norms())
    else:
        model = gmooar.fit(gmooar.Problem(deep_with_norms, NORMED_LOSSES, [NORMED_ROWS], [NORMED_ROWS]), steps=30)
    for position in ([1, 0], [0.8, 0.2], [0.5, 0.5], [0.1, 0.9], [0, 1]):
        frozen = model.freeze(position)
        torch.testing.assert_close(frozen(NORMED_ROWS), frozen.train()(NORMED_ROWS), rtol=0, atol=0.05)


def test_a_norm_in_eval_mode_keeps_its_statistics_and_no_copy_holds_the_training_inputs():
    module = deep_with_norms()
    module[1].eval()
    net, model = train_with_norms(module, steps=3)
    assert not model.freeze([1, 0])[1].running_mean.any()
    assert NORMED_ROWS[0].numpy().tobytes() not in pickle.dumps(net)

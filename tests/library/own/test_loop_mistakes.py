"""Loops around `gmooar.condition` that are refused, and unusual ones that are right."""

import pytest
import torch

import gmooar
from tests.support.own_loop import BATCHES, WEIGHTS, Ridge, compute_losses, evaluate, make_net, train


def run(net, steps, compute, optimizer=None):
    optimizer = optimizer or torch.optim.Adam(net.parameters(), 0.02, fused=True)  # which changes no `_version`
    for step in range(steps):
        loss = compute(net, step)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
    return net


def scalarize(net, change=lambda size: size):
    losses = compute_losses(net, BATCHES[0])
    return net.scalarize(losses | {"size": change(losses["size"])})


def detached(net, step):
    net.sample_preference()
    return scalarize(net, torch.detach)


def old_sum(net, step):
    net.sample_preference()
    return old_loop(net, step)


def old_loop(net, step):
    return sum(compute_losses(net, BATCHES[0]).values())


def sampled_every(steps):
    def compute(net, step):
        if step % steps == 0:
            net.sample_preference()
        return scalarize(net)

    return compute


@pytest.mark.parametrize(
    ("compute", "cause"),
    [
        (detached, "size: it has never had a gradient"),
        (old_sum, "without `scalarize`"),
        (sampled_every(1000), "at one preference"),
        (sampled_every(28), "at one preference"),
    ],
)
def test_a_wrong_loop_is_stopped(compute, cause):
    with pytest.raises(gmooar.InputError, match=cause):
        run(make_net(), 60, compute)


@pytest.mark.parametrize(
    ("compute", "cause"),
    [(detached, "size: it has never had"), (old_sum, "without `scalarize`"), (old_loop, "without `scalarize`")],
)
def test_a_short_wrong_loop_gives_no_model(compute, cause):
    net = run(make_net(), 3, compute)
    with pytest.raises(gmooar.InputError, match=cause):
        net.to_model(evaluate)


@pytest.mark.parametrize("compiled", [False, pytest.param(True, marks=pytest.mark.long)])
def test_sampling_after_the_forward_pass_is_refused_at_once(compiled):
    net = make_net()
    output = (torch.compile(net, backend="aot_eager") if compiled else net)(BATCHES[0][0])
    net.sample_preference()
    with pytest.raises(gmooar.InputError, match="before the forward pass"):
        net.scalarize({"error": output.square().mean(), "size": net.measure_size()})


def test_an_optimizer_from_before_conditioning_is_named():
    module = Ridge()
    optimizer = torch.optim.Adam(module.parameters(), 0.02)
    net = run(gmooar.condition(module, WEIGHTS), 3, sampled_every(1), optimizer)
    with pytest.raises(gmooar.InputError, match="optimizer: it does not hold the offsets"):
        net.to_model(evaluate)


def accumulating(net, step):
    net.sample_preference()
    return sum(scalarize(net) for _ in range(30))


def validating(net, step):
    net.set_preference([1, 0])
    scalarize(net, torch.detach)
    net.sample_preference()
    with torch.no_grad():
        scalarize(net)
    return scalarize(net)


def sometimes_detached(net, step):
    net.sample_preference()
    return scalarize(net) if step == 20 else scalarize(net, torch.detach)


def late_loss(net, step):
    net.sample_preference()
    return scalarize(net) if step > 70 else scalarize(net, torch.zeros_like)


def own_draws(net, step):
    net.set_preference([step % 3, 1])
    return scalarize(net)


@pytest.mark.filterwarnings("ignore:One solution is the best")
@pytest.mark.parametrize(
    "compute", [accumulating, validating, sometimes_detached, late_loss, sampled_every(5), own_draws]
)
def test_a_right_loop_is_left_alone(compute):
    net = run(make_net(), 30 if compute is accumulating else 80, compute)
    first, *_, last = net.to_model(evaluate).summary.curve
    assert first.objectives != last.objectives


def test_a_loss_that_is_still_a_placeholder_is_pointed_out():
    with pytest.warns(gmooar.FitWarning) as caught:
        run(make_net(), 5, late_loss).to_model(evaluate)
    assert any("'size' has been a constant 0" in str(warning.message) for warning in caught)


def test_a_run_that_is_loaded_into_a_new_module_gives_a_model():
    net = make_net()
    net.load_state_dict(train(make_net(), 30).state_dict())
    assert net.to_model(evaluate).summary.steps == 30

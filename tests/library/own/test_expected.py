"""One function for all losses, `on_step`, the bar, and `refine` after `fit`."""

import pytest
import torch

import gmooar
from gmooar.runtime.progress import Bar
from tests.support.own_loop import BATCHES, Ridge, X, Y, evaluate, solve


def error(output, batch):
    return (output - batch[1]).square().mean()


def size(output, batch, network):
    return network.measure_size()


def both(output, batch, network):
    return {"error": error(output, batch), "size": size(output, batch, network)}


def fit(objectives, steps=20, **options):
    return gmooar.fit(gmooar.Problem(Ridge, objectives, BATCHES, [(X, Y)]), steps=steps, solutions=3, **options)


def test_one_function_for_all_losses_trains_as_separate_ones_do_and_is_called_once_a_pass():
    calls = []

    def counted(output, batch, network):
        calls.append(output)
        return both(output, batch, network)

    model = fit(counted)
    assert model.summary.curve == fit({"error": error, "size": size}).summary.curve
    calls.clear()
    model.evaluate([0.123, 0.877])
    assert len(calls) == 1


def test_objectives_with_options_may_share_a_function():
    shared = {"size": gmooar.Objective(both, metrics={"twice": lambda o, b, n: 2 * n.measure_size()}), "error": both}
    model = fit(shared)
    point, figures = model.evaluate([1, 1]), evaluate(model.freeze([1, 1]))
    assert point.objectives == pytest.approx([figures["size"].item(), figures["error"].item()])
    assert point.metrics["size.twice"] == pytest.approx(2 * point.objectives[0])
    with pytest.raises(gmooar.InputError, match=r"objectives.eror: its function returns only 'error', 'size'"):
        fit({"eror": both, "size": both})
    with pytest.raises(gmooar.InputError, match="must return a dict of losses by name, and gave a Tensor"):
        fit(error)


@pytest.mark.parametrize("method", ["gmooar-u", "cosmos"])
def test_on_step_gets_the_losses_that_each_step_saw_and_its_rate(method):
    seen, steps, optimizers = [], [], []

    def recorded(output, batch, network):
        losses = both(output, batch, network)
        seen.append({"error": losses["error"].item(), "smallness": -losses["size"].item()})
        return {"error": losses["error"], "smallness": -losses["size"]}

    def make_optimizer(parameters):
        optimizers.append(torch.optim.SGD(parameters, 0.01))
        return optimizers[-1]

    def on_step(step):
        assert any(step.losses == pytest.approx(each, rel=1e-4, abs=1e-5) for each in seen)
        assert step.learning_rate == optimizers[-1].param_groups[0]["lr"]
        seen.clear()
        steps.append(step.step)
        return step.step == 15

    objectives = {"error": recorded, "smallness": gmooar.Objective(recorded, maximize=True)}
    model = fit(objectives, method=method, on_step=on_step, optimizer=make_optimizer)
    assert steps == list(range(1, 16)) and model.summary.steps == 15


def test_the_bar_shows_each_objectives_best(monkeypatch):
    notes = []
    monkeypatch.setattr(Bar, "show", lambda self, share, note=None, label=None: notes.append(note))
    last = fit(both).snapshots[-1]
    best_error, best_size = (min(column) for column in zip(*last.objectives, strict=True))
    assert notes[-1].startswith(f"best error {best_error:#.3g}, size {best_size:#.3g}")


def test_refine_after_fit_needs_only_the_weights():
    objectives = {"error": gmooar.Objective(both, weight=1), "size": gmooar.Objective(both, weight=(0.1, 10))}
    model = fit(objectives)
    with pytest.warns(gmooar.FitWarning, match="the front understates"):
        figures = evaluate(model.refine({"error": 1, "size": 0.5}, steps=150, learning_rate=0.1))
    assert (figures["error"] + 0.5 * figures["size"]).item() == pytest.approx(solve(0.5), rel=0.005)
    with pytest.raises(gmooar.InputError, match="leave out `train`"):
        model.refine([1, 1], train=BATCHES)

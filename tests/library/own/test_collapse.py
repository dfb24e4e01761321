"""A run that collapses late keeps the state from before."""

import pytest
import torch
from torch import nn
from torch.nn.functional import mse_loss

import gmooar
from gmooar.training.collapse import has_collapsed

ROWS = torch.randn(1024, 4, generator=torch.Generator().manual_seed(0))
BATCHES = [(rows, rows[:, :1], rows[:, :1] + rows[:, 1:2]) for rows in ROWS.split(64)]
OBJECTIVES = {"a": lambda out, batch: mse_loss(out, batch[1]), "b": lambda out, batch: mse_loss(out, batch[2])}
STEPS, COLLAPSE = 120, 90


def network():
    return nn.Sequential(nn.Linear(4, 16), nn.Tanh(), nn.Linear(16, 1))


def collapsing(spike):
    """An optimiser that leaves every weight at 0, as dead units would, and perhaps explodes just before."""

    class Collapsing(torch.optim.Adam):
        taken = 0

        @torch.no_grad()
        def step(self, closure=None):
            self.taken += 1
            if self.taken <= COLLAPSE:
                super().step()
                return
            for weight in self.param_groups[0]["params"]:
                weight.fill_(spike if self.taken <= COLLAPSE + 10 else 0)

    return lambda weights: Collapsing(weights, 0.03)


def fit(spike=0, validation=BATCHES, **options):
    problem = gmooar.Problem(network, OBJECTIVES, BATCHES, validation)
    return gmooar.fit(problem, solutions=3, steps=STEPS, optimizer=collapsing(spike), **options)


def assert_kept_from_before(model):
    assert COLLAPSE - 30 <= model.summary.best_step <= COLLAPSE
    assert model.evaluate([1, 0]).objectives[0] < 0.1 and model.evaluate([0, 1]).objectives[1] < 0.2  # 0 costs 1 and 2
    notes = " ".join(model.summary.notes)
    assert f"much worse after step {model.summary.best_step}" in notes and "longer" not in notes


@pytest.mark.parametrize("conditioning", ["film", "low-rank"])
def test_a_short_run_keeps_its_best_state(conditioning):
    assert_kept_from_before(fit(conditioning=conditioning))


@pytest.mark.parametrize("validation", [BATCHES, BATCHES[:2]], ids=["sampled", "whole"])
def test_a_spike_that_pushes_the_reference_point_out_does_not_hide_the_collapse(validation):
    assert_kept_from_before(fit(spike=2, validation=validation, conditioning="film"))


def test_a_run_that_is_stopped_and_resumed_after_its_collapse_keeps_it_too(tmp_path):
    stopped = fit(checkpoint=tmp_path, callback=lambda snapshot: snapshot.step > COLLAPSE)
    assert stopped.summary.steps < STEPS
    assert_kept_from_before(stopped)
    assert fit(checkpoint=tmp_path).front() == stopped.front()


def test_a_penalty_that_leaves_its_trivial_minimum_is_no_collapse():
    untrained, early = [[137, 0.07]], [[54, 0.0], [45, 13]]
    assert not has_collapsed(untrained, early, [[46, 0.9], [32, 24]], tolerance=0.03)
    assert has_collapsed(untrained, early, [[130, 0.0], [128, 13]], tolerance=0.03)
    assert has_collapsed(untrained, early, [[54, 9], [45, 13]], tolerance=0.03)

"""The driver and its callbacks, on a run of a few steps."""

import threading

import pytest

from gmooar.schema.run import RunSpec
from gmooar.training.callbacks import ForwardSnapshots, SaveCheckpoints, StopOnEvent
from gmooar.training.driver import Callback, train
from gmooar.training.prepare import prepare_run
from gmooar.training.trainer import Trainer

STEPS, NEVER, ALWAYS = 6, 1e9, -1


def make_trainer(checkpoint=None):
    spec = RunSpec(problem={"kind": "dtlz2"}, training={"steps": STEPS}, solutions=3)
    return Trainer(prepare_run(spec, checkpoint=checkpoint))


class StopAtStep(Callback):
    def __init__(self, step):
        self.step = step

    def on_tick(self, trainer, snapshot):
        return "stopped by the test" if trainer.position.step == self.step else None


def test_a_stopped_run_is_checkpointed_and_goes_on_to_the_snapshots_of_an_unbroken_one():
    snapshots, saved = [], []
    save = SaveCheckpoints(lambda trainer: saved.append(trainer.checkpoint()), NEVER)
    assert train(make_trainer(), [ForwardSnapshots(snapshots.append), save, StopAtStep(3)]) == "stopped by the test"
    (checkpoint,) = saved
    assert train(make_trainer(checkpoint), [ForwardSnapshots(snapshots.append)]) is None
    assert snapshots == list(make_trainer())


def test_the_first_callback_names_the_reason_and_the_later_ones_still_see_the_tick():
    snapshots, event = [], threading.Event()
    event.set()
    callbacks = [StopOnEvent(event, "cancelled"), StopAtStep(0), ForwardSnapshots(snapshots.append)]
    assert train(make_trainer(), callbacks) == "cancelled"
    assert [snapshot.step for snapshot in snapshots] == [0]


def test_a_tick_that_is_already_saved_is_not_written_again_when_the_run_stops():
    written = []
    save = SaveCheckpoints(lambda trainer: written.append((trainer.position.step, trainer.position.snapshots)), ALWAYS)
    train(make_trainer(), [save, StopAtStep(2)])
    assert written[-1][0] == 2 and len(set(written)) == len(written)


@pytest.mark.parametrize(("at_finish", "expected"), [(False, []), (True, [STEPS])])
def test_a_finished_run_is_checkpointed_only_on_request(at_finish, expected):
    written = []
    save = SaveCheckpoints(lambda trainer: written.append(trainer.position.step), NEVER, at_finish=at_finish)
    train(make_trainer(), [save])
    assert written == expected

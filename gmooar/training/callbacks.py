"""The callbacks that follow a run: its history, a progress bar, checkpoints, a user's function and stop requests."""

import signal
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch

from gmooar.runtime import devices
from gmooar.runtime.progress import Bar
from gmooar.schema.description import format_significant
from gmooar.schema.results import Snapshot, Step
from gmooar.training.driver import Callback
from gmooar.training.trainer import Trainer

INTERRUPTED = "interrupted"
_OBJECTIVES_ON_THE_BAR = 4


class ForwardSnapshots(Callback):
    """A callback that passes each snapshot to a function.

    Args:
        receive: The function, such as a list's `append`.
    """

    def __init__(self, receive: Callable[[Snapshot], None]) -> None:
        self._receive = receive

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> None:
        """Pass on the snapshot, if one was taken."""
        if snapshot is not None:
            self._receive(snapshot)


class ShowProgress(Callback):
    """A callback that shows the run's progress, and the latest snapshot's hypervolume and best value of each objective.

    Args:
        bar: The bar to move.
    """

    def __init__(self, bar: Bar) -> None:
        self._bar = bar

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> None:
        """Move the bar, and show a new snapshot's figures."""
        note = None
        if snapshot is not None:
            best = trainer.problem.description.name_objectives(np.min(snapshot.objectives, axis=0).tolist())
            figures = [f"{name} {format_significant(value)}" for name, value in best.items()]
            more = ", ..." if len(figures) > _OBJECTIVES_ON_THE_BAR else ""
            note = f"best {', '.join(figures[:_OBJECTIVES_ON_THE_BAR])}{more}; hypervolume {snapshot.hypervolume:.4g}"
        self._bar.show(trainer.progress, note)


class SaveCheckpoints(Callback):
    """A callback that writes a checkpoint from time to time, and when the run is stopped.

    Args:
        write: Stores a checkpoint of the trainer.
        interval_seconds: The time after which one is due.
        at_snapshots: Whether one is also due at every snapshot.
        at_finish: Whether one is also written after the last step.
        max_time_share: If given, one that is due waits until writing takes no more than this share of the time.
    """

    def __init__(
        self,
        write: Callable[[Trainer], None],
        interval_seconds: float,
        *,
        at_snapshots: bool = False,
        at_finish: bool = False,
        max_time_share: float | None = None,
    ) -> None:
        self._write, self._interval_seconds, self._max_time_share = write, interval_seconds, max_time_share
        self._at_snapshots, self._at_finish = at_snapshots, at_finish
        self._written_at, self._writing_seconds = time.monotonic(), 0.0
        self._is_saved = False

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> None:
        """Write a checkpoint if one is due and there is time for it."""
        self._is_saved = False
        waited = time.monotonic() - self._written_at
        is_due = waited > self._interval_seconds or (self._at_snapshots and snapshot is not None)
        is_affordable = self._max_time_share is None or waited * self._max_time_share >= self._writing_seconds
        if is_due and is_affordable:
            self._save(trainer)

    def on_end(self, trainer: Trainer, stop_reason: str | None) -> None:
        """Write a last checkpoint if the run was stopped or `at_finish` is set, unless this tick already has one."""
        if not self._is_saved and (stop_reason is not None or self._at_finish):
            self._save(trainer)

    def _save(self, trainer: Trainer) -> None:
        started = time.monotonic()
        self._write(trainer)
        self._written_at, self._is_saved = time.monotonic(), True
        self._writing_seconds = self._written_at - started


class CallUserFunction(Callback):
    """A callback that calls the function that a user gave to `fit`, without affecting the run's random numbers.

    Args:
        function: Takes each snapshot, and returns True to stop the run. Only a boolean counts, since a logger's `write`
            returns a number.
    """

    def __init__(self, function: Callable[[Snapshot], object]) -> None:
        self._function = function

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> str | None:
        """Call the function on a new snapshot, and stop the run if it returns True."""
        if snapshot is None:
            return None
        with devices.fork_seeded_rng(snapshot.seq, trainer.device):
            answer = self._function(snapshot)
        return _read_stop_request(answer)


class CallOnStep(Callback):
    """A callback that calls a user's function after each step, without affecting the run's random numbers.

    Args:
        function: Takes each step's record, and returns True to stop the run.
    """

    def __init__(self, function: Callable[[Step], object]) -> None:
        self._function = function

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> str | None:
        """Call the function on the step that was just taken, and stop the run if it returns True."""
        if snapshot is not None:
            return None
        assert trainer.last_loss is not None
        last, description = trainer.method.describe_last_batch(), trainer.problem.description
        step = Step(
            step=trainer.position.step,
            loss=float(trainer.last_loss.sum()) / trainer.run.batches_per_step,
            losses={} if last is None else description.name_objectives(last.losses.mean(dim=0).tolist()),
            learning_rate=float(trainer.method.optimizer.param_groups[0]["lr"]),
            preference=last.vectors[0].tolist() if last is not None and len(last.vectors) == 1 else None,
        )
        with devices.fork_seeded_rng(step.step, trainer.device):
            return _read_stop_request(self._function(step))


def _read_stop_request(answer: object) -> str | None:
    """Return a reason to stop if a user's function answered True."""
    is_truth_value = isinstance(answer, bool | np.bool_) or getattr(answer, "dtype", None) is torch.bool
    return "stopped by its callback" if is_truth_value and answer else None


class StopOnEvent(Callback):
    """A callback that stops the run at the first tick after an event is set.

    Args:
        event: An event that another thread or a signal handler sets.
        reason: Why the run then stops.
    """

    def __init__(self, event: threading.Event, reason: str) -> None:
        self._event, self._reason = event, reason

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> str | None:
        """Stop the run if the event is set."""
        return self._reason if self._event.is_set() else None


@contextmanager
def defer_interrupt() -> Iterator[Callback]:
    """Make the first Ctrl-C wait for the next tick, so that several processes can stop at the same step.

    A second Ctrl-C interrupts as usual, and a handler of the caller's own is left alone.

    Yields:
        The callback that stops the run.
    """
    interrupted, usual_handler = threading.Event(), signal.getsignal(signal.SIGINT)

    def note_interrupt(*_: object) -> None:
        interrupted.set()
        signal.signal(signal.SIGINT, usual_handler)

    can_defer = usual_handler is signal.default_int_handler and threading.current_thread() is threading.main_thread()
    if can_defer:
        signal.signal(signal.SIGINT, note_interrupt)
    try:
        yield StopOnEvent(interrupted, INTERRUPTED)
    finally:
        if can_defer:
            signal.signal(signal.SIGINT, usual_handler)

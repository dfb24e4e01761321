"""Drives a trainer to its end. `fit`, the worker and `gmooar reproduce` differ only in their callbacks."""

from collections.abc import Sequence

from gmooar.schema.results import Snapshot
from gmooar.training.trainer import Trainer


class Callback:
    """An observer of a run, which may also stop it. With several processes, each may have callbacks of its own."""

    def on_tick(self, trainer: Trainer, snapshot: Snapshot | None) -> str | None:
        """React to a step or a snapshot. The trainer can be checkpointed at any tick.

        Args:
            trainer: The run's trainer.
            snapshot: The snapshot that was just taken, or None after a step.

        Returns:
            None to go on, or why the run should stop, in words that complete "It was ...".
        """
        return None

    def on_end(self, trainer: Trainer, stop_reason: str | None) -> None:
        """React to the end of training. This is not called after an error, which may have come in mid-step.

        Args:
            trainer: The run's trainer.
            stop_reason: What a callback gave to stop the run, or None if it took all its steps.
        """


def train(trainer: Trainer, callbacks: Sequence[Callback] = ()) -> str | None:
    """Train until the last step, or until a callback in any process stops the run.

    Args:
        trainer: A new or resumed trainer.
        callbacks: Each is called at every tick, in this order.

    Returns:
        The first reason that a callback gave to stop, which is the same in all processes, or None if none did.

    Raises:
        TrainingError: If the loss becomes NaN or infinite, or another process is lost.
    """
    processes, stop_reason = trainer.run.processes, None
    for snapshot in trainer.ticks():
        reasons = [callback.on_tick(trainer, snapshot) for callback in callbacks]
        own_reason = next(filter(None, reasons), None)
        if processes.reduce_any(own_reason is not None):
            stop_reason = next(filter(None, processes.all_gather(own_reason)))
            break
    for callback in callbacks:
        callback.on_end(trainer, stop_reason)
    return stop_reason

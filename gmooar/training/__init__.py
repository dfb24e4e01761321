"""The loop that every method runs in, with its checkpoints and its scoring."""

from gmooar.training.loop import Trainer

__all__ = ["Trainer"]

"""The toy kind's defaults."""

from gmooar.presets import choose_preset_defaults
from gmooar.schema.base import Training


def choose_defaults(run, facts):
    training = Training(steps=300, batch_size=64, learning_rate=0.05, vector_learning_rate=0.01)
    return choose_preset_defaults(run.preset, training)

"""The defaults of a user's network. docs/method.md gives the reasons."""

import math
from dataclasses import replace
from functools import partial

from gmooar.conditioners.settings import LowRankSettings, OffsetsSettings, choose_knots
from gmooar.methods.defaults import choose_round_robin_strategy
from gmooar.methods.spec import GmooarSpec
from gmooar.network.settings import LoopSettings, NetworkSettings
from gmooar.presets import FILM, choose_preset_defaults
from gmooar.schema.base import Training
from gmooar.schema.defaults import DataFacts, Defaults, ObjectiveFacts, RateBySize, with_changes
from gmooar.schema.loss_weights import Range
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import Signature

_TRAINING = Training(epochs=10, learning_rate=0.003, vector_learning_rate=0.03)
_FILM = with_changes(FILM, generator_width=32, layers_at_full_gain=4)
_LOW_RANK = LowRankSettings(gain=4)
_OFFSET_DECAY = 0.2
_EPOCHS = (10, 100)
_EPOCHS_OF_ONE_BATCH = 300


def choose_defaults(run: RunSpec, facts: DataFacts, signature: Signature) -> Defaults:
    """Return the defaults for the `run` of a user's network, given the `facts` about its data and its `signature`."""
    preset = choose_preset_defaults(run.preset, _TRAINING)
    defaults = replace(
        preset.with_spec(start="even", concentration=[1] * facts.objectives, conditioning="film", rank=8),
        problem=NetworkSettings(trains_losses=True, film_in_weights=True),
        conditioner=_LOW_RANK if run.conditioning == "low-rank" else _FILM,
        method=choose_round_robin_strategy,
        scoring=with_changes(
            preset.scoring, snapshots=(20, 80), sample_rows=(128, 4096), curve_points=11, epochs_a_validation=10
        ),
    )
    if run.preset == "paper" or not isinstance(run.method, GmooarSpec):
        return defaults

    ranges = None if run.method.scalariser == "tchebycheff" else [each.weight for each in signature.objectives]
    training = with_changes(_TRAINING, epochs=_choose_epochs(signature.training_batches), learning_rate=None)
    conditioner = OffsetsSettings(knots=choose_knots(ranges)) if run.conditioning == "low-rank" else _FILM
    return replace(
        defaults.with_spec(conditioning="low-rank", training=training),
        problem=with_changes(defaults.problem, uses_weights=ranges is not None),
        conditioner=with_changes(conditioner, weight_ranges=ranges),
        learning_rate_by_size=RateBySize(most=0.008, up_to_weights=10_000, least=0.003),
        method=partial(_choose_loop, ranges=ranges),
        optimiser=with_changes(defaults.optimiser, max_grad_norm=1, offset_decay=_OFFSET_DECAY),
        scoring=with_changes(defaults.scoring, snapshots=(12, 80)),
    )


def _choose_epochs(batches: int | None) -> int:
    """Choose more epochs for fewer `batches`, so that the steps grow with the root of the data's size."""
    fewest, most = _EPOCHS
    return min(max(round(_EPOCHS_OF_ONE_BATCH / math.sqrt(batches)), fewest), most) if batches else fewest


def _choose_loop(facts: ObjectiveFacts, ranges: list[Range | None] | None) -> LoopSettings:
    if ranges is None:  # Tchebycheff's loss is normalized already
        return LoopSettings(loss_unit=1)
    if not any(ranges):
        ranges = [(1, 1), *ranges[1:]]
    terms = [
        math.sqrt(each[0] * each[1]) * scale for each, scale in zip(ranges, facts.loss_scales, strict=True) if each
    ]
    return LoopSettings(loss_unit=max(terms) or 1)

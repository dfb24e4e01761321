"""The defaults that a preset gives every run. Each kind of problem starts from these. This module imports no torch."""

from gmooar.conditioners.settings import FilmSettings
from gmooar.methods.defaults import choose_joint_strategy, choose_paper_strategy
from gmooar.schema.base import Preset, Spec, SpecDefaults, Training
from gmooar.schema.defaults import Defaults
from gmooar.schema.recipe import SCHEDULES, Optimiser, Scoring, StepSchedule

FILM = FilmSettings(generator_width=20, input_scale=2, starts_as_plain=True)


def choose_preset_defaults(preset: Preset, training: Training) -> Defaults:
    """Return the defaults that hold unless a kind of problem changes them.

    They are complete: FiLM conditions the network, and GMOOAR trains many vectors on each batch. Under the paper's
    preset it follows Algorithm 1 as printed.

    Args:
        preset: The run's preset.
        training: The kind's length, batch size and learning rates, for which no value suits every problem.
    """
    is_paper = preset == "paper"
    return Defaults(
        spec=SpecDefaults(
            training=training,
            solutions=15,
            start="random",
            penalty=0.01,
            bandwidth=0.01,
            kernel="gaussian" if is_paper else "riesz",
        ),
        problem=Spec(),
        conditioner=FILM,
        method=choose_paper_strategy if is_paper else choose_joint_strategy,
        optimiser=(
            Optimiser(kind="adam", betas=(0.9, 0.999))
            if is_paper
            else Optimiser(kind="adamw", betas=(0.9, 0.99), muon_momentum=0.9)
        ),
        schedule=StepSchedule(kind="steps", milestones=[], factor=0.1) if is_paper else SCHEDULES["cosine"],
        scoring=Scoring(
            snapshots=(80, 80),
            sample_rows=(256, 4096),
            scored_a_trained_row=0.3,  # a tenth of the cost, since training on a row takes three times as long
            validations=10,
            near_tie=None if is_paper else 0.002,
        ),
    )

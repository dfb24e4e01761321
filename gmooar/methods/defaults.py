"""GMOOAR's settings that several kinds of problem share. Times are shares of the run."""

from gmooar.schema.defaults import ObjectiveFacts
from gmooar.schema.strategies import (
    CrowdingReseeding,
    JointSettings,
    PaperSettings,
    PerObjective,
    RoundRobinSettings,
    RunningRanges,
    Tchebycheff,
    VectorSettings,
)

# Until the network tells vectors apart, their gradient is noise.
VECTORS = VectorSettings(betas=(0.9, 0.99), still_until=0.05, short_reach_from=0.7)
PAPER_VECTORS = VectorSettings(betas=(0.9, 0.999), still_until=0, short_reach_from=0.7)

RUNNING_RANGES = RunningRanges(until=0.5, least_weight=0.05, growing_reference=2)
TCHEBYCHEFF = Tchebycheff(
    smoothing=0.03, smoothing_decay=0.1, utopia=0.1, augmentation=0.01, objectives_at_full_weight=3
)

_RANGE_OF_A_ZERO_LOSS = 1e-6


def choose_reseeding(candidates: int) -> CrowdingReseeding:
    """Return the default settings for reseeding stuck vectors from `candidates` random ones."""
    return CrowdingReseeding(during=(0.15, 0.7), every=25, most_times=120, crowded=0.5, candidates=candidates)


def scale_per_objective(
    facts: ObjectiveFacts, smallest_range: float | list[float] = 1, weight_floor: float | list[float] = 0
) -> PerObjective:
    """Return each objective's settings in its own units.

    Args:
        facts: The objectives' scales and ideals.
        smallest_range: As a multiple of an objective's scale: one for all objectives, or one for each.
        weight_floor: Added to an objective's weight: one for all objectives, or one for each.
    """
    count = len(facts.loss_scales)
    multiples = smallest_range if isinstance(smallest_range, list) else [smallest_range] * count
    floors = weight_floor if isinstance(weight_floor, list) else [weight_floor] * count
    ranges = [
        multiple * scale or _RANGE_OF_A_ZERO_LOSS for multiple, scale in zip(multiples, facts.loss_scales, strict=True)
    ]
    return PerObjective(smallest_range=ranges, weight_floor=floors, ideal_is_zero=facts.ideal_is_zero)


def choose_paper_strategy(facts: ObjectiveFacts) -> PaperSettings:
    """Return the settings of Algorithm 1 as printed, for objectives with these `facts`. It suits any problem."""
    return PaperSettings(vectors=PAPER_VECTORS, per_objective=scale_per_objective(facts))


def choose_round_robin_strategy(facts: ObjectiveFacts) -> RoundRobinSettings:
    """Return the settings of the paper's schedule for large networks, for objectives with these `facts`.

    That schedule trains one vector at a time.
    """
    return RoundRobinSettings(vectors=PAPER_VECTORS, per_objective=scale_per_objective(facts), longest_random_start=0.1)


def choose_joint_strategy(facts: ObjectiveFacts) -> JointSettings:
    """Return settings that train many vectors on each batch, for a small network whose objectives have `facts`."""
    # Of four or more objectives, most start near 0 for every vector. Scaled by that range, they would stay there.
    smallest_range = 0.5 if len(facts.loss_scales) >= 4 else 1e-3
    return JointSettings(
        vectors=VECTORS,
        per_objective=scale_per_objective(facts, smallest_range),
        random_vectors=32,
        learned_every=1,
        scalarizer=TCHEBYCHEFF,
        ranges=RUNNING_RANGES,
        reseeding=choose_reseeding(candidates=192),
    )

"""Format 1 stored no recipe. These functions give the one that its release followed, laid out as in format 2.

The numbers are that release's defaults. Those of the problem and the conditioner decide what a model predicts, so they
never change. Those of training only have to suit a checkpoint's tensors.
"""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from torch import Tensor

Json = dict[str, Any]

_LARGE_TABLE_ROWS = 10_000
_TEST_FUNCTIONS = ("dtlz2", "scaled-dtlz2", "maf1")
_GMOOAR = ("gmooar-u", "gmooar-hv")
_HYPERNETWORKS = ("phn-ls", "phn-epo")
_ENSEMBLES = ("epo", "moo-svgd")


class Run(NamedTuple):
    """Everything that a recipe of format 1 depends on.

    Attributes:
        spec: The JSON of the run's spec, with its defaults filled in.
        objectives: The number of objectives.
        training_rows: The size of the training split, or 0 for a problem without data.
    """

    spec: Json
    objectives: int
    training_rows: int

    @property
    def method(self) -> str:
        """The method's kind."""
        return str(self.spec["method"]["kind"])

    @property
    def is_paper(self) -> bool:
        """Whether the run has the paper's preset."""
        return bool(self.spec["preset"] == "paper")

    @property
    def domain(self) -> Literal["network", "function", "test function", "pairs", "celeba", "table"]:
        """The family of problems that shared their defaults."""
        problem = self.spec["problem"]
        if problem.get("outline"):
            return "function" if problem["outline"].get("bounds") else "network"
        if problem["kind"] in _TEST_FUNCTIONS:
            return "test function"
        if problem["kind"].startswith("multi-"):
            return "pairs"
        return "celeba" if problem["kind"] == "celeba" else "table"


def build_model_recipe(run: Run) -> Json:
    """Build the part of the recipe of a `run` that a trained model needs."""
    precision = {"test function": "float64", "table": "float64", "pairs": "float32", "celeba": "float32"}
    return {
        "problem": _build_problem(run),
        "conditioner": _build_conditioner(run) | {"objectives": run.objectives},
        "precision": precision.get(run.domain),
        "cheap_to_score": run.domain in ("test function", "table", "function"),
    }


def build_recipe(run: Run, tensors: Mapping[str, "Tensor"]) -> Json:
    """Build the whole recipe of a `run` from its checkpoint's `tensors`, which hold what was measured at its start."""
    return build_model_recipe(run) | {
        "optimiser": _build_optimizer(run),
        "schedule": _build_schedule(run),
        "scoring": _build_scoring(run),
        "method": _build_method(run, tensors),
    }


def _build_problem(run: Run) -> Json:
    match run.domain:
        case "test function" if run.is_paper:
            return {"widths": [20, 20], "activation": "relu"}
        case "test function":
            return {"widths": [64, 64], "activation": "silu"}
        case "function":
            return {"widths": [64, 64], "activation": "silu", "largest_logit": 15, "inward_slope": 0.001, "penalty": 0}
        case "network":
            return {"trains_losses": False, "film_in_weights": False}
        case "pairs" if run.is_paper:
            first_kernel = 9 if run.method in (*_HYPERNETWORKS, *_ENSEMBLES) else 5
            return {"first_kernel": first_kernel, "pixel_offset": 0, "pixel_scale": 255}
        case "pairs":
            return {"first_kernel": 5, "pixel_offset": 50, "pixel_scale": 90}
        case "celeba":
            return {}
        case "table":
            return _build_table(run)


def _build_table(run: Run) -> Json:
    fairness = {"temperature": 0.5, "rare_share": 0.1, "rare_gap_weight": 2, "rare_error_weight": 1.5}
    encoding: Json = {"features_a_kind": 4000, "rows_a_value": None}
    network: Json = {"widths": [60, 25], "activation": "relu"}
    if not run.is_paper:
        is_large = run.training_rows >= _LARGE_TABLE_ROWS
        encoding["bins"] = {"root_divisor": 2 if is_large else 4, "fewest": 4, "most": 96}
        network = {
            "widths": [64 if is_large else 128, 32, 32],
            "activation": "silu",
            "starts_constant": True,
            "units_an_output": 2,
            "most_units_for_outputs": 128,
        }
    return {"network": network, "encoding": encoding, "objectives": {"fairness": fairness}}


def _build_conditioner(run: Run) -> Json:
    if run.method == "cosmos":
        return {"kind": "concat", "skips_frozen": False}
    if run.method in _HYPERNETWORKS:
        return {"kind": "hypernetwork", "width": 100}
    if run.method in _ENSEMBLES:
        return {"kind": "ensemble", "solutions": run.spec["solutions"]}
    if run.domain == "function":
        return {
            "kind": "experts",
            "loss_scales": [1] * run.objectives,  # the measured ones are among the weights, and replace these
            "count": 16,
            "width": 32,
            "generator_width": 64,
            "input_scale": 2,
            "ranking": {"smoothing": 0.001, "utopia": 0.1, "augmentation": 0.01},
        }
    # Only the problem knows its layers, so `layers` is a range of them.
    film = {"kind": "film", "layers": {}, "generator_width": 20, "input_scale": 2, "starts_as_plain": True}
    match run.domain:
        case "test function" if run.is_paper:
            return film | {"generator_width": 0, "starts_as_plain": False, "layers": {"stop": 1}}
        case "test function":
            return film | {"generator_width": 64, "starts_as_plain": False}
        case "table" if not run.is_paper:
            return film | {"layers": {"start": 1}}
        case "network":
            return film | {"generator_width": 32, "layers_at_full_gain": 4}
    return film


def _build_optimizer(run: Run) -> Json:
    if run.is_paper:
        return {"kind": "adam", "betas": [0.9, 0.999]}
    weight_decay = {"table": 0.5, "pairs": 0.05, "celeba": 0.05}
    muon_rate = {"table": 4 if run.training_rows >= _LARGE_TABLE_ROWS else 0, "pairs": 9}
    return {
        "kind": "adamw",
        "betas": [0.9, 0.99],
        "weight_decay": weight_decay.get(run.domain, 0),
        "muon_rate": muon_rate.get(run.domain, 0),
        "muon_momentum": 0.9,
    }


def _build_schedule(run: Run) -> Json:
    if run.is_paper:
        return {"kind": "steps", "milestones": [0.4, 0.8] if run.domain == "pairs" else [], "factor": 0.1}
    return {"kind": "cosine", "warm_up": 0.1, "start": 0.04}


def _build_scoring(run: Run) -> Json:
    """Build the scoring settings. A checkpoint counts the snapshots so far, so they must fall on the same steps."""
    by_domain: dict[str, Json] = {
        "pairs": {"snapshots": [20, 80], "sample_rows": [128, 4096], "curve_points": 5, "epochs_a_validation": 5},
        "celeba": {"snapshots": [4, 80], "sample_rows": [8, 4096], "curve_points": 0, "epochs_a_validation": 3},
        "network": {"snapshots": [20, 80], "sample_rows": [128, 4096], "curve_points": 11, "epochs_a_validation": 10},
    }
    usual = {"snapshots": [80, 80], "sample_rows": [256, 4096], "scored_a_trained_row": 0.3, "validations": 10}
    return usual | {"near_tie": None if run.is_paper else 0.002} | by_domain.get(run.domain, {})


def _build_method(run: Run, tensors: Mapping[str, "Tensor"]) -> Json:
    if run.method in _HYPERNETWORKS:
        return {"concentration": 0.2}
    if run.method == "moo-svgd":
        return {"repulsion": 0.5, "least_weight": 0.05}
    if run.method not in _GMOOAR:
        return {}
    shared = {
        "per_objective": _read_per_objective(run, tensors),
        "loss": {"kind": "scalarised"},
        "normalisation": {"kind": "none"},
    }
    return shared | (_build_paper_parts(run) if run.is_paper else _build_default_parts(run))


def _read_per_objective(run: Run, tensors: Mapping[str, "Tensor"]) -> Json:
    if run.is_paper:  # the paper's preset uses none of these values
        ones, zeros = [1] * run.objectives, [0] * run.objectives
        return {"smallest_range": ones, "weight_floor": zeros, "ideal_is_zero": [False] * run.objectives}
    # Where training changes the normalizer's smallest range, the first one is kept under another name.
    names = ("method/_first_range", "method/_spread", "method/normaliser/smallest_range")
    return {
        "smallest_range": next(tensors[name] for name in names if name in tensors).tolist(),
        "weight_floor": tensors["method/weight_floor"].tolist(),
        "ideal_is_zero": tensors["method/normaliser/reaches_zero"].tolist(),
    }


def _build_paper_parts(run: Run) -> Json:
    takes_turns = run.domain in ("pairs", "celeba", "network")
    return {
        "vectors": {"betas": [0.9, 0.999], "still_until": 0, "short_reach_from": 0.7},
        "sampler": {"kind": "round_robin", "longest_random_start": 0.1} if takes_turns else {"kind": "learned"},
        "scalariser": {"kind": "cosine_penalised"},
    }


def _build_default_parts(run: Run) -> Json:
    vectors = {"betas": [0.9, 0.99], "still_until": 0.05, "short_reach_from": 0.7}
    running = {"kind": "running", "until": 0.5, "least_weight": 0.05, "growing_reference": 2}
    crowding = {"kind": "crowding", "during": [0.15, 0.7], "every": 25, "most_times": 120, "crowded": 0.5}
    tchebycheff = {
        "kind": "tchebycheff",
        "smoothing": 0.03,
        "smoothing_decay": 0.1,
        "utopia": 0.1,
        "augmentation": 0.01,
        "objectives_at_full_weight": 3,
    }
    usual = {"vectors": vectors, "scalariser": {"kind": "weighted_sum"}}
    match run.domain:
        case "test function":
            return usual | {
                "sampler": {"kind": "joint", "random_vectors": 32, "learned_every": 1},
                "scalariser": tchebycheff,
                "normalisation": running,
                "reseeding": crowding | {"candidates": 192},
            }
        case "table":
            return usual | {
                "sampler": {"kind": "joint", "random_vectors": 3, "learned_every": 4},
                "normalisation": running,
                "reseeding": crowding | {"candidates": 18},
                "average": {"over": 0.08, "over_steps_so_far": 0.25},
            }
        case "function":
            reseeding = crowding | {"during": [0.15, 0.95], "most_times": None, "candidates": 96}
            if run.method == "gmooar-hv" and run.objectives < 4:
                reseeding = {"kind": "volume", "during": [0.15, 0.95], "every": 25, "candidates": 200, "swaps": 2}
            return usual | {
                "sampler": {"kind": "joint", "random_vectors": 16, "learned_every": 1},
                "scalariser": tchebycheff,
                "normalisation": running | {"kind": "annealed", "wide_until": 0.3, "narrowing": 0.01},
                "loss": {"kind": "best_expert", "restarts": [0.1, 0.2, 0.3]},
                "reseeding": reseeding,
            }
        case "network":
            moves = {"moves": [4, 24], "steps_a_moved_vector": 16, "first_move": 0.2, "moves_over": 0.55}
            probes = {"weight": 0.2, "steps_a_probe": 8, "range_of_progress": 0.1}
            return usual | {
                "vectors": vectors | {"still_until": 0},
                "sampler": {"kind": "per_batch", "random_vectors": 15, "corner_share": 0.7} | moves,
                "normalisation": {"kind": "probed", "until": 0.5, "growing_reference": 2} | probes,
                "frozen_statistics": {"start": 0.7, "rate": 0.3},
            }
    return usual | {"sampler": {"kind": "per_row", "random_vectors": 32, "learned_every": 32, "probe_divisor": 8}}

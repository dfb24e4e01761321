"""The defaults of the paper's tables and images. docs/method.md gives the reasons, and times are shares of the run."""

from dataclasses import replace

from gmooar.methods.defaults import VECTORS, choose_round_robin_strategy, scale_per_objective
from gmooar.paper.baselines.spec import ManyCopiesSpec
from gmooar.paper.datasets.image_specs import MultiDigitsSpec, MultiFashionMnistSpec
from gmooar.paper.datasets.settings import LeNetShape
from gmooar.paper.datasets.table_specs import BuiltInTableSpec, DefaultCreditSpec
from gmooar.presets import choose_preset_defaults
from gmooar.schema.base import Training
from gmooar.schema.defaults import DataFacts, Defaults, ObjectiveFacts, with_changes
from gmooar.schema.run import RunSpec
from gmooar.schema.strategies import PerRowSettings
from gmooar.tabular.defaults import choose_table_defaults
from gmooar.tabular.settings import TableSettings


def choose_built_in_table_defaults(run: RunSpec, facts: DataFacts) -> Defaults:
    """Choose the defaults of a run on a built-in table: those of a user's table, apart from the paper's settings.

    Args:
        run: The run's spec.
        facts: What is known of the data.
    """
    table = run.problem
    assert isinstance(table, BuiltInTableSpec)
    defaults = choose_table_defaults(run, facts, table.as_table(), fair_decision=table.protocol == "default")
    if isinstance(table, DefaultCreditSpec):
        defaults = defaults.with_spec(concentration=[0.1, 0.5])
    if table.protocol == "default":
        return defaults
    assert isinstance(defaults.problem, TableSettings)
    # The paper's tables are public, and keep its encoding.
    encoding = with_changes(defaults.problem.encoding, rows_a_value=None)
    return replace(
        defaults.with_spec(reference_point=[2] * facts.objectives),
        problem=with_changes(defaults.problem, encoding=encoding),
    )


def choose_pairs_defaults(run: RunSpec, facts: DataFacts) -> Defaults:
    """Choose the defaults of a `run` on pairs of overlapping images, given the `facts` of its data."""
    if run.preset == "paper":
        training = Training(epochs=50, batch_size=256, learning_rate=0.001, vector_learning_rate=0.005)
        defaults = _choose_image_defaults(run, facts, training)
        first_kernel = 9 if isinstance(run.method, ManyCopiesSpec) else 5
        defaults = replace(
            defaults,
            problem=LeNetShape(first_kernel=first_kernel, pixel_offset=0, pixel_scale=255),
            schedule=with_changes(defaults.schedule, milestones=[0.4, 0.8]),
        )
    else:
        epochs = 2 if isinstance(run.problem, MultiDigitsSpec) else 3
        training = Training(epochs=epochs, batch_size=128, learning_rate=0.008, vector_learning_rate=0.02)
        defaults = _choose_image_defaults(run, facts, training)
        defaults = replace(
            defaults,
            problem=LeNetShape(first_kernel=5, pixel_offset=50, pixel_scale=90),  # about the ink's mean and deviation
            optimiser=with_changes(defaults.optimiser, muon_rate=9),
        )
    penalty = 8 if isinstance(run.problem, MultiFashionMnistSpec) else 2
    return replace(
        defaults.with_spec(penalty=penalty, concentration=[1.2] * facts.objectives),
        scoring=with_changes(
            defaults.scoring, snapshots=(20, 80), sample_rows=(128, 4096), curve_points=5, epochs_a_validation=5
        ),
        row_bytes=75_000,
    )


def choose_celeba_defaults(run: RunSpec, facts: DataFacts) -> Defaults:
    """Choose the defaults of a `run` on CelebA, given the `facts` of its data."""
    if run.preset == "paper":
        training = Training(epochs=30, batch_size=32, learning_rate=0.001, vector_learning_rate=0.005)
    else:
        training = Training(epochs=10, batch_size=128, learning_rate=0.002, vector_learning_rate=0.02)
    defaults = _choose_image_defaults(run, facts, training)
    return replace(
        defaults.with_spec(penalty=3, concentration=[1] * facts.objectives),
        scoring=with_changes(
            defaults.scoring, snapshots=(4, 80), sample_rows=(8, 4096), curve_points=0, epochs_a_validation=3
        ),
        row_bytes=9_000_000,  # in bfloat16
    )


def _choose_image_defaults(run: RunSpec, facts: DataFacts, training: Training) -> Defaults:
    preset = choose_preset_defaults(run.preset, training)
    defaults = replace(preset.with_spec(reference_point=[2] * facts.objectives), precision="float32")
    if run.preset == "paper":
        return replace(defaults, method=choose_round_robin_strategy)
    return replace(
        defaults, method=_choose_per_row_strategy, optimiser=with_changes(defaults.optimiser, weight_decay=0.05)
    )


def _choose_per_row_strategy(facts: ObjectiveFacts) -> PerRowSettings:
    return PerRowSettings(
        vectors=VECTORS,
        per_objective=scale_per_objective(facts, weight_floor=0.3),
        random_vectors=32,
        learned_every=32,
        probe_divisor=8,
    )

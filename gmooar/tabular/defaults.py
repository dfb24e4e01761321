"""The default settings of a run on a table. Times are fractions of the run.

docs/method.md gives the reasons for a network that learns by a penalty, and docs/fair-decisions.md explains the rest.
"""

from dataclasses import replace
from functools import partial
from typing import Literal

from gmooar.methods.defaults import RUNNING_RANGES, VECTORS, choose_reseeding, scale_per_objective
from gmooar.methods.spec import GmooarHvSpec, GmooarSpec
from gmooar.presets import FILM, choose_preset_defaults
from gmooar.schema.base import Training
from gmooar.schema.defaults import DataFacts, Defaults, ObjectiveFacts, choose_training, with_changes
from gmooar.schema.run import RunSpec
from gmooar.schema.strategies import EmaSettings, JointSettings, WeightedSum
from gmooar.tabular.postprocessing.settings import FairDecisionSettings, PathSettings
from gmooar.tabular.settings import (
    Bins,
    Boosting,
    Challengers,
    EarlyStoppingRows,
    EncodingSettings,
    MultipliersSettings,
    PilotSettings,
    TableNetwork,
    TableSettings,
    TunedEncodersSettings,
    WarmStart,
)
from gmooar.tabular.spec import TableSpec

# The training rows from which a table's defaults change.
LARGE_TABLE_ROWS = 10_000
WEAK_DECAY_ROWS = 2_000
STRONG_TREES_ROWS = 5_000
FREQUENT_SEARCH_ROWS = 25_000
SMALL_TABLE_ROWS = 5_000  # below which
SEVERAL_GAPS_ROWS = 25_000  # below which several gaps are cross-fitted

_MOST_FORESTS = 12  # for one member of a scorer

_ENCODING = EncodingSettings(features_a_kind=4000, rows_a_value=3)
_OBJECTIVES = {
    "fairness": {"temperature": 0.5, "rare_share": 0.1, "rare_gap_weight": 2, "rare_error_weight": 1.5},
    "worst_class": {"temperature": 0.5},
}


def choose_defaults(run: RunSpec, facts: DataFacts) -> Defaults:
    """Return the defaults of a `run` on a user's table, given the `facts` about the table's size."""
    table = run.problem
    assert isinstance(table, TableSpec)
    if table.fine_tune:
        return _choose_for_fine_tuning(run, facts, table)
    defaults = choose_table_defaults(run, facts, table, table.has_decision_layer)
    if table.has_plain_decisions:
        return replace(defaults, problem=with_changes(defaults.problem, holds_labels_shares=False))
    return defaults


def choose_table_defaults(run: RunSpec, facts: DataFacts, table: TableSpec, fair_decision: bool) -> Defaults:
    """Return the defaults of a run on any table whose encoders, if it has some, stay frozen.

    Args:
        run: The run's spec.
        facts: The table's size.
        table: The table's objectives and encoders.
        fair_decision: Whether a scorer with a decision layer can serve them. If so, and the spec names GMOOAR with the
            default preset, the fair decision's own method runs.
    """
    # With longer embeddings, the network memorises the rows.
    encoding = with_changes(_ENCODING, embedding_length=10) if table.encoders else _ENCODING
    if run.preset == "paper":
        return _choose_for_paper(run, facts, encoding)
    if fair_decision and isinstance(run.method, GmooarSpec):
        return _choose_for_fair_decision(run, facts, table)
    defaults = _choose_for_any_objectives(run, facts, encoding)
    is_blind = table.group_use == "none" and any(each.grouping for each in table.secondary)
    if is_blind and facts.rows < SMALL_TABLE_ROWS and isinstance(run.method, GmooarSpec) and not table.encoders:
        defaults = _narrow_for_few_rows(defaults, facts)
    if facts.rows < LARGE_TABLE_ROWS and any(each.grouping for each in table.secondary):
        # Strong decay leaves a shared first layer only the task's score, and no function of that can reorder rows.
        defaults = replace(defaults, conditioned_layers=(0, None))
    return replace(defaults, problem=with_changes(defaults.problem, reports_accurate_end=bool(table.secondary)))


def _choose_shared(run: RunSpec, facts: DataFacts, training: Training) -> Defaults:
    """Return the preset's defaults, with the changes that apply to every table."""
    return replace(
        choose_preset_defaults(run.preset, training).with_spec(concentration=[0.5] * facts.objectives),
        precision="float64",  # so that no answer depends on the batch or the thread count
        cheap_to_score=True,
        row_bytes=350 if run.preset == "paper" else 650,
        vectors_share_a_batch=isinstance(run.method, GmooarSpec),
    )


def _make_settings(widths: list[int], encoding: EncodingSettings) -> TableSettings:
    return TableSettings(
        network=TableNetwork(
            widths=widths, activation="silu", starts_constant=True, units_an_output=2, most_units_for_outputs=128
        ),
        encoding=encoding,
        objectives=_OBJECTIVES,
        challengers=Challengers(most_cells=10_000_000, most_outputs=32),
        steering=EarlyStoppingRows(share=0.2, most=500),
        holds_labels_shares=True,
    )


def _choose_for_paper(run: RunSpec, facts: DataFacts, encoding: EncodingSettings) -> Defaults:
    training = Training(epochs=50, batch_size=256, learning_rate=0.001, vector_learning_rate=0.005)
    network = TableNetwork(widths=[60, 25], activation="relu")
    settings = TableSettings(network=network, encoding=encoding, objectives=_OBJECTIVES)
    return replace(_choose_shared(run, facts, training), problem=settings)


def _choose_for_any_objectives(run: RunSpec, facts: DataFacts, encoding: EncodingSettings) -> Defaults:
    is_large = facts.rows >= LARGE_TABLE_ROWS
    training = choose_training(
        facts.rows,
        steps=400 if is_large else 700,
        batches_an_epoch=16,
        batch_size=(128, 1024),
        epochs=(4, 200),
        learning_rate=0.008,
        vector_learning_rate=0.02,
    )
    bins = Bins(root_divisor=2 if is_large else 4, fewest=4, most=96)
    pilot = PilotSettings(
        weight_decays=[0.1, 1, 3, 7], steps=250, learning_rate=0.008, batch_size=128, judged_share=0.2
    )
    settings = _make_settings([64, 32, 32] if is_large else [128, 32, 32], with_changes(encoding, bins=bins))
    volume_pilot = WarmStart(steps=150, learning_rate=0.015, batch_size=256, weight_decay=0.5 if is_large else 3)
    shared = _choose_shared(run, facts, training)
    return replace(
        shared,
        problem=with_changes(settings, volume_pilot=volume_pilot),
        conditioned_layers=(1, None),  # so that the wide layer runs once for all vectors
        method=_choose_joint_strategy,
        optimiser=with_changes(shared.optimiser, weight_decay=0.5, muon_rate=4 if is_large else 0),
        pilot=None if is_large else pilot,
    )


def _narrow_for_few_rows(defaults: Defaults, facts: DataFacts) -> Defaults:
    """Change the `defaults` for a small table under `group_use: none`, whose gap a larger network would memorise."""
    training = choose_training(
        facts.rows,
        steps=250,
        batches_an_epoch=4,
        batch_size=(128, 512),
        epochs=(4, 200),
        learning_rate=0.01,
        vector_learning_rate=0.03,
    )
    settings = defaults.problem
    assert isinstance(settings, TableSettings)
    objectives = _OBJECTIVES | {"fairness": _OBJECTIVES["fairness"] | {"temperature": 1}}
    return replace(
        defaults.with_spec(training=training),
        problem=with_changes(settings, network=with_changes(settings.network, widths=[32]), objectives=objectives),
        method=partial(_choose_joint_strategy, smallest_task_range=0.2, task_floor=0.03),
        # The few rows that could choose a state would often keep an early one, for a gap that is small by chance.
        scoring=with_changes(defaults.scoring, snapshots=(20, 20), validations=1),
        pilot=PilotSettings(weight_decays=[0.1, 2, 6], steps=250, learning_rate=0.01, batch_size=256, judged_share=0.2),
    )


def _choose_joint_strategy(
    facts: ObjectiveFacts, smallest_task_range: float = 0.05, task_floor: float = 0.1
) -> JointSettings:
    return JointSettings(
        vectors=VECTORS,
        per_objective=scale_per_objective(
            facts,
            smallest_range=[0.01 if is_zero else smallest_task_range for is_zero in facts.ideal_is_zero],
            weight_floor=[0 if is_zero else task_floor for is_zero in facts.ideal_is_zero],
        ),
        random_vectors=3,
        learned_every=4,
        scalarizer=WeightedSum(),
        ranges=RUNNING_RANGES,
        reseeding=choose_reseeding(candidates=18),
        ema=EmaSettings(over=0.08, over_steps_so_far=0.25),
    )


def _choose_for_fine_tuning(run: RunSpec, facts: DataFacts, table: TableSpec) -> Defaults:
    frozen = _choose_for_any_objectives(run, facts, with_changes(_ENCODING, embedding_length=10))
    training = choose_training(
        facts.rows,
        steps=250,
        batches_an_epoch=50,
        batch_size=(32, 32),
        epochs=(3, 6),
        learning_rate=0.004,
        vector_learning_rate=0.02,
    )
    # A random network's gradients would spoil the encoder, so the network first learns on the frozen embeddings.
    warm_start = WarmStart(steps=300, learning_rate=0.008, batch_size=128, weight_decay=1)
    return replace(
        frozen.with_spec(training=training),
        problem=with_changes(frozen.problem, warm_start=warm_start, reports_accurate_end=bool(table.secondary)),
        conditioner=TunedEncodersSettings(**dict(FILM), encoder_rank=8, gain=4),
        optimiser=with_changes(frozen.optimiser, muon_rate=0),
        scoring=with_changes(
            frozen.scoring, snapshots=(10, 40), sample_rows=(96, 1024), curve_points=81, epochs_a_validation=5
        ),
        pilot=None,
    )


def _choose_for_fair_decision(run: RunSpec, facts: DataFacts, table: TableSpec) -> Defaults:
    folds = count_folds(table, facts.rows)
    if folds > 1 and table.allows_cross_fitting:  # the validation rows train too
        facts = replace(facts, rows=facts.rows * (1 + table.split.validation / table.split.train))
    training = choose_training(
        facts.rows,
        steps=_count_scorer_steps(table),
        batches_an_epoch=28,
        batch_size=(64, 1024),
        epochs=(2, 20),
        learning_rate=0.02,
        vector_learning_rate=0.03,
    )
    gaps, options = len(table.secondary), _count_options(table, facts)
    # A run on a small table is over too soon to be watched, and its snapshots would be much of its time.
    snapshots, searches = (4, 2) if table.score_columns else (8, 4)
    if facts.rows >= FREQUENT_SEARCH_ROWS and folds == 1:
        snapshots, searches = 80, 80 if gaps == 1 else 8
    curve: Literal["plotted", "objectives"] = "objectives" if isinstance(run.method, GmooarHvSpec) else "plotted"
    path = PathSettings(
        searches=searches,
        rows=(2048, 65_536),
        levels=(6, 24) if gaps == 1 else (26, 124),
        matches_members=facts.rows < 2 * SMALL_TABLE_ROWS,  # with more, members hardly differ from their mean
        errors_past=2.5,  # the population's gap does not close where the training rows' does
        most_past=0.05 if facts.rows >= STRONG_TREES_ROWS and gaps == 1 else 0.03,
        curve=curve,
    )
    shared = _choose_shared(run, facts, training)
    return replace(
        shared,
        problem=_choose_scorer(table, facts, folds),
        conditioner=MultipliersSettings(knots=_count_knots(gaps, max(options))),
        method=partial(_choose_fair_decision_method, path=path),
        optimiser=with_changes(shared.optimiser, weight_decay=0.1 if facts.rows >= WEAK_DECAY_ROWS else 3),
        scoring=with_changes(shared.scoring, snapshots=(snapshots, snapshots), sample_rows=(2048, 2048), validations=1),
        vectors_share_a_batch=False,
    )


def count_folds(table: TableSpec, rows: float) -> int:
    """Return how many members the scorer of a `table` has, given its number of training `rows`.

    Limits on several gaps are all steered to their edges, so they need more rows than a validation split has.
    """
    if rows < SMALL_TABLE_ROWS:
        return 5
    return 3 if len(table.secondary) > 1 and rows < SEVERAL_GAPS_ROWS and table.allows_cross_fitting else 1


def _count_scorer_steps(table: TableSpec) -> int:
    """Return about how many steps the scorer's network trains. With the user's score, it learns only the groups.

    If it trained longer, it would memorise the rows' groups, and their gap would close too early.
    """
    if not all(task.score_column for task in table.tasks):
        return 200
    return 1 if table.group_use == "known" else 90


def _count_options(table: TableSpec, facts: DataFacts) -> list[int]:
    """Return each task's number of classes if it has over two, and else 1."""
    counts = []
    for task in table.tasks:
        classes = facts.table.columns[task.column].distinct if facts.table and task.column_of_classes else 1
        counts.append(classes if classes > 2 else 1)
    return counts


def _count_knots(gaps: int, options: int) -> int:
    """Return how many solutions' multipliers are stored. Holding several classes' shares at a knot takes longer."""
    if gaps == 1:
        return 49 if options == 1 else 97
    if options > 1:
        return 125
    return 289 if gaps == 2 else 729


def _choose_scorer(table: TableSpec, facts: DataFacts, folds: int) -> TableSettings:
    encoding = with_changes(_ENCODING, bins=Bins(root_divisor=10, fewest=4, most=32))
    if table.encoders:
        encoding = with_changes(encoding, embedding_length=4)
    settings = with_changes(_make_settings([64, 32], encoding), shifted=True)
    if folds > 1:
        settings = with_changes(settings, folds=folds, cross_fitted=table.allows_cross_fitting)
    if all(task.score_column for task in table.tasks):  # the user's model is not up for replacement
        return with_changes(settings, challengers=None)
    if table.encoders or sum(_count_options(table, facts)) > _MOST_FORESTS:  # trees are slow and weak on embeddings
        return settings
    trees = _choose_trees(facts.rows)
    # A regression may be nearly exact or mostly noise, so its number of trees is left to the data.
    for_regression = with_changes(trees, trees=300, leaves=14, learning_rate=0.1, rows_a_leaf=15, l2=10, patience=10)
    return with_changes(settings, boosting=trees, regression_boosting=for_regression)


def _choose_trees(rows: float) -> Boosting:
    strong = Boosting(
        share=0.75,
        trees=120,
        leaves=14,
        depth=6,
        learning_rate=0.15,
        rows_a_leaf=3,
        l2=1.5,
        columns_a_split=0.4,
        rows_a_category=20,
        most_cells=10_000_000,
    )
    if rows >= STRONG_TREES_ROWS:
        return strong
    # Larger or more trees would memorise a small table.
    return with_changes(strong, share=0.5, trees=60, leaves=8, learning_rate=0.08, rows_a_leaf=8, l2=5)


def _choose_fair_decision_method(facts: ObjectiveFacts, path: PathSettings) -> FairDecisionSettings:
    return FairDecisionSettings(
        path=path,
        vectors=with_changes(VECTORS, betas=(0.3, 0.999)),  # a vector slows near its place, and does not swing past
        learned_every=4,
        per_objective=scale_per_objective(facts, smallest_range=1e-3),
        growing_reference=2,
        ema=EmaSettings(over=0.12, over_steps_so_far=0.3),
    )

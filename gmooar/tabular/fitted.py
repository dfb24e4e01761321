"""What is learned about a table before any training. A model stores it as table.json."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from typing import Annotated, Any, Self

import pandas as pd
import torch
from pydantic import BaseModel, BeforeValidator, SerializeAsAny, ValidationInfo
from torch import Tensor

from gmooar import limits
from gmooar.io.cells import category_key, format_cells
from gmooar.io.datasets import Cell
from gmooar.io.table import Profile
from gmooar.schema.description import format_significant
from gmooar.tabular.objective_specs import OBJECTIVES
from gmooar.tabular.objectives.base import Fitting, TableObjective, Task, import_objective_class
from gmooar.tabular.objectives.fair_regression import FairRegression
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.scorer import ScorerParts
from gmooar.tabular.postprocessing.volume import VolumeOffsets
from gmooar.tabular.preprocessing.design import Design
from gmooar.tabular.preprocessing.design_warnings import list_design_warnings
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.preprocessing.splitting import assign_entity_ids
from gmooar.tabular.provided_tables import ObjectiveOverrides
from gmooar.tabular.settings import TableSettings
from gmooar.tabular.spec import TableSpec


def _read_objective(stored: Any, info: ValidationInfo) -> TableObjective:
    """Read a stored objective as the class that its `type` names. The validation context may list further classes."""
    if isinstance(stored, TableObjective):
        return stored
    unregistered = {each.model_fields["type"].default: each for each in (FairRegression, *(info.context or ()))}
    objective_class = unregistered.get(stored["type"]) or import_objective_class(OBJECTIVES[stored["type"]])
    return objective_class.model_validate(stored)


class FittedTable(BaseModel):
    """A table's encoding and objectives, fitted to its training rows.

    Attributes:
        spec: The table's spec, with names as the table spells them.
        encoding: How a row's cells become the network's inputs.
        heads: The fitted objectives, in the spec's order.
        rows: The number of rows in each split.
        notes: Warnings about the data.
        scorer: The trees and calibrations of a scorer, if the network is one.
        fold_sizes: How many training rows each of the scorer's members left out, if it has several.
        learned_thresholds: By task, the threshold at which a held volume is selected.
        volume_offsets: What holds a penalized network's volume, if that is held.
        accurate_preference: The solution that gives a penalized network's probabilities, if not each its own.
        periods: Each split's first and last time, if the spec has `split.time`.
        design_version: The version of the rules that split the rows, so that they can be split in the same way again.
        images_checksum: The checksum of the held-out rows' image files, if any. Without it, images that a caller gives
            back are not checked.
    """

    spec: TableSpec
    encoding: Encoding
    heads: list[Annotated[SerializeAsAny[TableObjective], BeforeValidator(_read_objective)]]
    rows: dict[str, int]
    notes: list[str]
    scorer: ScorerParts = ScorerParts()
    fold_sizes: list[int] = []
    learned_thresholds: dict[str, float] = {}
    volume_offsets: VolumeOffsets | None = None
    accurate_preference: list[float] | None = None
    periods: dict[str, list[Cell]] = {}
    design_version: int
    images_checksum: str | None = None

    @classmethod
    def read(cls, data: bytes, overrides: ObjectiveOverrides) -> Self:
        """Read `data`, the bytes of table.json, for a problem whose objectives were fitted under `overrides`."""
        return cls.model_validate_json(data, context=list(overrides.values()))

    @classmethod
    def fit(cls, design: Design, settings: TableSettings, overrides: ObjectiveOverrides) -> Self:
        """Learn the encoding and the objectives from a design's training rows.

        Args:
            design: The table with its inputs, targets and split.
            settings: The `problem` part of the run's recipe.
            overrides: The objectives that the problem measures in its own way.
        """
        table, train = design.table, design.splits["train"]
        bins = settings.encoding.bins.count_for(len(train)) if settings.encoding.bins else None
        rows = table.frame if design.encodes_all_rows else table.frame.iloc[train]
        kinds = {name: table.columns[name].kind for name in design.inputs if name not in design.spec.encoders}
        encoding = Encoding.fit(
            rows,
            kinds,
            bins,
            settings.encoding.features_a_kind,
            settings.encoding.rows_a_value,
            design.spec.score_columns,
        )
        all_kinds = {name: column.kind for name, column in table.columns.items()}
        return cls(
            spec=design.spec,
            encoding=encoding.with_known_groups(
                design.spec, table.frame.iloc[train], all_kinds, design.targets.loc[train]
            ),
            heads=_fit_objectives(design, settings, overrides),
            rows={name: len(rows) for name, rows in design.splits.items()},
            notes=list_design_warnings(design) if design.fixed_notes is None else design.fixed_notes,
            periods=_describe_periods(design),
            design_version=design.spec.design_version,
        )

    def stack_targets(self, targets: pd.DataFrame, rows: pd.DataFrame) -> Tensor:
        """Encode all objectives' targets as one tensor, which a batch can carry.

        Args:
            targets: A column for each objective.
            rows: The same rows' cells, for the columns of sample weights and of `split.group`.

        Returns:
            Shape (rows, objectives). If rows are weighted or clustered, or a target is missing, two more columns hold
            each row's weight and the total weight of its cluster.
        """
        stacked = torch.stack([objective.target(targets) for objective in self.heads], dim=1)
        if not (self.spec.weights or self.spec.split.group or stacked.isnan().any()):
            return stacked
        weights = cluster_weights = compute_row_weights(self.spec, rows)
        if self.spec.split.group:
            cluster_weights = weights.groupby(assign_entity_ids(rows[self.spec.split.group])).transform("sum")
        weight_columns = torch.tensor(pd.concat([weights, cluster_weights], axis=1).to_numpy()).float()
        return torch.cat([stacked, weight_columns], dim=1)

    def pair_targets(self, stacked: Tensor) -> list[tuple[TableObjective, Target]]:
        """Return each objective with its target, from a tensor that `stack_targets` made."""
        columns = stacked.unbind(1)
        if len(columns) == len(self.heads):
            targets = [Target(values) for values in columns]
        else:
            *value_columns, weights, cluster_weights = columns
            targets = [
                Target(values.nan_to_num(0), weights * ~values.isnan(), weights, cluster_weights)
                for values in value_columns
            ]
        pairs = list(zip(self.heads, targets, strict=True))
        task_targets = {objective.name: target for objective, target in pairs if isinstance(objective, Task)}
        return [
            (objective, target if objective.name in task_targets else replace(target, tasks=task_targets))
            for objective, target in pairs
        ]

    def pair_task_targets(self, stacked: Tensor) -> list[tuple[Task, Target]]:
        """Return each task with its target, from a tensor that `stack_targets` made."""
        return [(objective, target) for objective, target in self.pair_targets(stacked) if isinstance(objective, Task)]

    @property
    def constant_outputs(self) -> Tensor:
        """The outputs of the best model that ignores its inputs."""
        return torch.tensor([each for head in self.heads if isinstance(head, Task) for each in head.constant_outputs])

    @property
    def columns_in_use(self) -> set[str]:
        """The names of the input, label and group columns."""
        return {
            *self.encoding.kinds,
            *(name for objective in self.spec.objectives for name in objective.reserved_columns),
        }

    def filter_known(self, column: str, cells: pd.Series) -> set[str]:
        """Return the categories in a `column`'s `cells` that the model names anyway: as an input, class or group."""
        if cells.dtype != "category":
            return set()
        keys = {key for category in self.encoding.categories if category.name == column for key in category.keys}
        for spec, head in zip(self.spec.objectives, self.heads, strict=True):
            if column in spec.reserved_columns:
                names = [*getattr(head, "classes", ()), *getattr(head, "groups", ())]
                # A group's name joins the values of its columns.
                keys |= {category_key(part) for name in names for part in (name, *name.split(", "))}
        return {label for label in cells.cat.categories if category_key(label) in keys}

    def strip_profile(self, profile: Profile, values: Mapping[str, Collection[str]]) -> Profile:
        """Return a copy of a table's profile that quotes none of its cells.

        Args:
            profile: The profile to copy.
            values: By column, the listed values that may stay.
        """
        columns = []
        for column in profile.columns:
            kept = [value for value in column.values if value in values.get(column.name, ())]
            columns.append(column.model_copy(update={"values": kept, "warnings": []}))
        conventions = profile.conventions.select_columns(self.columns_in_use | self.spec.metric_columns)
        return profile.model_copy(
            update={"columns": columns, "conventions": conventions, "warnings": [], "thumbnails": []}
        )

    @property
    def trained_thresholds(self) -> dict[str, float]:
        """The decision threshold that each classification was trained with, by name."""
        given = {task.name: task.cut_off for task in self.spec.tasks if task.cut_off is not None}
        return given | self.learned_thresholds

    def with_learned_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """Return a copy that decides at `thresholds`, which are by task name, and counts them as trained."""
        return self.with_thresholds(thresholds).model_copy(update={"learned_thresholds": dict(thresholds)})

    def with_tasks(self, tasks: Iterable[Task]) -> Self:
        """Return a copy in which `tasks` replace those of the same names, also in the objectives that judge them."""
        by_name = {task.name: task for task in tasks}

        def replace_in(head: TableObjective) -> TableObjective:
            parts = {name: replace_in(part) for name, part in head if isinstance(part, TableObjective)}
            return by_name.get(head.name) or head.model_copy(update=parts)

        return self.model_copy(update={"heads": [replace_in(head) for head in self.heads]})

    def with_thresholds(self, thresholds: Mapping[str, float]) -> Self:
        """Return a copy whose objectives decide at new `thresholds`, which are by task name."""
        return self.model_copy(update={"heads": [head.with_thresholds(thresholds) for head in self.heads]})


def _describe_periods(design: Design) -> dict[str, list[Cell]]:
    """Return each split's first and last time. A time that few rows share is cut to its month, or to three digits."""
    column = design.spec.split.time
    if not column:
        return {}
    times, kind = design.table.frame[column], design.table.columns[column].kind

    def describe(time: float) -> Cell:
        (exact,) = format_cells([time], kind)
        if exact is None or (times == time).sum() >= limits.FEWEST_ROWS_NAMED:
            return exact
        return str(exact)[: len("2000-01")] if kind == "date" else f"about {format_significant(time)}"

    return {
        name: [describe(time) for time in times.iloc[rows].agg(["min", "max"])] for name, rows in design.splits.items()
    }


def hash_images(paths: Iterable[str], images: Mapping[str, bytes]) -> str:
    """Return one checksum of the files at `paths`, in that order. `images` has their bytes by path."""
    checksum = hashlib.sha256()
    for path in paths:
        checksum.update(images[path])
    return checksum.hexdigest()


def compute_row_weights(spec: TableSpec, rows: pd.DataFrame) -> pd.Series:
    """Return the sample weights that `spec` gives to `rows`, scaled to a mean of 1.

    A blank counts as 1, since a file to audit may have no weights.
    """
    weights = rows[spec.weights].fillna(1) if spec.weights else pd.Series(1.0, rows.index)
    return weights / weights.mean()


def _fit_objectives(design: Design, settings: TableSettings, overrides: ObjectiveOverrides) -> list[TableObjective]:
    """Fit the tasks, then the objectives that refer to them, and return all in the spec's order."""
    train = design.targets.loc[design.splits["train"]]
    weights = compute_row_weights(design.spec, design.table.frame.loc[train.index])
    fitted: dict[str, TableObjective] = {}
    for spec in (*design.spec.tasks, *design.spec.secondary):
        tasks = {name: task for name, task in fitted.items() if isinstance(task, Task)}
        usual_class = import_objective_class(type(spec))
        fitting = Fitting(train, tasks, settings.objectives.get(spec.type, {}), weights)
        objective = overrides.get(usual_class, usual_class).fit(spec, fitting)
        judges = [each for each in design.spec.secondary if getattr(each, "of", None) == spec.name]
        # An objective without groups, such as a class's recall, trades by moving the volume.
        if isinstance(objective, Task) and settings.holds_labels_shares and all(each.grouping for each in judges):
            objective = objective.plan_volume(spec, has_gap=bool(judges))
        fitted[spec.name] = objective
    return [fitted[spec.name] for spec in design.spec.objectives]

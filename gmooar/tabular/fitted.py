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
from gmooar.io.cells import category_key, spelt
from gmooar.io.datasets import Cell
from gmooar.io.table import Profile
from gmooar.schema.description import significant
from gmooar.tabular.objective_specs import OBJECTIVES
from gmooar.tabular.objectives.base import Fitting, TableObjective, Task, objective_class
from gmooar.tabular.objectives.fair_regression import FairRegression
from gmooar.tabular.objectives.target import Target
from gmooar.tabular.postprocessing.trees import Forest
from gmooar.tabular.preprocessing.advice import advice
from gmooar.tabular.preprocessing.design import Design
from gmooar.tabular.preprocessing.encoding import Encoding
from gmooar.tabular.preprocessing.splitting import customers
from gmooar.tabular.provided_tables import ObjectiveOverrides
from gmooar.tabular.settings import TableSettings
from gmooar.tabular.spec import TableSpec


def _by_type(stored: Any, info: ValidationInfo) -> TableObjective:
    """Read a stored objective. The context has further classes that its `type` may name."""
    if isinstance(stored, TableObjective):
        return stored
    unlisted = {each.model_fields["type"].default: each for each in (FairRegression, *(info.context or ()))}
    return (unlisted.get(stored["type"]) or objective_class(OBJECTIVES[stored["type"]])).model_validate(stored)


class Fitted(BaseModel):
    spec: TableSpec
    encoding: Encoding
    heads: list[Annotated[SerializeAsAny[TableObjective], BeforeValidator(_by_type)]]
    """The objectives, in the spec's order."""
    rows: dict[str, int]
    notes: list[str]
    forest: Forest | None = None
    periods: dict[str, list[Cell]] = {}
    """With `split.time`, each split's first and last."""
    design_version: int
    """Of the rules that split its rows, so that they can be split in the same way again."""
    images_checksum: str | None = None
    """Of the held-out rows' image files, if any. Without it, images that are given back are not checked."""

    @classmethod
    def read(cls, data: bytes, overrides: ObjectiveOverrides) -> Self:
        """Read table.json, of a problem whose objectives were fitted under `overrides`."""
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
        bins = settings.encoding.bins.for_rows(len(train)) if settings.encoding.bins else None
        rows = table.frame if design.encodes_all_rows else table.frame.iloc[train]
        kinds = {name: table.columns[name].kind for name in design.inputs if name not in design.spec.encoders}
        return cls(
            spec=design.spec,
            encoding=Encoding.fit(rows, kinds, bins, settings.encoding.features_a_kind, settings.encoding.rows_a_value),
            heads=_objectives(design, settings, overrides),
            rows={name: len(rows) for name, rows in design.splits.items()},
            notes=advice(design) if design.advice is None else design.advice,
            periods=_describe_periods(design),
            design_version=design.spec.design_version,
        )

    def stacked(self, targets: pd.DataFrame, rows: pd.DataFrame) -> Tensor:
        """A column for each objective and then, unless all rows are alike, their weights and their customers'."""
        stacked = torch.stack([objective.target(targets) for objective in self.heads], dim=1)
        if not (self.spec.weights or self.spec.split.group or stacked.isnan().any()):
            return stacked
        weights = clusters = row_weights(self.spec, rows)
        if self.spec.split.group:
            clusters = weights.groupby(customers(rows[self.spec.split.group])).transform("sum")
        return torch.cat([stacked, torch.tensor(pd.concat([weights, clusters], axis=1).to_numpy()).float()], dim=1)

    def paired(self, stacked: Tensor) -> list[tuple[TableObjective, Target]]:
        columns = stacked.unbind(1)
        if len(columns) == len(self.heads):
            targets = [Target(values) for values in columns]
        else:
            *own, weights, clusters = columns
            targets = [Target(values.nan_to_num(0), weights * ~values.isnan(), weights, clusters) for values in own]
        pairs = list(zip(self.heads, targets, strict=True))
        tasks = {objective.name: target for objective, target in pairs if isinstance(objective, Task)}
        return [(each, target if each.name in tasks else replace(target, tasks=tasks)) for each, target in pairs]

    def of_tasks(self, stacked: Tensor) -> list[tuple[Task, Target]]:
        return [(objective, target) for objective, target in self.paired(stacked) if isinstance(objective, Task)]

    @property
    def columns_in_use(self) -> set[str]:
        """The inputs, labels and group columns."""
        return {*self.encoding.kinds, *(name for objective in self.spec.objectives for name in objective.reserved)}

    def filter_known(self, column: str, cells: pd.Series) -> set[str]:
        """Gives those of a column's categories that the model names anyway: as an input, a class or a group."""
        if cells.dtype != "category":
            return set()
        keys = {key for category in self.encoding.categories if category.name == column for key in category.keys}
        for spec, head in zip(self.spec.objectives, self.heads, strict=True):
            if column in spec.reserved:
                names = [*getattr(head, "classes", ()), *getattr(head, "groups", ())]
                # A group's name joins the values of its columns.
                keys |= {category_key(part) for name in names for part in (name, *name.split(", "))}
        return {label for label in cells.cat.categories if category_key(label) in keys}

    def strip_profile(self, profile: Profile, values: Mapping[str, Collection[str]]) -> Profile:
        """Takes from a table's profile all that quotes its cells, except for `values`, which are by column."""
        columns = [
            column.model_copy(
                update={"values": [v for v in column.values if v in values.get(column.name, ())], "warnings": []}
            )
            for column in profile.columns
        ]
        conventions = profile.conventions.limited_to(self.columns_in_use | self.spec.measured_by)
        return profile.model_copy(
            update={"columns": columns, "conventions": conventions, "warnings": [], "thumbnails": []}
        )

    @property
    def trained_thresholds(self) -> dict[str, float]:
        return {task.name: task.cut_off for task in self.spec.tasks if task.cut_off is not None}

    def cut_at(self, thresholds: Mapping[str, float]) -> Self:
        return self.model_copy(update={"heads": [head.cut_at(thresholds) for head in self.heads]})


def _describe_periods(design: Design) -> dict[str, list[Cell]]:
    """Gives each split's first and last time. One that few rows share is cut to its month, or to three digits."""
    if not (column := design.spec.split.time):
        return {}
    times, kind = design.table.frame[column], design.table.columns[column].kind

    def describe(time: float) -> Cell:
        (exact,) = spelt([time], kind)
        if exact is None or (times == time).sum() >= limits.FEWEST_ROWS_NAMED:
            return exact
        return str(exact)[: len("2000-01")] if kind == "date" else f"about {significant(time)}"

    return {name: [*map(describe, times.iloc[rows].agg(["min", "max"]))] for name, rows in design.splits.items()}


def hash_images(paths: Iterable[str], images: Mapping[str, bytes]) -> str:
    """Gives one checksum of some image files."""
    checksum = hashlib.sha256()
    for path in paths:
        checksum.update(images[path])
    return checksum.hexdigest()


def row_weights(spec: TableSpec, rows: pd.DataFrame) -> pd.Series:
    """With a mean of 1. A file to audit may have none."""
    weights = rows[spec.weights].fillna(1) if spec.weights else pd.Series(1.0, rows.index)
    return weights / weights.mean()


def _objectives(design: Design, settings: TableSettings, overrides: ObjectiveOverrides) -> list[TableObjective]:
    train = design.targets.loc[design.splits["train"]]
    weights = row_weights(design.spec, design.table.frame.loc[train.index])
    fitted: dict[str, TableObjective] = {}
    for spec in (*design.spec.tasks, *design.spec.secondary):
        tasks = {name: task for name, task in fitted.items() if isinstance(task, Task)}
        usual, fitting = (
            objective_class(type(spec)),
            Fitting(train, tasks, settings.objectives.get(spec.type, {}), weights),
        )
        fitted[spec.name] = overrides.get(usual, usual).fit(spec, fitting)
    return [fitted[spec.name] for spec in design.spec.objectives]

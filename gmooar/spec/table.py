"""Specs of problems on tables: a user's own, and the built-in ones that are fixed forms of it."""

import math
from collections import Counter
from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field, field_validator, model_validator

from gmooar.spec import limits
from gmooar.spec.base import Name, Preset, ProblemSpec, Recipe, Review, Seed, Spec, Training, invalid
from gmooar.spec.datasets import ReadOptions
from gmooar.spec.description import Description
from gmooar.spec.objectives import Classification, Fairness, Regression, TableObjective

if TYPE_CHECKING:
    from gmooar.tables.table import Table


LARGE_TABLE = 10_000
"""Training rows from which a narrower network follows Muon, for fewer steps and with no pilot runs."""


class SplitShares(Spec):
    """Rows are learned from, chosen on, or reported on."""

    train: float = Field(0.7, gt=0, lt=1, description="If left out, what validation and test leave.")
    validation: float = Field(0.1, gt=0, lt=1)
    test: float = Field(0.2, gt=0, lt=1)
    seed: Seed = Field(0, description="Apart from the run's seed, so that runs with different seeds share a split.")

    @model_validator(mode="after")
    def _whole(self) -> Self:
        if "train" not in self.model_fields_set:
            self.__dict__["train"] = round(1 - self.validation - self.test, 10)  # the model is frozen
            if self.train <= 0:
                raise invalid(f"validation and test take {self.validation + self.test:g}, and leave nothing to train")
        if not math.isclose(total := self.train + self.validation + self.test, 1, abs_tol=1e-6):
            raise invalid(f"train, validation and test must sum to 1, not {total:g}")
        return self


def table_recipe(preset: Preset, training_rows: float, objectives: int) -> Recipe:
    if preset == "paper":
        training = Training(epochs=50, batch_size=256, learning_rate=0.001, vector_learning_rate=0.005)
    else:
        # A small table needs many passes to make enough steps; a huge one is learned in a few.
        batch_size = min(max(2 ** round(math.log2(training_rows / 16)), 128), 1024)
        steps = 400 if training_rows >= LARGE_TABLE else 700
        epochs = round(min(max(steps * batch_size / training_rows, 4), 200))
        training = Training(epochs=epochs, batch_size=batch_size, learning_rate=0.008, vector_learning_rate=0.02)
    return Recipe(training=training, penalty=0.01, bandwidth=0.01, concentration=[0.5] * objectives)


def table_batch_bytes(preset: Preset, training_rows: float, batch_size: int) -> int:
    rows = training_rows / math.ceil(training_rows / batch_size)  # an epoch's batches are equal
    return int(rows * (350 if preset == "paper" else 650))


class TableSpec(ProblemSpec):
    """Any mix of classification, regression and fairness objectives on your own table."""

    implementation: ClassVar[str] = "gmooar.problems.table.problem:EncodedTable"
    title: ClassVar[str] = "Your own table"
    kind: Literal["table"] = "table"
    dataset: str = Field(min_length=1, max_length=4096, description="An upload's id; for `gmooar train`, a path.")
    objectives: list[TableObjective] = Field(min_length=2, max_length=limits.OBJECTIVES)
    ignore: list[Name] = Field(default=[], max_length=limits.COLUMNS, description="Columns that are not inputs.")
    split: SplitShares = SplitShares()
    read: ReadOptions | None = Field(None, description="How `gmooar train` reads the file. An upload has its own.")

    @field_validator("objectives")
    @classmethod
    def _consistent(cls, objectives: list[TableObjective]) -> list[TableObjective]:
        by_name = {objective.name: objective for objective in objectives}
        for name, count in Counter(objective.name for objective in objectives).items():
            if count > 1:
                raise invalid(f"two objectives are named {name!r}: give each its own name")
        for objective in objectives:
            if not isinstance(objective, Fairness):
                continue
            task = by_name.get(objective.of)
            if not isinstance(task, Classification):
                raise invalid(f"{objective.name!r} is `of` {objective.of!r}, which is not a classification objective")
            if task.favourable is None:
                raise invalid(f"{task.name!r} needs `favourable`, the good outcome that {objective.name!r} compares")
        return objectives

    @property
    def tasks(self) -> list[Classification | Regression]:
        """The objectives that predict a column."""
        return [objective for objective in self.objectives if not isinstance(objective, Fairness)]

    @property
    def fairness(self) -> list[Fairness]:
        return [objective for objective in self.objectives if isinstance(objective, Fairness)]

    @property
    def dataset_name(self) -> str:
        return self.dataset

    def describe(self) -> Description:
        def suffix(objective: TableObjective) -> str:
            alike = self.fairness if isinstance(objective, Fairness) else self.tasks
            return f" ({objective.name})" if len(alike) > 1 else ""

        return Description(
            title=" against ".join(objective.name for objective in self.objectives),
            objectives=[objective.describe(suffix(objective)) for objective in self.objectives],
            inputs="rows",
        )

    def recipe(self, preset: Preset, table: "Table | None") -> Recipe:
        assert table is not None
        return table_recipe(preset, len(table.frame) * self.split.train, len(self.objectives))

    def batch_bytes(self, batch_size: int, preset: Preset, table: "Table | None") -> int:
        assert table is not None
        return table_batch_bytes(preset, len(table.frame) * self.split.train, batch_size)

    def checked(self, table: "Table | None") -> Self:
        from gmooar.tables.design import design_of

        assert table is not None
        return self.model_copy(update=dict(design_of(self, table).spec))

    def warnings(self, table: "Table | None") -> list[str]:
        return self.review(table).warnings

    def review(self, table: "Table | None") -> Review:
        from gmooar.tables.advice import advice
        from gmooar.tables.design import design_of

        assert table is not None
        design = design_of(self, table)
        groups = {o.name: design.targets[o.name].value_counts(sort=False).to_dict() for o in self.fairness}
        return Review(design.spec, advice(design, table), groups)

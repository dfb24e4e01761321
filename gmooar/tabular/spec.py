"""The spec of a problem on a user's table."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self, cast

from pydantic import (
    Field,
    PrivateAttr,
    SerializerFunctionWrapHandler,
    field_serializer,
    field_validator,
    model_validator,
)

from gmooar import limits
from gmooar.errors import InputError
from gmooar.methods.spec import GmooarSpec
from gmooar.schema.base import (
    Capabilities,
    Name,
    Review,
    Seed,
    Spec,
    Training,
    UploadSpec,
    invalid,
    require_unique_names,
)
from gmooar.schema.description import Description
from gmooar.schema.pretrained import ModelName, PretrainedBytes
from gmooar.tabular.objective_specs import AnyObjective
from gmooar.tabular.objective_specs.base import ObjectiveSpec, TaskSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table
    from gmooar.schema.run import RunSpec

GroupUse = Literal["estimated", "known", "none"]

DESIGN_VERSION = 2
"""The version of the rules that choose a table's inputs and split its rows. Under version 1, identifiers were inputs,
rare classes and groups kept their names, a blank was a group, and training could hold copies of test rows or rows of
the test period."""


class SplitShares(Spec):
    """Rows are learned from, chosen on, or reported on. They are dealt at random, unless a column says how."""

    train: float = Field(0.7, gt=0, lt=1, description="If left out, what validation and test leave.")
    validation: float = Field(
        0.1, gt=0, lt=1, description="If this and train are left out, it is up to 0.3 where small groups need that."
    )
    test: float = Field(0.2, gt=0, lt=1)
    """The share of the rows that is used only for reporting."""
    seed: Seed = Field(0, description="Apart from the run's seed, so that runs with different seeds share a split.")
    time: Name | None = Field(None, description="A column of dates or numbers: train on the earliest, test the latest.")
    group: Name | None = Field(None, description="A column, such as a customer's id, whose rows stay in one split.")
    cross_fit: bool | None = Field(
        None,
        description="Whether a small table's training and validation rows may all serve as both, by cross-fitting. "
        "By default they may, unless `train`, `validation` or `time` is given.",
    )

    @property
    def is_automatic(self) -> bool:
        """Whether the shares of training and validation are left to be chosen for the table."""
        return self.model_fields_set.isdisjoint({"train", "validation"})

    @model_validator(mode="after")
    def _fill_and_check_shares(self) -> Self:
        if "train" not in self.model_fields_set:
            self.__dict__["train"] = round(1 - self.validation - self.test, 10)  # the model is frozen
            if self.train <= 0:
                cause = f"validation and test take {self.validation + self.test:g}, and leave nothing to train"
                raise invalid(cause, code="nothing_to_train", fields=["validation", "test"])
        if self.cross_fit and self.time:
            cause = "`cross_fit` would validate on rows that are earlier than training's: leave out it or `time`"
            raise invalid(cause, code="cross_fit_in_time", fields=["cross_fit", "time"])
        total = self.train + self.validation + self.test
        if not math.isclose(total, 1, abs_tol=1e-6):
            cause = f"train, validation and test must sum to 1, not {total:g}"
            raise invalid(cause, code="sum_of_shares", fields=["train", "validation", "test"])
        return self


class TableSpec(UploadSpec):
    """Any mix of classification, regression and fairness objectives on your own table."""

    implementation: ClassVar[str] = "gmooar.tabular.problem:TabularProblem"
    defaults_function: ClassVar[str] = "gmooar.tabular.defaults:choose_defaults"
    model_class: ClassVar[str | None] = "gmooar.tabular.model:TableModel"
    title: ClassVar[str] = "Your own table"
    data_fields: ClassVar[frozenset[str]] = frozenset(
        {"dataset", "test_dataset", "split", "ignore", "read", "weights", "partial_labels"}
    )
    pretrained_field: ClassVar[str] = "encoders"
    kind: Literal["table"] = "table"
    objectives: list[AnyObjective] = Field(min_length=2, max_length=limits.OBJECTIVES)
    """What to predict, and what to trade against it. Each one's `type` decides its other fields."""
    ignore: list[Name] = Field(default=[], max_length=limits.COLUMNS, description="Columns that are not inputs.")
    include: list[Name] = Field(
        default=[], max_length=limits.COLUMNS, description="Columns that are inputs though they look like identifiers."
    )
    split: SplitShares = SplitShares()
    """How the rows are divided among training, validation and test."""
    test_dataset: str | None = Field(
        None, min_length=1, max_length=4096, description="As `dataset`. Its rows are the test split, and no others are."
    )
    weights: Name | None = Field(None, description="A column of sample weights, for training, figures and bounds.")
    partial_labels: bool = Field(False, description="Whether a row that lacks one task's label trains the others.")
    encoders: dict[Name, ModelName | None] = Field(
        default={},
        max_length=limits.ENCODERS,
        description="The pretrained model that reads a column, or null for the default. Text is an input if it is "
        "named here, or if there is no other input.",
    )
    group_use: GroupUse = Field(
        "estimated",
        description="How a decision uses a row's group: `estimated` from the inputs, `known` as an input, or `none`.",
    )
    monotone: dict[Name, Literal[1, -1]] = Field(
        default={},
        max_length=limits.COLUMNS,
        description="Inputs whose rise never makes the outcome less (1) or more (-1) favourable, at any preference.",
    )
    fine_tune: bool = Field(False, description="Whether the encoders learn too, through low-rank updates.")
    image_size: int | None = Field(
        None,
        ge=limits.IMAGE_SIZE[0],
        le=limits.IMAGE_SIZE[1],
        description="The side in pixels that images are scaled to. The default suits the encoder and the images.",
    )
    _design_version: int = PrivateAttr(DESIGN_VERSION)
    _training_rows: int | None = PrivateAttr(None)
    _has_plain_decisions: bool = PrivateAttr(False)

    @field_validator("objectives")
    @classmethod
    def _resolve_objectives(cls, objectives: list[ObjectiveSpec]) -> list[ObjectiveSpec]:
        by_name = {objective.name: objective for objective in objectives}
        require_unique_names(objective.name for objective in objectives)
        return [objective.resolve_among(by_name) for objective in objectives]

    @field_serializer("split", mode="wrap")
    def _keep_shares_open(self, split: SplitShares, serialize: SerializerFunctionWrapHandler) -> Any:
        """Leave out the shares that are yet to be chosen, or they would pass for given when the spec is read again."""
        fields = serialize(split)
        return {key: fields[key] for key in fields if not (split.is_automatic and key in ("train", "validation"))}

    @model_validator(mode="after")
    def _require_something_to_adjust(self) -> Self:
        scores = [
            f"objectives.{index}.score_column"
            for index, objective in enumerate(self.objectives)
            if isinstance(objective, TaskSpec) and objective.score_column
        ]
        if self.group_use == "none" and self.score_columns:
            raise invalid(
                "with `group_use` none, a `score_column` leaves nothing to adjust: its ranking is kept, and no group "
                "may move it. To measure its gaps as it stands, train with another `group_use`, and audit the most "
                "accurate model (`gmooar audit`)",
                code="nothing_to_adjust",
                fields=["group_use", *scores],
            )
        if self.score_columns and not self.has_decision_layer:
            raise invalid(
                "a `score_column` is adjusted to narrow gaps between groups. So it needs a fairness objective, and "
                "goes with none of `recall`, `worst_class`, `error_parity` and `fine_tune`",
                code="needs_gaps_alone",
                fields=scores,
            )
        if self.group_use == "known" and not self.has_decision_layer:
            raise invalid(
                "`group_use` known moves decisions by group. So it needs a fairness objective, and goes with none of "
                "`recall`, `worst_class`, `error_parity` and `fine_tune`",
                code="needs_gaps_alone",
                fields=["group_use"],
            )
        return self

    @property
    def design_version(self) -> int:
        """The version of the rules that choose the inputs and split the rows."""
        return self._design_version

    def with_design_version(self, version: int) -> Self:
        """Return a copy that follows an earlier `version` of the rules, for a run that began under it."""
        other = self.model_copy()
        other._design_version = version
        return other

    def get_resume_state(self) -> dict[str, Any]:
        """Return the version of the rules that split the table."""
        return {"design_version": self._design_version}

    def with_resume_state(self, state: Mapping[str, Any]) -> Self:
        """Return the spec under the rules in a run's `state`. Another split would hold out rows that it has seen."""
        return self.with_design_version(state["design_version"])

    def with_training_rows(self, rows: int) -> Self:
        """Return a copy that knows its number of training `rows`, for when the shares do not determine it."""
        other = self.model_copy()
        other._training_rows = rows
        return other

    @property
    def has_plain_decisions(self) -> bool:
        """Whether no volume is held but a `selection_rate`, so that the accurate end predicts the likeliest class."""
        return self._has_plain_decisions

    def with_plain_decisions(self) -> Self:
        """Return a copy that `has_plain_decisions`, for a caller that wants the accurate end alone."""
        other = self.model_copy()
        other._has_plain_decisions = True
        return other

    def get_definition(self) -> dict[str, Any]:
        """Return every objective's fields. Positions stand for names, so that renaming an objective changes nothing."""
        positions = {objective.name: position for position, objective in enumerate(self.objectives, 1)}
        definition: dict[str, Any] = {"kind": self.kind, "number of objectives": len(positions)}
        for objective in self.objectives:
            for field, value in objective:
                if field != "name":
                    key = f"objective {positions[objective.name]}'s {field}"
                    definition[key] = positions[value] if field == "of" else value
            if isinstance(objective, TaskSpec) and objective.cut_off is not None:  # 0.5, whether it is given or not
                definition[f"objective {positions[objective.name]}'s threshold"] = objective.cut_off
        return definition

    @property
    def tasks(self) -> list[TaskSpec]:
        """The objectives that predict a column."""
        return [objective for objective in self.objectives if isinstance(objective, TaskSpec)]

    @property
    def secondary(self) -> list[ObjectiveSpec]:
        """The objectives that predict nothing, and judge what the tasks predict."""
        return [objective for objective in self.objectives if not isinstance(objective, TaskSpec)]

    @property
    def score_columns(self) -> list[str]:
        """The columns that hold an existing model's scores."""
        return list(dict.fromkeys(task.score_column for task in self.tasks if task.score_column))

    @property
    def known_group_columns(self) -> list[str]:
        """The group columns that a decision reads, which are none unless `group_use` is `known`."""
        if self.group_use != "known":
            return []
        return list(dict.fromkeys(name for objective in self.secondary for name in objective.grouping))

    @property
    def roles(self) -> dict[str, str]:
        """The purpose of each column that is not an ordinary input, by name."""
        roles = {self.split.time: "orders the split", self.split.group: "keeps rows together", self.weights: "weights"}
        roles |= {name: "defines groups" for objective in self.secondary for name in objective.reserved_columns}
        roles |= {name: "predicted" for task in self.tasks for name in task.reserved_columns}
        return {name: role for name, role in roles.items() if name}

    @property
    def metric_columns(self) -> set[str]:
        """The columns that metrics need besides the inputs: labels, groups, sample weights and `split.group`."""
        reserved = (name for objective in self.objectives for name in objective.reserved_columns)
        return {name for name in (self.weights, self.split.group, *reserved) if name}

    @property
    def test_dataset_name(self) -> str | None:
        """The name of the separate test file, if there is one."""
        return self.test_dataset

    def describe(self) -> Description:
        """Describe the objectives. Labels end in the objective's name if there are several of its sort."""

        def make_suffix(objective: ObjectiveSpec) -> str:
            same_sort = self.tasks if objective in self.tasks else self.secondary
            return f" ({objective.name})" if len(same_sort) > 1 else ""

        return Description(
            title=" against ".join(objective.name for objective in self.objectives),
            objectives=[objective.describe(make_suffix(objective)) for objective in self.objectives],
            inputs="rows",
        )

    def estimate_training_rows(self, table: "Table | None") -> float:
        """Return the number of training rows in `table`: exactly if it is known, and else from the split's shares."""
        assert table is not None
        if self._training_rows is not None:
            return self._training_rows
        return len(table.frame) * self.split.train / (1 - self.split.test if self.test_dataset else 1)

    @property
    def capabilities(self) -> Capabilities:
        """What the problem supports. The paper has run its baselines on tables."""
        return Capabilities(has_published_baselines=True)

    def list_pretrained_models(self) -> list[str]:
        """List the encoders that a validated spec names."""
        return [model for model in self.encoders.values() if model]

    def with_offered_models(self, offered: Sequence[str], table: "Table | None") -> Self:
        """Return the spec with an encoder from `offered` for each column of `table` that needs one."""
        from gmooar.tabular.preprocessing.encoded_columns import choose_encoders

        assert table is not None
        return self.model_copy(update={"encoders": choose_encoders(self, table, offered)})

    def estimate_pretrained_bytes(self, training: Training, table: "Table", on_gpu: bool) -> PretrainedBytes:
        """Estimate the least memory that one step takes for the encoders."""
        from gmooar.tabular.memory import estimate_encoder_bytes

        return estimate_encoder_bytes(self, training, table)

    def advise_on_memory(self) -> str:
        """Say what to change so that a run takes less memory."""
        if self.fine_tune:
            return "lower `batch_size`, or `image_size` for images, or leave out `fine_tune`"
        if self.list_pretrained_models():
            return "lower `batch_size` or `solutions`, use fewer rows, or choose a smaller encoder"
        return super().advise_on_memory()

    def check_run(self, run: "RunSpec") -> None:
        """Raise InputError if `run` has another method or preset, and asks for what only the default ones do."""
        if isinstance(run.method, GmooarSpec) and run.preset == "default":
            return
        if self.fine_tune:
            raise InputError(("problem", "fine_tune"), "only GMOOAR fine-tunes an encoder, with the default preset")
        cause = "only GMOOAR does this, with the default preset"
        if self.group_use == "known":
            raise InputError(("problem", "group_use"), cause)
        for index, objective in enumerate(self.objectives):
            if isinstance(objective, TaskSpec) and objective.score_column:
                raise InputError(("problem", "objectives", index, "score_column"), cause)

    @property
    def has_decision_layer(self) -> bool:
        """Whether the objectives are tasks and gaps that a scorer with a decision layer can serve."""
        if self.fine_tune:  # multipliers leave the network alone, so the preference would not reach the encoder
            return False
        return self.group_use != "none" and bool(self.secondary) and all(each.is_linear_gap for each in self.secondary)

    @property
    def allows_cross_fitting(self) -> bool:
        """Whether a small table's training and validation rows may be merged. It is settled with the split."""
        return bool(self.split.cross_fit)

    def fill_defaults(self, table: "Table | None") -> Self:
        """Validate the spec against `table`, and return it with names as the table spells them."""
        from gmooar.tabular.preprocessing.design import build_design

        assert table is not None
        return cast(Self, build_design(self, table).spec)

    def warnings(self, table: "Table | None") -> list[str]:
        """Return warnings about what would train on `table`, but mislead."""
        return self.review(table).warnings

    def review(self, table: "Table | None") -> Review:
        """Validate the spec against `table`, and return it with its warnings and the sizes of its groups."""
        import numpy as np

        from gmooar.tabular.defaults import count_folds
        from gmooar.tabular.preprocessing.design import build_design
        from gmooar.tabular.preprocessing.design_warnings import list_design_warnings

        assert table is not None
        design = build_design(self, table)
        train, validation = design.splits["train"], design.splits["validation"]
        if design.spec.allows_cross_fitting and self.has_decision_layer and count_folds(design.spec, len(train)) > 1:
            design = replace(design, splits=design.splits | {"validation": np.concatenate([train, validation])})
        group_sizes = {
            objective.name: design.targets[objective.name].value_counts(sort=False).to_dict()
            for objective in self.objectives
            if objective.grouping
        }
        return Review(design.spec, list_design_warnings(design) + design.private_warnings, group_sizes)

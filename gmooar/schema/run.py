"""A run's spec."""

import operator
from dataclasses import dataclass
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any, Literal, Self

from pydantic import (
    BeforeValidator,
    ConfigDict,
    Field,
    GetCoreSchemaHandler,
    GetJsonSchemaHandler,
    TypeAdapter,
    ValidationError,
)
from pydantic.json_schema import JsonSchemaValue
from pydantic_core import core_schema

from gmooar import limits
from gmooar.errors import InputError
from gmooar.registry import DEFAULT_METHOD, EXAMPLES, METHODS, OWN_KIND, PROBLEMS, Registry
from gmooar.schema.base import (
    Conditioning,
    MethodSpec,
    Name,
    Preset,
    ProblemSpec,
    Seed,
    Spec,
    SpecDefaults,
    Training,
    invalid,
)
from gmooar.schema.defaults import DataFacts, Defaults
from gmooar.schema.description import Description
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.user_code import AbsentMethodSpec, AbsentProblemSpec, OwnSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table


STEPS_ITSELF = "a plug-in's method takes its own steps, and might ignore it"


@dataclass(frozen=True, eq=False)
class _OneOf:
    """Marks a field that holds any spec of a registry. Unlike a union, it imports a kind only when one is named."""

    specs: Registry
    base: type[Spec]

    def _validate(self, value: Any) -> Any:
        if isinstance(value, self.base):
            return value
        kind = value.get("kind") if isinstance(value, dict) else None
        if not isinstance(kind, str) or kind not in self.specs:
            raise invalid(f"must be an object whose `kind` is one of {', '.join(self.specs)}")
        return self.specs[kind].model_validate(value)

    def __get_pydantic_core_schema__(self, source: Any, handler: GetCoreSchemaHandler) -> core_schema.CoreSchema:
        as_its_own_class = core_schema.plain_serializer_function_ser_schema(
            lambda spec, info: spec.model_dump(mode="json", exclude_none=info.exclude_none), info_arg=True
        )
        return core_schema.no_info_plain_validator_function(self._validate, serialization=as_its_own_class)

    def __get_pydantic_json_schema__(self, schema: Any, handler: GetJsonSchemaHandler) -> JsonSchemaValue:
        if handler.mode == "serialization":
            return {"type": "object", "additionalProperties": True}
        built_in: list[Any] = [self.specs[kind] for kind in self.specs.built_in]
        return handler(TypeAdapter(reduce(operator.or_, built_in)).core_schema)


class RunSpec(Spec):
    """Everything that decides a run. Only `problem` is required."""

    model_config = ConfigDict(json_schema_extra={"examples": [EXAMPLES[0]]})
    name: Name | None = None
    problem: Annotated[ProblemSpec, _OneOf(PROBLEMS, ProblemSpec)]
    method: Annotated[MethodSpec, _OneOf(METHODS, MethodSpec)] = Field(
        default_factory=lambda: METHODS[DEFAULT_METHOD]()
    )
    preset: Preset = Field("default", description="The training recipe: ours, or the paper's.")
    solutions: int | None = Field(None, ge=2, le=limits.SOLUTIONS, description="How many reference vectors to learn.")
    seed: Seed = Field(0, description="The same seed gives the same run.")
    device: Literal["auto", "cpu", "cuda"] = Field("auto", description="`auto` takes a GPU when there is one.")
    reference_point: list[Annotated[float, Field(ge=-1e30, le=1e30)]] | None = Field(
        None, max_length=limits.OBJECTIVES, description="The worst corner from which hypervolume is measured."
    )
    conditioning: Conditioning | None = Field(
        None, description="Your own network only: how the preference changes it. `film` scales and shifts channels."
    )
    rank: int | None = Field(None, ge=1, le=limits.RANK, description="Of each objective's `low-rank` update.")
    training: Training = Training()

    @property
    def cannot_predict(self) -> str | None:
        return self.problem.cannot_predict or self.method.cannot_predict

    def choose_defaults(self, table: "Table | None" = None, rows: float | None = None) -> Defaults:
        """Gives the run's defaults: the problem's, changed by the spec's own choices and then by the method.

        Args:
            table: The user's table, if the problem has one.
            rows: The training rows, once they are known. By default the problem's spec estimates them.
        """
        if rows is None:
            rows = self.problem.training_rows(table)
        facts = DataFacts(rows, len(self.problem.describe().objectives), table)
        defaults = self.problem.choose_defaults(self, facts).with_user_choices(self.training)
        return self.method.adjust_defaults(defaults, self)

    def resolved(self, recipe: ModelRecipe) -> "ResolvedSpec":
        return ResolvedSpec.model_construct(**dict(self), recipe=recipe)

    def checked(self, table: "Table | None" = None) -> Self:
        """Gives the spec with every default filled in.

        Raises:
            InputError: If its parts do not fit together, or do not fit `table`.
        """
        return self.completed(self.problem.checked(table), table)

    def completed(self, problem: ProblemSpec, table: "Table | None") -> Self:
        """Does what `checked` does, for a caller who has checked `problem` against `table` already."""
        run, description = self.model_copy(update={"problem": problem}), problem.describe()
        run._validate_parts(description)
        defaults = run.choose_defaults(table).spec
        training = dict(self.method.training(self.preset, defaults))
        if self.training.epochs or self.training.steps:
            training |= {"epochs": None, "steps": None}
        filled = {
            "method": self.method.checked(self.preset, defaults, description),
            "training": self.training.with_defaults(**training),
            **self._choose_conditioning(defaults),
        }
        return run.model_copy(update=filled).with_defaults(
            name=description.title[: limits.NAME_LENGTH],
            solutions=defaults.solutions,
            reference_point=defaults.reference_point,
        )

    def why_not_shared(self, has_data: bool) -> str | None:
        """Gives the reason, if several processes cannot share the run's batches."""
        if not has_data:
            return f"{self.problem.describe().title} has no batches to share"
        return None if self.method.is_built_in else "a plug-in's method takes its own steps, on whole batches"

    def _validate_parts(self, description: Description) -> None:
        """Raises InputError where the problem, the method and the other fields do not fit together."""
        problem, method, training = self.problem, self.method, self.training
        objectives = len(description.objectives)
        if self.reference_point is not None and len(self.reference_point) != objectives:
            cause = f"needs {objectives} numbers, one an objective, but has {len(self.reference_point)}"
            raise InputError("reference_point", cause)
        for field in ("epochs", "batch_size"):
            if not description.has_data and getattr(training, field) is not None:
                raise InputError(("training", field), f"{problem.kind} has no data: set `steps` alone")
        if problem.capabilities.sets_batch_size and training.batch_size is not None:
            raise InputError(("training", "batch_size"), "the problem's own loaders set it")
        if reason := method.why_not(type(problem)):
            raise InputError(("method", "kind"), reason)
        problem.check_run(self)
        if not method.adapts_vectors and training.vector_learning_rate is not None:
            raise InputError(("training", "vector_learning_rate"), f"{method.title}'s vectors do not move")
        # Elsewhere a pass may be differentiated twice, which a compiled one does not survive.
        if training.compile and not (method.adapts_vectors and problem.capabilities.can_compile):
            raise InputError(("training", "compile"), "it is only for GMOOAR on images or on your own network")
        self._validate_controls(description.has_data)
        method.check_run(self)

    def _validate_controls(self, has_data: bool) -> None:
        if (self.training.processes or 1) > 1 and (reason := self.why_not_shared(has_data)):
            raise InputError(("training", "processes"), reason)
        if self.training.gradient_accumulation_steps and not has_data:
            raise InputError(("training", "gradient_accumulation_steps"), f"{self.problem.kind} has no batches")
        controls = ("optimizer", "weight_decay", "scheduler", "max_grad_norm", "gradient_accumulation_steps")
        given = [field for field in controls if getattr(self.training, field) is not None]
        if given and not self.method.is_built_in:
            raise InputError(("training", given[0]), STEPS_ITSELF)

    def _choose_conditioning(self, defaults: SpecDefaults) -> dict[str, Any]:
        usual = None if self.method.has_own_conditioner else defaults.conditioning
        chosen = self.conditioning or ("low-rank" if self.rank else usual)
        if chosen and not usual:
            cause = "it is a choice only on your own network or a language model, for GMOOAR or a plug-in's method"
            raise InputError("conditioning" if self.conditioning else "rank", cause)
        if self.rank and chosen != "low-rank":
            raise InputError("rank", "only `low-rank` conditioning has one")
        return {"conditioning": chosen, "rank": (self.rank or defaults.rank) if chosen == "low-rank" else None}


class ResolvedSpec(RunSpec):
    """What a method is given: the checked spec, and the recipe that was resolved from it."""

    recipe: ModelRecipe = Field(exclude=True)


def _read_stored_part(value: Any, known: Registry, stand_in: type[Spec]) -> Any:
    if not isinstance(value, dict) or str(value.get("kind")) in known.built_in:
        return value
    try:
        return known[str(value.get("kind"))].model_validate(value)
    except (KeyError, ValidationError):
        return stand_in.model_validate(value)


def with_absent_parts(spec: Any) -> Any:
    """Gives a stored spec's JSON with stand-ins for the plug-ins that are not here, or have changed since.

    A submitted spec may not name such a plug-in.
    """
    if not isinstance(spec, dict):
        return spec
    read = dict(spec)
    if isinstance(spec.get("problem"), dict):
        is_user_code = "outline" in spec["problem"] or spec["problem"].get("kind") == OWN_KIND
        read["problem"] = _read_stored_part(spec["problem"], PROBLEMS, OwnSpec if is_user_code else AbsentProblemSpec)
    if "method" in spec:
        read["method"] = _read_stored_part(spec["method"], METHODS, AbsentMethodSpec)
    return read


StoredSpec = Annotated[RunSpec, BeforeValidator(with_absent_parts)]

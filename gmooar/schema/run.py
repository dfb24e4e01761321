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
from gmooar.registry import DEFAULT_METHOD, EXAMPLES, METHODS, PROBLEMS, Registry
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
from gmooar.schema.defaults import Rules, Situation, spec_defaults
from gmooar.schema.recipe import ModelRecipe
from gmooar.schema.user_code import AbsentMethodSpec, OwnSpec, SignatureSpec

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

    def situation(self, rows: float, objectives: int, table: "Table | None" = None) -> Situation:
        problem, method = self.problem, self.method.kind if self.method.kind in METHODS.built_in else "plug-in"
        protocol = getattr(problem, "protocol", "default")
        usual = problem.domain, problem.kind, protocol, self.preset, method, objectives, rows
        scalariser = getattr(self.method, "scalariser", None)
        chosen = self.conditioning or "", scalariser or "", self.training.optimizer or ""
        return Situation(*usual, problem.is_fair_decision(table), *chosen, problem.encoder_use)

    def resolved(self, recipe: ModelRecipe) -> "ResolvedSpec":
        return ResolvedSpec.model_construct(**dict(self), recipe=recipe)

    def checked(self, table: "Table | None" = None, rules: Rules | None = None) -> Self:
        """The spec with every default filled in. Raises InputError where its parts do not fit together or `table`."""
        return self.completed(self.problem.checked(table), table, rules)

    def completed(self, problem: ProblemSpec, table: "Table | None", rules: Rules | None = None) -> Self:
        """The same, for a caller who has checked the problem already."""
        objectives = len((description := problem.describe()).objectives)
        rows = problem.training_rows(table)
        recipe = spec_defaults(self.model_copy(update={"problem": problem}).situation(rows, objectives, table), rules)
        if self.reference_point is not None and len(self.reference_point) != objectives:
            cause = f"needs {objectives} numbers, one an objective, but has {len(self.reference_point)}"
            raise InputError("reference_point", cause)
        if not description.has_data:
            for field in ("epochs", "batch_size"):
                if getattr(self.training, field) is not None:
                    raise InputError(("training", field), f"{problem.kind} has no data: set `steps` alone")
        if problem.capabilities.sets_batch_size and self.training.batch_size is not None:
            raise InputError(("training", "batch_size"), "the problem's own loaders set it")
        if reason := self.method.why_not(type(problem)):
            raise InputError(("method", "kind"), reason)
        problem.check_run(self)
        if not self.method.adapts_vectors and self.training.vector_learning_rate is not None:
            raise InputError(("training", "vector_learning_rate"), f"{self.method.title}'s vectors do not move")
        # Elsewhere a pass may be differentiated twice, which a compiled one does not survive.
        if self.training.compile and not (self.method.adapts_vectors and problem.capabilities.can_compile):
            raise InputError(("training", "compile"), "it is only for GMOOAR on images or on your own network")
        self._check_controls(description.has_data)
        self.method.check_run(self.model_copy(update={"problem": problem}))
        defaults = dict(self.method.training(self.preset, recipe))
        if self.training.epochs or self.training.steps:
            defaults |= {"epochs": None, "steps": None}
        filled = {
            "problem": problem,
            "method": self.method.checked(self.preset, recipe, description),
            "training": self.training.with_defaults(**defaults),
            **self._conditioning(recipe),
        }
        return self.model_copy(update=filled).with_defaults(
            name=description.title[: limits.NAME_LENGTH],
            solutions=recipe.solutions,
            reference_point=recipe.reference_point,
        )

    def why_not_shared(self, has_data: bool) -> str | None:
        if not has_data:
            return f"{self.problem.describe().title} has no batches to share"
        return (
            None if self.method.kind in METHODS.built_in else "a plug-in's method takes its own steps, on whole batches"
        )

    def _check_controls(self, has_data: bool) -> None:
        if (self.training.processes or 1) > 1 and (reason := self.why_not_shared(has_data)):
            raise InputError(("training", "processes"), reason)
        if self.training.gradient_accumulation_steps and not has_data:
            raise InputError(("training", "gradient_accumulation_steps"), f"{self.problem.kind} has no batches")
        controls = ("optimizer", "weight_decay", "scheduler", "max_grad_norm", "gradient_accumulation_steps")
        given = [field for field in controls if getattr(self.training, field) is not None]
        if given and self.method.kind not in METHODS.built_in:
            raise InputError(("training", given[0]), STEPS_ITSELF)

    def _conditioning(self, defaults: SpecDefaults) -> dict[str, Any]:
        chosen = self.conditioning or ("low-rank" if self.rank else defaults.conditioning)
        if chosen and not defaults.conditioning:
            cause = "it is a choice only on your own network or a language model, for GMOOAR or a plug-in's method"
            raise InputError("conditioning" if self.conditioning else "rank", cause)
        if self.rank and chosen != "low-rank":
            raise InputError("rank", "only `low-rank` conditioning has one")
        return {"conditioning": chosen, "rank": self.rank or defaults.rank if chosen == "low-rank" else None}


class ResolvedSpec(RunSpec):
    """What a method is given: the checked spec, and the recipe that was resolved from it."""

    recipe: ModelRecipe = Field(exclude=True)


def with_absent_parts(spec: Any) -> Any:
    """A stored spec may name a plug-in that is not here, or has changed since. A submitted one may not."""
    if not isinstance(spec, dict):
        return spec
    for part, known, absent in (("problem", PROBLEMS, OwnSpec), ("method", METHODS, AbsentMethodSpec)):
        if isinstance(value := spec.get(part), dict) and (kind := str(value.get("kind"))) not in known.built_in:
            try:
                spec = spec | {part: known[kind].model_validate(value)}
            except (KeyError, ValidationError):
                spec = spec | {part: absent.model_validate(value)}
    problem, method = spec.get("problem"), spec.get("method")
    steered = isinstance(method, dict) and str(method.get("kind")).startswith("gmooar-")
    if "conditioning" not in spec and steered and isinstance(problem, SignatureSpec) and problem.domain == "network":
        return spec | {"conditioning": "film"}  # it was stored when there was no other
    return spec


StoredSpec = Annotated[RunSpec, BeforeValidator(with_absent_parts)]

"""A run's spec: how it is validated, how its defaults are filled in, and how a stored one is read."""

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
from gmooar.registry import DEFAULT_METHOD, EXAMPLES, METHODS, OWN_KIND, PROBLEMS, SCRIPT_KINDS, Registry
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
    """An annotation for a field that holds any spec of a registry. Unlike a union, it imports only a named kind."""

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
    """The run's name in lists and reports."""
    problem: Annotated[ProblemSpec, _OneOf(PROBLEMS, ProblemSpec)]
    """What to train. Its `kind` decides which other fields it has."""
    method: Annotated[MethodSpec, _OneOf(METHODS, MethodSpec)] = Field(
        default_factory=lambda: METHODS[DEFAULT_METHOD]()
    )
    """How to train. Its `kind` decides which other fields it has, and the default is `gmooar-u`."""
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
    rank: int | None = Field(None, ge=1, le=limits.RANK, description="The rank of each objective's `low-rank` update.")
    training: Training = Training()
    """The length of training, the optimizer and the like."""

    @property
    def cannot_predict(self) -> str | None:
        """The reason why the run's model cannot predict here, or None if the problem's and method's code are here."""
        return self.problem.cannot_predict or self.method.cannot_predict

    def choose_defaults(self, table: "Table | None" = None, rows: float | None = None) -> Defaults:
        """Choose the run's defaults: the problem's, changed by the spec's own choices and then by the method.

        Args:
            table: The user's table, if the problem has one.
            rows: The training rows, once they are known. By default the problem's spec estimates them.
        """
        if rows is None:
            rows = self.problem.estimate_training_rows(table)
        facts = DataFacts(rows, len(self.problem.describe().objectives), table)
        defaults = self.problem.choose_defaults(self, facts).with_user_choices(self.training)
        return self.method.adjust_defaults(defaults, self)

    def with_recipe(self, recipe: ModelRecipe) -> "ResolvedSpec":
        """Return the spec together with its `recipe`, as a method takes it."""
        return ResolvedSpec.model_construct(**dict(self), recipe=recipe)

    def fill_defaults(self, table: "Table | None" = None) -> Self:
        """Validate the spec, and return it with every default filled in.

        Args:
            table: The user's table, if the problem has one.

        Raises:
            InputError: If the spec's parts do not fit together, or do not fit the table.
        """
        return self.fill_run_defaults(self.problem.fill_defaults(table), table)

    def fill_run_defaults(self, problem: ProblemSpec, table: "Table | None") -> Self:
        """Validate the rest of the spec and fill in its defaults, around a problem that is validated already.

        Args:
            problem: The spec's problem, validated against the table and with its own defaults filled in.
            table: The user's table, or None if the problem has none.

        Raises:
            InputError: If the spec's parts do not fit together.
        """
        run = self.model_copy(update={"problem": problem})
        description = problem.describe()
        run._validate_parts(description)
        defaults = run.choose_defaults(table).spec
        training = dict(self.method.training(self.preset, defaults))
        if self.training.epochs or self.training.steps:
            training |= {"epochs": None, "steps": None}
        filled = {
            "method": self.method.fill_defaults(self.preset, defaults, description),
            "training": self.training.with_defaults(**training),
            **self._choose_conditioning(defaults),
        }
        return run.model_copy(update=filled).with_defaults(
            name=description.title[: limits.NAME_LENGTH],
            solutions=defaults.solutions,
            reference_point=defaults.reference_point,
        )

    def explain_not_distributable(self, has_data: bool) -> str | None:
        """Return the reason why several processes cannot share the run's batches, or None if they can.

        Args:
            has_data: Whether the problem has any data to make batches of.
        """
        if not has_data:
            return f"{self.problem.describe().title} has no batches to share"
        return None if self.method.is_built_in else "a plug-in's method takes its own steps, on whole batches"

    def _validate_parts(self, description: Description) -> None:
        """Raise InputError if the problem, the method and the other fields do not fit together."""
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
        reason = method.explain_unsupported(type(problem))
        if reason:
            raise InputError(("method", "kind"), reason)
        problem.check_run(self)
        if not method.adapts_vectors and training.vector_learning_rate is not None:
            raise InputError(("training", "vector_learning_rate"), f"{method.title}'s vectors do not move")
        # Other methods and problems may differentiate a pass twice, which `torch.compile` does not support.
        if training.compile and not (method.adapts_vectors and problem.capabilities.can_compile):
            raise InputError(("training", "compile"), "it is only for GMOOAR on images or on your own network")
        self._validate_controls(description.has_data)
        method.check_run(self)

    def _validate_controls(self, has_data: bool) -> None:
        if (self.training.processes or 1) > 1:
            reason = self.explain_not_distributable(has_data)
            if reason:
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
    """What a method is given: the spec with its defaults filled in, and the recipe that was resolved from it."""

    recipe: ModelRecipe = Field(exclude=True)


def _read_stored_part(value: Any, known: Registry, stand_in: type[Spec]) -> Any:
    if not isinstance(value, dict) or str(value.get("kind")) in known.built_in:
        return value
    try:
        return known[str(value.get("kind"))].model_validate(value)
    except (KeyError, ValidationError):
        return stand_in.model_validate(value)


def replace_missing_plugins(spec: Any) -> Any:
    """Replace the plug-ins in a stored spec by placeholders, if they are not installed or have changed since.

    Only stored specs are read this way. A submitted spec may not name such a plug-in.

    Args:
        spec: The spec's JSON. Anything but a dict is returned as it is, for validation to refuse.
    """
    if not isinstance(spec, dict):
        return spec
    read = dict(spec)
    problem = spec.get("problem")
    if isinstance(problem, dict) and str(problem.get("kind")) in SCRIPT_KINDS:
        read["problem"] = SCRIPT_KINDS[problem["kind"]].model_validate(problem)
    elif isinstance(problem, dict):
        is_user_code = "outline" in problem or problem.get("kind") == OWN_KIND
        read["problem"] = _read_stored_part(problem, PROBLEMS, OwnSpec if is_user_code else AbsentProblemSpec)
    if "method" in spec:
        read["method"] = _read_stored_part(spec["method"], METHODS, AbsentMethodSpec)
    return read


StoredSpec = Annotated[RunSpec, BeforeValidator(replace_missing_plugins)]

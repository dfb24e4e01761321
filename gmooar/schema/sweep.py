"""A grid of runs: methods by seeds by values."""

import itertools
import math
import operator
import re
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, ValidationError, field_validator, model_validator

from gmooar import limits
from gmooar.errors import InputError, format_error
from gmooar.registry import METHODS
from gmooar.schema.base import MethodSpec, Seed, Spec, invalid
from gmooar.schema.run import RunSpec

Setting = Annotated[str, StringConstraints(pattern=r"^[a-z_]+(\.[a-z_]+){0,2}$", max_length=limits.NAME_LENGTH)]
Value = bool | int | float | str | dict[str, float] | list[float] | list[str]

_DEDICATED_FIELDS = {"seed": "seeds", "method": "methods", "method.kind": "methods"}


def remove_sweep_suffix(name: str) -> str:
    """Return the `name` of a sweep's run without the method, settings and seed that the sweep added to it."""
    return re.sub(r" \([^()]*seed \d+\)$", "", name)


def _applies(setting: str, kind: str) -> bool:
    """Say whether the method `kind` has a `setting`, which is a dotted path in the spec."""
    method: type[MethodSpec] = METHODS[kind]
    part, _, name = setting.partition(".")
    if part == "method":
        return name.partition(".")[0] in method.model_fields
    if setting in ("conditioning", "rank"):
        return not method.has_own_conditioner
    return setting != "training.vector_learning_rate" or method.adapts_vectors


def _with_value(spec: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    """Return a copy of a spec's JSON with `value` at a dotted `path`."""
    name, _, rest = path.partition(".")
    if not rest:
        return spec | {name: value}
    inner = spec.get(name)
    return spec | {name: _with_value(inner if isinstance(inner, dict) else {}, rest, value)}


def _keep_applicable(spec: dict[str, Any], kind: str) -> dict[str, Any]:
    """Return a copy of a spec's JSON without the settings that the method `kind` lacks."""
    kept = {name: value for name, value in spec.items() if name == "method" or _applies(name, kind)}
    for part in ("method", "training"):
        kept[part] = {name: value for name, value in spec[part].items() if _applies(f"{part}.{name}", kind)}
    return kept


class Sweep(Spec):
    """Every mix of `methods`, `values` and `seeds`, each laid over `spec`. A method skips settings that it lacks."""

    spec: RunSpec
    """The run that all others are variants of."""
    methods: list[str] = Field(
        default=[], max_length=limits.SWEEP_RUNS, description="The kinds of method to run. By default, the spec's."
    )
    seeds: list[Seed] = Field(
        default=[], max_length=limits.SWEEP_RUNS, description="The seeds to run. By default, the spec's."
    )
    values: dict[Setting, Annotated[list[Value], Field(min_length=1, max_length=limits.SWEEP_RUNS)]] = Field(
        default={},
        max_length=8,
        description='The values to try, by a path in the spec, such as {"method.bandwidth": [0.01, 0.1]}.',
    )

    @field_validator("methods")
    @classmethod
    def _validate_methods(cls, methods: list[str]) -> list[str]:
        unknown = [kind[:40] for kind in methods if kind not in METHODS]
        if unknown:
            raise invalid(f"there is no method {unknown[0]!r}; there are {', '.join(METHODS)}")
        return list(dict.fromkeys(methods))

    @model_validator(mode="after")
    def _validate_size(self) -> Self:
        size = math.prod([len(self.methods) or 1, len(self.seeds) or 1, *map(len, self.values.values())])
        if size > limits.SWEEP_RUNS:
            cause = f"the grid has {size:,} runs, and the limit is {limits.SWEEP_RUNS}"
            raise invalid(cause, code="too_many_runs", fields=["methods", "seeds", *self.values])
        return self

    @property
    def all_seeds(self) -> list[int]:
        """The distinct seeds to run, or the spec's own seed if the sweep lists none."""
        return list(dict.fromkeys(self.seeds)) or [self.spec.seed]

    def make_run_spec(self, variant: RunSpec, seed: int) -> RunSpec:
        """Make the spec of one run, named so that a list of runs tells it from the others.

        Args:
            variant: One of `variants`, with its defaults filled in.
            seed: The run's seed.
        """
        labels = [variant.method.kind] if len(self.methods) > 1 else []
        for setting in self.values:
            if _applies(setting, variant.method.kind):
                value = operator.attrgetter(setting)(variant)
                labels.append(str(value) if isinstance(value, Spec) else f"{setting.rpartition('.')[2]}={value}")
        labels.append(f"seed {seed}")
        suffix = f" ({', '.join(labels)})"[: limits.NAME_LENGTH - 1]
        name = (variant.name or "")[: limits.NAME_LENGTH - len(suffix)] + suffix
        return variant.model_copy(update={"seed": seed, "name": name})

    def variants(self) -> list[RunSpec]:
        """List the grid's distinct specs, each of which is to be run under every seed.

        Raises:
            InputError: If a setting cannot be swept, or a combination of values is not a valid spec.
        """
        kinds = self.methods or [self.spec.method.kind]
        for setting in self.values:
            if setting in _DEDICATED_FIELDS:
                raise InputError(("values", setting), f"give these under `{_DEDICATED_FIELDS[setting]}`")
            if not any(_applies(setting, kind) for kind in kinds):
                raise InputError(("values", setting), f"none of {', '.join(kinds)} has this setting")
        base = self.spec.model_dump(mode="json", exclude_none=True)
        specs = []
        for kind in kinds:
            applicable = _keep_applicable(base, kind)
            swept = {setting: choices for setting, choices in self.values.items() if _applies(setting, kind)}
            for combination in itertools.product(*swept.values()):
                spec = _with_value(applicable, "method.kind", kind)
                for setting, value in zip(swept, combination, strict=True):
                    spec = _with_value(spec, setting, value)
                try:
                    specs.append(RunSpec.model_validate(spec))
                except ValidationError as error:
                    raise InputError("values", format_error(error)) from error
        return [spec for index, spec in enumerate(specs) if spec not in specs[:index]]

"""A grid of runs: methods by seeds by values."""

import itertools
import math
import operator
from typing import Annotated, Any, Self

from pydantic import Field, StringConstraints, ValidationError, field_validator, model_validator

from gmooar import limits
from gmooar.errors import InputError, explain
from gmooar.registry import METHODS
from gmooar.schema.base import MethodSpec, Seed, Spec, invalid
from gmooar.schema.run import RunSpec

Setting = Annotated[str, StringConstraints(pattern=r"^[a-z_]+(\.[a-z_]+){0,2}$", max_length=limits.NAME_LENGTH)]
Value = bool | int | float | str | dict[str, float] | list[float] | list[str]

_OWN_FIELDS = {"seed": "seeds", "method": "methods", "method.kind": "methods"}


def _applies(setting: str, kind: str) -> bool:
    """Says whether a method has a setting, which is given by its path in the spec."""
    method: type[MethodSpec] = METHODS[kind]
    part, _, name = setting.partition(".")
    if part == "method":
        return name.partition(".")[0] in method.model_fields
    if setting in ("conditioning", "rank"):
        return not method.has_own_conditioner
    return setting != "training.vector_learning_rate" or method.adapts_vectors


def _with(spec: dict[str, Any], path: str, value: Any) -> dict[str, Any]:
    name, _, rest = path.partition(".")
    inner = spec.get(name)
    return spec | {name: _with(inner if isinstance(inner, dict) else {}, rest, value) if rest else value}


class Sweep(Spec):
    """Every mix of `methods`, `values` and `seeds`, each laid over `spec`. A method skips settings that it lacks."""

    spec: RunSpec
    methods: list[str] = Field(default=[], max_length=limits.SWEEP_RUNS, description="Kinds. Default: the spec's.")
    seeds: list[Seed] = Field(default=[], max_length=limits.SWEEP_RUNS, description="Default: the spec's.")
    values: dict[Setting, Annotated[list[Value], Field(min_length=1, max_length=limits.SWEEP_RUNS)]] = Field(
        default={}, max_length=8, description='By a path in the spec: {"method.bandwidth": [0.01, 0.1]}.'
    )

    @field_validator("methods")
    @classmethod
    def _known(cls, methods: list[str]) -> list[str]:
        if unknown := [kind[:40] for kind in methods if kind not in METHODS]:
            raise invalid(f"there is no method {unknown[0]!r}; there are {', '.join(METHODS)}")
        return list(dict.fromkeys(methods))

    @model_validator(mode="after")
    def _within_limit(self) -> Self:
        size = math.prod([len(self.methods) or 1, len(self.seeds) or 1, *map(len, self.values.values())])
        if size > limits.SWEEP_RUNS:
            raise invalid(f"the grid has {size:,} runs, and the limit is {limits.SWEEP_RUNS}")
        return self

    @property
    def all_seeds(self) -> list[int]:
        return list(dict.fromkeys(self.seeds)) or [self.spec.seed]

    def member(self, variant: RunSpec, seed: int) -> RunSpec:
        """A checked variant under one seed, named so that a list of runs tells it from the others."""
        told = [variant.method.kind] if len(self.methods) > 1 else []
        for setting in (setting for setting in self.values if _applies(setting, variant.method.kind)):
            value = operator.attrgetter(setting)(variant)
            told.append(str(value) if isinstance(value, Spec) else f"{setting.rpartition('.')[2]}={value}")
        suffix = f" ({', '.join([*told, f'seed {seed}'])})"[: limits.NAME_LENGTH - 1]
        name = (variant.name or "")[: limits.NAME_LENGTH - len(suffix)] + suffix
        return variant.model_copy(update={"seed": seed, "name": name})

    def variants(self) -> list[RunSpec]:
        """The grid's different specs, each to be run under every seed."""
        kinds = self.methods or [self.spec.method.kind]
        for setting in self.values:
            if setting in _OWN_FIELDS:
                raise InputError(("values", setting), f"give these under `{_OWN_FIELDS[setting]}`")
            if not any(_applies(setting, kind) for kind in kinds):
                raise InputError(("values", setting), f"none of {', '.join(kinds)} has this setting")
        base, specs = self.spec.model_dump(mode="json", exclude_none=True), []
        for kind in kinds:
            own = {name: value for name, value in base.items() if name == "method" or _applies(name, kind)} | {
                part: {name: value for name, value in base[part].items() if _applies(f"{part}.{name}", kind)}
                for part in ("method", "training")
            }
            swept = {setting: choices for setting, choices in self.values.items() if _applies(setting, kind)}
            for mix in itertools.product(*swept.values()):
                spec = _with(own, "method.kind", kind)
                for setting, value in zip(swept, mix, strict=True):
                    spec = _with(spec, setting, value)
                try:
                    specs.append(RunSpec.model_validate(spec))
                except ValidationError as error:
                    raise InputError("values", explain(error)) from error
        return [spec for index, spec in enumerate(specs) if spec not in specs[:index]]

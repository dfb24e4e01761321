"""Specs of problems and methods whose code is not ours: a caller's, a plug-in's, or one that is not installed here."""

import functools
import inspect
import json
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import ConfigDict, Field, create_model
from pydantic.json_schema import SkipJsonSchema

from gmooar import limits
from gmooar.errors import InputError
from gmooar.schema.base import Domain, MethodSpec, Name, ProblemSpec, Spec
from gmooar.schema.description import Description, Metric, ObjectiveDescription

if TYPE_CHECKING:
    from gmooar.core.user_problem import OwnProblem
    from gmooar.io.table import Table

_QUICK_ROWS = 1_024


class ObjectiveSignature(Spec):
    name: Name
    maximize: bool = False
    metrics: list[Name] = []

    @property
    def loss_key(self) -> str:
        return f"{self.name}.negated" if self.maximize else self.name

    def describe(self, kind: Literal["function", "loss"]) -> ObjectiveDescription:
        own = Metric(key=self.name, label=self.name, better="higher" if self.maximize else "lower")
        loss = Metric(key=self.loss_key, label=f"{self.name}, negated") if self.maximize else own
        metrics = [Metric(key=f"{self.name}.{key}", label=f"{self.name} {key}", better=None) for key in self.metrics]
        return ObjectiveDescription(
            name=self.name,
            type=kind,
            goal=f"{'Highest' if self.maximize else 'Lowest'} {self.name}",
            loss=loss,
            plotted=loss,
            headline=own,
            beside=metrics[0] if metrics else None,
            others=metrics[1:],
        )


class Signature(Spec):
    """All that can be said of a problem without its code."""

    title: Name
    objectives: list[ObjectiveSignature] = Field(min_length=2, max_length=limits.OBJECTIVES)
    bounds: list[tuple[float, float]] | None = None
    """Of a function's variables."""
    constrained: bool = False
    validation_rows: int = 0
    names_layers: bool = False
    """Unused, and held by stored specs."""

    def describe(self) -> Description:
        return Description(
            title=self.title,
            objectives=[objective.describe("function" if self.bounds else "loss") for objective in self.objectives],
            inputs="none" if self.bounds else "tensors",
            bounds=self.bounds,
            quick_rows=_QUICK_ROWS if self.validation_rows > 2 * _QUICK_ROWS else None,
        )


class SignatureSpec(ProblemSpec):
    implementation = "gmooar.core.user_problem:OwnProblem"
    outline: SkipJsonSchema[Signature | None] = None
    """Its signature, under the name that stored specs have for it."""

    def describe(self) -> Description:
        assert self.outline is not None
        return self.outline.describe()

    @property
    def domain(self) -> Domain:
        return "function" if self.outline and self.outline.bounds else "network"

    def get_model_class(self) -> str | None:
        """Gives the class for a network. A function's model is a `Model` itself."""
        return None if self.outline and self.outline.bounds else "gmooar.network.model:NetworkModel"

    def get_definition(self) -> dict[str, Any]:
        """Gives the objectives' goals, which are all that is known of a user's code."""
        return {"goals": [objective.goal for objective in self.describe().objectives]}

    def get_defining_fields(self) -> set[str]:
        """Gives the signature's field. A plug-in's arguments count as settings."""
        return {"outline"}


class OwnSpec(SignatureSpec):
    """A problem that was passed to `fit`, or that of a plug-in which is not installed here."""

    model_config = ConfigDict(extra="allow")
    title = "Your own problem"
    kind: Name = "own"
    outline: Signature

    @property
    def cannot_predict(self) -> str:
        if self.kind == "own":
            return "Its network and losses are code that stayed where it was fitted, and only weights travel."
        return f"The plug-in with the problem {self.kind!r} is not installed here, or takes other settings."


class AbsentMethodSpec(MethodSpec):
    model_config = ConfigDict(extra="allow")
    title = "A plug-in's method"
    kind: Name

    @property
    def cannot_predict(self) -> str:
        return f"The plug-in with the method {self.kind!r} is not installed here, or takes other settings."


class PluginSpec(SignatureSpec):
    """Its fields are the arguments of the plug-in's function."""

    factory: ClassVar[Callable[..., Any]]

    def built(self) -> "OwnProblem":
        return _built(type(self), self.model_dump_json(exclude={"outline"}))

    def checked(self, table: "Table | None") -> Self:
        return self.model_copy(update={"outline": self.built().signature.model_copy(update={"title": self.title})})


@functools.lru_cache(2)
def _built(spec: type[PluginSpec], settings: str) -> "OwnProblem":
    arguments = {name: value for name, value in spec(**json.loads(settings)) if name not in ("kind", "outline")}
    try:
        problem = spec.factory(**arguments)
    except Exception as error:  # a plug-in's, so it may be anything
        raise InputError("problem", f"{spec.title} could not be set up: {type(error).__name__}: {error}") from error
    if not isinstance(getattr(problem, "signature", None), Signature):
        raise InputError("problem", f"{spec.title}'s function must return a gmooar.Problem or gmooar.FunctionProblem")
    return problem


def plugin_spec(kind: str, factory: Callable[..., Any]) -> type[PluginSpec]:
    hints = typing.get_type_hints(factory, include_extras=True)
    fields: dict[str, Any] = {
        name: (hints.get(name, type(given.default)), ... if given.default is given.empty else given.default)
        for name, given in inspect.signature(factory).parameters.items()
    }
    fields["kind"] = (Literal[kind], kind)
    spec = create_model(
        f"Plugin_{kind}",
        __base__=PluginSpec,
        __doc__=inspect.getdoc(factory) or kind,
        **fields,
    )
    spec.title, spec.factory = kind.replace("-", " ").replace("_", " ").capitalize(), staticmethod(factory)
    return spec

"""Adapters that turn the objects named by plug-ins' entry points into spec classes."""

import functools
import inspect
import json
import typing
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, ClassVar, Literal, Self

from pydantic import create_model

from gmooar.errors import InputError
from gmooar.schema.base import MethodSpec, ProblemSpec
from gmooar.schema.user_code import Signature, SignatureSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table


class PluginSpec(SignatureSpec):
    """The spec of a plug-in's function that returns a problem. Its fields are the function's arguments."""

    factory: ClassVar[Callable[..., Any]]

    def build_problem(self) -> Any:
        """Build the problem by calling the plug-in's function with this spec's fields. The last two are cached.

        Raises:
            InputError: If the function fails, or returns something else.
        """
        return _build_problem(type(self), self.model_dump_json(exclude={"outline"}))

    def fill_defaults(self, table: "Table | None") -> Self:
        """Return a copy that holds the signature of the plug-in's problem."""
        signature = self.build_problem().signature.model_copy(update={"title": self.title})
        return self.model_copy(update={"outline": signature})


def adapt_problem(kind: str, target: Any) -> type[ProblemSpec]:
    """Make the spec class for an entry point of `gmooar.problems`.

    Args:
        kind: The entry point's name.
        target: A subclass of `ProblemSpec`, which adds a whole kind of problem, or a function that returns a
            `Problem` or a `FunctionProblem`.

    Raises:
        TypeError: If a spec has no title, has another kind, or lacks a part that every kind needs.
    """
    if not (isinstance(target, type) and issubclass(target, ProblemSpec)):
        target = _make_spec_from_function(kind, target)
    elif not hasattr(target, "implementation"):
        raise TypeError(f"{target.__name__} must name its problem's class in `implementation`")
    elif not hasattr(target, "defaults_function") and target.choose_defaults is ProblemSpec.choose_defaults:
        raise TypeError(f"{target.__name__} must name its defaults in `defaults_function`")
    _validate_spec_class(kind, target, ProblemSpec)
    return typing.cast(type[ProblemSpec], target)


def adapt_method(kind: str, target: Any) -> type[MethodSpec]:
    """Validate and return the spec class that an entry point of `gmooar.methods` names.

    Args:
        kind: The entry point's name.
        target: A subclass of `MethodSpec`.

    Raises:
        TypeError: If `target` is no such class, has no title, or has another kind.
    """
    _validate_spec_class(kind, target, MethodSpec)
    return typing.cast(type[MethodSpec], target)


def _validate_spec_class(kind: str, spec: Any, base: type) -> None:
    if not issubclass(spec, base) or spec.model_fields["kind"].default != kind or not getattr(spec, "title", None):
        raise TypeError(f"the entry point must name a gmooar.{base.__name__} with a title, whose kind is {kind!r}")
    if inspect.isabstract(spec):
        raise TypeError(f"{spec.__name__} must implement {', '.join(sorted(spec.__abstractmethods__))}")
    spec.model_json_schema()  # a failure here leaves out one plug-in, where later it would break the whole catalog


def _make_spec_from_function(kind: str, factory: Callable[..., Any]) -> type[PluginSpec]:
    hints = typing.get_type_hints(factory, include_extras=True)
    fields: dict[str, Any] = {}
    for name, parameter in inspect.signature(factory).parameters.items():
        annotation = hints.get(name, type(parameter.default))
        default = ... if parameter.default is parameter.empty else parameter.default  # `...` marks a required field
        fields[name] = (annotation, default)
    fields["kind"] = (Literal[kind], kind)
    spec = create_model(f"Plugin_{kind}", __base__=PluginSpec, __doc__=inspect.getdoc(factory) or kind, **fields)
    spec.title = kind.replace("-", " ").replace("_", " ").capitalize()
    spec.factory = staticmethod(factory)
    return spec


@functools.lru_cache(2)
def _build_problem(spec: type[PluginSpec], settings: str) -> Any:
    arguments = {name: value for name, value in spec(**json.loads(settings)) if name not in ("kind", "outline")}
    try:
        problem = spec.factory(**arguments)
    except Exception as error:  # a plug-in's code may raise anything
        raise InputError("problem", f"{spec.title} could not be set up: {type(error).__name__}: {error}") from error
    if not isinstance(getattr(problem, "signature", None), Signature):
        raise InputError("problem", f"{spec.title}'s function must return a gmooar.Problem or gmooar.FunctionProblem")
    return problem

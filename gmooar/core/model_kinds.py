"""Checks that a model has a method that only some kinds have. This module imports no torch."""

import pkgutil
from typing import TYPE_CHECKING, Any

from gmooar.errors import InputError
from gmooar.registry import PROBLEMS, USER_CODE_KINDS

if TYPE_CHECKING:
    from gmooar.core.model import Model


def import_model_classes() -> list[type["Model"]]:
    """Import the model class of each built-in kind of problem that has its own."""
    specs = [registry[kind] for registry in (PROBLEMS, USER_CODE_KINDS) for kind in registry.built_in]
    names = dict.fromkeys(spec.model_class for spec in specs if spec.model_class is not None)
    return [pkgutil.resolve_name(name) for name in names]


def require_method(model: "Model", method: str, subject: str | None = None) -> Any:
    """Check that a model has a method, so that a route or a command can refuse another kind in plain words.

    Args:
        model: A model of any kind.
        method: The name of the method that the caller is about to use.
        subject: What the user asked for, if they know it by another name.

    Returns:
        The model, for the caller to annotate with the class that it expects.

    Raises:
        InputError: If the model lacks the method. It says which kinds have it.
    """
    if hasattr(model, method):
        return model
    *others, last = [cls.kind_name for cls in import_model_classes() if hasattr(cls, method)]
    owners = f"{', '.join(others)} or {last}" if others else last
    raise InputError(subject or method, f"only {owners} has this, and the problem is {model.spec.problem.kind}")

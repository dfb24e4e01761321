"""Finds a spec's method. A plug-in names one for each preset, and sees the problem as the first release showed it."""

import copy
import pkgutil
from typing import Any

from torch import Tensor

from gmooar.conditioners.catalog import conditioned
from gmooar.core.conditioner import Conditioner
from gmooar.core.method import Method
from gmooar.core.problem import BaseProblem
from gmooar.schema.run import ResolvedSpec


def _found(problem: BaseProblem, spec: ResolvedSpec) -> tuple[type[Method], BaseProblem]:
    method = pkgutil.resolve_name(spec.method.implementations[spec.preset])
    if spec.recipe.tuning is None:
        return method, problem
    shown: Any = copy.copy(problem)
    shown.film = lambda: conditioned(problem.build_network, spec.recipe.conditioner)
    shown.tuning = lambda: spec.recipe.tuning
    return method, shown


def new_method(problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> Method:
    method, shown = _found(problem, spec)
    suited = method.suited_to(spec.recipe.tuning) if spec.recipe.tuning else method
    return suited(shown, spec, steps, reference_point)


def new_network(problem: BaseProblem, spec: ResolvedSpec) -> Conditioner:
    """Untrained. Only a plug-in's is built by its method."""
    if spec.recipe.tuning is None:
        return conditioned(problem.build_network, spec.recipe.conditioner)
    method, shown = _found(problem, spec)
    return method.build_network(shown, spec)

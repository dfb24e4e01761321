"""Builds a run's method and its network, whether the method is built in or a plug-in's."""

import copy
import pkgutil
from typing import Any

from torch import Tensor

from gmooar.core.conditioner import Conditioner, build_conditioner
from gmooar.core.method import Method
from gmooar.core.problem import BaseProblem
from gmooar.registry import ALGORITHMS
from gmooar.schema.recipe import Recipe
from gmooar.schema.run import ResolvedSpec


def build_method(problem: BaseProblem, spec: ResolvedSpec, steps: int, reference_point: Tensor) -> Method:
    """Build the method that trains a run: the algorithm that its recipe names, or else the spec's method.

    Args:
        problem: The problem to train on.
        spec: The run's spec, with its whole recipe.
        steps: The number of steps in the run.
        reference_point: The corner from which hypervolume is measured, on the device to train on.
    """
    assert isinstance(spec.recipe, Recipe)
    algorithm = spec.recipe.method.get("algorithm")
    method_class: type[Method] = _find_method_class(spec) if algorithm is None else ALGORITHMS[algorithm]
    return method_class(problem if spec.method.is_built_in else _add_film(problem, spec), spec, steps, reference_point)


def build_conditioned_network(problem: BaseProblem, spec: ResolvedSpec) -> Conditioner:
    """Build a run's untrained network: the recipe's conditioner, or what a plug-in's method builds.

    Args:
        problem: The configured problem.
        spec: The run's spec, with its recipe.
    """
    if spec.method.is_built_in:
        return build_conditioner(problem.build_network, spec.recipe.conditioner)
    return _find_method_class(spec).build_network(_add_film(problem, spec), spec)


def _find_method_class(spec: ResolvedSpec) -> type[Method]:
    method_class: type[Method] = pkgutil.resolve_name(spec.method.implementations[spec.preset])
    return method_class


def _add_film(problem: BaseProblem, spec: ResolvedSpec) -> BaseProblem:
    """Return a copy of the problem with `film()`, by which a plug-in's method builds the recipe's conditioner."""
    with_film: Any = copy.copy(problem)
    with_film.film = lambda: build_conditioner(problem.build_network, spec.recipe.conditioner)
    return with_film

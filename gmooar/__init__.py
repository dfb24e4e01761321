"""Train one network, see the whole trade-off, slide to the point you want, ship it.

Names load on first use, so that `import gmooar` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gmooar.runtime import local_gpu as _local_gpu

if TYPE_CHECKING:
    from gmooar.api import fit, load
    from gmooar.client import ApiError, Client
    from gmooar.core.method import Method
    from gmooar.core.model import Model
    from gmooar.errors import FitWarning, InputError, LimitNotMetError, TrainingError
    from gmooar.estimator import ParetoClassifier
    from gmooar.function.problem import FunctionProblem
    from gmooar.network.conditioning import condition
    from gmooar.network.objective import Objective
    from gmooar.network.problem import Problem
    from gmooar.paper.datasets.adult import load_adult
    from gmooar.schema.base import MethodSpec
    from gmooar.tabular.user_table import TableProblem
    from gmooar.watching import watch

__all__ = [
    "ApiError",
    "Client",
    "FitWarning",
    "FunctionProblem",
    "InputError",
    "LimitNotMetError",
    "Method",
    "MethodSpec",
    "Model",
    "Objective",
    "ParetoClassifier",
    "Problem",
    "TableProblem",
    "TrainingError",
    "condition",
    "fit",
    "load",
    "load_adult",
    "watch",
]

_MODULES = {
    "ApiError": "client",
    "Client": "client",
    "FitWarning": "errors",
    "FunctionProblem": "function.problem",
    "InputError": "errors",
    "LimitNotMetError": "errors",
    "Method": "core.method",
    "MethodSpec": "schema.base",
    "Model": "core.model",
    "Objective": "network.objective",
    "ParetoClassifier": "estimator",
    "Problem": "network.problem",
    "TableProblem": "tabular.user_table",
    "TrainingError": "errors",
    "condition": "network.conditioning",
    "fit": "api",
    "load": "api",
    "load_adult": "paper.datasets.adult",
    "watch": "watching",
}

_local_gpu.select_local_gpu_when_cuda_starts()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gmooar' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gmooar.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

"""Train one network, see the whole trade-off, slide to the point you want, ship it.

Names load on first use, so that `import gmooar` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

from gmooar.machine import local_gpu as _local_gpu

if TYPE_CHECKING:
    from gmooar.client import ApiError, Client
    from gmooar.errors import FitWarning, InputError, TrainingError
    from gmooar.estimator import ParetoClassifier
    from gmooar.methods.base import Method
    from gmooar.model import Model, load
    from gmooar.problems.own.function import FunctionProblem
    from gmooar.problems.own.objective import Objective
    from gmooar.problems.own.problem import Problem
    from gmooar.problems.own.table import TableProblem
    from gmooar.spec.base import MethodSpec
    from gmooar.training.fitting import fit

__all__ = [
    "ApiError",
    "Client",
    "FitWarning",
    "FunctionProblem",
    "InputError",
    "Method",
    "MethodSpec",
    "Model",
    "Objective",
    "ParetoClassifier",
    "Problem",
    "TableProblem",
    "TrainingError",
    "fit",
    "load",
]

_MODULES = {
    "ApiError": "client",
    "Client": "client",
    "FitWarning": "errors",
    "FunctionProblem": "problems.own.function",
    "InputError": "errors",
    "Method": "methods.base",
    "MethodSpec": "spec.base",
    "Model": "model",
    "Objective": "problems.own.objective",
    "ParetoClassifier": "estimator",
    "Problem": "problems.own.problem",
    "TableProblem": "problems.own.table",
    "TrainingError": "errors",
    "fit": "training.fitting",
    "load": "model",
}

_local_gpu.select_local_gpu_when_cuda_starts()


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gmooar' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gmooar.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return __all__

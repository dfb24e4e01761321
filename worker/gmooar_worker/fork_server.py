"""Preloads the fork server, which is the only process that imports this module."""

import importlib

from gmooar.runtime.importing import freeze_imports
from gmooar_worker.systems import ignore_stop_signals

_ON_FIRST_USE = ("torch._dynamo", "sklearn.ensemble", "sklearn.impute", "pyarrow.pandas_compat")
"""Torch's optimisers and a table's trees would import these in each run, which takes seconds."""
_OURS = (
    "gmooar_worker.trainer",
    "gmooar.methods.gmooar",
    "gmooar.methods.joint",
    "gmooar.tabular.source",
    "gmooar.tabular.model",
    "gmooar.tabular.postprocessing.method",
)

ignore_stop_signals()  # if the fork server ended, its training process would count as dead
with freeze_imports():
    for module in (*_OURS, *_ON_FIRST_USE):
        importlib.import_module(module)

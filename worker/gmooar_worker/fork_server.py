"""Imported by the fork server alone, to make it ready."""

import importlib

from gmooar.machine.importing import lasting_imports
from gmooar_worker.systems import ignore_stop_signals

ignore_stop_signals()  # if it ended, its training process would count as dead
with lasting_imports():
    importlib.import_module("gmooar_worker.trainer")
    importlib.import_module("torch._dynamo")  # torch's optimisers import it on first use, which takes a second
    importlib.import_module("sklearn.ensemble")  # and so does this, for a table's trees

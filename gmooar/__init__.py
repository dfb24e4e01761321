"""Train one network, see the whole trade-off, slide to the point you want, ship it.

Names load on first use, so that `import gmooar` does not wait for torch.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from gmooar.client import ApiError, Client
    from gmooar.errors import InputError
    from gmooar.model import Model, load

__all__ = ["ApiError", "Client", "InputError", "Model", "load"]

_MODULES = {"ApiError": "client", "Client": "client", "InputError": "errors", "Model": "model", "load": "model"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module 'gmooar' has no attribute {name!r}")
    return getattr(importlib.import_module(f"gmooar.{_MODULES[name]}"), name)

"""The trained family: evaluate it, select from it, store it."""

from gmooar.model.model import Model, load

__all__ = ["Model", "load"]

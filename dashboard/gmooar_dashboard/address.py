"""What a page keeps in its address. assets/1-address.js writes it, and the page's `layout` reads it."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from dash import Input, clientside_callback

T = TypeVar("T", bound=str)


def remember(name: str, component_id: str, prop: str = "value", default: Any = None) -> None:
    """Keeps a control's value under `name`, unless it is the default."""
    text = f"String(value ?? '') === {json.dumps(_spelt(default))} ? null : String(value ?? '')"
    clientside_callback(f"value => {{ gmooar.remember({{ {name}: {text} }}); }}", Input(component_id, prop))


def _spelt(value: Any) -> str:
    return "" if value is None else str(value).lower()


def one_of(options: Sequence[T], given: str) -> T:
    """The first option, unless the address names another."""
    return next((option for option in options if option == given), options[0])


def page_number(given: str) -> int:
    return max(int(given), 1) if given.isdecimal() and len(given) < 7 else 1

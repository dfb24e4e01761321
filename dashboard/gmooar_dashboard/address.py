"""Page state in the URL's query string. assets/1-address.js writes it, and a page's `layout` reads it."""

import json
from collections.abc import Sequence
from typing import Any, TypeVar

from dash import Input, clientside_callback

T = TypeVar("T", bound=str)


def remember(name: str, component_id: str, prop: str = "value", default: Any = None) -> None:
    """Register a callback that keeps a control's value in the query string.

    Args:
        name: The query parameter.
        component_id: The control.
        prop: The control's property that holds the value.
        default: The value for which the parameter is left out.
    """
    default_text = "" if default is None else str(default).lower()
    text = f"String(value ?? '') === {json.dumps(default_text)} ? null : String(value ?? '')"
    clientside_callback(f"value => {{ gmooar.remember({{ {name}: {text} }}); }}", Input(component_id, prop))


def parse_option(options: Sequence[T], given: str) -> T:
    """Return the option that a query parameter names, or else the first option."""
    return next((option for option in options if option == given), options[0])


def parse_page_number(given: str) -> int:
    """Return the page number in a query parameter, or 1 if the parameter holds none."""
    return max(int(given), 1) if given.isdecimal() and len(given) < 7 else 1

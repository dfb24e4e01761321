"""What all figures share. A colour is a CSS variable, so that a figure follows the light or dark theme."""

import html
import json
from typing import Any

from gmooar.schema.description import Metric

Figure = dict[str, Any]

FRONT, CHOICE, FAINT, GRID, INK = "var(--front)", "var(--choice)", "var(--faint)", "var(--grid)", "var(--ink)"
GRID_IN_DEPTH, CARD = "var(--grid-in-depth)", "var(--card)"
SERIES = ["#2c98d4", "#e0661a", "#009e73", "#cc79a7", FAINT]
_UNITS = {"percent": " (%)", "points": " (points)", "number": ""}
_LIGHT = {FRONT: "#0072b2", CHOICE: "#d55e00", FAINT: "#8b93a3", GRID: "#e6e9ef", INK: "#1f2430"}
_LIGHT |= {GRID_IN_DEPTH: "#c3c8d2", CARD: "#ffffff"}


def in_light_theme(figure: Figure) -> Figure:
    """For a page that does not have the dashboard's style sheet."""
    content = json.dumps(figure)
    for variable, colour in _LIGHT.items():
        content = content.replace(variable, colour)
    return json.loads(content)


def text(label: str) -> str:
    """Plotly reads HTML in a label, and `%{` in a hover template."""
    return html.escape(label, quote=False).replace("%{", "%&#123;")


def title(metric: Metric) -> str:
    return text(metric.label) + _UNITS[metric.unit]


def scale(metric: Metric) -> int:
    return 1 if metric.unit == "number" else 100


def axis(label: str, **settings: Any) -> dict[str, Any]:
    return {"title": {"text": label, "standoff": 8}, "gridcolor": GRID, "zeroline": False, **settings}


def figure(traces: list[dict[str, Any]], **layout: Any) -> Figure:
    base = {
        "paper_bgcolor": "rgba(0,0,0,0)",
        "plot_bgcolor": "rgba(0,0,0,0)",
        "font": {"color": INK, "family": "system-ui, sans-serif", "size": 12},
        "margin": {"l": 56, "r": 12, "t": 8, "b": 46},
        "legend": {"orientation": "h", "x": 0, "y": 1, "yanchor": "bottom"},
        "modebar": {"bgcolor": "rgba(0,0,0,0)", "color": FAINT, "activecolor": INK, "orientation": "v"},
        "hovermode": "closest",
        "hoverlabel": {"bgcolor": CARD, "bordercolor": FAINT, "font": {"color": INK}},
        "uirevision": "kept",
    }
    return {"data": traces, "layout": base | layout}

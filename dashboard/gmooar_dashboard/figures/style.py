"""What all figures share. A colour is a CSS variable, so that a figure follows the light or dark theme."""

import html
import json
from typing import Any

from gmooar.schema.description import Metric

Figure = dict[str, Any]

FRONT = "var(--front)"
CHOICE = "var(--choice)"
FAINT = "var(--faint)"
GRID = "var(--grid)"
GRID_3D = "var(--grid-in-depth)"
INK = "var(--ink)"
CARD = "var(--card)"
SERIES = ["#2c98d4", "#e0661a", "#009e73", "#cc79a7", FAINT]

_UNITS = {"percent": " (%)", "points": " (points)", "number": ""}
_LIGHT_THEME = {
    FRONT: "#0072b2",
    CHOICE: "#d55e00",
    FAINT: "#8b93a3",
    GRID: "#e6e9ef",
    GRID_3D: "#c3c8d2",
    INK: "#1f2430",
    CARD: "#ffffff",
}


def apply_light_theme(figure: Figure) -> Figure:
    """Return a copy of a figure with fixed colours, for a page without the dashboard's style sheet."""
    content = json.dumps(figure)
    for variable, colour in _LIGHT_THEME.items():
        content = content.replace(variable, colour)
    return json.loads(content)


def escape(label: str) -> str:
    """Escape text for Plotly, which reads HTML in a label and `%{` in a hover template."""
    return html.escape(label, quote=False).replace("%{", "%&#123;")


def format_axis_title(metric: Metric) -> str:
    """Format a metric's label, escaped and with its unit."""
    return escape(metric.label) + _UNITS[metric.unit]


def get_scale(metric: Metric) -> int:
    """Return the factor from a metric's stored value to its shown one: 100 for percentages and points, else 1."""
    return 1 if metric.unit == "number" else 100


def make_axis(title: str, **settings: Any) -> dict[str, Any]:
    """Make a Plotly axis in the dashboard's style. `title` must already be escaped."""
    return {"title": {"text": title, "standoff": 8}, "gridcolor": GRID, "zeroline": False, **settings}


def make_figure(traces: list[dict[str, Any]], **layout: Any) -> Figure:
    """Make a Plotly figure in the dashboard's style. Each key of `layout` replaces the default of that name."""
    defaults = {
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
    return {"data": traces, "layout": defaults | layout}

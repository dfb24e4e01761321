"""A front as a figure that needs no dashboard."""

import html
from typing import Any

import plotly.graph_objects as go

from gmooar.schema.results import Point, Split, Summary

_COLOUR, _CHALLENGERS = "#0072b2", "#1f2430"


def plot(summary: Summary, split: Split) -> go.Figure:
    metrics = [objective.headline for objective in summary.description.objectives]
    labels = [html.escape(metric.label) for metric in metrics]  # Plotly reads HTML

    def columns(points: list[Point | None]) -> list[list[float | None]]:
        return [[summary.description.measures(point)[m.key] if point else None for point in points] for m in metrics]

    solutions = summary.front(split).points
    values, title = columns([*solutions]), f"{html.escape(summary.description.title)}, on {split}"
    figure = go.Figure(layout={"title": title, "template": "plotly_white"})
    if len(metrics) > 3:
        axes = [{"label": label, "values": column} for label, column in zip(labels, values, strict=True)]
        return figure.add_parcoords(dimensions=axes, line={"color": _COLOUR})
    texts = ["Preference: " + ", ".join(f"{weight:.3f}" for weight in point.preference) for point in solutions]
    dots: dict[str, Any] = {"name": "Solutions", "mode": "markers", "text": texts, "marker": {"color": _COLOUR}}
    dots |= dict(zip("xyz", values, strict=False))
    titles = {f"{letter}axis_title": label for letter, label in zip("xyz", labels, strict=False)}
    for challenger, symbol in zip(summary.challengers, ("diamond", "square"), strict=False):
        mark = {"name": challenger.name, "mode": "markers", "marker": {"color": _CHALLENGERS, "symbol": symbol}}
        add = figure.add_scatter3d if len(metrics) == 3 else figure.add_scatter
        add(**mark, **dict(zip("xyz", columns([getattr(challenger, split)]), strict=False)))
    if len(metrics) == 3:
        return figure.add_scatter3d(**dots).update_scenes(**titles)
    if split == "validation":
        line: list[Point | None] = []
        for point in sorted((point for point in summary.curve if not point.dominated), key=lambda p: p.objectives):
            line += [None, point] if line and line[-1] and line[-1].piece != point.piece else [point]
        x, y = columns(line)
        figure.add_scatter(x=x, y=y, name="All that was learned", mode="lines", line={"color": _COLOUR}, opacity=0.4)
    return figure.add_scatter(**dots).update_layout(**titles)

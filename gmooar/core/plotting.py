"""Draws a front as a Plotly figure, without the dashboard."""

import html
from typing import Any

import plotly.graph_objects as go

from gmooar.schema.results import Point, Split, Summary

_COLOUR, _CHALLENGER_COLOUR = "#0072b2", "#1f2430"


def plot(summary: Summary, split: Split) -> go.Figure:
    """Draw a front: as a scatter plot for two or three objectives, and in parallel coordinates for more.

    Args:
        summary: The model's results.
        split: The split that the figures are measured on. With two objectives, validation also shows the whole curve.
    """
    metrics = [objective.headline for objective in summary.description.objectives]
    labels = [html.escape(metric.label) for metric in metrics]  # Plotly reads HTML

    def to_columns(points: list[Point | None]) -> list[list[float | None]]:
        rows = [summary.description.measures(point) if point else None for point in points]
        return [[None if row is None else row[metric.key] for row in rows] for metric in metrics]

    solutions = summary.front(split).points
    values = to_columns([*solutions])
    title = f"{html.escape(summary.description.title)}, on {split}"
    figure = go.Figure(layout={"title": title, "template": "plotly_white"})
    if len(metrics) > 3:
        axes = [{"label": label, "values": column} for label, column in zip(labels, values, strict=True)]
        return figure.add_parcoords(dimensions=axes, line={"color": _COLOUR})
    texts = ["Preference: " + ", ".join(f"{weight:.3f}" for weight in point.preference) for point in solutions]
    dots: dict[str, Any] = {"name": "Solutions", "mode": "markers", "text": texts, "marker": {"color": _COLOUR}}
    dots |= dict(zip("xyz", values, strict=False))
    titles = {f"{letter}axis_title": label for letter, label in zip("xyz", labels, strict=False)}
    for challenger, symbol in zip(summary.challengers, ("diamond", "square"), strict=False):
        mark = {"name": challenger.name, "mode": "markers", "marker": {"color": _CHALLENGER_COLOUR, "symbol": symbol}}
        add = figure.add_scatter3d if len(metrics) == 3 else figure.add_scatter
        coordinates = dict(zip("xyz", to_columns([getattr(challenger, split)]), strict=False))
        add(**mark, **coordinates)
    if len(metrics) == 3:
        return figure.add_scatter3d(**dots).update_scenes(**titles)
    if split == "validation":
        line: list[Point | None] = []
        undominated = [point for point in summary.curve if not point.dominated]
        for point in sorted(undominated, key=lambda point: point.objectives):
            previous = line[-1] if line else None
            if previous is not None and previous.piece != point.piece:
                line.append(None)  # Plotly breaks the line here
            line.append(point)
        x, y = to_columns(line)
        figure.add_scatter(x=x, y=y, name="All that was learned", mode="lines", line={"color": _COLOUR}, opacity=0.4)
    return figure.add_scatter(**dots).update_layout(**titles)

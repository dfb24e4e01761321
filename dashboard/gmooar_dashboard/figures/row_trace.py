"""One row's prediction across the slider."""

from collections.abc import Mapping, Sequence

from gmooar_dashboard.figures.style import FAINT, SERIES, Figure, axis, figure, text


def row_trace(
    lines: Mapping[str, Sequence[float]], ends: tuple[str, str], measure: str, threshold: float | None
) -> Figure:
    """`lines` run from one end of a slider to the other. With a `threshold` they are probabilities."""
    traces = [
        {
            "name": text(name),
            "x": [index / max(len(values) - 1, 1) for index in range(len(values))],
            "y": list(values),
            "mode": "lines" if len(values) > 1 else "markers",
            "line": {"color": SERIES[number % len(SERIES)], "width": 2.5},
            "hovertemplate": "%{y}<extra></extra>",
        }
        for number, (name, values) in enumerate(lines.items())
    ]
    heights, shapes = axis(text(measure), hoverformat=".3~r", fixedrange=True), []
    if threshold is not None:
        heights |= {"range": [0, 1], "tickformat": ".0%", "hoverformat": ".1%"}
        dashes = {"color": FAINT, "dash": "dot", "width": 1}
        shapes = [{"type": "line", "x0": 0, "x1": 1, "y0": threshold, "y1": threshold, "line": dashes}]
    slider = axis("", range=[-0.02, 1.02], tickvals=[0, 1], ticktext=[text(end) for end in ends], fixedrange=True)
    margin = {"l": 60, "r": 40, "t": 8, "b": 30}
    return figure(traces, showlegend=len(lines) > 1, xaxis=slider, yaxis=heights, shapes=shapes, margin=margin)

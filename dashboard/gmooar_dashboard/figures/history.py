"""Hypervolume, spread and loss weights over the steps of a run."""

from collections.abc import Sequence

from gmooar_dashboard.figures.style import FRONT, SERIES, Figure, escape, make_axis, make_figure


def make_history_figure() -> Figure:
    """Make the empty figure, which assets/training.js fills from snapshots.

    Its side margins are fixed, so that the browser can lay a cursor over the plot without redrawing.
    """
    traces = [
        {"meta": key, "yaxis": yaxis, "mode": "lines", "line": {"color": FRONT}, "hovertemplate": hover}
        for key, yaxis, hover in (
            ("hypervolume", "y2", "Hypervolume %{y:.3~r} at step %{x}<extra></extra>"),
            ("spread", "y", "Spread %{y:.3~r} at step %{x}<extra></extra>"),
        )
    ]
    return make_figure(
        traces,
        showlegend=False,
        margin={"l": 64, "r": 12, "t": 8, "b": 40, "autoexpand": False},
        xaxis=make_axis("Step", fixedrange=True),
        yaxis=make_axis("Spread", domain=[0, 0.44], fixedrange=True, rangemode="tozero", nticks=4),
        yaxis2=make_axis("Hypervolume", domain=[0.54, 1], fixedrange=True, exponentformat="SI", nticks=4),
    )


def make_weights_figure(names: Sequence[str]) -> Figure:
    """Make the empty figure of loss weights, with a trace for each objective in `names`, for assets/loss-weights.js."""
    traces = [
        {
            "name": f"Weight of {escape(name)}",
            "mode": "lines",
            "line": {"color": FRONT if len(names) == 2 else SERIES[index % len(SERIES)], "width": 1.2},
            "hovertemplate": "%{y:.3~g} at step %{x}<extra></extra>",
        }
        for index, name in enumerate(names)
    ]
    return make_figure(
        traces,
        showlegend=True,
        margin={"l": 64, "r": 12, "t": 28, "b": 40, "autoexpand": False},
        xaxis=make_axis("Step", fixedrange=True),
        yaxis=make_axis("Loss weight", type="log", fixedrange=True, dtick=1, tickformat="~g"),
    )

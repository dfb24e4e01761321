"""Hypervolume and spread over the steps of a run."""

from gmooar_dashboard.figures.style import FRONT, Figure, make_axis, make_figure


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
        yaxis2=make_axis("Hypervolume", domain=[0.54, 1], fixedrange=True, tickformat=".3~r", nticks=4),
    )

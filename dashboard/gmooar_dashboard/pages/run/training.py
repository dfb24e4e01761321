"""The Training tab, which assets/training.js plays from the run's snapshots."""

import dash_mantine_components as dmc
from dash import Input, State, clientside_callback, dcc, html

from gmooar.schema.description import Description
from gmooar.schema.run import RunSpec
from gmooar_dashboard.components import card, hint
from gmooar_dashboard.figures.front import make_views
from gmooar_dashboard.figures.history import make_history_figure, make_weights_figure


def build_losses_switch(component_id: str, description: Description, checked: bool = False) -> dmc.Switch:
    """Build the switch that plots the training losses.

    Args:
        component_id: The switch's id.
        description: The problem's description. The switch is hidden if the losses are what is plotted anyway.
        checked: Whether it starts switched on.
    """
    differ = any(objective.plotted.key != objective.loss.key for objective in description.objectives)
    return dmc.Switch(id=component_id, label="Training losses", checked=checked, display=None if differ else "none")


def layout(spec: RunSpec) -> html.Div:
    """Build the tab, with empty plots of the front, the reference vectors, and hypervolume and spread."""
    description = spec.problem.describe()
    region = spec.method.region_of_interest
    setup = {
        "views": make_views(description, ["rays", "trails", "solutions"], region is not None),
        "region": region.compute_boundary(len(description.objectives)) if region else None,
        "history": make_history_figure(),
        "weights": make_weights_figure(description.objective_names),
        "names": description.objective_names,
        "truth": description.true_front,
    }
    scored_on = " Scored on a sample of the validation split." if description.has_data else ""
    if description.own_loop:
        scored_on = " Estimated from the script's recent training losses, but scored on validation at the end."
    front = card(
        "The front, as it forms",
        html.Div(id="training-front", className="plot tall"),
        html.Div(id="training-player", className="player"),
        hint(f"Each point is a solution: one model that the network can be. {description.direction}.{scored_on}"),
        aside=build_losses_switch("training-losses", description),
    )
    motion = "They move to cover the front; rings mark their start."
    if not spec.method.adapts_vectors:
        motion = f"{spec.method.title} does not learn them."
    if region:
        motion += " Green is the region of interest."
    vectors = card(
        "Reference vectors",
        html.Div(id="training-vectors"),
        hint(f"Each is a mix of weights that asks for one solution. {motion}"),
        html.Div(
            [
                html.Div(
                    [html.Div(id="training-weights", className="plot"), html.Div(id="training-weights-cursor")],
                    className="layered",
                ),
                hint("Each line is one vector's loss weight. Where you gave no range, training finds the useful one."),
            ],
            id="training-weights-part",
            hidden=True,
        ),
    )
    quality = card(
        "Quality",
        html.Div(
            [html.Div(id="training-history", className="plot"), html.Div(id="training-cursor")], className="layered"
        ),
        hint("Hypervolume is how much of the space the solutions beat: higher is better."),
        hint("Spread is how unevenly they lie: 0 is perfectly even."),
        html.Div(id="training-zero"),
    )
    side = html.Div([vectors, quality, dcc.Store(id="training-setup", data=setup)], className="stack")
    return html.Div([front, side], className="columns")


clientside_callback(
    "(...inputs) => { gmooar.updateTraining(...inputs); }",
    Input("run-snapshots", "data"),
    Input("run-status", "data"),
    Input("training-losses", "checked"),
    State("training-setup", "data"),
)

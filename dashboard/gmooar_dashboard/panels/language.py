"""The panel for a language model. assets/generation.js streams the generated texts into it."""

import math

from dash import Input, Output, clientside_callback, dcc, html

from gmooar import limits
from gmooar.language.messages import Request
from gmooar_dashboard.api import get_client, make_run_url
from gmooar_dashboard.components import Node, card, hint, side_by_side
from gmooar_dashboard.panels.base import Context, Evaluation, Layout, Panel, Query
from gmooar_dashboard.panels.downloads import build_download_links

_SETTINGS: dict[str, dict[str, object]] = {
    "max_tokens": {"label": "Most tokens", "min": 1, "max": limits.GENERATED_TOKENS, "step": 1},
    "temperature": {"label": "Temperature", "min": 0, "max": 5, "step": "any"},
    "seed": {"label": "Seed", "min": 0, "max": limits.SEED, "step": 1},
}


class LanguagePanel(Panel):
    """Generates text from a prompt at the preference, and offers the LoRA adapter."""

    limits_any_metric = True
    warns_if_dominated = True
    slides_over_dominated = True  # the text goes on changing where the losses no longer do

    def build(self, context: Context) -> Layout:
        """Build the generation card above the front, and the adapter's card below it."""
        export = card(
            "Ship this model",
            build_download_links(context.run, "Adapter (PEFT)", "-adapter.zip"),
            hint("An ordinary LoRA adapter for this preference, with a model card, and one for each objective."),
        )
        below = [side_by_side(export, context.pins), context.hide_predictions()]
        return Layout(below, above_front=_build_generation_card(context))

    def evaluate(self, query: Query) -> Evaluation:
        """Fetch the nearest solution's stored figures, since scoring a preference takes as long as many texts."""
        client = get_client()
        stored = [point.preference for point in client.front(query.run_id).points]
        nearest = min(stored, key=lambda preference: math.dist(preference, query.preference))
        return Evaluation(client.evaluate(query.run_id, nearest), client.evaluate(query.run_id, nearest, "test"))


def _build_generation_card(context: Context) -> Node:
    setup = {
        "address": make_run_url(context.run.id, "generate"),
        "prompts": context.summary.prompts,
        "settings": {
            name: {"value": Request.model_fields[name].default, **attributes} for name, attributes in _SETTINGS.items()
        },
    }
    return card(
        "What it writes",
        html.Div(id="writing", className="stack"),
        hint("Both texts have one seed, so they part only where the preferences disagree. Either may be false."),
        dcc.Store(id="writing-setup", data=setup),
    )


clientside_callback(
    "setup => { gmooar.startGeneration(setup); return true; }",
    Output("writing", "data-started"),  # without an output, Dash makes no first call
    Input("writing-setup", "data"),
)

"""The panel for a language model. assets/generation.js streams the generated texts into it."""

from dash import Input, Output, clientside_callback, dcc, html

from gmooar import limits
from gmooar.language.messages import Request
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import make_run_url
from gmooar_dashboard.components import Node, card, hint
from gmooar_dashboard.panels import measures
from gmooar_dashboard.panels.base import Panel, Sections
from gmooar_dashboard.panels.downloads import build_download_links

_SETTINGS: dict[str, dict[str, object]] = {
    "max_tokens": {"label": "Most tokens", "min": 1, "max": limits.GENERATED_TOKENS, "step": 1},
    "temperature": {"label": "Temperature", "min": 0, "max": 5, "step": "any"},
    "seed": {"label": "Seed", "min": 0, "max": limits.SEED, "step": 1},
}


class LanguagePanel(Panel):
    """Generates text from a prompt at the preference, and offers the LoRA adapter."""

    offers_confidence = True
    scores_any_preference = False  # scoring one takes as long as writing many texts
    slides_over_beaten = True  # the text goes on changing where the losses no longer do

    def build(self, run: Run, summary: Summary) -> Sections:
        """Build the cards of the metrics, the generated texts and the adapter."""
        export = card(
            "Take this model with you",
            build_download_links(run, "Adapter (PEFT)", "-adapter.zip"),
            hint("An ordinary LoRA adapter for this preference, with a model card, and one for each objective."),
        )
        return Sections([measures.layout(summary)], [_build_generation_card(run, summary)], [export], opens_at="try")


def _build_generation_card(run: Run, summary: Summary) -> Node:
    setup = {
        "address": make_run_url(run.id, "generate"),
        "prompts": summary.prompts,
        "settings": {
            name: {"value": Request.model_fields[name].default, **attributes} for name, attributes in _SETTINGS.items()
        },
    }
    return card(
        "What it writes",
        html.Div(id="writing", className="stack"),
        hint("Both texts have one prompt and seed, so they part only where the models differ. Either may be false."),
        dcc.Store(id="writing-setup", data=setup),
    )


clientside_callback(
    "setup => { gmooar.startGeneration(setup); return true; }",
    Output("writing", "data-started"),  # without an output, Dash makes no first call
    Input("writing-setup", "data"),
)

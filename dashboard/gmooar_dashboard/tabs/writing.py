"""A prompt, and what a language model writes after it. assets/writing.js streams the texts into their panes."""

from dash import Input, Output, clientside_callback, dcc, html

from gmooar import limits
from gmooar.language.messages import Request
from gmooar.schema.results import Summary
from gmooar.schema.service import Run
from gmooar_dashboard.api import run_url
from gmooar_dashboard.components import Node, card, hint

_SETTINGS: dict[str, tuple[str, dict[str, object]]] = {
    "max_tokens": ("Most tokens", {"min": 1, "max": limits.WRITTEN_TOKENS, "step": 1}),
    "temperature": ("Temperature", {"min": 0, "max": 5, "step": "any"}),
    "seed": ("Seed", {"min": 0, "max": limits.SEED, "step": 1}),
}


def layout(run: Run, summary: Summary) -> Node:
    setup = {
        "address": run_url(run.id, "generate"),
        "prompts": summary.prompts,
        "settings": {
            name: {"label": label, "value": Request.model_fields[name].default, **bounds}
            for name, (label, bounds) in _SETTINGS.items()
        },
    }
    said = hint("Both texts have one seed, so they part only where the preferences disagree. Either may be false.")
    return card(
        "What it writes", html.Div(id="writing", className="stack"), said, dcc.Store(id="writing-setup", data=setup)
    )


clientside_callback(
    "setup => (gmooar.write(setup), true)", Output("writing", "data-started"), Input("writing-setup", "data")
)

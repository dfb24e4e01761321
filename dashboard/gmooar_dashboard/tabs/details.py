"""The Details tab."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

import dash_mantine_components as dmc
import flask
from dash import html

from gmooar.spec.description import significant
from gmooar.spec.results import why_no_hypervolume
from gmooar.spec.service import Run
from gmooar_dashboard.api import client, run_url
from gmooar_dashboard.components import Node, card, cautions, download_link, file_name, hint


def _facts(run: Run) -> dict[str, str]:
    facts = {"Id": run.id, "Submitted": f"{run.created_at:%d %b %Y, %H:%M:%S} UTC", "Attempts": str(run.attempt)}
    facts |= {"Worker": run.worker} if run.worker else {}
    if run.status != "succeeded":
        return facts
    summary = client().summary(run.id)
    facts |= {
        "Device": summary.hardware,
        "Time": f"{significant(summary.seconds)} s",
        "Parameters": f"{summary.parameters:,}",
        "Steps": f"{summary.steps:,}; the state of step {summary.best_step:,} was kept",
        "Reference point": ", ".join(map(significant, summary.validation.reference_point)),
    }
    for used in filter(None, (summary.base_model, *summary.encoders.values())):
        facts[used.model] = f"revision {used.revision[:12]}" if used.revision else "from a folder"
    for front in (summary.validation, summary.test):
        remark = " (an estimate)" if front.hypervolume_estimated else ""
        if front.hypervolume == 0:
            objectives = [point.objectives for point in front.points]
            remark += f": {why_no_hypervolume(objectives, front.reference_point, front.objective_names)}"
        facts[f"Hypervolume, {front.split}"] = significant(front.hypervolume) + remark
    return facts | {f"Rows, {split}": f"{count:,}" for split, count in summary.rows.items()}


def _lines(settings: dict[str, Any], indent: str = "") -> Iterator[str]:
    for name, value in settings.items():
        if isinstance(value, dict):
            yield from (f"{indent}{name}:", *_lines(value, indent + "  ")) if value else ()
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield from (f"{indent}{name}:", *(f"{indent}  {json.dumps(item, ensure_ascii=False)}" for item in value))
        elif value is not None:
            yield f"{indent}{name}: {json.dumps(value, ensure_ascii=False)}"


def _recipe(run: Run) -> Node:
    if recipe := client().recipe(run.id):
        said = hint("Every other number and choice. They are stored with the run, so no upgrade changes them.")
        return card("Recipe", said, html.Pre("\n".join(_lines(recipe)), id="recipe"))
    if run.status == "succeeded":
        return card("Recipe", hint("This model has format 1, which stores none. It keeps to that format's defaults."))
    return card("Recipe", hint("It is resolved when training starts."))


def layout(run: Run) -> html.Div:
    spec = run.spec.model_dump_json(exclude_none=True)
    # The browser's own origin, which is https behind a proxy that talks plain HTTP to us.
    server, name = flask.request.origin or flask.request.host_url.rstrip("/"), file_name(run.name)
    command = f"curl {server}/api/v1/runs -H 'Content-Type: application/json' -d {shlex.quote(spec)}"
    if client().token:
        command += ' -H "Authorization: Bearer $GMOOAR_TOKEN"'
    downloads = [download_link("Snapshots (JSON)", run_url(run.id, "snapshots"), f"{name}-snapshots.json")]
    if run.status == "succeeded":
        downloads += [
            download_link("Test front (JSON)", run_url(run.id, "front", split="test"), f"{name}-test-front.json"),
            download_link("Whole model (zip)", run_url(run.id, "model"), f"{name}-model.zip"),
        ]
    facts = html.Dl([part for name, value in _facts(run).items() for part in (html.Dt(name), html.Dd(value))])
    copy = dmc.CopyButton("Copy", value=command, copiedChildren="Copied", variant="default", size="xs")
    left = [
        card("Facts", facts, *cautions(run.warnings)),
        card("Downloads", dmc.Group(downloads, gap="xs"), hint("A model holds your validation and test rows.")),
        None if run.cannot_predict else card("Repeat this run", html.Pre(command), aside=copy),
        card("Log", html.Pre(client().log(run.id) or "Nothing yet.")),
    ]
    full_spec = card("Spec", html.Pre(run.spec.model_dump_json(indent=2, exclude_none=True)))
    return html.Div(
        [html.Div(left, className="stack"), html.Div([full_spec, _recipe(run)], className="stack")], className="columns"
    )

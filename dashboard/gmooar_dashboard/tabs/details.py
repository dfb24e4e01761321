"""The Details tab."""

import json
import shlex
from collections.abc import Iterator
from typing import Any

import dash_mantine_components as dmc
import flask
from dash import html

from gmooar.schema.description import significant
from gmooar.schema.results import Summary, why_no_hypervolume
from gmooar.schema.service import Run
from gmooar_dashboard.api import client, run_url
from gmooar_dashboard.components import Node, card, cautions, download_link, file_name, hint


def _facts(run: Run, summary: Summary | None) -> dict[str, str]:
    facts = {"Id": run.id, "Submitted": f"{run.created_at:%d %b %Y, %H:%M:%S} UTC", "Attempts": str(run.attempt)}
    facts |= {"Worker": run.worker} if run.worker else {}
    if summary is None:
        return facts
    facts |= {
        "Device": summary.hardware,
        "Time": f"{significant(summary.seconds)} s",
        "Parameters": f"{summary.parameters:,}",
        "Steps": f"{summary.steps:,}; the state of step {summary.best_step:,} was kept",
        "Reference point": ", ".join(map(significant, summary.validation.reference_point)),
    }
    for used in filter(None, (summary.base_model, *summary.encoders.values())):
        facts[used.model] = f"revision {used.revision[:12]}" if used.revision else "from a folder"
    for front in summary.fronts:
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


def _downloads(run: Run, summary: Summary | None) -> Node:
    name = file_name(run.name)
    links = [download_link("Snapshots (JSON)", run_url(run.id, "snapshots"), f"{name}-snapshots.json")]
    remark = None
    if summary is not None:
        split = summary.fronts[-1].split
        front_url = run_url(run.id, "front", split=split)
        links.append(download_link(f"{split.capitalize()} front (JSON)", front_url, f"{name}-{split}-front.json"))
        links.append(download_link("Whole model (zip)", run_url(run.id, "model"), f"{name}-model.zip"))
        if summary.description.keeps_rows:
            with_rows = run_url(run.id, "model", include_data="true")
            links.append(download_link("Model with its rows (zip)", with_rows, f"{name}-model-with-rows.zip"))
            remark = hint("Only the model with its rows holds any data: the validation and test rows.")
    return card("Downloads", dmc.Group(links, gap="xs"), remark)


def layout(run: Run) -> html.Div:
    spec = run.spec.model_dump_json(exclude_none=True)
    # The browser's own origin, which is https behind a proxy that talks plain HTTP to us.
    server = flask.request.origin or flask.request.host_url.rstrip("/")
    command = f"curl {server}/api/v1/runs -H 'Content-Type: application/json' -d {shlex.quote(spec)}"
    if client().token:
        command += ' -H "Authorization: Bearer $GMOOAR_TOKEN"'
    summary = client().summary(run.id) if run.status == "succeeded" else None
    facts = html.Dl([part for name, value in _facts(run, summary).items() for part in (html.Dt(name), html.Dd(value))])
    copy = dmc.CopyButton("Copy", value=command, copiedChildren="Copied", variant="default", size="xs")
    left = [
        card("Facts", facts, *cautions(run.warnings)),
        _downloads(run, summary),
        None if run.cannot_predict else card("Repeat this run", html.Pre(command), aside=copy),
        card("Log", html.Pre(client().log(run.id) or "Nothing yet.")),
    ]
    full_spec = card("Spec", html.Pre(run.spec.model_dump_json(indent=2, exclude_none=True)))
    return html.Div(
        [html.Div(left, className="stack"), html.Div([full_spec, _recipe(run)], className="stack")], className="columns"
    )

"""The Details tab: a run's facts, downloads, log, spec and recipe."""

import json
import shlex
from collections.abc import Iterator
from contextlib import suppress
from typing import Any

import dash_mantine_components as dmc
import flask
from dash import html

from gmooar.client import ApiError
from gmooar.schema.base import UploadSpec
from gmooar.schema.description import format_significant
from gmooar.schema.results import Front, Summary, explain_zero_hypervolume
from gmooar.schema.service import Run
from gmooar_dashboard.api import get_client, make_run_url
from gmooar_dashboard.components import Node, card, download_link, hint, slugify, warning_notes
from gmooar_dashboard.forms.upload import format_name


def layout(run: Run) -> html.Div:
    """Build the tab, for a run in any status."""
    summary = get_client().summary(run.id) if run.status == "succeeded" else None
    facts = []
    for name, value in _collect_facts(run, summary).items():
        facts += [html.Dt(name), html.Dd(value)]
    left = [
        card("Facts", html.Dl(facts), *warning_notes(run.warnings)),
        _build_downloads(run, summary),
        _build_command(run) if can_repeat(run) else None,
        card("Log", html.Pre(get_client().log(run.id) or "Nothing yet.")),
    ]
    right = [card("Spec", html.Pre(run.spec.model_dump_json(indent=2, exclude_none=True))), _build_recipe(run)]
    return html.Div([html.Div(left, className="stack"), html.Div(right, className="stack")], className="columns")


def can_repeat(run: Run) -> bool:
    """Tell whether this server could train a run again: it has the code, and no loop of the user's trained it."""
    return not run.spec.cannot_predict and not run.spec.problem.describe().own_loop


def _collect_facts(run: Run, summary: Summary | None) -> dict[str, Node]:
    facts = {"Id": run.id, "Submitted": f"{run.created_at:%d %b %Y, %H:%M:%S} UTC", "Attempts": str(run.attempt)}
    if isinstance(run.spec.problem, UploadSpec):
        with suppress(ApiError):  # a published run's file was never uploaded
            facts["File"] = format_name(get_client().dataset(run.spec.problem.dataset))
    if run.worker:
        facts["Worker"] = run.worker
    if summary is None:
        return facts
    facts |= {
        "Algorithm": _describe_algorithm(run, summary),
        "Device": summary.hardware,
        "Time": f"{format_significant(summary.seconds)} s" if summary.seconds else "not recorded",
        "Parameters": f"{summary.parameters:,}",
        "Steps": f"{summary.steps:,}; the state of step {summary.best_step:,} was kept",
        "Reference point": ", ".join(map(format_significant, summary.validation.reference_point)),
    }
    for pretrained in filter(None, (summary.base_model, *summary.encoders.values())):
        facts[pretrained.model] = f"revision {pretrained.revision[:12]}" if pretrained.revision else "from a folder"
    for front in summary.fronts:
        facts[f"Hypervolume, {front.split}"] = _format_hypervolume(front)
    for split, count in summary.rows.items():
        facts[f"Rows, {split}"] = f"{count:,}"
    if summary.cross_fitted:
        facts["Rows, validation"] = "the training rows, cross-fitted"
    return facts


def _describe_algorithm(run: Run, summary: Summary) -> Node:
    """Name what ran, which need not be the method that the spec asked for."""
    if summary.algorithm is None:
        return run.spec.method.title
    return [summary.algorithm.title, hint(summary.algorithm.description)]


def _format_hypervolume(front: Front) -> str:
    text = format_significant(front.hypervolume)
    if front.hypervolume_estimated:
        text += " (an estimate)"
    if front.hypervolume == 0:
        objectives = [point.objectives for point in front.points]
        text += f": {explain_zero_hypervolume(objectives, front.reference_point, front.objective_names)}"
    return text


def _format_settings(settings: dict[str, Any], indent: str = "") -> Iterator[str]:
    """Yield nested settings as indented lines, without the empty ones."""
    for name, value in settings.items():
        if value is None or value == {}:
            continue
        if isinstance(value, dict):
            yield f"{indent}{name}:"
            yield from _format_settings(value, indent + "  ")
        elif isinstance(value, list) and value and isinstance(value[0], dict):
            yield f"{indent}{name}:"
            for item in value:
                yield f"{indent}  {json.dumps(item, ensure_ascii=False)}"
        else:
            yield f"{indent}{name}: {json.dumps(value, ensure_ascii=False)}"


def _build_recipe(run: Run) -> Node:
    recipe = get_client().recipe(run.id)
    if recipe:
        note = hint("Every other number and choice. They are stored with the run, so no upgrade changes them.")
        return card("Recipe", note, html.Pre("\n".join(_format_settings(recipe)), id="recipe"))
    if run.status == "succeeded":
        return card("Recipe", hint("This model has format 1, which stores none. It keeps to that format's defaults."))
    return card("Recipe", hint("It is resolved when training starts."))


def _build_downloads(run: Run, summary: Summary | None) -> Node:
    name = slugify(run.name)
    links = [download_link("Snapshots (JSON)", make_run_url(run.id, "snapshots"), f"{name}-snapshots.json")]
    note = None
    if summary is not None:
        split = summary.fronts[-1].split
        front_url = make_run_url(run.id, "front", split=split)
        links.append(download_link(f"{split.capitalize()} front (JSON)", front_url, f"{name}-{split}-front.json"))
        links.append(download_link("Whole model (zip)", make_run_url(run.id, "model"), f"{name}-model.zip"))
        if summary.description.keeps_rows:
            with_rows = make_run_url(run.id, "model", include_data="true")
            links.append(download_link("Model with its rows (zip)", with_rows, f"{name}-model-with-rows.zip"))
            note = hint("Only the model with its rows holds any data: the validation and test rows.")
    return card("Downloads", dmc.Group(links, gap="xs"), note)


def _build_command(run: Run) -> Node:
    """Build the card with the curl command that submits the same spec again."""
    spec = run.spec.model_dump_json(exclude_none=True)
    # The browser's own origin, which is https behind a proxy that talks plain HTTP to us.
    server = flask.request.origin or flask.request.host_url.rstrip("/")
    command = f"curl {server}/api/v1/runs -H 'Content-Type: application/json' -d {shlex.quote(spec)}"
    if get_client().token:
        command += ' -H "Authorization: Bearer $GMOOAR_TOKEN"'
    copy = dmc.CopyButton("Copy", value=command, copiedChildren="Copied", variant="default", size="xs")
    return card("Repeat this run", html.Pre(command), aside=copy)

"""A run's page: its heading, its three tabs, and the polling that feeds them."""

from datetime import UTC, datetime
from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, Patch, State, callback, clientside_callback, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.schema.results import why_no_hypervolume
from gmooar.schema.service import UNFINISHED, Run, SnapshotPage
from gmooar_dashboard.api import client
from gmooar_dashboard.components import (
    Node,
    aria,
    cautions,
    follows,
    hint,
    names_files,
    poller,
    problem,
    status_badge,
    waiting,
)
from gmooar_dashboard.figures import colours
from gmooar_dashboard.tabs import details, explore, training

_TABS = ("training", "explore", "details")


def layout(run_id: str = "", tab: str = "", **query: str) -> html.Div:
    run = client().run(run_id)
    if tab not in _TABS:
        tab = "explore" if run.status == "succeeded" else "training"
    actions = [
        dmc.Button("Cancel", id="run-cancel", variant="default", display="none"),
        dmc.Button("Resume", id="run-resume", display="none"),
        None if run.cannot_predict else dmc.Anchor("Clone", href=f"/new?clone={run.id}", className="button-link"),
        run.sweep and dmc.Anchor("Compare its sweep", href=f"/compare?sweep={run.sweep}", className="button-link"),
        dcc.ConfirmDialogProvider(
            dmc.Button("Delete", variant="default"), id="run-delete", message="Delete this run and its model for good?"
        ),
    ]
    panels = {
        "training": html.Div(training.layout(run.spec), **follows("run-state")),
        "explore": html.Div(waiting("Loading the model…"), id="explore-tab"),
        "details": html.Div(id="details-tab"),
    }
    tabs = [
        dmc.TabsList([dmc.TabsTab(name.capitalize(), value=name) for name in _TABS]),
        *(dmc.TabsPanel(panel, value=name, pt="md") for name, panel in panels.items()),
    ]
    return html.Div(
        [
            html.Div([html.H1(run.name), dmc.Group(actions, gap="xs")], className="title"),
            html.Div(id="run-state"),
            dmc.Tabs(tabs, id="run-tabs", value=tab, keepMountedMode="display-none"),
            dcc.Store(id="run-id", data=run.id),
            dcc.Store(id="run-status"),
            dcc.Store(id="run-attempt"),
            dcc.Store(id="run-cursor"),
            dcc.Store(id="run-snapshots", data=[]),
            dcc.Store(id="run-query", data=query),
            dcc.Location(id="run-go", refresh="callback-nav"),
            poller("run-poll", 0.5),
        ],
        className="stack",
        style=colours.page_style(run.id),
        **names_files(run.name),
    )


def _time_left(run: Run, resumed_at: float) -> str:
    if run.started_at is None or run.progress - resumed_at < 0.05:
        return "getting started"
    seconds = (datetime.now(UTC) - run.started_at).total_seconds() * (1 - run.progress) / (run.progress - resumed_at)
    return f"about {seconds:.0f} s left" if seconds < 90 else f"about {seconds / 60:.0f} min left"


def _start(step: int | None) -> str:
    return "step 0 (no checkpoint was written)" if step is None else f"step {step:,}"


def _why_zero(run: Run, page: SnapshotPage) -> Node:
    last = page.items[-1]
    if last.hypervolume or not (reference_point := last.reference_point or page.reference_point):
        return None
    cause = why_no_hypervolume(last.objectives, reference_point, run.objective_names)
    return cautions([f"The newest hypervolume is 0: {cause}"])


def _state(run: Run, resumed_at: float) -> Node:
    parts: list[Node] = [status_badge(run.status)]
    if run.status == "running":
        parts += [dmc.Progress(value=100 * run.progress, w=160, **aria("Progress"))]
        parts += [hint(run.waiting or f"{run.progress:.0%}, {_time_left(run, resumed_at)}")]
    elif run.status == "queued":
        parts += [hint(run.waiting)]
    elif run.status == "succeeded":
        parts += [hint("Choose a model under Explore.")]
    elif run.from_script:
        parts += [hint("To go on, run its script again. With a checkpoint, it starts where it stopped.")]
    else:
        parts += [hint(f"Resume it from {_start(run.checkpoint_step)}, or clone it to change its settings.")]
    if run.status == "queued" and run.attempt:
        parts += [hint(f"It will go on from {_start(run.checkpoint_step)}.")]
    elif run.status in ("running", "succeeded") and run.attempt > 1:
        parts += [hint(f"Resumed from {_start(run.resumed_from_step)}.")]
    return dmc.Stack([dmc.Group(parts, gap="sm"), run.error and problem(run.error)], gap="xs")


@callback(
    Output("run-state", "children"),
    Output("run-status", "data"),
    Output("run-attempt", "data"),
    Output("run-snapshots", "data"),
    Output("training-zero", "children"),
    Output("run-cursor", "data"),
    Output("run-poll", "max_intervals"),
    Output("run-cancel", "display"),
    Output("run-resume", "display"),
    Output("run-resume", "children"),
    Input("run-poll", "n_intervals"),
    State("run-id", "data"),
    State("run-status", "data"),
    State("run-attempt", "data"),
    State("run-cursor", "data"),
    running=[(Output("run-poll", "disabled"), True, False)],
)
def _follow(_: int, run_id: str, status: str | None, shown: Any, cursor: dict[str, Any] | None) -> tuple[Any, ...]:
    """Until the run has succeeded: a cancelled or failed one may be resumed from elsewhere."""
    # The run first: if it has ended, the snapshots fetched after it are all of them.
    run = client().run(run_id)
    seq = cursor["seq"] if cursor else -1
    page = client().snapshots(run_id, after=seq)
    snapshots: Any = no_update
    if cursor and cursor["attempt"] != page.attempt:
        page, seq = client().snapshots(run_id), -1
        snapshots = [snapshot.model_dump() for snapshot in page.items]
    elif page.items:
        snapshots = Patch()
        snapshots.extend([snapshot.model_dump() for snapshot in page.items])
    earlier = [snapshot.progress for snapshot in page.items if snapshot.attempt < page.attempt]
    resumed_at = max(earlier, default=cursor["resumed_at"] if cursor and seq >= 0 else 0)
    attempt = [run.status, run.attempt, run.checkpoint_step if run.status == "cancelled" else None]
    return (
        _state(run, resumed_at),
        no_update if run.status == status else run.status,
        no_update if attempt == shown else attempt,
        snapshots,
        _why_zero(run, page) if page.items else no_update,
        {"attempt": page.attempt, "seq": page.items[-1].seq if page.items else seq, "resumed_at": resumed_at},
        0 if run.status == "succeeded" else -1,
        "block" if run.status in UNFINISHED else "none",
        "block" if run.status in ("cancelled", "failed") and not run.from_script else "none",
        f"Resume from step {run.checkpoint_step or 0:,}",
    )


@callback(
    Output("explore-tab", "children"),
    Input("run-status", "data"),
    Input("run-query", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _fill_explore(status: str, query: dict[str, str], run_id: str) -> Node:
    if status == "succeeded":
        return explore.layout(client().run(run_id), query)
    if status in UNFINISHED:
        return waiting("You can choose a model here as soon as training ends.")
    return hint("This run did not finish, so it has no model to explore.")


@callback(
    Output("details-tab", "children"),
    Input("run-attempt", "data"),
    Input("run-tabs", "value"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _fill_details(_: Any, tab: str, run_id: str) -> Node:
    return details.layout(client().run(run_id)) if tab == "details" else no_update


@callback(Input("run-cancel", "n_clicks"), State("run-id", "data"), prevent_initial_call=True)
def _cancel(_: int, run_id: str) -> None:
    client().cancel(run_id)


@callback(
    Input("run-resume", "n_clicks"),
    State("run-id", "data"),
    running=[(Output("run-resume", "loading"), True, False)],
    prevent_initial_call=True,
)
def _resume(_: int, run_id: str) -> None:
    try:
        client().resume(run_id)
    except ApiError:
        if client().run(run_id).status not in UNFINISHED:  # else an earlier click has done it
            raise


@callback(
    Output("run-go", "href"), Input("run-delete", "submit_n_clicks"), State("run-id", "data"), prevent_initial_call=True
)
def _delete(_: int, run_id: str) -> str:
    client().delete(run_id)
    return "/"


# Also on the first status, because Dash makes no first call of a callback without an output.
clientside_callback("tab => { gmooar.remember({ tab }); }", Input("run-tabs", "value"), Input("run-status", "data"))

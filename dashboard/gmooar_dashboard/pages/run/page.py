"""A run's page: its heading, its three tabs, and the polling that feeds them."""

from datetime import UTC, datetime
from typing import Any

import dash_mantine_components as dmc
from dash import Input, Output, Patch, State, callback, clientside_callback, dcc, html, no_update

from gmooar.client import ApiError
from gmooar.schema.results import explain_zero_hypervolume
from gmooar.schema.service import UNFINISHED, Run, SnapshotPage
from gmooar_dashboard.api import get_client
from gmooar_dashboard.components import (
    Node,
    aria,
    error_alert,
    follows,
    hint,
    name_downloads,
    poller,
    spinner,
    status_badge,
    warning_notes,
)
from gmooar_dashboard.figures import colours
from gmooar_dashboard.pages.run import details, explore, training

_TABS = ("training", "explore", "details")


def layout(run_id: str = "", tab: str = "", **query: str) -> html.Div:
    """Build the page. Callbacks fill in Explore and Details once the run's status is known.

    Args:
        run_id: The run.
        tab: The open tab. The default is Explore for a run that has succeeded, and else Training.
        **query: The rest of the query string, which is Explore's.
    """
    run = get_client().run(run_id)
    if tab not in _TABS:
        tab = "explore" if run.status == "succeeded" else "training"
    contents = {
        "training": html.Div(training.layout(run.spec), **follows("run-state")),
        "explore": html.Div(spinner("Loading the model…"), id="explore-tab"),
        "details": html.Div(id="details-tab"),
    }
    actions = dmc.Group(_build_actions(run), gap="xs", className="actions")
    tabs = [
        dmc.TabsList([dmc.TabsTab(name.capitalize(), value=name) for name in _TABS]),
        *(dmc.TabsPanel(content, value=name, pt="sm") for name, content in contents.items()),
    ]
    return html.Div(
        [
            html.Div([html.H1(run.name), html.Div(id="run-state"), actions], className="run-heading"),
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
        style=colours.make_page_style(run.id),
        **name_downloads(run.name),
    )


def _build_actions(run: Run) -> list[Node]:
    actions = [
        dmc.Button("Cancel", id="run-cancel", variant="default", display="none"),
        dmc.Button("Resume", id="run-resume", display="none"),
    ]
    if details.can_repeat(run):
        actions.append(dmc.Anchor("Clone", href=f"/new?clone={run.id}", className="button-link"))
    if run.sweep:
        actions.append(dmc.Anchor("Compare its sweep", href=f"/compare?sweep={run.sweep}", className="button-link"))
    delete = dcc.ConfirmDialogProvider(
        dmc.Button("Delete", variant="default"), id="run-delete", message="Delete this run and its model for good?"
    )
    return [*actions, delete]


def _format_time_left(run: Run, resumed_at: float) -> str:
    """Estimate the time left from the pace of this attempt, which began at the progress `resumed_at`."""
    done = run.progress - resumed_at
    if run.started_at is None or done < 0.05:
        return "getting started"
    seconds = (datetime.now(UTC) - run.started_at).total_seconds() * (1 - run.progress) / done
    return f"about {seconds:.0f} s left" if seconds < 90 else f"about {seconds / 60:.0f} min left"


def _format_checkpoint(step: int | None) -> str:
    return "step 0 (no checkpoint was written)" if step is None else f"step {step:,}"


def _explain_zero_hypervolume(run: Run, page: SnapshotPage) -> Node:
    last = page.items[-1]
    reference_point = last.reference_point or page.reference_point
    if last.hypervolume or not reference_point:
        return None
    cause = explain_zero_hypervolume(last.objectives, reference_point, run.objective_names)
    return warning_notes([f"The newest hypervolume is 0: {cause}"])


def _build_state(run: Run, resumed_at: float) -> Node:
    parts: list[Node] = [status_badge(run.status)]
    checkpoint = _format_checkpoint(run.checkpoint_step)
    if run.status == "running":
        parts.append(dmc.Progress(value=100 * run.progress, w=160, **aria("Progress")))
        parts.append(hint(run.waiting or f"{run.progress:.0%}, {_format_time_left(run, resumed_at)}"))
    elif run.status == "queued":
        parts.append(hint(run.waiting))
    elif run.status == "succeeded":
        parts.append(html.P("Choose a model under Explore.", className="hint next-step"))
    elif run.from_script:
        parts.append(hint("To go on, run its script again. With a checkpoint, it starts where it stopped."))
    else:
        parts.append(hint(f"Resume it from {checkpoint}, or clone it to change its settings."))
    if run.status == "queued" and run.attempt:
        parts.append(hint(f"It will go on from {checkpoint}."))
    elif run.status in ("running", "succeeded") and run.attempt > 1:
        parts.append(hint(f"Resumed from {_format_checkpoint(run.resumed_from_step)}."))
    return dmc.Stack([dmc.Group(parts, gap="sm"), error_alert(run.error) if run.error else None], gap="xs")


def _fetch_snapshots(run_id: str, cursor: dict[str, Any] | None) -> tuple[SnapshotPage, Any, dict[str, Any]]:
    """Fetch the snapshots that the browser lacks, which are all of them when a new attempt has begun.

    Args:
        run_id: The run.
        cursor: What the browser has: the attempt, its last snapshot's `seq`, and the progress at which it resumed.

    Returns:
        The fetched page, the update of the store `run-snapshots`, and the new cursor.
    """
    seq = cursor["seq"] if cursor else -1
    page = get_client().snapshots(run_id, after=seq)
    update: Any = no_update
    if cursor and cursor["attempt"] != page.attempt:
        seq = -1
        page = get_client().snapshots(run_id)
        update = [snapshot.model_dump() for snapshot in page.items]
    elif page.items:
        update = Patch()
        update.extend([snapshot.model_dump() for snapshot in page.items])
    earlier_progress = [snapshot.progress for snapshot in page.items if snapshot.attempt < page.attempt]
    resumed_at = max(earlier_progress, default=cursor["resumed_at"] if cursor and seq >= 0 else 0)
    last_seq = page.items[-1].seq if page.items else seq
    return page, update, {"attempt": page.attempt, "seq": last_seq, "resumed_at": resumed_at}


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
def _poll(
    _polls: int, run_id: str, shown_status: str | None, shown_attempt: Any, cursor: dict[str, Any] | None
) -> tuple[Any, ...]:
    """Poll until the run has succeeded, since a cancelled or failed one may be resumed from elsewhere."""
    # The run first: if it has ended, the snapshots fetched after it are all of them.
    run = get_client().run(run_id)
    page, snapshots, cursor = _fetch_snapshots(run_id, cursor)
    attempt = [run.status, run.attempt, run.checkpoint_step if run.status == "cancelled" else None]
    return (
        _build_state(run, cursor["resumed_at"]),
        no_update if run.status == shown_status else run.status,
        no_update if attempt == shown_attempt else attempt,
        snapshots,
        _explain_zero_hypervolume(run, page) if page.items else no_update,
        cursor,
        0 if run.status == "succeeded" else -1,
        "block" if run.status in UNFINISHED else "none",
        "block" if run.status in ("cancelled", "failed") and not run.from_script else "none",
        f"Resume from step {run.checkpoint_step or 0:,}",
    )


@callback(
    Output("explore-tab", "children"),
    Input("run-status", "data"),
    State("run-query", "data"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _show_explore(status: str, query: dict[str, str], run_id: str) -> Node:
    if status == "succeeded":
        return explore.layout(get_client().run(run_id), query)
    if status in UNFINISHED:
        return spinner("You can choose a model here as soon as training ends.")
    return hint("This run did not finish, so it has no model to explore.")


@callback(
    Output("details-tab", "children"),
    Input("run-attempt", "data"),
    Input("run-tabs", "value"),
    State("run-id", "data"),
    prevent_initial_call=True,
)
def _show_details(_attempt: Any, tab: str, run_id: str) -> Node:
    return details.layout(get_client().run(run_id)) if tab == "details" else no_update


@callback(Input("run-cancel", "n_clicks"), State("run-id", "data"), prevent_initial_call=True)
def _cancel(_clicks: int, run_id: str) -> None:
    get_client().cancel(run_id)


@callback(
    Input("run-resume", "n_clicks"),
    State("run-id", "data"),
    running=[(Output("run-resume", "loading"), True, False)],
    prevent_initial_call=True,
)
def _resume(_clicks: int, run_id: str) -> None:
    try:
        get_client().resume(run_id)
    except ApiError:
        if get_client().run(run_id).status not in UNFINISHED:  # else an earlier click has done it
            raise


@callback(
    Output("run-go", "href"), Input("run-delete", "submit_n_clicks"), State("run-id", "data"), prevent_initial_call=True
)
def _delete(_clicks: int, run_id: str) -> str:
    get_client().delete(run_id)
    return "/"


# Also on the first status, because Dash makes no first call of a callback without an output.
clientside_callback("tab => { gmooar.remember({ tab }); }", Input("run-tabs", "value"), Input("run-status", "data"))

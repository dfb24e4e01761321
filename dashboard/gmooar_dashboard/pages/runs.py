"""The Runs page: the list of runs, and the workers."""

import hashlib
from functools import partial
from typing import Any, get_args

import dash_mantine_components as dmc
from dash import ALL, Input, Output, State, callback, clientside_callback, ctx, dcc, html, no_update
from dash.exceptions import PreventUpdate

from gmooar import limits
from gmooar.formatting import format_list
from gmooar.registry import DEFAULT_METHOD, EXAMPLES
from gmooar.schema.description import format_significant
from gmooar.schema.run import RunSpec
from gmooar.schema.service import Health, Order, Run, Status
from gmooar_dashboard import address
from gmooar_dashboard.api import fetch_page, fetch_remaining_runs, get_client, make_idempotency_key
from gmooar_dashboard.components import (
    Node,
    aria,
    card,
    hint,
    make_options,
    pagination,
    poller,
    require_click,
    status_badge,
    table,
    warning_notes,
)
from gmooar_dashboard.figures import colours
from gmooar_dashboard.figures.thumbnail import draw_thumbnail

_ORDERS = {"newest": "Newest first", "oldest": "Oldest first", "name": "By name", "hypervolume": "By hypervolume"}
_NAMES_LISTED = 3
_RANGES_LISTED = 3


def layout(
    search: str = "", status: str = "", order: str = "", page: str = "", ticked: str = "", **_query: str
) -> html.Div:
    """Build the page. A callback fills in the list, and keeps it current.

    Args:
        search: Text that a run's name must contain.
        status: The only status to list.
        order: The sort order.
        page: The page number.
        ticked: The ids of the runs that are ticked for comparison, separated by commas.
    """
    filters = [
        dmc.TextInput(
            id="runs-search", value=search, placeholder="Search by name", debounce=250, **aria("Search by name")
        ),
        dmc.Select(
            id="runs-status",
            value=status if status in get_args(Status) else None,
            placeholder="Any status",
            data=get_args(Status),
            clearable=True,
            **aria("Status"),
        ),
        dmc.Select(
            id="runs-order",
            value=address.parse_option(list(_ORDERS), order),
            data=make_options(_ORDERS),
            allowDeselect=False,
            **aria("Order"),
        ),
    ]
    buttons = [
        dmc.Button("Untick all", id="runs-untick", variant="default"),
        dmc.Button("Compare the ticked", id="runs-compare", disabled=True),
    ]
    ticked_bar = [html.P(id="runs-ticked-names", role="status"), dmc.Group(buttons, gap="xs", wrap="nowrap")]
    new_run = dmc.Anchor("New run", href="/new", className="button-link main")
    return html.Div(
        [
            html.Div([html.H1("Runs"), new_run], className="title"),
            html.Div(filters, id="runs-filters"),
            dmc.CheckboxGroup(html.Div(id="runs-list", className="stack"), id="runs-ticked", value=_split_ids(ticked)),
            html.Div(ticked_bar, id="runs-bar", className="action-bar", hidden=True),
            pagination("runs-page", address.parse_page_number(page)),
            html.Div(id="runs-workers"),
            dcc.Store(id="runs-shown"),
            dcc.Location(id="runs-go", refresh="callback-nav"),
            poller("runs-poll", 1),
        ],
        className="stack",
    )


def _split_ids(text: str) -> list[str]:
    return [run_id for run_id in text.split(",") if run_id.isalnum()][: limits.SWEEP_RUNS]


def _describe_front(run: Run, order: Order) -> list[Node]:
    """Say what range each objective spans. Many objectives, and a list that is sorted by it, get the hypervolume."""
    objectives = run.spec.problem.describe().objectives
    if order == "hypervolume" or not run.thumbnail or len(objectives) > _RANGES_LISTED:
        return [hint(f"Hypervolume {format_significant(run.hypervolume or 0)} on validation")]
    lines = []
    for objective, values in zip(objectives, zip(*run.thumbnail, strict=True), strict=False):
        metric = objective.plotted
        lines.append(hint(f"{metric.label}: {metric.format(min(values))} to {metric.format(max(values))}"))
    return lines


def _build_row(run: Run, order: Order) -> Node:
    # The default goes unnamed, since another algorithm may run in its place. Details names that.
    method = [] if run.spec.method.kind == DEFAULT_METHOD else [run.spec.method.title]
    facts = " · ".join([run.spec.problem.title, *method, f"{run.created_at:%d %b %Y, %H:%M} UTC"])
    state: Node = hint(run.waiting or run.error or "")
    if run.status == "running":
        state = dmc.Progress(value=100 * run.progress, w=160, **aria("Progress"))
    elif run.status == "succeeded" and run.hypervolume == 0:
        state = hint("Hypervolume 0: no solution beats the reference point on every objective")
    elif run.status == "succeeded" and run.hypervolume is not None:
        state = html.Div(_describe_front(run, order))
    parts = [
        html.Img(src=draw_thumbnail(run.thumbnail or [], colours.get_run_colour(run.id)), alt=""),
        html.Div([html.Strong(run.name), hint(facts)]),
        html.Div([status_badge(run.status), state], className="run-state"),
    ]
    link = dmc.Anchor(parts, href=f"/runs/{run.id}", className="card run", underline="never")
    return html.Div([dmc.Checkbox(value=run.id, **aria(f"Compare {run.name}")), link], className="pickable")


def _build_workers(health: Health) -> Node:
    rows = []
    for worker in health.workers:
        device = f"{worker.hardware} ({worker.device})" if worker.has_gpu else worker.hardware
        if worker.processes > 1:
            device += f", and {worker.processes - 1} more"
        activity = dmc.Anchor(worker.run, href=f"/runs/{worker.run}", inherit=True) if worker.run else "idle"
        rows.append([worker.name, device, activity])
    warnings = []
    if health.broker == "down":
        warnings.append("The broker does not answer. Queued runs start when it is back.")
    if health.disk == "full":
        warnings.append("The server's disk is full, so nothing new can be kept. Delete runs or datasets.")
    listing = table("Workers", ["Worker", "Device", "Run"], rows) if rows else hint("None is connected.")
    return card("Workers", listing, *warning_notes(warnings))


def _build_welcome() -> Node:
    problems = [RunSpec.model_validate(example).problem for example in EXAMPLES]
    buttons = [
        dmc.Button(problem.describe().title, id={"example": index}, variant="default")
        for index, problem in enumerate(problems)
    ]
    return card(
        "No runs yet",
        html.P(
            "One run learns every balance between the things that matter to you, such as accuracy and fairness. A "
            "slider then moves from one to the other."
        ),
        dmc.Group(dmc.Anchor("Start from your own file", href="/new", className="button-link main")),
        hint("Or train an example with one press:"),
        dmc.Group(buttons, gap="xs"),
    )


@callback(
    Output("runs-list", "children"),
    Output("runs-page", "total"),
    Output("runs-workers", "children"),
    Output("runs-shown", "data"),
    Input("runs-search", "value"),
    Input("runs-status", "value"),
    Input("runs-order", "value"),
    Input("runs-page", "value"),
    Input("runs-poll", "n_intervals"),
    State("runs-shown", "data"),
    running=[(Output("runs-poll", "disabled"), True, False)],
)
def _show_runs(
    search: str | None, status: Status | None, order: Order, number: int, _polls: int, shown_digest: str
) -> tuple[Any, ...]:
    search = (search or "").strip()
    client = get_client()
    runs, pages = fetch_page("runs-page", number, partial(client.runs, status, search or None, order))
    health = client.health()
    is_filtered = bool(search or status)
    digest = hashlib.sha256(f"{is_filtered}{order}{runs}{pages}{health}".encode()).hexdigest()
    if digest == shown_digest:
        raise PreventUpdate  # redrawing would take the keyboard's focus
    listing: Node = [_build_row(run, order) for run in runs]
    if not runs:
        listing = hint("No run matches.") if is_filtered else _build_welcome()
    return listing, pages, _build_workers(health), digest


@callback(
    Output("runs-ticked", "value"),
    Output("runs-ticked-names", "children"),
    Output("runs-bar", "hidden"),
    Output("runs-compare", "disabled"),
    Input("runs-ticked", "value"),
    Input("runs-untick", "n_clicks"),
    Input("runs-shown", "data"),
    prevent_initial_call=True,
)
def _show_ticked(ticked: list[str], _clicks: int | None, _digest: str) -> tuple[Any, ...]:
    """Name the ticked runs, which may be on other pages of the list, and untick those that have been deleted."""
    is_cleared = "runs-untick" in ctx.triggered_prop_ids.values()
    runs = [] if is_cleared else fetch_remaining_runs(ticked)
    ids = [run.id for run in runs]
    names = f"Ticked: {format_list([run.name for run in runs], _NAMES_LISTED, str)}." if runs else ""
    text = f"{names} Tick another to compare it with." if len(runs) == 1 else names
    return no_update if ids == ticked else ids, text, not runs, len(runs) < 2


@callback(
    Output("runs-go", "href"), Input({"example": ALL}, "n_clicks"), State("visit", "data"), prevent_initial_call=True
)
def _start_example(_clicks: list[int], visit: str) -> str:
    spec = EXAMPLES[require_click()["example"]]
    run = get_client().submit(spec, make_idempotency_key(visit, spec))
    return f"/runs/{run.id}"


address.remember("search", "runs-search")
address.remember("status", "runs-status")
address.remember("order", "runs-order", default="newest")
address.remember("page", "runs-page", default=1)
address.remember("ticked", "runs-ticked")
clientside_callback(
    "() => 1",
    Output("runs-page", "value"),
    [Input(f"runs-{name}", "value") for name in ("search", "status", "order")],
    prevent_initial_call=True,
)

clientside_callback(
    "(_, ticked) => `/compare?runs=${ticked}`",
    Output("runs-go", "href", allow_duplicate=True),
    Input("runs-compare", "n_clicks"),
    State("runs-ticked", "value"),
    prevent_initial_call=True,
)

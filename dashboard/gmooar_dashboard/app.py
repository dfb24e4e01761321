"""The Dash application."""

import secrets
from collections.abc import Callable
from importlib.resources import files
from typing import Any

import dash
import dash_mantine_components as dmc
import flask
from dash import Input, dcc, html

from gmooar.client import ApiError, Client
from gmooar_dashboard import api, components
from gmooar_dashboard.pages import datasets, not_found, runs
from gmooar_dashboard.pages.compare import page as compare
from gmooar_dashboard.pages.new_run import page as new_run
from gmooar_dashboard.pages.run import page as run

_THEME = {
    "primaryColor": "ocean",
    "primaryShade": 7,
    "defaultRadius": "md",
    "fontFamily": "system-ui, -apple-system, 'Segoe UI', Roboto, sans-serif",
    "headings": {"fontWeight": "600"},
    "colors": {
        "ocean": [
            *("#e8f4fb", "#cfe7f6", "#a3d1ee", "#7cc0ea", "#56b4e9"),
            *("#2c98d4", "#1283c2", "#0072b2", "#005f96", "#004b77"),
        ],
        "dark": [
            *("#e2e5eb", "#c3c8d2", "#a4abb9", "#7d8596", "#454b59"),
            *("#343945", "#272b34", "#1f2229", "#1a1c22", "#16181d"),
        ],
    },
}


def _build_shell(can_sign_out: bool) -> dmc.MantineProvider:
    links = [("Runs", "/"), ("Compare", "/compare"), ("Datasets", "/datasets"), ("New run", "/new")]
    header = html.Header(
        [
            dmc.Anchor(
                [html.Img(src="/assets/icon.svg", alt=""), html.Span("gmooar")],
                href="/",
                className="brand",
                **components.aria("gmooar"),
            ),
            html.Nav([dmc.Anchor(label, href=href) for label, href in links]),
            html.Form(html.Button("Sign out"), action="/sign-out", method="post") if can_sign_out else None,
            dmc.ColorSchemeToggle(lightIcon="☀", darkIcon="☾", variant="default", **{"aria-label": "Light or dark"}),
        ]
    )
    main = html.Main([dash.page_container, dcc.Store(id="navigated")])
    return dmc.MantineProvider([header, main], theme=_THEME, defaultColorScheme="auto")


def _wrap_layout(layout: Callable[..., html.Div]) -> Callable[..., html.Div]:
    """Give each visit new elements, so that no plot keeps old data, and its own token in the store `visit`."""

    def build(navigated: Any = None, **query: str | list[str]) -> html.Div:
        last_values = {name: value if isinstance(value, str) else value[-1] for name, value in query.items()}
        try:
            content = layout(**last_values)
        except ApiError as error:
            content = not_found.build_message(f"This page cannot be shown: {error}.")
        return dash.remount(html.Div([content, dcc.Store(id="visit", data=secrets.token_hex(8))]))

    return build


def create_dashboard(client: Client) -> dash.Dash:
    """Create the application. Call this once in a process, because Dash keeps pages and callbacks in global tables.

    Args:
        client: Gives the address and token of the REST API. With a token, the pages offer Sign out.
    """
    dash._dash_renderer._set_react_version("19.2.4")  # Mantine draws nothing on Dash's default
    dmc.pre_render_color_scheme()
    app = dash.Dash(
        __name__,
        title="gmooar",
        update_title="",
        use_pages=True,
        pages_folder="",
        include_pages_meta=False,
        suppress_callback_exceptions=True,
        external_scripts=["/plotly.js"],
        routing_callback_inputs={"navigated": Input("navigated", "data")},
        add_log_handler=False,
    )
    app.index_string = app.index_string.replace("<html>", '<html lang="en">').replace(
        "{%favicon%}", '<link rel="icon" href="/assets/icon.svg">'
    )
    app.server.config[api.CLIENT_KEY] = api.DashboardClient(client.address, client.token)
    api.add_error_handlers(app.server)

    @app.server.get("/plotly.js")
    def serve_plotly() -> flask.Response:
        return flask.send_file(str(files("plotly") / "package_data" / "plotly.min.js"), max_age=86_400)

    @app.server.after_request
    def allow_caching_scripts(response: flask.Response) -> flask.Response:
        """Let browsers revalidate Dash's scripts: the server marks a response without this header `no-store`."""
        if flask.request.path.startswith("/_dash-component-suites/"):
            response.headers.setdefault("Cache-Control", "no-cache")
        return response

    dash.register_page("runs", path="/", title="Runs · gmooar", layout=_wrap_layout(runs.layout))
    dash.register_page("new", path="/new", title="New run · gmooar", layout=_wrap_layout(new_run.layout))
    dash.register_page("compare", path="/compare", title="Compare · gmooar", layout=_wrap_layout(compare.layout))
    dash.register_page("datasets", path="/datasets", title="Datasets · gmooar", layout=_wrap_layout(datasets.layout))
    dash.register_page("run", path_template="/runs/<run_id>", title="Run · gmooar", layout=_wrap_layout(run.layout))
    dash.register_page("not_found_404", title="Not found · gmooar", layout=_wrap_layout(not_found.layout))
    app.layout = _build_shell(can_sign_out=bool(client.token))
    return app

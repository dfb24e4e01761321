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
from gmooar_dashboard.pages import compare, datasets, new_run, not_found, run, runs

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


def _shell(can_sign_out: bool) -> dmc.MantineProvider:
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


def _page(layout: Callable[..., html.Div]) -> Callable[..., html.Div]:
    """Each visit gets new elements, so that no plot keeps another's data, and its own token in the store `visit`."""

    def visited(navigated: Any = None, **query: str | list[str]) -> html.Div:
        try:
            content = layout(**{name: value if isinstance(value, str) else value[-1] for name, value in query.items()})
        except ApiError as error:
            content = not_found.missing(f"This page cannot be shown: {error}.")
        return dash.remount(html.Div([content, dcc.Store(id="visit", data=secrets.token_hex(8))]))

    return visited


def create_dashboard(client: Client) -> dash.Dash:
    """Once in a process, because Dash keeps pages and callbacks in global tables."""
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
    app.server.config[api.CLIENT] = api.PagesClient(client.address, client.token)
    api.report_failures(app.server)

    @app.server.get("/plotly.js")
    def plotly_script() -> flask.Response:
        return flask.send_file(str(files("plotly") / "package_data" / "plotly.min.js"), max_age=86_400)

    @app.server.after_request
    def allow_caching_scripts(response: flask.Response) -> flask.Response:
        """The gate forbids caching an answer that says nothing of it, as Dash's scripts with an ETag do."""
        if flask.request.path.startswith("/_dash-component-suites/"):
            response.headers.setdefault("Cache-Control", "no-cache")
        return response

    dash.register_page("runs", path="/", title="Runs · gmooar", layout=_page(runs.layout))
    dash.register_page("new", path="/new", title="New run · gmooar", layout=_page(new_run.layout))
    dash.register_page("compare", path="/compare", title="Compare · gmooar", layout=_page(compare.layout))
    dash.register_page("datasets", path="/datasets", title="Datasets · gmooar", layout=_page(datasets.layout))
    dash.register_page("run", path_template="/runs/<run_id>", title="Run · gmooar", layout=_page(run.layout))
    dash.register_page("not_found_404", title="Not found · gmooar", layout=_page(not_found.layout))
    app.layout = _shell(can_sign_out=bool(client.token))
    return app

"""The dashboard's way to the server."""

import base64
from typing import Any
from urllib.parse import urlencode

import flask

from gmooar.client import Client

CLIENT = "GMOOAR_CLIENT"


def client() -> Client:
    return flask.current_app.config[CLIENT]


def run_url(run_id: str, route: str, **query: Any) -> str:
    """A download's address, which the browser fetches itself."""
    given = urlencode({name: value for name, value in query.items() if value is not None})
    return f"/api/v1/runs/{run_id}/{route}" + (f"?{given}" if given else "")


def uploaded_bytes(contents: str) -> bytes:
    """A `dcc.Upload`'s file, which comes as a data URL."""
    return base64.b64decode(contents.partition(",")[2])

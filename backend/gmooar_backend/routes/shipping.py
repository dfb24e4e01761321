"""Files to take away. Their names hold only the run's id, never a user's text."""

import json
from typing import Annotated, Literal

from fastapi import APIRouter, Query, Response, UploadFile

from gmooar.spec.choice import Goal
from gmooar.spec.datasets import WARNINGS_HEADER
from gmooar_backend.routes.parameters import Backend, Options, QueryPreference, from_json
from gmooar_backend.turns import COMPUTING, READING

router = APIRouter(prefix="/runs/{run_id}", tags=["shipping"], default_response_class=Response)


def download(content: bytes | str, name: str, media_type: str = "application/octet-stream") -> Response:
    return Response(content, media_type=media_type, headers={"Content-Disposition": f'attachment; filename="{name}"'})


@router.get("/export", dependencies=COMPUTING)
def export(backend: Backend, run_id: str, preference: QueryPreference, format: Literal["onnx"] = "onnx") -> Response:
    """The model frozen at one preference: a table's with its preprocessing inside, or your own network."""
    return download(backend.models.get(run_id).export(preference), f"gmooar-{run_id}.{format}")


@router.get("/report", dependencies=COMPUTING)
def report(
    backend: Backend,
    run_id: str,
    preference: QueryPreference,
    goal: Annotated[str | None, Query(description="What `select` was asked, as JSON, to state its rule.")] = None,
) -> Response:
    page = backend.models.get(run_id).report(preference, from_json(Goal, goal, "goal") if goal else None)
    return download(page, f"gmooar-{run_id}-report.html", "text/html")


@router.post("/score", dependencies=READING)
def score(
    backend: Backend,
    run_id: str,
    preference: QueryPreference,
    file: UploadFile,
    options: Options,
    keep_format: Annotated[bool, Query(description="Write a text file's own separator and decimal mark.")] = False,
) -> Response:
    """The file's rows with their predictions, as CSV."""
    scored = backend.models.get(run_id).score(file.file.read(), preference, options, keep_format=keep_format)
    response = download(scored.csv, f"gmooar-{run_id}-scored.csv", "text/csv")
    response.headers[WARNINGS_HEADER] = json.dumps(scored.warnings)  # which escapes all but printable ASCII
    return response


@router.get("/model", dependencies=COMPUTING)
def model(backend: Backend, run_id: str) -> Response:
    """The whole model as a zip file. Unpacked, it opens with `gmooar predict` and `gmooar.load`."""
    return download(backend.models.archive(run_id), f"gmooar-{run_id}.zip", "application/zip")

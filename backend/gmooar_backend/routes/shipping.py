"""Routes that return files to download. A file's name holds only the run's id, never a user's text."""

import json
from typing import TYPE_CHECKING, Annotated, Any, Literal

from fastapi import APIRouter, Query, Response, UploadFile

from gmooar.core.model_kinds import require_method
from gmooar.errors import InputError
from gmooar.io.datasets import WARNINGS_HEADER
from gmooar.io.table_data import zip_files
from gmooar.schema.preference import parse_preference
from gmooar_backend.concurrency import COMPUTE_LIMIT, UPLOAD_LIMIT
from gmooar_backend.routes.parameters import Backend, Options, QueryGoal, QueryPreference, QueryThresholds

if TYPE_CHECKING:
    from gmooar.core.exportable import ExportableModel
    from gmooar.tabular.model import TableModel

router = APIRouter(prefix="/runs/{run_id}", tags=["shipping"], default_response_class=Response)


def make_download(content: bytes | str, name: str, media_type: str = "application/octet-stream") -> Response:
    """Build a response of the type `media_type` that a browser saves as the file `name`, holding `content`."""
    return Response(content, media_type=media_type, headers={"Content-Disposition": f'attachment; filename="{name}"'})


@router.get("/export", dependencies=COMPUTE_LIMIT)
def export(
    backend: Backend,
    run_id: str,
    thresholds: QueryThresholds,
    preference: Annotated[str | None, Query(examples=["0.7,0.3", "rate=1,mse=100"])] = None,
    slider: Annotated[bool, Query(description="In place of a preference: one file that takes any.")] = False,
    format: Annotated[
        Literal["onnx", "peft"] | None, Query(description="By default, the one that the run has.")
    ] = None,
) -> Response:
    """Export one preference or the slider: as ONNX or, for a language model, as a zip file with a PEFT adapter."""
    if slider == (preference is not None):
        raise InputError("preference", "give either a preference, or `slider=true` for a file that takes any")
    chosen = None if preference is None else parse_preference(preference)
    stored = None if thresholds or format == "peft" else backend.networks.export(run_id, chosen)
    if stored is not None:
        return make_download(stored, f"gmooar-{run_id}-slider.onnx" if slider else f"gmooar-{run_id}.onnx")
    model: ExportableModel = require_method(backend.models.get(run_id, thresholds), "export")
    if format not in (None, model.export_format):
        raise InputError("format", f"this run's export has the format {model.export_format}")
    if chosen is not None:
        return make_download(model.export(chosen), f"gmooar-{run_id}.{model.export_suffix}")
    if not model.exports_slider:
        raise InputError("slider", f"{model.kind_name} is exported at one preference")
    with_slider: Any = model
    return make_download(with_slider.export(slider=True), f"gmooar-{run_id}-slider.{model.export_suffix}")


@router.get("/report", dependencies=COMPUTE_LIMIT)
def report(
    backend: Backend, run_id: str, thresholds: QueryThresholds, preference: QueryPreference, goal: QueryGoal
) -> Response:
    """Download an HTML report on one preference. Given the `goal` that selected it, the report states the rule."""
    model: ExportableModel = require_method(backend.models.get(run_id, thresholds), "report")
    page = model.report(preference, goal)
    return make_download(page, f"gmooar-{run_id}-report.html", "text/html")


@router.post("/score", dependencies=UPLOAD_LIMIT)
def score(
    backend: Backend,
    run_id: str,
    thresholds: QueryThresholds,
    preference: QueryPreference,
    file: UploadFile,
    options: Options,
    keep_format: Annotated[bool, Query(description="Write a text file's own separator and decimal mark.")] = False,
    reasons: Annotated[int, Query(description="How many of each row's main reasons to add.")] = 0,
) -> Response:
    """Return a file's rows with their predictions, as CSV."""
    model: TableModel = require_method(backend.models.get(run_id, thresholds), "score", "file")
    scored = model.score(file.file.read(), preference, options, keep_format=keep_format, reasons=reasons)
    response = make_download(scored.csv, f"gmooar-{run_id}-scored.csv", "text/csv")
    response.headers[WARNINGS_HEADER] = json.dumps(scored.warnings)  # which escapes all but printable ASCII
    return response


@router.get("/model", dependencies=COMPUTE_LIMIT)
def model(
    backend: Backend,
    run_id: str,
    include_data: Annotated[
        bool, Query(description="Add the validation and test rows, in the columns in use.")
    ] = False,
) -> Response:
    """Download the whole model as a zip file. Unpacked, it opens with `gmooar predict` and `gmooar.load`."""
    if backend.models.get_summary(run_id).description.keeps_rows:
        files = backend.models.get(run_id).to_files(include_data=include_data)
        archive = zip_files(files.items())
    else:
        archive = backend.models.make_archive(run_id)
    return make_download(archive, f"gmooar-{run_id}.zip", "application/zip")

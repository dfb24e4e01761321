"""Routes that query a trained model."""

from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Query, UploadFile
from pydantic import Field

from gmooar import limits
from gmooar.core.model_kinds import require_method
from gmooar.io.datasets import Cell, Row
from gmooar.paper.datasets.image_specs import Picture
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.preference import parse_preference
from gmooar.schema.results import Front, Output, Point, Prediction, RowOutputs, RowPredictions, Split, Summary
from gmooar.schema.service import Page, Predictions
from gmooar.tabular.results.audit import Audit
from gmooar.tabular.results.evidence import Evidence
from gmooar.tabular.results.explanations import Importances, RowReasons
from gmooar_backend.concurrency import COMPUTE_LIMIT, EXPLORE_LIMIT, EXPLORE_LIMIT_IF_THRESHOLD, UPLOAD_LIMIT
from gmooar_backend.routes.parameters import Backend, Body, Options, Preference, QueryGoal, QueryThresholds

if TYPE_CHECKING:
    from gmooar.network.model import NetworkModel
    from gmooar.paper.datasets.image_model import ImageModel
    from gmooar.tabular.model import TableModel

router = APIRouter(prefix="/runs/{run_id}", tags=["models"])


class EvaluateBody(Body):
    """A preference to evaluate, and the rows to evaluate it on."""

    preference: Preference
    split: Split = "validation"
    rows: int | None = Field(None, ge=2, le=limits.ROWS, description="Score only a fixed sample of so many rows.")


class PicturesBody(Body):
    """A preference, and how many images of which split to classify at it."""

    preference: Preference
    split: Split = "validation"
    count: int = Field(12, ge=1, le=limits.IMAGES)


class PredictBody(Body):
    """A preference, and the rows to predict. A function takes no inputs."""

    preference: Preference
    inputs: list[dict[str, Cell | list[Any]]] | None = Field(None, max_length=limits.PREDICTION_ROWS)


class OutputsBody(Body):
    """The preference at which to run the network."""

    preference: Preference


class ImportancesBody(Body):
    """The preference at which to measure the columns' importances."""

    preference: Preference


class ReasonsBody(Body):
    """A preference, and the rows whose scores to explain."""

    preference: Preference
    inputs: list[Row] = Field(max_length=limits.PREDICTION_ROWS)


class TraceBody(Body):
    """One row, and the preferences at which to predict it."""

    input: Row
    preferences: list[Preference] = Field(min_length=1, max_length=limits.TRACED_PREFERENCES)


class EvidenceBody(Body):
    """A preference, the split to measure it on, and how many example rows to return."""

    preference: Preference
    split: Split = "test"
    examples: int = Field(10, ge=0, le=limits.PREDICTION_ROWS)
    against: Preference | None = Field(None, description="Compare decisions with this, and not the most accurate.")


@router.get("/summary", dependencies=EXPLORE_LIMIT_IF_THRESHOLD)
def summary(backend: Backend, run_id: str, thresholds: QueryThresholds) -> Summary:
    """Return a model's summary: its fronts, its curve, its metrics' names, and how it was trained."""
    return backend.models.get_summary(run_id, thresholds)


@router.get("/front", dependencies=EXPLORE_LIMIT_IF_THRESHOLD)
def front(backend: Backend, run_id: str, thresholds: QueryThresholds, split: Split = "validation") -> Front:
    """Return the solutions as points on one split, with their hypervolume."""
    return backend.models.get_summary(run_id, thresholds).front(split)


@router.post("/evaluate", dependencies=EXPLORE_LIMIT)
def evaluate(backend: Backend, run_id: str, thresholds: QueryThresholds, body: EvaluateBody) -> Point:
    """Compute the objectives and metrics at one preference."""
    return backend.models.get(run_id, thresholds).evaluate(body.preference, body.split, body.rows)


@router.post("/pictures", dependencies=EXPLORE_LIMIT)
def pictures(backend: Backend, run_id: str, body: PicturesBody) -> Page[Picture]:
    """Return held-out images with their predictions: always the same ones, chosen because the preference sways them."""
    model: ImageModel = require_method(backend.models.get(run_id), "pictures")
    shown = model.pictures(body.preference, body.split, body.count)
    return Page[Picture](items=shown, total=len(shown))


@router.post("/predict", dependencies=COMPUTE_LIMIT)
def predict(backend: Backend, run_id: str, thresholds: QueryThresholds, body: PredictBody) -> Predictions:
    """Predict rows at one preference. A network whose code this server lacks runs from its exported slider."""
    if not thresholds and backend.networks.needs_slider(run_id):
        return backend.networks.predict(run_id, body.preference, body.inputs)
    model = backend.models.get(run_id, thresholds)
    answer = model.predict(body.inputs, preference=body.preference)
    preference = model.summary.to_preference(body.preference)
    warnings = answer.warnings if isinstance(answer, RowPredictions) else []
    return Predictions(preference=preference, predictions=answer, warnings=warnings)


@router.post("/outputs", dependencies=EXPLORE_LIMIT)
def outputs(backend: Backend, run_id: str, body: OutputsBody) -> Page[RowOutputs]:
    """Summarize your own network's outputs on the first validation rows or, without its code, the first samples."""
    if backend.networks.needs_slider(run_id):
        _, arrays = backend.networks.compute_rows(run_id, body.preference, None)
        rows = [{name: Output.summarize(values) for name, values in row.items() if values.size} for row in arrays]
    else:
        model: NetworkModel = require_method(backend.models.get(run_id), "outputs")
        rows = model.outputs(body.preference)
    return Page[RowOutputs](items=rows, total=len(rows))


@router.post("/trace", dependencies=EXPLORE_LIMIT)
def trace(backend: Backend, run_id: str, thresholds: QueryThresholds, body: TraceBody) -> Page[Prediction]:
    """Predict one row at each of many preferences."""
    model: TableModel = require_method(backend.models.get(run_id, thresholds), "trace")
    predictions = model.trace(body.input, body.preferences)
    return Page[Prediction](items=predictions, total=len(predictions))


@router.post("/select", dependencies=EXPLORE_LIMIT)
def select(backend: Backend, run_id: str, thresholds: QueryThresholds, goal: Goal) -> Selection:
    """Choose the preference that best meets a goal."""
    return backend.models.get(run_id, thresholds).select(**dict(goal))


@router.post("/evidence", dependencies=EXPLORE_LIMIT)
def evidence(backend: Backend, run_id: str, thresholds: QueryThresholds, body: EvidenceBody) -> Evidence:
    """Return a table model's metrics with intervals, its groups' rates, and example rows, at one preference."""
    model: TableModel = require_method(backend.models.get(run_id, thresholds), "evidence")
    return model.evidence(body.preference, body.split, body.examples, against=body.against)


@router.post("/importances", dependencies=EXPLORE_LIMIT)
def importances(backend: Backend, run_id: str, thresholds: QueryThresholds, body: ImportancesBody) -> Importances:
    """Measure how much each column matters: at a preference, to the most accurate model, and along the curve."""
    model: TableModel = require_method(backend.models.get(run_id, thresholds), "importances")
    return model.importances(body.preference)


@router.post("/reasons", dependencies=COMPUTE_LIMIT)
def reasons(backend: Backend, run_id: str, thresholds: QueryThresholds, body: ReasonsBody) -> Page[RowReasons]:
    """Measure how far each column moves each row's score from the baseline."""
    model: TableModel = require_method(backend.models.get(run_id, thresholds), "reasons")
    rows = model.reasons(body.inputs, preference=body.preference)
    return Page[RowReasons](items=rows, total=len(rows))


@router.post("/audit", dependencies=UPLOAD_LIMIT)
def audit(
    backend: Backend,
    run_id: str,
    thresholds: QueryThresholds,
    file: UploadFile,
    options: Options,
    goal: QueryGoal,
    preference: Annotated[str | None, Query(description="If left out, the one that `goal` selects.")] = None,
) -> Audit:
    """Check a model on a later file: its evidence, its drift, and whether the limits of `goal` still hold."""
    chosen = None if preference is None else parse_preference(preference)
    model: TableModel = require_method(backend.models.get(run_id, thresholds), "audit")
    return model.audit(file.file.read(), chosen, goal, options)

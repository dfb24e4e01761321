"""Questions to a trained model."""

from typing import TYPE_CHECKING, Annotated, Any

from fastapi import APIRouter, Query, UploadFile
from pydantic import Field

from gmooar import limits
from gmooar.core.model_kinds import require_method
from gmooar.io.datasets import Cell, Row
from gmooar.paper.datasets.image_specs import Picture
from gmooar.schema.goal import Goal, Selection
from gmooar.schema.preference import normalised, parse
from gmooar.schema.results import Front, Point, Prediction, RowOutputs, RowPredictions, Split, Summary
from gmooar.schema.service import Page, Predictions
from gmooar.tabular.results.audit import Audit
from gmooar.tabular.results.evidence import Evidence
from gmooar.tabular.results.explanations import Importances, RowReasons
from gmooar_backend.routes.parameters import Backend, Body, Moved, Options, Preference, QueryGoal
from gmooar_backend.turns import COMPUTING, EXPLORING, IF_THRESHOLD_MOVED, READING

if TYPE_CHECKING:
    from gmooar.network.model import NetworkModel
    from gmooar.paper.datasets.image_model import ImageModel
    from gmooar.tabular.model import TableModel

router = APIRouter(prefix="/runs/{run_id}", tags=["models"])


class EvaluateBody(Body):
    preference: Preference
    split: Split = "validation"
    rows: int | None = Field(None, ge=2, le=limits.ROWS, description="Score only a fixed sample of so many rows.")


class PicturesBody(Body):
    preference: Preference
    split: Split = "validation"
    count: int = Field(12, ge=1, le=limits.IMAGES)


class PredictBody(Body):
    preference: Preference
    inputs: list[dict[str, Cell | list[Any]]] | None = Field(None, max_length=limits.PREDICTION_ROWS)


class OutputsBody(Body):
    preference: Preference


class ImportancesBody(Body):
    preference: Preference


class ReasonsBody(Body):
    preference: Preference
    inputs: list[Row] = Field(max_length=limits.PREDICTION_ROWS)


class TraceBody(Body):
    input: Row
    preferences: list[Preference] = Field(min_length=1, max_length=limits.TRACED_PREFERENCES)


class EvidenceBody(Body):
    preference: Preference
    split: Split = "test"
    examples: int = Field(10, ge=0, le=limits.PREDICTION_ROWS)
    against: Preference | None = Field(None, description="Compare decisions with this, and not the most accurate.")


@router.get("/summary", dependencies=IF_THRESHOLD_MOVED)
def summary(backend: Backend, run_id: str, moved: Moved) -> Summary:
    return backend.models.summary(run_id, moved)


@router.get("/front", dependencies=IF_THRESHOLD_MOVED)
def front(backend: Backend, run_id: str, moved: Moved, split: Split = "validation") -> Front:
    return backend.models.summary(run_id, moved).front(split)


@router.post("/evaluate", dependencies=EXPLORING)
def evaluate(backend: Backend, run_id: str, moved: Moved, body: EvaluateBody) -> Point:
    return backend.models.get(run_id, moved).evaluate(body.preference, body.split, body.rows)


@router.post("/pictures", dependencies=EXPLORING)
def pictures(backend: Backend, run_id: str, body: PicturesBody) -> Page[Picture]:
    """Held-out images with their predictions: always the same ones, chosen because the preference sways them."""
    model: ImageModel = require_method(backend.models.get(run_id), "pictures")
    shown = model.pictures(body.preference, body.split, body.count)
    return Page[Picture](items=shown, total=len(shown))


@router.post("/predict", dependencies=COMPUTING)
def predict(backend: Backend, run_id: str, moved: Moved, body: PredictBody) -> Predictions:
    model = backend.models.get(run_id, moved)
    preference = normalised(body.preference, model.summary.description.objective_names)
    answer = model.predict(body.inputs, preference=preference)
    warnings = answer.warnings if isinstance(answer, RowPredictions) else []
    return Predictions(preference=preference, predictions=answer, warnings=warnings)


@router.post("/outputs", dependencies=EXPLORING)
def outputs(backend: Backend, run_id: str, body: OutputsBody) -> Page[RowOutputs]:
    """In brief, what your own network gives for the first validation rows."""
    model: NetworkModel = require_method(backend.models.get(run_id), "outputs")
    rows = model.outputs(body.preference)
    return Page[RowOutputs](items=rows, total=len(rows))


@router.post("/trace", dependencies=EXPLORING)
def trace(backend: Backend, run_id: str, moved: Moved, body: TraceBody) -> Page[Prediction]:
    """One row's prediction at each of many preferences."""
    model: TableModel = require_method(backend.models.get(run_id, moved), "trace")
    predictions = model.trace(body.input, body.preferences)
    return Page[Prediction](items=predictions, total=len(predictions))


@router.post("/select", dependencies=EXPLORING)
def select(backend: Backend, run_id: str, moved: Moved, goal: Goal) -> Selection:
    return backend.models.get(run_id, moved).select(**dict(goal))


@router.post("/evidence", dependencies=EXPLORING)
def evidence(backend: Backend, run_id: str, moved: Moved, body: EvidenceBody) -> Evidence:
    model: TableModel = require_method(backend.models.get(run_id, moved), "evidence")
    return model.evidence(body.preference, body.split, body.examples, against=body.against)


@router.post("/importances", dependencies=EXPLORING)
def importances(backend: Backend, run_id: str, moved: Moved, body: ImportancesBody) -> Importances:
    """How much each column matters at a preference, to the most accurate model, and along the curve."""
    model: TableModel = require_method(backend.models.get(run_id, moved), "importances")
    return model.importances(body.preference)


@router.post("/reasons", dependencies=COMPUTING)
def reasons(backend: Backend, run_id: str, moved: Moved, body: ReasonsBody) -> Page[RowReasons]:
    """How far each column moves each row's score from the baseline."""
    model: TableModel = require_method(backend.models.get(run_id, moved), "reasons")
    rows = model.reasons(body.inputs, preference=body.preference)
    return Page[RowReasons](items=rows, total=len(rows))


@router.post("/audit", dependencies=READING)
def audit(
    backend: Backend,
    run_id: str,
    moved: Moved,
    file: UploadFile,
    options: Options,
    goal: QueryGoal,
    preference: Annotated[str | None, Query(description="If left out, the one that `goal` selects.")] = None,
) -> Audit:
    """A later file's evidence and drift, and whether the limits of `goal` hold in it."""
    chosen = None if preference is None else parse(preference)
    model: TableModel = require_method(backend.models.get(run_id, moved), "audit")
    return model.audit(file.file.read(), chosen, goal, options)

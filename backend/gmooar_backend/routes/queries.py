"""Questions to a trained model."""

from typing import Any

from fastapi import APIRouter
from pydantic import Field

from gmooar.spec import limits
from gmooar.spec.choice import Goal, Selection
from gmooar.spec.datasets import Cell, Row
from gmooar.spec.evidence import Evidence
from gmooar.spec.images import Picture
from gmooar.spec.preference import normalised
from gmooar.spec.results import Front, Point, Prediction, RowOutputs, RowPredictions, Split, Summary
from gmooar.spec.service import Page, Predictions
from gmooar_backend.routes.parameters import Backend, Body, Preference
from gmooar_backend.turns import COMPUTING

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


class TraceBody(Body):
    input: Row
    preferences: list[Preference] = Field(min_length=1, max_length=limits.TRACED_PREFERENCES)


class EvidenceBody(Body):
    preference: Preference
    split: Split = "test"
    examples: int = Field(10, ge=0, le=limits.PREDICTION_ROWS)


@router.get("/summary")
def summary(backend: Backend, run_id: str) -> Summary:
    return backend.models.summary(run_id)


@router.get("/front")
def front(backend: Backend, run_id: str, split: Split = "validation") -> Front:
    return backend.models.summary(run_id).front(split)


@router.post("/evaluate", dependencies=COMPUTING)
def evaluate(backend: Backend, run_id: str, body: EvaluateBody) -> Point:
    return backend.models.get(run_id).evaluate(body.preference, body.split, body.rows)


@router.post("/pictures", dependencies=COMPUTING)
def pictures(backend: Backend, run_id: str, body: PicturesBody) -> Page[Picture]:
    """Held-out images with their predictions: always the same ones, chosen because the preference sways them."""
    shown = backend.models.get(run_id).pictures(body.preference, body.split, body.count)
    return Page[Picture](items=shown, total=len(shown))


@router.post("/predict", dependencies=COMPUTING)
def predict(backend: Backend, run_id: str, body: PredictBody) -> Predictions:
    model = backend.models.get(run_id)
    preference = normalised(body.preference, model.summary.description.objective_names)
    answer = model.predict(body.inputs, preference=preference)
    warnings = answer.warnings if isinstance(answer, RowPredictions) else []
    return Predictions(preference=preference, predictions=answer, warnings=warnings)


@router.post("/outputs", dependencies=COMPUTING)
def outputs(backend: Backend, run_id: str, body: OutputsBody) -> Page[RowOutputs]:
    """In brief, what your own network gives for the first validation rows."""
    rows = backend.models.get(run_id).outputs(body.preference)
    return Page[RowOutputs](items=rows, total=len(rows))


@router.post("/trace", dependencies=COMPUTING)
def trace(backend: Backend, run_id: str, body: TraceBody) -> Page[Prediction]:
    """One row's prediction at each of many preferences."""
    predictions = backend.models.get(run_id).trace(body.input, body.preferences)
    return Page[Prediction](items=predictions, total=len(predictions))


@router.post("/select", dependencies=COMPUTING)
def select(backend: Backend, run_id: str, goal: Goal) -> Selection:
    return backend.models.get(run_id).select(**dict(goal))


@router.post("/evidence", dependencies=COMPUTING)
def evidence(backend: Backend, run_id: str, body: EvidenceBody) -> Evidence:
    return backend.models.get(run_id).evidence(body.preference, body.split, body.examples)

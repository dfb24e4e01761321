"""Every problem and method, by kind. Specs, the API and the dashboard's form all read these two tables."""

import inspect
from typing import Any, TypeVar

from pydantic import BaseModel, Field

from gmooar.spec.base import MethodSpec, ProblemSpec, Spec
from gmooar.spec.methods import GmooarHvSpec, GmooarUSpec
from gmooar.spec.synthetic import Dtlz2Spec, Maf1Spec, ScaledDtlz2Spec
from gmooar.spec.table import AdultSpec, TableSpec

S = TypeVar("S", bound=Spec)


def _by_kind(*specs: type[S]) -> dict[str, type[S]]:
    return {spec.model_fields["kind"].default: spec for spec in specs}


PROBLEMS: dict[str, type[ProblemSpec]] = _by_kind(AdultSpec, Dtlz2Spec, ScaledDtlz2Spec, Maf1Spec, TableSpec)
METHODS: dict[str, type[MethodSpec]] = _by_kind(GmooarUSpec, GmooarHvSpec)

EXAMPLES: list[dict[str, Any]] = [{"problem": {"kind": "adult"}}, {"problem": {"kind": "maf1", "objectives": 3}}]


class Entry(BaseModel):
    kind: str
    title: str
    summary: str
    json_schema: dict[str, Any]


class ProblemEntry(Entry):
    needs_dataset: bool = Field(description="Whether it trains on an upload.")


class MethodEntry(Entry):
    adapts_vectors: bool


class Catalog(BaseModel):
    problems: list[ProblemEntry]
    methods: list[MethodEntry]


def catalog() -> Catalog:
    def entry(kind: str, spec: type[ProblemSpec] | type[MethodSpec]) -> dict[str, Any]:
        summary = inspect.getdoc(spec) or ""
        return {"kind": kind, "title": spec.title, "summary": summary, "json_schema": spec.model_json_schema()}

    return Catalog(
        problems=[ProblemEntry(**entry(k, s), needs_dataset="dataset" in s.model_fields) for k, s in PROBLEMS.items()],
        methods=[MethodEntry(**entry(k, s), adapts_vectors=s.adapts_vectors) for k, s in METHODS.items()],
    )

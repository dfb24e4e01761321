"""Describes every problem and method in the registry, for the API and the dashboard's form."""

import inspect
from typing import Any

from pydantic import BaseModel, Field

from gmooar.registry import METHODS, PROBLEMS
from gmooar.schema.base import MethodSpec, ProblemSpec, UploadSpec


class Entry(BaseModel):
    kind: str
    title: str
    summary: str
    json_schema: dict[str, Any]


class ProblemEntry(Entry):
    needs_dataset: bool = Field(description="Whether it trains on an upload.")
    downloads: list[str] = Field(description="The public files that it needs, by their place in the data folder.")


class MethodEntry(Entry):
    adapts_vectors: bool
    continuous: bool = Field(description="If not, a preference is answered by the solution of the nearest vector.")
    cannot_run: dict[str, str] = Field(description="The reason, by kind of problem.")


class Catalog(BaseModel):
    problems: list[ProblemEntry]
    methods: list[MethodEntry]
    models: list[str] = Field([], description="The pretrained models that a request may name.")


def catalog() -> Catalog:
    def entry(kind: str, spec: type[ProblemSpec] | type[MethodSpec]) -> dict[str, Any]:
        summary = inspect.getdoc(spec) or ""
        return {"kind": kind, "title": spec.title, "summary": summary, "json_schema": spec.model_json_schema()}

    problems = [
        ProblemEntry(
            **entry(kind, spec),
            needs_dataset=issubclass(spec, UploadSpec),
            downloads=[remote.path for remote in spec.remotes],
        )
        for kind, spec in PROBLEMS.items()
    ]
    methods = [
        MethodEntry(
            **entry(kind, spec),
            adapts_vectors=spec.adapts_vectors,
            continuous=spec.continuous,
            cannot_run={name: reason for name, problem in PROBLEMS.items() if (reason := spec.why_not(problem))},
        )
        for kind, spec in METHODS.items()
    ]
    return Catalog(problems=problems, methods=methods)

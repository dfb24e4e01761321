"""The catalog of every problem and method in the registry, for the API and the dashboard's form."""

import inspect
from typing import Any

from pydantic import BaseModel, Field

from gmooar.registry import METHODS, PROBLEMS
from gmooar.schema.base import MethodSpec, ProblemSpec, UploadSpec


class Entry(BaseModel):
    """One kind of problem or method, with the JSON Schema of its spec."""

    kind: str
    title: str
    summary: str
    json_schema: dict[str, Any]


class ProblemEntry(Entry):
    """A kind of problem, and the data that it needs."""

    needs_dataset: bool = Field(description="Whether it trains on an upload.")
    downloads: list[str] = Field(description="The public files that it needs, by their place in the data folder.")


class MethodEntry(Entry):
    """A method, and the kinds of problem that it cannot train."""

    adapts_vectors: bool
    continuous: bool = Field(description="If not, a preference is answered by the solution of the nearest vector.")
    cannot_run: dict[str, str] = Field(description="The reason, by kind of problem.")


class Catalog(BaseModel):
    """The problems, methods and pretrained models that a run's spec may name."""

    problems: list[ProblemEntry]
    methods: list[MethodEntry]
    models: list[str] = Field([], description="The pretrained models that a request may name.")


def _describe_entry(kind: str, spec: type[ProblemSpec] | type[MethodSpec]) -> dict[str, Any]:
    summary = inspect.getdoc(spec) or ""
    return {"kind": kind, "title": spec.title, "summary": summary, "json_schema": spec.model_json_schema()}


def _list_obstacles(method: type[MethodSpec]) -> dict[str, str]:
    """Map each kind of problem that a method cannot train to the reason."""
    reasons = {kind: method.explain_unsupported(problem) for kind, problem in PROBLEMS.items()}
    return {kind: reason for kind, reason in reasons.items() if reason}


def build_catalog() -> Catalog:
    """Build the catalog from the registry, with its plug-ins. A spec's docstring becomes its summary."""
    problems = [
        ProblemEntry(
            **_describe_entry(kind, spec),
            needs_dataset=issubclass(spec, UploadSpec),
            downloads=[remote.path for remote in spec.remotes],
        )
        for kind, spec in PROBLEMS.items()
    ]
    methods = [
        MethodEntry(
            **_describe_entry(kind, spec),
            adapts_vectors=spec.adapts_vectors,
            continuous=spec.continuous,
            cannot_run=_list_obstacles(spec),
        )
        for kind, spec in METHODS.items()
    ]
    return Catalog(problems=problems, methods=methods)

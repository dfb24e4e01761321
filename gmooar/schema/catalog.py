"""The catalog of every problem and method in the registry, for the API and the dashboard's form."""

import inspect
from typing import Any

from pydantic import BaseModel, Field

from gmooar.registry import METHODS, PROBLEMS
from gmooar.schema.base import MethodSpec, ProblemSpec, UploadSpec


class Entry(BaseModel):
    """One kind of problem or method, with the JSON Schema of its spec."""

    kind: str = Field(description="The `kind` that a spec gives.")
    title: str = Field(description="Its name on a page.")
    summary: str = Field(description="What it is, in brief.")
    json_schema: dict[str, Any] = Field(description="The fields that its spec may have.")


class ProblemEntry(Entry):
    """A kind of problem, and the data that it needs."""

    needs_dataset: bool = Field(description="Whether it trains on an upload.")
    downloads: list[str] = Field(description="The public files that it needs, by their place in the data folder.")


class MethodEntry(Entry):
    """A method, and the kinds of problem that it cannot train."""

    adapts_vectors: bool = Field(description="Whether it learns its reference vectors.")
    continuous: bool = Field(
        description="Whether it has solutions between its vectors. If not, the nearest vector's solution answers."
    )
    cannot_run: dict[str, str] = Field(description="The kinds of problem that it cannot train, each with the reason.")


class Catalog(BaseModel):
    """The problems, methods and pretrained models that a run's spec may name."""

    problems: list[ProblemEntry] = Field(description="The kinds of problem, those of plug-ins included.")
    methods: list[MethodEntry] = Field(description="The methods, those of plug-ins included.")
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

"""Every problem and method, by kind. Specs, the API and the dashboard's form all read these two tables."""

import inspect
from typing import Any

from pydantic import BaseModel, Field

from gmooar.function.spec import Dtlz2Spec, Maf1Spec, ScaledDtlz2Spec
from gmooar.language.spec import LanguageModelSpec
from gmooar.paper.baselines.spec import CosmosSpec, EpoSpec, MooSvgdSpec, PhnEpoSpec, PhnLsSpec
from gmooar.paper.datasets.image_specs import (
    CelebaSpec,
    MultiDigitsSpec,
    MultiFashionMnistSpec,
    MultiFashionSpec,
    MultiMnistSpec,
)
from gmooar.paper.datasets.table_specs import AdultByAgeSpec, AdultSpec, CompasSpec, DefaultCreditSpec
from gmooar.registry import Kinds
from gmooar.schema.base import MethodSpec, ProblemSpec
from gmooar.schema.methods import GmooarHvSpec, GmooarUSpec
from gmooar.schema.user_code import plugin_spec
from gmooar.tabular.spec import TableSpec, UploadSpec


def _method_spec(kind: str, spec: Any) -> type[MethodSpec]:
    if not issubclass(spec, MethodSpec) or spec.model_fields["kind"].default != kind or not spec.title:
        raise TypeError(f"it must be a gmooar.MethodSpec with a title, whose kind is {kind!r}")
    return spec


PROBLEMS = Kinds[ProblemSpec](
    "gmooar.problems",
    plugin_spec,
    *(AdultSpec, AdultByAgeSpec, CompasSpec, DefaultCreditSpec, Dtlz2Spec, ScaledDtlz2Spec, Maf1Spec),
    *(MultiDigitsSpec, MultiMnistSpec, MultiFashionSpec, MultiFashionMnistSpec, CelebaSpec),
    *(TableSpec, LanguageModelSpec),
)
METHODS = Kinds[MethodSpec](
    "gmooar.methods",
    _method_spec,
    *(GmooarUSpec, GmooarHvSpec, CosmosSpec, PhnLsSpec, PhnEpoSpec, EpoSpec, MooSvgdSpec),
)

EXAMPLES: list[dict[str, Any]] = [
    {"problem": {"kind": "adult"}},
    {"problem": {"kind": "maf1", "objectives": 3}},
    {"problem": {"kind": "adult-by-age"}},
]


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

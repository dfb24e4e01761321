"""The objectives of a table problem, by type."""

import operator
from functools import reduce
from typing import TYPE_CHECKING, Annotated, Any

from pydantic import Field, SerializeAsAny, ValidatorFunctionWrapHandler, WrapValidator

from gmooar.tabular.objective_specs.base import ObjectiveSpec
from gmooar.tabular.objective_specs.classification import Classification
from gmooar.tabular.objective_specs.fairness import Fairness
from gmooar.tabular.objective_specs.recall import Recall, WorstClass
from gmooar.tabular.objective_specs.regression import Regression

OBJECTIVES: dict[str, type[ObjectiveSpec]] = {
    "classification": Classification,
    "regression": Regression,
    "fairness": Fairness,
    "recall": Recall,
    "worst_class": WorstClass,
}
_IN_SCHEMA = list(OBJECTIVES.values())


def _validate_by_type(value: Any, validate_union: ValidatorFunctionWrapHandler) -> ObjectiveSpec:
    """Validate an objective's spec. The union is fixed on import, so a type that is registered later is looked up."""
    type_name = value.get("type") if isinstance(value, dict) else getattr(value, "type", None)
    spec = OBJECTIVES.get(type_name) if isinstance(type_name, str) else None
    return validate_union(value) if spec is None or spec in _IN_SCHEMA else spec.model_validate(value)


if TYPE_CHECKING:
    AnyObjective = ObjectiveSpec
else:
    AnyObjective = SerializeAsAny[
        Annotated[reduce(operator.or_, _IN_SCHEMA), Field(discriminator="type"), WrapValidator(_validate_by_type)]
    ]

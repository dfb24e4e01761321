"""The base class of problems that are made of a caller's code."""

from collections.abc import Sequence
from typing import Any, Self

import torch
from pydantic import ValidationError
from torch import Tensor

from gmooar.core.problem import BaseProblem, Scores
from gmooar.core.run_inputs import RunInputs
from gmooar.errors import InputError, format_error
from gmooar.schema.plugins import PluginSpec
from gmooar.schema.user_code import OwnSpec, Signature


class OwnProblem(BaseProblem):
    """A problem made of a caller's code.

    A caller's losses have no known bounds, so its reference point grows during training.
    """

    def _set_signature(self, objectives: Sequence[dict[str, Any]], title: str | None, **more: Any) -> None:
        names = [objective["name"] for objective in objectives]
        if len(set(names)) < len(names):
            raise InputError("objectives", "two have the same name")
        title = title or " against ".join(map(str, names))[:200]
        try:
            signature = Signature.model_validate({"title": title, "objectives": objectives, **more})
        except ValidationError as error:
            raise InputError("problem", format_error(error)) from None
        self._use_signature(signature)

    def _use_signature(self, signature: Signature) -> None:
        self.signature = signature
        self.description = self.signature.describe()
        self._signs = [-1.0 if objective.maximize else 1.0 for objective in self.signature.objectives]

    @classmethod
    def from_spec(cls, spec: PluginSpec, table: object) -> Self:
        """Build the problem by calling the function of the plug-in that `spec` names."""
        problem = spec.build_problem()
        assert isinstance(problem, cls)
        problem.description = spec.describe()
        return problem

    def to_run_inputs(self) -> RunInputs:
        """Return a spec that outlines this problem, and the problem itself."""
        return RunInputs(OwnSpec(outline=self.signature), problem=self)

    def _negate_maximized(self, values: Tensor) -> Tensor:
        """Negate the maximized objectives among `values`, so that lower is better in all."""
        return values * values.new_tensor(self._signs) if -1 in self._signs else values

    def _make_scores(self, values: Tensor, metrics: dict[str, Tensor]) -> Scores:
        """Build scores from `values` with the caller's signs. A maximized objective keeps its sign as a metric."""
        objectives = enumerate(self.signature.objectives)
        maximised = {objective.name: values[:, index] for index, objective in objectives if objective.maximize}
        return Scores(self._negate_maximized(values), metrics | maximised, torch.zeros(len(values), dtype=torch.bool))

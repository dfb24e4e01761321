"""The trained model of a user's own network."""

from collections.abc import Sequence
from typing import cast

from torch import nn

from gmooar.core.exportable import ExportableModel
from gmooar.network import freezing
from gmooar.network.batches import in_brief
from gmooar.network.measures import WithLosses, network_in
from gmooar.network.problem import Problem
from gmooar.schema.goal import GoalLike
from gmooar.schema.results import RowOutputs


class NetworkModel(ExportableModel):
    """A model of your own network, whose solutions are modules of your own class."""

    kind_name = "your own network"

    @property
    def problem(self) -> Problem:
        """The network's factory, losses and loaders."""
        return cast(Problem, self.conditioned.problem)

    def freeze(self, preference: Sequence[float]) -> nn.Module:
        """Gives the solution of a preference as an ordinary module in eval mode, which needs no preference.

        Raises:
            InputError: If the module would differ from `predict` on the first validation batch.

        Warns:
            NotInStateDictWarning: If a new instance that loads its `state_dict` would differ from it.
        """
        return freezing.freeze(self.problem, self.conditioned.network, self._make_vector(preference))

    def freeze_losses(self, preference: Sequence[float]) -> dict[str, nn.Module]:
        """Gives, by objective, the losses whose own parameters trained, as they are at a preference."""
        frozen = self._freeze_with_losses(preference)
        if not isinstance(frozen, WithLosses):
            return {}
        return {name: frozen.losses[place] for name, place in self.problem.learning_losses.items()}

    def outputs(self, preference: Sequence[float]) -> list[RowOutputs]:
        """Summarizes what the network gives for the first validation rows."""
        rows = self.problem.row_outputs(self.conditioned.network, self._make_vector(preference))
        return [{name: in_brief(values) for name, values in row.items() if values.numel()} for row in rows]

    def export(self, preference: Sequence[float]) -> bytes:
        """Gives the solution of a preference as ONNX, checked against `predict`.

        Raises:
            InputError: If none of torch's exporters gives a graph that passes the check.
        """
        from gmooar.network.export import export  # training and freezing need no ONNX

        return export(self.problem, network_in(self._freeze_with_losses(preference)), self._normalize(preference))

    def report(self, preference: Sequence[float], goal: GoalLike | None = None) -> str:
        """Writes a self-contained HTML page. Given the `goal` that selected the preference, it states the rule."""
        from gmooar.network.report import render_report  # training and freezing need no Jinja

        return render_report(self._conditioned, self.spec, self.summary, self.selection_at(preference, goal))

    def _freeze_with_losses(self, preference: Sequence[float]) -> nn.Module:
        return freezing.frozen(self.problem, self.conditioned.network, self._make_vector(preference))

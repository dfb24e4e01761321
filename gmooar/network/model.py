"""The trained model of a user's own network."""

from typing import cast

from torch import nn

from gmooar.core.exportable import ExportableModel
from gmooar.network import freezing
from gmooar.network.batches import summarize_output
from gmooar.network.measures import NetworkWithLosses, unwrap_network
from gmooar.network.problem import Problem
from gmooar.schema.goal import GoalLike
from gmooar.schema.preference import Preference
from gmooar.schema.results import RowOutputs


class NetworkModel(ExportableModel):
    """A model of your own network, whose solutions are modules of your own class."""

    kind_name = "your own network"

    @property
    def problem(self) -> Problem:
        """The network's factory, losses and loaders."""
        return cast(Problem, self.conditioned.problem)

    def freeze(self, preference: Preference) -> nn.Module:
        """Return the solution at `preference` as an ordinary module in eval mode, which needs no preference.

        Raises:
            InputError: If the module would differ from `predict` on the first validation batch.

        Warns:
            NotInStateDictWarning: If a new instance that loads the module's `state_dict` would differ from it.
        """
        return freezing.freeze(self.problem, self.conditioned.network, self._make_vector(preference))

    def freeze_losses(self, preference: Preference) -> dict[str, nn.Module]:
        """Return the losses whose own parameters trained, as they are at `preference`, by objective name."""
        frozen = self._freeze_with_losses(preference)
        if not isinstance(frozen, NetworkWithLosses):
            return {}
        return {name: frozen.losses[index] for name, index in self.problem.trainable_loss_indices.items()}

    def outputs(self, preference: Preference) -> list[RowOutputs]:
        """Summarize the network's outputs at `preference` for the first validation rows."""
        rows = self.problem.compute_row_outputs(self.conditioned.network, self._make_vector(preference))
        return [{name: summarize_output(values) for name, values in row.items() if values.numel()} for row in rows]

    def export(self, preference: Preference) -> bytes:
        """Return the solution at `preference` as ONNX, checked against `predict`.

        Raises:
            InputError: If none of torch's exporters gives a graph that passes the check.
        """
        from gmooar.network.export import export  # training and freezing need no ONNX

        return export(self.problem, unwrap_network(self._freeze_with_losses(preference)), self._normalize(preference))

    def report(self, preference: Preference, goal: GoalLike | None = None) -> str:
        """Render a self-contained HTML report on one solution.

        Args:
            preference: A position on the slider, or loss weights by name.
            goal: The goal that selected the preference. If given, the report states that rule.
        """
        from gmooar.network.report import render_report  # training and freezing need no Jinja

        return render_report(self._conditioned, self.spec, self.summary, self.selection_at(preference, goal))

    def _freeze_with_losses(self, preference: Preference) -> nn.Module:
        return freezing.freeze_with_losses(self.problem, self.conditioned.network, self._make_vector(preference))

"""The trained model of a user's own network."""

import sys
from collections.abc import Iterable
from typing import Any, cast

from torch import nn

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.exportable import ExportableModel
from gmooar.core.selection import Selector
from gmooar.core.weights import copy_modules
from gmooar.errors import FitWarning, InputError, OutOfRangeWarning, warn_caller
from gmooar.network import freezing, refining
from gmooar.network.base_problem import NetworkProblem
from gmooar.network.loop_problem import BatchLossFunction, LoopProblem
from gmooar.network.measures import NetworkWithLosses, unwrap_network
from gmooar.network.problem import Problem
from gmooar.network.switching import SliderModule
from gmooar.runtime.caching import shared_property
from gmooar.runtime.progress import Bar
from gmooar.schema.goal import GoalLike
from gmooar.schema.preference import Preference
from gmooar.schema.results import Output, Refinement, RowOutputs, Summary
from gmooar.schema.run import RunSpec
from gmooar.training.device_choice import choose_device


class NetworkModel(ExportableModel):
    """A model of your own network, whose solutions are modules of your own class.

    Attributes:
        refinements: For each call of `refine`, the figures `before` and `after`, and the `gain`. They are not saved.
    """

    kind_name = "your own network"
    exports_slider = True

    def __init__(self, spec: RunSpec, summary: Summary, conditioned: ConditionedModel | None) -> None:
        super().__init__(spec, summary, conditioned)
        self.refinements: list[Refinement] = []

    @property
    def problem(self) -> NetworkProblem:
        """The user's module, and their means to score it."""
        return cast(NetworkProblem, self.conditioned.problem)

    def freeze(self, preference: Preference) -> nn.Module:
        """Return the solution at `preference` as an ordinary module in eval mode, which needs no preference.

        Raises:
            InputError: If the module would differ from `predict` on the first validation batch.

        Warns:
            NotInStateDictWarning: If a new instance that loads the module's `state_dict` would differ from it.
        """
        return freezing.unwrap_checked(self.problem, self.conditioned.network, self._freeze_with_losses(preference))

    def freeze_losses(self, preference: Preference) -> dict[str, nn.Module]:
        """Return the losses whose own parameters trained, as they are at `preference`, by objective name."""
        frozen = self._freeze_with_losses(preference)
        if not isinstance(frozen, NetworkWithLosses):
            return {}
        indices = cast(Problem, self.problem).trainable_loss_indices
        return {name: frozen.losses[index] for name, index in indices.items()}

    def outputs(self, preference: Preference) -> list[RowOutputs]:
        """Summarize the network's outputs at `preference` for the first validation rows."""
        rows = self.problem.compute_row_outputs(self.conditioned.network, self._make_vector(preference))
        return [{name: Output.summarize(values) for name, values in row.items() if values.numel()} for row in rows]

    def slider(self, preference: Preference | None = None) -> SliderModule:
        """Return the whole front as one PyTorch module in eval mode, which switches between preferences at run time.

        Switch with its `set_preference(preference)`, or call it as `module(inputs, preference=...)`.

        Args:
            preference: The preference to start at. The default is the middle of the slider.

        Raises:
            InputError: If the module would differ from `predict` on the first validation batch.
        """
        start = [1.0] * self.problem.objectives if preference is None else self._normalize(preference)
        form = freezing.freeze_with_losses(self.problem, self.conditioned.network, self._make_vector(start)).form
        return SliderModule(copy_modules(self.conditioned.network), form, self.summary.to_preference, start)

    def refine(
        self,
        preference: Preference,
        *,
        steps: int | None = None,
        learning_rate: float | None = None,
        train: Iterable[Any] | None = None,
        losses: BatchLossFunction | None = None,
        progress: bool = True,
    ) -> nn.Module:
        """Train a frozen copy of one solution a little further on its own weighted loss. The model does not change.

        The figures before and after, on validation, are printed and appended to `refinements`.

        Args:
            preference: A position on the slider, or loss weights by name. Those are used as given, even if they are
                outside the range that the model was trained for.
            steps: The number of updates. The default is an eighth of the model's own.
            learning_rate: The peak rate of AdamW, which warms up and then decays along a cosine. The default is that
                of `fit`. After your own loop it is 0.008 up to 20,000 parameters, and falls with the square root of
                their number. Your loop's own peak rate is a good one to pass.
            train: After your own loop, the training batches: a DataLoader or a list.
            losses: After your own loop, a function `losses(module, batch)` that returns the losses by name.
            progress: Whether to show a progress bar, and to print the change.

        Returns:
            An ordinary module in eval mode, as from `freeze`. If refining made it worse, it is the unrefined one.

        Raises:
            InputError: If the preference is invalid, or the model lacks the means to train or to score.
            TrainingError: If the loss becomes NaN or infinite.

        Warns:
            FitWarning: If the weighted loss rose, or fell by over 10%, which shows that the front is undertrained.
            OutOfRangeWarning: If the weights are outside the range, so that it starts from the nearest solution.
        """
        problem = self.problem
        if isinstance(problem, LoopProblem):
            if train is None or losses is None:
                cause = "the model holds no training loop: give `train=loader` and `losses=`, a function"
                raise InputError("refine", f"{cause} `losses(module, batch)` that returns the losses by name")
            problem, device = problem.with_training(train, losses), problem.scoring_device
        elif train is not None or losses is not None:
            raise InputError(
                "refine", "it uses the batches and losses of its `Problem`: leave out `train` and `losses`"
            )
        else:
            device = choose_device("cpu" if self.spec.device == "cpu" else "auto", problem)
        start, fault = self.summary.find_preference(preference)
        if fault:
            warn_caller(f"{fault} Refining starts there, and trains at the weights that you gave.", OutOfRangeWarning)
        weights = self.summary.to_weights(preference)
        frozen = self._freeze_with_losses(start)
        training = refining.choose_training(frozen, self.spec.training, self.summary.steps, steps, learning_rate)
        refiner = refining.Refiner(problem, self.conditioned.recipe, start, weights, device)
        with Bar("Refining", progress) as bar:
            base_model, refinement = refiner.refine(frozen, training, self.spec.seed + 1, bar)
        self.refinements.append(refinement)
        if progress:
            print(refinement, file=sys.stderr)
        warning = refining.explain_large_change(refinement)
        if warning:
            warn_caller(warning, FitWarning)
        return freezing.unwrap_checked(problem, self.conditioned.network, base_model)

    def export(self, preference: Preference | None = None, *, slider: bool = False) -> bytes:
        """Return one solution as ONNX or, with `slider`, all of them in one graph. Both are checked against `predict`.

        The graph's inputs are named as the arguments of `forward`. It is run in ONNX Runtime on up to four validation
        batches and on one row. A slider is also checked at every corner and at ten points along the front.

        Args:
            preference: The solution's position on the slider, or its loss weights by name.
            slider: Whether the graph takes the position as one more input, `preference`: float32, with one number for
                each objective. Its metadata list the stored `points`, with their loss weights and figures.

        Raises:
            InputError: If both arguments or neither are given, or none of torch's exporters passes the check.
        """
        from gmooar.network import export  # training and freezing need no ONNX

        if slider == (preference is not None):
            raise InputError("preference", "give either a preference, or `slider=True` for a file that takes any")
        if preference is None:
            return export.export_slider(self.problem, self.conditioned.network, self.summary)
        position = self._normalize(preference)
        point = {"preference": position, "weights": self.summary.to_weights(position)}
        return export.export(self.problem, unwrap_network(self._freeze_with_losses(position)), point)

    def report(self, preference: Preference, goal: GoalLike | None = None) -> str:
        """Render a self-contained HTML report on one solution.

        Args:
            preference: A position on the slider, or loss weights by name.
            goal: The goal that selected the preference. If given, the report states that rule.
        """
        from gmooar.network.report import render_report  # training and freezing need no Jinja

        return render_report(self._conditioned, self.spec, self.summary, self.selection_at(preference, goal))

    @shared_property
    def _selector(self) -> Selector:
        conditioned = self._conditioned if self.can_run and self.problem.can_score else None
        return Selector(self.summary, conditioned, self.spec.method.continuous, self.has_data)

    def _freeze_with_losses(self, preference: Preference) -> nn.Module:
        vector = self._make_vector(preference)
        return freezing.freeze_with_losses(self.problem, self.conditioned.network, vector).base_model

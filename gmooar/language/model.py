"""The trained model of a language model: its adapters, one for each objective."""

import math
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, Self, cast

from gmooar.core.conditioned_model import ConditionedModel
from gmooar.core.exportable import ExportableModel
from gmooar.core.report import format_ship_command, load_template, render_page
from gmooar.io.table_data import TableData, zip_files
from gmooar.language import export
from gmooar.language.generation import generate_pieces
from gmooar.language.messages import Request, Written
from gmooar.language.problem import LanguageProblem
from gmooar.language.selection import LanguageSelector
from gmooar.runtime.caching import shared_property
from gmooar.schema.goal import Goal, GoalLike
from gmooar.schema.preference import Preference
from gmooar.schema.results import Summary
from gmooar.storage.model_folder import write_once


class TunedLanguageModel(ExportableModel):
    """A pretrained language model with adapters that follow the preference. A solution ships as a PEFT adapter."""

    kind_name = "a language model"
    export_format = "peft"
    export_suffix = "zip"

    @property
    def problem(self) -> LanguageProblem:
        """The base model and the objectives, and the held-out texts if the model has them."""
        return cast(LanguageProblem, self.conditioned.problem)

    @property
    def has_data(self) -> bool:
        """Whether it holds its validation and test texts, which a loaded model does only if it was given them."""
        return self.can_run and self.problem.has_rows

    def generate(
        self,
        prompt: str | Sequence[Mapping[str, str]] = "",
        *,
        preference: Preference,
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> str:
        """Return the text that one solution writes after a prompt.

        Args:
            prompt: Some text, or a chat's messages.
            preference: A position on the slider, or loss weights by name.
            max_tokens: The most tokens to write. The default is 100.
            temperature: The sampling temperature. The default is 0.8. With 0, the likeliest token is taken each time.
            seed: The seed of the sampling. The default is 0.

        Returns:
            The new text alone, without the prompt.

        Raises:
            InputError: If the prompt does not fit the model's context or its chat template.
        """
        request = Request.from_options(prompt=prompt, max_tokens=max_tokens, temperature=temperature, seed=seed)
        return "".join(piece.text for piece in self.stream(request, preference))

    def stream(self, request: Request, preference: Preference) -> Iterator[Written]:
        """Iterate over the pieces of the text for `request` at `preference`, as they are generated."""
        problem = self.problem
        updates = problem.build_updates(self.conditioned.network, self._make_vector(preference))
        return generate_pieces(problem.base, problem.format, updates, request)

    def predict_file(self, file: Path | None, preference: Preference) -> dict[str, str]:
        """Return what `gmooar predict` prints as JSON: the text at `preference` after the prompt in `file`, if any."""
        prompt = "" if file is None else file.read_text("utf-8-sig", errors="replace").removesuffix("\n")
        return {"text": self.generate(prompt, preference=preference)}

    def save_adapter(self, folder: str | Path, preference: Preference) -> None:
        """Save one solution as a PEFT adapter with a model card.

        Args:
            folder: Where to write. Its subfolder `objectives` gets an adapter for each objective. An earlier adapter
                there is replaced as one step, and no other file is touched.
            preference: A position on the slider, or loss weights by name.

        Raises:
            InputError: If the preference is invalid, or saving would overwrite a file that is not an adapter's of ours.
        """

        def write() -> dict[str, bytes]:
            files = self._make_adapter_files(preference)
            export.write_adapter(Path(folder), files)
            return files

        write_once(Path(folder), f"{self.fingerprint}/adapter at {self._normalize(preference)}", write)

    def export(self, preference: Preference) -> bytes:
        """Return a zip file of what `save_adapter` writes for `preference`."""
        return zip_files(self._make_adapter_files(preference).items())

    def write_export(self, folder: Path, preference: Preference) -> str:
        """Write the adapter at `preference` to `folder`, as `save_adapter` does, and return a name for what it is."""
        self.save_adapter(folder, preference)
        return "a PEFT adapter"

    def report(self, preference: Preference, goal: GoalLike | None = None) -> str:
        """Render a self-contained HTML report on one solution.

        Args:
            preference: A position on the slider, or loss weights by name.
            goal: The goal that selected the preference. If given, the report states that rule.
        """
        shown_spec = self.spec.model_dump(mode="json", exclude_none=True)
        shown_spec["problem"]["dataset"] = "texts.jsonl"
        template = load_template("gmooar.language", "report.html")
        negated = [key for key in self.summary.description.metrics if key.endswith(".negated")]
        selection = self.selection_at(preference, goal)
        parsed_goal = None if goal is None else Goal.model_validate(dict(goal))
        command = format_ship_command(selection.point.preference, parsed_goal, {})
        return render_page(template, self.spec, self.summary, selection, shown_spec, negated, ship_command=command)

    def describe_saved_data(self) -> str:
        """Say in words which texts the files hold with `include_data`."""
        return self.problem.describe_saved_rows()

    @shared_property
    def _selector(self) -> LanguageSelector:
        return LanguageSelector(self.summary, self._conditioned, continuous=True, has_data=self.has_data)

    def _make_adapter_files(self, preference: Preference) -> dict[str, bytes]:
        problem, weights = self.problem, self._normalize(preference)
        scored = weights
        if not self.has_data:  # the card then quotes the nearest solution whose figures are stored
            stored = (point.preference for point in self.summary.validation.points)
            scored = min(stored, key=lambda other: math.dist(other, weights))
        return export.build_adapter_files(problem, self.conditioned, self.summary, weights, self.selection_at(scored))

    def _make_saved_summary(self, include_data: bool) -> Summary:
        return self.summary if include_data else self.summary.model_copy(update={"prompts": []})

    def _restore_data(self, data: "TableData | None", test_data: "TableData | None") -> Self:
        if data is None:
            return self
        spec: Any = self.spec.problem
        problem, conditioned = self.problem.with_data(spec, data, test_data), self.conditioned
        summary = self.summary.model_copy(update={"prompts": problem.prompts})
        return self._derive(summary, ConditionedModel(problem, conditioned.network, conditioned.recipe))

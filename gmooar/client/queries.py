"""The client's methods that query a trained model."""

from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.client.connection import Connection, make_choice_query, make_path
from gmooar.errors import InputError
from gmooar.io.datasets import OptionsLike, Row
from gmooar.io.table_data import TableData
from gmooar.language.messages import Written
from gmooar.paper.datasets.image_specs import Picture
from gmooar.schema.goal import GoalLike, Selection
from gmooar.schema.preference import Preference
from gmooar.schema.preview import Preview, PreviewLayout, View
from gmooar.schema.results import Front, Matrix, Point, Prediction, RowOutputs, Split, Summary
from gmooar.schema.service import (
    Page,
    Predictions,
)
from gmooar.tabular.results.audit import Audit
from gmooar.tabular.results.evidence import Evidence
from gmooar.tabular.results.explanations import Importances, RowReasons


def _is_array(value: object) -> bool:
    return hasattr(value, "tolist") and hasattr(value, "ndim")


class QueryRoutes(Connection):
    """Scores, runs and explains a finished run's solutions."""

    def summary(self, run: str) -> Summary:
        """Return the fronts, the curve and the other results of the finished run whose id is `run`."""
        return self._get(Summary, make_path("runs", run, "summary"))

    def front(self, run: str, split: Split = "validation") -> Front:
        """Return the solutions of a run's learned reference vectors, and their hypervolume.

        Args:
            run: The id of a finished run.
            split: The split that the figures are measured on: "validation" or "test".
        """
        return self._get(Front, make_path("runs", run, "front"), split=split)

    def evaluate(self, run: str, preference: Preference, split: Split = "validation", rows: int | None = None) -> Point:
        """Score the solution of any preference, as `Model.evaluate` does.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            split: The split to score on: "validation" or "test".
            rows: If given, only a fixed sample of this many rows is scored.

        Returns:
            The solution's objectives and metrics.
        """
        return self._post(
            Point, make_path("runs", run, "evaluate"), {"preference": preference, "split": split, "rows": rows}
        )

    def pictures(self, run: str, preference: Preference, split: Split = "validation", count: int = 12) -> list[Picture]:
        """Return held-out images with their predictions, for one of the paper's image problems.

        The images are always the same ones, chosen because their predictions depend on the preference.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            split: The split to take the images from.
            count: The number of images.
        """
        body = {"preference": preference, "split": split, "count": count}
        return self._post(Page[Picture], make_path("runs", run, "pictures"), body).items

    def predict(self, run: str, preference: Preference, inputs: Any = None) -> Predictions:
        """Run the solution of a preference on some rows.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            inputs: One dict for each row: by column for a table, or by `forward`'s arguments for your own network.
                That also takes a batch: a tensor, an array, or a tuple or dict of them. A function takes none.

        Returns:
            The normalized preference, a prediction for each row, and any warnings about the columns.
        """
        body = {"preference": preference, "inputs": self._to_rows(run, inputs)}
        return self._post(Predictions, make_path("runs", run, "predict"), body)

    def _to_rows(self, run: str, inputs: Any) -> Any:
        """Convert a network's batch, or rows that hold arrays, to JSON rows. Leave anything else to the server."""
        if _is_array(inputs):
            inputs = (inputs,)
        if isinstance(inputs, tuple) and inputs and all(map(_is_array, inputs)):
            inputs = dict(zip(self.preview_layout(run).input_names or ["input"], inputs, strict=False))
        if isinstance(inputs, Mapping) and inputs and all(map(_is_array, inputs.values())):
            if len({tuple(batch.shape[:1]) for batch in inputs.values() if batch.ndim}) != 1:
                raise InputError("inputs", "each must have the same number of rows, on its first axis")
            count = next(len(batch) for batch in inputs.values() if batch.ndim)
            inputs = [{name: each[row] if each.ndim else each for name, each in inputs.items()} for row in range(count)]
        if not isinstance(inputs, list | tuple) or not all(isinstance(row, Mapping) for row in inputs):
            return inputs
        return [{name: cell.tolist() if _is_array(cell) else cell for name, cell in row.items()} for row in inputs]

    def preview_layout(self, run: str) -> PreviewLayout:
        """Describe the samples, inputs and outputs of the network of the run `run`, or say why it cannot run."""
        return self._get(PreviewLayout, make_path("runs", run, "preview"))

    def preview(
        self, run: str, preference: Preference, first: int = 0, views: Mapping[str, View] | None = None
    ) -> Preview:
        """Return what the run's page draws of your own network's inputs and outputs, on one page of its samples.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            first: The number of the page's first sample, from 0.
            views: By a tensor's name, another of the views that `preview_layout` lists for it.
        """
        body = {"preference": preference, "first": first, "views": dict(views or {}), "with_inputs": True}
        return self._post(Preview, make_path("runs", run, "preview"), body)

    def generate(self, run: str, preference: Preference, prompt: Any = "", **options: Any) -> str:
        """Generate text with a language model's solution, as `TunedLanguageModel.generate` does.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            prompt: Some text, or a chat's messages.
            **options: `max_tokens`, `temperature` and `seed`. One that is None keeps its default.

        Returns:
            The text that follows the prompt.
        """
        given = {name: value for name, value in options.items() if value is not None}
        body = {"preference": preference, "prompt": prompt} | given
        return self._post(Written, make_path("runs", run, "generate"), body).text

    def outputs(self, run: str, preference: Preference) -> list[RowOutputs]:
        """Return a summary of your own network's outputs on the first validation rows.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
        """
        return self._post(Page[RowOutputs], make_path("runs", run, "outputs"), {"preference": preference}).items

    def trace(self, run: str, row: Row, preferences: Matrix) -> list[Prediction]:
        """Return one row's prediction at each of many preferences, for a table's model.

        Args:
            run: The id of a finished run.
            row: The row's cells, by column.
            preferences: The preferences, each with one weight for each objective.
        """
        body = {"input": row, "preferences": preferences}
        return self._post(Page[Prediction], make_path("runs", run, "trace"), body).items

    def select(self, run: str, **goal: Any) -> Selection:
        """Choose a solution by a goal, as `Model.select` does.

        Args:
            run: The id of a finished run.
            **goal: The arguments of `Model.select`: `maximize` or `minimize`, `at_most`, `at_least`, `within` and
                `confidence`. With none, the knee is chosen.

        Returns:
            The chosen solution or, if none meets the limits, the nearest, with `feasible` false.
        """
        return self._post(Selection, make_path("runs", run, "select"), goal)

    def evidence(
        self,
        run: str,
        preference: Preference,
        split: Split = "test",
        examples: int = 10,
        *,
        against: Preference | None = None,
    ) -> Evidence:
        """Return a solution's rates by group, with intervals, and some example rows, for a table's model.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            split: The split to measure on.
            examples: The most rows to return. Those whose decision differs from the most accurate solution's are first.
            against: A preference to compare decisions with, in place of the most accurate solution.
        """
        body = {"preference": preference, "split": split, "examples": examples, "against": against}
        return self._post(Evidence, make_path("runs", run, "evidence"), body)

    def importances(self, run: str, preference: Preference) -> Importances:
        """Measure how much each column matters to a solution, to the most accurate one, and along the curve.

        Args:
            run: The id of a finished run on a table.
            preference: A position on the slider, or loss weights by name.
        """
        return self._post(Importances, make_path("runs", run, "importances"), {"preference": preference})

    def reasons(self, run: str, preference: Preference, inputs: Sequence[Row]) -> list[RowReasons]:
        """Measure how far each column moves each row's score from the baseline, for a table's model.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
            inputs: One dict of cells for each row, by column.
        """
        body = {"preference": preference, "inputs": inputs}
        return self._post(Page[RowReasons], make_path("runs", run, "reasons"), body).items

    def audit(
        self,
        run: str,
        data: TableData,
        preference: Preference | None = None,
        goal: GoalLike | None = None,
        options: OptionsLike | None = None,
    ) -> Audit:
        """Measure a solution on a later file, as `TableModel.audit` does.

        Args:
            run: The id of a finished run on a table.
            data: A DataFrame, a path or a file's bytes.
            preference: The solution to audit. The default is the one that `goal` selects.
            goal: The arguments of `Model.select`, as a dict. Give this, `preference`, or both.
            options: How to read the file.

        Returns:
            The evidence and the drift in the file, and whether the limits of `goal` hold there.
        """
        response = self._send_rows(make_path("runs", run, "audit"), make_choice_query(preference, goal), data, options)
        return Audit.model_validate_json(response.content)

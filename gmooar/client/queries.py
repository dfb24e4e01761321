"""The client's methods that query a trained model."""

from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.client.connection import Connection, make_choice_query, make_path
from gmooar.client.rows import to_json_row, to_json_rows
from gmooar.io.datasets import OptionsLike
from gmooar.io.table_data import TableData, to_file_bytes
from gmooar.language.messages import Written
from gmooar.paper.datasets.image_specs import Picture
from gmooar.schema.goal import GoalLike, Selection
from gmooar.schema.preference import Preference
from gmooar.schema.preview import Preview, PreviewLayout, View
from gmooar.schema.results import Front, Point, Prediction, RowOutputs, Split, Summary
from gmooar.schema.service import Page, Predictions
from gmooar.tabular.results.audit import Audit
from gmooar.tabular.results.evidence import Evidence
from gmooar.tabular.results.explanations import Importances, RowReasons


def _drop_none(**fields: Any) -> dict[str, Any]:
    """Leave out the fields that are None, so that they get the server's defaults."""
    return {name: value for name, value in fields.items() if value is not None}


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

    def predict(self, run: str, inputs: Any = None, *, preference: Preference) -> Predictions:
        """Run the solution of a preference on some rows. Unlike `Model.predict`, it returns a record, not a list.

        Args:
            run: The id of a finished run.
            inputs: For a table, a DataFrame or one dict for each row, in which an image is a `Path`, a file's bytes or
                base64. For your own network, a batch (a tensor, an array, or a tuple or dict of them), or one dict for
                each row by the names of `forward`'s arguments. A function takes none.
            preference: A position on the slider, or loss weights by name.

        Returns:
            A record whose `predictions` has a dict for each row, beside the normalized `preference` and any `warnings`
            about the columns. A table's dicts are those of `TableModel.predict`, by objective. A network's are keyed by
            its outputs' names, and not by objective.
        """
        body = {"preference": preference, "inputs": self._to_rows(run, inputs)}
        return self._post(Predictions, make_path("runs", run, "predict"), body)

    def _to_rows(self, run: str, inputs: Any) -> Any:
        return to_json_rows(inputs, lambda: self.preview_layout(run).input_names or ["input"])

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

    def generate(
        self,
        run: str,
        prompt: str | Sequence[Mapping[str, str]] = "",
        *,
        preference: Preference,
        max_tokens: int | None = None,
        temperature: float | None = None,
        seed: int | None = None,
    ) -> str:
        """Generate text with a language model's solution, as `TunedLanguageModel.generate` does.

        Args:
            run: The id of a finished run.
            prompt: Some text, or a chat's messages.
            preference: A position on the slider, or loss weights by name.
            max_tokens: The most tokens to write. The default is 100.
            temperature: The sampling temperature. The default is 0.8. With 0, the likeliest token is taken each time.
            seed: The seed of the sampling. The default is 0.

        Returns:
            The text that follows the prompt.
        """
        sampling = _drop_none(max_tokens=max_tokens, temperature=temperature, seed=seed)
        body = {"preference": preference, "prompt": prompt} | sampling
        return self._post(Written, make_path("runs", run, "generate"), body).text

    def outputs(self, run: str, preference: Preference) -> list[RowOutputs]:
        """Return a summary of your own network's outputs on the first validation rows.

        Args:
            run: The id of a finished run.
            preference: A position on the slider, or loss weights by name.
        """
        return self._post(Page[RowOutputs], make_path("runs", run, "outputs"), {"preference": preference}).items

    def trace(self, run: str, input: Mapping[str, Any], preferences: Sequence[Preference]) -> list[Prediction]:
        """Return one row's prediction at each of many preferences, as `TableModel.trace` does.

        Args:
            run: The id of a finished run on a table.
            input: The row's cells, by column.
            preferences: The positions on the slider.
        """
        body = {"input": to_json_row(input), "preferences": preferences}
        return self._post(Page[Prediction], make_path("runs", run, "trace"), body).items

    def select(
        self,
        run: str,
        *,
        maximize: str | None = None,
        minimize: str | None = None,
        at_most: Mapping[str, float] | None = None,
        at_least: Mapping[str, float] | None = None,
        within: Mapping[str, float] | None = None,
        confidence: float | None = None,
    ) -> Selection:
        """Choose the best solution by one measure, under limits on others, as `Model.select` does.

        Args:
            run: The id of a finished run.
            maximize: The measure to make as high as the limits allow.
            minimize: The measure to make as low as the limits allow. With neither of the two, the knee is chosen.
            at_most: Upper limits, by measure.
            at_least: Lower limits, by measure.
            within: How far a measure may fall short of the best that any solution reaches, by measure.
            confidence: The probability with which the limits must hold on new rows: 0.9 by default. With 0, they are
                judged as measured on validation.

        Returns:
            The chosen solution or, if none meets the limits, the nearest, with `feasible` false.
        """
        goal = _drop_none(
            maximize=maximize,
            minimize=minimize,
            at_most=at_most,
            at_least=at_least,
            within=within,
            confidence=confidence,
        )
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

    def reasons(self, run: str, inputs: Any, *, preference: Preference) -> list[RowReasons]:
        """Measure how far each column moves each row's score from the baseline, for a table's model.

        Args:
            run: The id of a finished run.
            inputs: A table's rows, as `predict` takes them.
            preference: A position on the slider, or loss weights by name.
        """
        body = {"preference": preference, "inputs": self._to_rows(run, inputs)}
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
        content, query = to_file_bytes(data), make_choice_query(preference, goal)
        response = self._send_file(make_path("runs", run, "audit"), content, options, query)
        return Audit.model_validate_json(response.content)

"""The interface between the New run page and a kind of problem whose objectives are set on an upload."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.io.datasets import Dataset
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.fields import Schema
from gmooar_dashboard.forms.mistakes import Mistake

Objectives = dict[str, dict[str, Any]]
"""Objectives as JSON, by the number of the block that each comes from."""


class DatasetForm(ABC):
    """Asks for a problem's objectives in plain words, with one block of fields for each objective.

    Attributes:
        kind: The kind of problem.
        title: What it does with a file, as an answer to "What is the file for?".
        summary: A sentence that explains the title.
        blocks_key: A block's fields have the path (blocks_key, block number, ...). The form's other fields have the
            path of their place in the spec.
    """

    kind: str
    title: str
    summary: str
    blocks_key: str

    @abstractmethod
    def suits(self, dataset: Dataset) -> bool:
        """Tell whether this kind is worth offering for an upload."""

    def recognizes(self, dataset: Dataset) -> bool:
        """Tell whether a new upload is clearly meant for this kind, and no ordinary table."""
        return False

    def can_carry_over(self, answers: Answers, dataset: Dataset) -> bool:
        """Tell whether the answers for an earlier file apply to `dataset`: it has the first objective's column."""
        first = answers.get_text(self.blocks_key, 0, "column") or answers.get_text(self.blocks_key, 0, "chosen")
        return self.suits(dataset) and any(column.name == first for column in dataset.columns)

    @abstractmethod
    def build(self, schema: Schema, dataset: Dataset, models: list[str], answers: Answers) -> list[Node]:
        """Build the cards of questions.

        Args:
            schema: The JSON Schema of the kind's spec.
            dataset: The upload.
            models: The pretrained models that the server offers.
            answers: The answers so far.
        """

    @abstractmethod
    def to_objectives(self, blocks: Mapping[str, dict[str, Any]]) -> Objectives:
        """Convert the blocks' values, by block number, to objectives. Blank blocks are left out."""

    @abstractmethod
    def to_blocks(self, objectives: Sequence[Mapping[str, Any]]) -> dict[int, dict[str, Any]]:
        """Convert a spec's objectives to the blocks' values, without what `to_objectives` would fill in."""

    @abstractmethod
    def validate(self, objectives: Objectives, paths: Sequence[Path], dataset: Dataset) -> list[Mistake]:
        """Find the unanswered questions, and the objectives that do not fit one another.

        Args:
            objectives: The result of `to_objectives`.
            paths: The paths of all fields on the page.
            dataset: The upload.
        """

    def find_repeated_names(self, objectives: Objectives) -> list[Mistake]:
        """Find the objectives that have the name of an earlier one."""
        mistakes = []
        names = set()
        for number, objective in objectives.items():
            if objective["name"] in names:
                path = (self.blocks_key, number, "name")
                message = f"Another objective is named {objective['name']!r} too: type another name."
                mistakes.append(Mistake([path], message, stand_ins={path: f"objective {number}"}))
            names.add(objective["name"])
        return mistakes

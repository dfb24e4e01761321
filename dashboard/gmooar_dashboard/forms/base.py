"""The interface between the New run page and a kind of problem whose objectives are set on an upload."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from typing import Any

from gmooar.io.datasets import Dataset
from gmooar_dashboard.components import Node
from gmooar_dashboard.forms.answers import Answers, Path
from gmooar_dashboard.forms.errors import FieldErrors
from gmooar_dashboard.forms.fields import Schema

Objectives = dict[str, dict[str, Any]]
"""Objectives as JSON, by the number of the block that each comes from."""


class DatasetForm(ABC):
    """Asks for a problem's objectives in plain words, with one block of fields for each objective.

    Attributes:
        kind: The kind of problem.
        blocks_key: A block's fields have the path (blocks_key, block number, ...). The form's other fields have the
            path of their place in the spec.
    """

    kind: str
    blocks_key: str

    def recognizes(self, dataset: Dataset) -> bool:
        """Tell whether a new upload is clearly meant for this kind, and no ordinary table."""
        return False

    @abstractmethod
    def build(
        self, schema: Schema, dataset: Dataset, models: list[str], answers: Answers, is_new_dataset: bool
    ) -> list[Node]:
        """Build the fields.

        Args:
            schema: The JSON Schema of the kind's spec.
            dataset: The upload.
            models: The pretrained models that the server offers.
            answers: The answers so far.
            is_new_dataset: Whether those answers were about another upload.
        """

    @abstractmethod
    def to_objectives(self, blocks: Mapping[str, dict[str, Any]]) -> Objectives:
        """Convert the blocks' values, by block number, to objectives. Blank blocks are left out."""

    @abstractmethod
    def to_blocks(self, objectives: Sequence[Mapping[str, Any]]) -> dict[int, dict[str, Any]]:
        """Convert a spec's objectives to the blocks' values, without what `to_objectives` would fill in."""

    @abstractmethod
    def validate(self, objectives: Objectives, paths: Sequence[Path]) -> FieldErrors:
        """Find the errors that the server would report for the whole list of objectives, and not for one field.

        Args:
            objectives: The result of `to_objectives`.
            paths: The paths of all fields on the page.
        """

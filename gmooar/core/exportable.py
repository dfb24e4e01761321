"""The base of the models whose solutions can be shipped."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from pathlib import Path
from typing import ClassVar

from gmooar.core.model import Model
from gmooar.schema.goal import GoalLike


class ExportableModel(Model, ABC):
    """A model that gives one solution as a file which runs without gmooar, and a report on that solution."""

    export_format: ClassVar[str] = "onnx"
    """The name of what `export` gives."""
    export_suffix: ClassVar[str] = "onnx"
    """The suffix for a file that holds it."""

    @abstractmethod
    def export(self, preference: Sequence[float]) -> bytes:
        """Gives the solution of a preference as the content of one file."""

    @abstractmethod
    def report(self, preference: Sequence[float], goal: GoalLike | None = None) -> str:
        """Writes a self-contained HTML page. Given the `goal` that selected the preference, it states the rule."""

    def write_export(self, folder: Path, preference: Sequence[float]) -> str:
        """Writes the export to a folder, as `gmooar ship` does, and returns the names of what it wrote, in words."""
        content, name = self.export(preference), f"model.{self.export_suffix}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        return name

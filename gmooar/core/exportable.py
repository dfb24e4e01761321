"""The base class of models whose solutions can be exported."""

from abc import ABC, abstractmethod
from pathlib import Path
from typing import ClassVar

from gmooar.core.model import Model
from gmooar.schema.goal import GoalLike
from gmooar.schema.preference import Preference


class ExportableModel(Model, ABC):
    """A model that can export one solution as a file that runs without gmooar, and report on that solution."""

    export_format: ClassVar[str] = "onnx"
    """The name of the format that `export` returns."""
    export_suffix: ClassVar[str] = "onnx"
    """The suffix of a file in that format."""
    exports_slider: ClassVar[bool] = False
    """Whether `export(slider=True)` gives one file for all solutions, which takes the preference as an input."""

    @abstractmethod
    def export(self, preference: Preference) -> bytes:
        """Export one solution as a file that runs without gmooar.

        Args:
            preference: A position on the slider, or loss weights by name.

        Returns:
            The file's content, in the format that `export_format` names.
        """

    @abstractmethod
    def report(self, preference: Preference, goal: GoalLike | None = None) -> str:
        """Return the report on one solution, as a self-contained HTML page.

        Args:
            preference: A position on the slider, or loss weights by name.
            goal: The goal that selected the preference. If it is given, the report states the rule.

        Raises:
            InputError: If `goal` selects another preference.
        """

    def write_export(self, folder: Path, preference: Preference) -> str:
        """Write one solution's export to a folder, as `gmooar ship` does.

        Args:
            folder: The folder to write to. It is created if it does not exist.
            preference: A position on the slider, or loss weights by name.

        Returns:
            The names of what was written, as text for a message.
        """
        content, name = self.export(preference), f"model.{self.export_suffix}"
        folder.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
        return name

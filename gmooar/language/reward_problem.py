"""The problem of a language model that a user's script tuned for several rewards. It generates, and cannot score."""

import copy
from collections.abc import Mapping
from typing import Any

from pydantic import Field

from gmooar.core.problem import Source
from gmooar.language.base_model import load_base_model
from gmooar.language.language_model import LanguageModel
from gmooar.language.problem import METADATA_FILE, LanguageProblem, Stored
from gmooar.runtime.caching import shared_property
from gmooar.runtime.devices import CPU


class RewardStored(Stored):
    """What a saved model records of how the trainer prompted it, and of where the trainer ended its texts."""

    template: str | None = None
    """The chat template, if it was not the base model's own."""
    end_tokens: list[int] = Field(max_length=1_000)


class RewardProblem(LanguageProblem):
    """A frozen language model, with no texts: its figures were measured by rewards that stayed in the script.

    Args:
        spec: The problem's `RewardsSpec`.
        stored: The facts that are saved with a model.
    """

    stored: RewardStored

    def __init__(self, spec: Any, stored: RewardStored) -> None:
        super().__init__(spec, stored, tokens={})

    @classmethod
    def from_files(cls, spec: Any, files: Mapping[str, bytes]) -> Source:
        """Read the stored facts, without loading the base model."""
        return cls(spec, RewardStored.model_validate_json(files[METADATA_FILE]))

    def to_files(self, include_data: bool) -> dict[str, bytes]:
        """Write the stored facts, which have the example prompts only with `include_data`."""
        stored = self.stored if include_data else self.stored.model_copy(update={"prompts": []})
        return {METADATA_FILE: stored.model_dump_json().encode()}

    def describe_saved_rows(self) -> str:
        """Say in words which texts `to_files` holds with `include_data`."""
        return f"{len(self.prompts)} example prompts"

    @property
    def own_template(self) -> str | None:
        """The chat template that it trained with, if that is not the base model's."""
        return self.stored.template

    @shared_property
    def base(self) -> LanguageModel:
        """The process's base model, with the trainer's chat template and end tokens. The weights are not copied."""
        self._loaded_base = load_base_model(self.stored.base, CPU)  # the process keeps it only while someone holds it
        base = copy.copy(self._loaded_base)
        base.end_tokens = base.end_tokens | set(self.stored.end_tokens)
        if self.stored.template is not None:
            base.tokenizer = copy.copy(base.tokenizer)
            base.tokenizer.chat_template = self.stored.template
        return base

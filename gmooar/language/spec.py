"""The spec of a language model that is tuned for several objectives."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, Self

from pydantic import Field, PrivateAttr, field_validator

from gmooar import limits
from gmooar.errors import InputError
from gmooar.schema.base import Name, Review, Seed, Spec, Training, UploadSpec, invalid, require_unique_names
from gmooar.schema.description import Description, Metric, ObjectiveDescription
from gmooar.schema.pretrained import ModelName, PretrainedBytes

if TYPE_CHECKING:
    from gmooar.io.table import Table
    from gmooar.runtime.hub import ModelFiles
    from gmooar.schema.run import RunSpec

DESIGN_VERSION = 2
"""The version of the rules that read, split and tokenize the rows. A run keeps those that it began with."""


class _ObjectiveSpec(Spec):
    name: Name
    """The objective's name, which a preference or a goal refers to."""
    prompt: Name | Literal[False] | None = Field(
        None, description="The column of prompts: by default `prompt`, if there is one. False for none."
    )

    def _build_metric(self, key: str, label: str, explanation: str) -> Metric:
        full_key = f"{self.name}.{key}" if key else self.name
        return Metric(key=full_key, label=f"{label} ({self.name})", explanation=explanation)

    def _build_accuracy_metric(self, label: str, explanation: str) -> Metric:
        metric = self._build_metric("accuracy", label, explanation)
        return metric.model_copy(update={"unit": "percent", "better": "higher"})


class ImitateSpec(_ObjectiveSpec):
    """Makes a column's texts likely."""

    type: Literal["imitate"]
    column: Name | None = Field(
        None, description="The column of texts. By default `completion`, `messages`, `text` or `conversations`."
    )

    def describe(self) -> ObjectiveDescription:
        """Describe the negative log-likelihood, with perplexity as the headline and token accuracy beside it."""
        loss = self._build_metric("", "Loss", "The negative log-likelihood of a token, in nats.")
        perplexity = self._build_metric("perplexity", "Perplexity", "As unsure as among so many equally likely tokens.")
        accuracy = self._build_accuracy_metric("Tokens guessed", "How often the likeliest token is the text's own.")
        measures = {"loss": loss, "plotted": loss, "headline": perplexity, "others": [accuracy]}
        return ObjectiveDescription.model_validate(measures | {"name": self.name, "type": self.type, "goal": self.goal})

    @property
    def goal(self) -> str:
        """The label of this objective's end of the front."""
        return f"Most like {self.name}"


class PreferSpec(_ObjectiveSpec):
    """Direct preference optimisation (Rafailov et al., 2023)."""

    type: Literal["prefer"]
    chosen: Name = "chosen"
    """The column of the better texts."""
    rejected: Name = "rejected"
    """The column of the worse texts."""
    beta: float = Field(0.1, gt=0, le=10, description="The higher, the smaller the change that satisfies it.")

    def describe(self) -> ObjectiveDescription:
        """Describe the DPO loss, with the share of pairs won and the margin."""
        loss = self._build_metric("", "DPO loss", "The base model's is 0.693.")
        accuracy = self._build_accuracy_metric(
            "Pairs won", "How often the chosen text gained more likelihood than the rejected."
        )
        margin = self._build_metric("margin", "Margin", "The mean of how much more it gained, in nats, times beta.")
        return ObjectiveDescription(
            name=self.name,
            type=self.type,
            goal=f"Most {self.name}",
            loss=loss,
            plotted=loss,
            headline=loss,
            beside=accuracy,
            others=[margin.model_copy(update={"better": "higher"})],
        )


class StaySpec(_ObjectiveSpec):
    """Keeps the model near its base."""

    type: Literal["stay"]
    column: Name | None = Field(None, description="The texts to stay near it on. By default, the other objectives'.")

    def describe(self) -> ObjectiveDescription:
        """Describe the KL divergence from the base model."""
        loss = self._build_metric(
            "", "KL divergence", "Of the next token's distribution from the base model's, in nats."
        )
        return ObjectiveDescription(
            name=self.name, type=self.type, goal="The base model", loss=loss, plotted=loss, headline=loss
        )


LanguageObjective = ImitateSpec | PreferSpec | StaySpec


class LanguageModelSpec(UploadSpec):
    """Tune a pretrained model on your texts, and slide between what it writes."""

    implementation: ClassVar[str] = "gmooar.language.problem:LanguageProblem"
    defaults_function: ClassVar[str] = "gmooar.language.defaults:choose_defaults"
    model_class: ClassVar[str | None] = "gmooar.language.model:TunedLanguageModel"
    title: ClassVar[str] = "A language model"
    data_fields: ClassVar[frozenset[str]] = frozenset({"dataset", "read", "held_out_rows", "split_seed"})
    only_gmooar: ClassVar[bool] = True
    verbatim: ClassVar[bool] = True
    kind: Literal["language-model"] = "language-model"
    model: ModelName = Field(description="A causal language model: one of a server's list, or elsewhere a folder too.")
    objectives: list[Annotated[LanguageObjective, Field(discriminator="type")]] = Field(
        min_length=2, max_length=limits.OBJECTIVES
    )
    """What to tune for. Each one's `type` decides its other fields."""
    system: Name | Literal[False] | None = Field(
        None, description="The column of system messages: by default `system`, if there is one. False for none."
    )
    max_length: int = Field(
        256, ge=8, le=limits.TOKENS, description="A prompt and its text are cut to so many tokens together."
    )
    held_out_rows: int | None = Field(
        None,
        ge=2,
        le=limits.TEXTS,
        description="The rows of each objective for validation, and as many again for test. By default 100, but"
        " a fifth of under 500 rows, and 4% of over 2,500, up to 256.",
    )
    split_seed: Seed = Field(0, description="Apart from the run's seed, so that runs with other seeds share a split.")
    _design_version: int = PrivateAttr(DESIGN_VERSION)

    @field_validator("objectives")
    @classmethod
    def _validate_objectives(cls, objectives: list[LanguageObjective]) -> list[LanguageObjective]:
        require_unique_names(objective.name for objective in objectives)
        metric_keys = [{metric.key for metric in objective.describe().metrics} for objective in objectives]
        require_unique_names(key for keys in metric_keys for key in keys)
        if all(isinstance(objective, StaySpec) for objective in objectives):
            raise invalid("the base model is the best at `stay`: add an objective of the type `imitate` or `prefer`")
        return objectives

    def describe(self) -> Description:
        """Describe the objectives, under a title that is made of their names."""
        title = " against ".join(objective.name for objective in self.objectives)
        return Description(title=title, objectives=[each.describe() for each in self.objectives], inputs="prompts")

    @property
    def design_version(self) -> int:
        """The version of the rules that read, split and tokenize the rows."""
        return self._design_version

    @property
    def has_first_design(self) -> bool:
        """Whether a run began when fewer rows were held out, and only a chat's last message was learned."""
        return self._design_version == 1

    def get_resume_state(self) -> dict[str, Any]:
        """Return the version of the rules that read, split and tokenize the rows."""
        return {"design_version": self._design_version}

    def with_resume_state(self, state: Mapping[str, Any]) -> Self:
        """Return the spec under the rules in a run's `state`. Another split would hold out rows that it has seen."""
        other = self.model_copy()
        other._design_version = state["design_version"]
        return other

    def check_pretrained_model(self, name: str, files: "ModelFiles") -> None:
        """Raise InputError unless the config in `files` is that of a causal language model."""
        from gmooar.language.language_model import require_causal_model

        require_causal_model(name, files)

    def estimate_training_rows(self, table: "Table | None") -> float:
        """Return the number of rows in `table`, as a rough count of the training rows."""
        assert table is not None
        return len(table.frame)

    def list_pretrained_models(self) -> list[str]:
        """List the base model."""
        return [self.model]

    def estimate_pretrained_bytes(self, training: Training, table: "Table", on_gpu: bool) -> PretrainedBytes:
        """Estimate the least memory that one step takes for the base model."""
        from gmooar.language.memory import estimate_model_bytes

        return estimate_model_bytes(self, table, training.batch_size or 0, on_gpu)

    def advise_on_memory(self) -> str:
        """Say what to change so that a run takes less memory."""
        return "lower `batch_size` or `max_length`. `gradient_accumulation_steps` makes up for a smaller batch"

    def fill_defaults(self, table: "Table | None") -> Self:
        """Return the spec with its columns filled in, or raise InputError if it does not fit `table`."""
        return self.model_copy(update=dict(self.review(table).spec))

    def check_run(self, run: "RunSpec") -> None:
        """Raise InputError if `run` asks for the paper's preset, for FiLM, or sets `mixed_precision`."""
        if run.preset == "paper":
            raise InputError("preset", "the paper has no language model: choose `default`")
        if run.training.mixed_precision is not None:
            raise InputError(("training", "mixed_precision"), "a language model is in bfloat16 on any GPU that has it")
        if run.conditioning == "film":
            raise InputError("conditioning", "a language model's adapters are `low-rank`")

    def warnings(self, table: "Table | None") -> list[str]:
        """Return warnings about the rows of `table` that are left out or have no prompt."""
        return self.review(table).warnings

    def review(self, table: "Table | None") -> Review:
        """Read and split the examples of `table`, and return the completed spec with the warnings."""
        from gmooar.language.corpus import build_corpus

        assert table is not None
        corpus = build_corpus(self, table)
        return Review(corpus.spec, corpus.notes, {})

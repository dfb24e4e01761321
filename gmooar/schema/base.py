"""The base classes of specs: the training settings, and the interfaces of a problem's and a method's spec."""

import pkgutil
from abc import abstractmethod
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Annotated, Any, ClassVar, Literal, NamedTuple, Self

from pydantic import ConfigDict, Field, model_validator

from gmooar import limits
from gmooar.io.datasets import ReadOptions
from gmooar.io.records import Name as Name
from gmooar.io.records import StrictRecord
from gmooar.io.records import invalid as invalid
from gmooar.registry import METHODS
from gmooar.runtime.downloads import Remote
from gmooar.schema.description import Description
from gmooar.schema.pretrained import PretrainedBytes, require_offered

if TYPE_CHECKING:
    from gmooar.io.table import Table
    from gmooar.io.table_data import TableData
    from gmooar.runtime.hub import ModelFiles
    from gmooar.schema.defaults import DataFacts, Defaults
    from gmooar.schema.region import Region
    from gmooar.schema.run import RunSpec

Preset = Literal["default", "paper"]
Conditioning = Literal["low-rank", "film"]
Groups = dict[str, dict[str, int]]
Seed = Annotated[int, Field(ge=0, le=limits.SEED)]


class Spec(StrictRecord):
    """The base of specs and of a recipe's settings."""


class Training(Spec):
    """Training settings. Each one that is given overrides the preset's value."""

    epochs: int | None = Field(None, ge=1, le=limits.EPOCHS, description="Passes over the training rows.")
    steps: int | None = Field(None, ge=1, le=limits.STEPS, description="Updates of the weights, in place of epochs.")
    batch_size: int | None = Field(None, ge=2, le=limits.BATCH_SIZE, description="Rows in one step.")
    learning_rate: float | None = Field(None, gt=0, description="How fast the weights move.")
    vector_learning_rate: float | None = Field(
        None, ge=0, le=10, description="How fast the reference vectors move. 0 freezes them."
    )
    mixed_precision: bool | None = Field(None, description="Learn in bfloat16: for large networks on a GPU.")
    compile: bool | None = Field(None, description="Learn through `torch.compile`: for small networks on a GPU.")
    optimizer: Literal["adamw", "adam", "sgd"] | None = Field(
        None, description="The weights' optimizer. `sgd` has a momentum of 0.9."
    )
    weight_decay: float | None = Field(None, ge=0, description="The weight decay on the base model's matrices.")
    scheduler: Literal["cosine", "linear", "constant"] | None = Field(
        None, description="How the learning rate falls. `cosine` and `linear` warm up for a tenth of the run."
    )
    max_grad_norm: float | None = Field(None, gt=0, description="A longer gradient is cut to this length.")
    gradient_accumulation_steps: int | None = Field(
        None,
        ge=1,
        le=limits.ACCUMULATED_BATCHES,
        description="The batches whose mean gradient makes one step.",
        json_schema_extra={"label": "Accumulated batches"},
    )
    processes: int | None = Field(
        None, ge=1, le=limits.PROCESSES, description="How many share each batch, each on a device of its own."
    )

    @model_validator(mode="after")
    def _refuse_epochs_with_steps(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise invalid("give epochs or steps, not both", code="two_lengths", fields=["epochs", "steps"])
        return self


class SpecDefaults(Spec):
    """The values for the fields that a run's spec and its method's spec leave out."""

    training: Training
    solutions: int
    reference_point: list[float] | None = None
    start: Literal["random", "even"]
    penalty: float
    bandwidth: float
    concentration: list[float] | None = None
    """The parameters of the Dirichlet that COSMOS draws its vectors from. With None, it trains on fixed vectors."""
    kernel: Literal["riesz", "gaussian", "exponential"]
    conditioning: Conditioning | None = None
    """None if the problem offers no choice of conditioning."""
    rank: int | None = None


def _mark_kind_required(schema: dict[str, Any]) -> None:
    """Mark `kind` as required in a JSON Schema. It has a default in Python, but in JSON it selects the class."""
    schema["required"] = sorted({"kind", *schema.get("required", [])})


class Review(NamedTuple):
    """A validated problem, with what to tell the user before it is trained.

    Attributes:
        spec: The spec with its defaults filled in.
        warnings: What would train, but give misleading results.
        groups: For each fairness objective, the number of rows in each of its groups.
    """

    spec: "ProblemSpec"
    warnings: list[str]
    groups: Groups


@dataclass(frozen=True)
class Capabilities:
    """The ways in which a kind of problem changes what a run's spec may ask for, and what a method may assume.

    Attributes:
        sets_batch_size: Whether the problem makes its own batches, so that a spec cannot give their size.
        can_compile: Whether its passes survive `torch.compile`. One that is differentiated twice does not.
        offers_scalariser: Whether a spec may choose the method's `scalariser`.
        may_freeze_layers: Whether some layers of its network may not train.
        has_published_baselines: Whether the paper gives the baselines' learning rates for such problems.
    """

    sets_batch_size: bool = False
    can_compile: bool = False
    offers_scalariser: bool = False
    may_freeze_layers: bool = False
    has_published_baselines: bool = False


class ProblemSpec(Spec):
    """A problem as JSON. A subclass declares its settings as fields, and its code and traits as class variables."""

    model_config = ConfigDict(json_schema_extra=_mark_kind_required)
    implementation: ClassVar[str]
    """Names its `BaseProblem` as "module:Name". The class is imported only to train or predict."""
    defaults_function: ClassVar[str]
    """Names, as "module:name", a function from a `RunSpec` and its `DataFacts` to its `Defaults`."""
    model_class: ClassVar[str | None] = None
    """Names its subclass of `Model` as "module:Name". With None, `fit` and `load` give a `Model` itself."""
    title: ClassVar[str]
    remotes: ClassVar[tuple[Remote, ...]] = ()
    """The public files that it reads."""
    large_network: ClassVar[bool] = False
    """Whether its network is too large for a baseline that holds many copies of the weights."""
    only_gmooar: ClassVar[bool] = False
    """Whether no method but GMOOAR can train it."""
    data_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields that choose its data and its split, and leave the meaning of its objectives alone."""
    verbatim: ClassVar[bool] = False
    """Whether it takes its table's cells exactly as the file has them, and not parsed."""
    pretrained_field: ClassVar[str] = "model"
    """The field that names its pretrained models, if it has any."""
    kind: str

    @property
    def cannot_predict(self) -> str | None:
        """The reason why a model of this problem cannot predict here, or None if the problem's code is available."""
        return None

    @abstractmethod
    def describe(self) -> Description:
        """Describe the problem's objectives, metrics and inputs, without loading its data."""

    @property
    def capabilities(self) -> Capabilities:
        """What a run's spec may ask of this kind of problem."""
        return Capabilities()

    def read_table(self) -> "Table | None":
        """Read the user's table from the paths that the spec names, or return None if the problem has no table."""
        return None

    def get_model_class(self) -> str | None:
        """Return `model_class`. A spec overrides this where its fields decide the class."""
        return self.model_class

    def get_definition(self) -> dict[str, Any]:
        """Return the values that define the objectives, by a readable name. Compared runs must agree on them."""
        return self.model_dump(mode="json", include=self.get_defining_fields())

    def get_defining_fields(self) -> set[str]:
        """Return the fields that define the objectives. Runs that are compared may differ in the others."""
        return type(self).model_fields.keys() - self.data_fields

    def estimate_training_rows(self, table: "Table | None") -> float:
        """Estimate the number of training rows from the user's `table`, if any. Return 0 if it is not known."""
        return 0

    def choose_defaults(self, run: "RunSpec", facts: "DataFacts") -> "Defaults":
        """Choose this kind's defaults, by calling the function that `defaults_function` names.

        Args:
            run: The run's spec, which holds this problem.
            facts: What is known of the data.
        """
        defaults: Defaults = pkgutil.resolve_name(self.defaults_function)(run, facts)
        return defaults

    def get_resume_state(self) -> dict[str, Any]:
        """Return what a checkpoint must record of the spec beyond its fields, as JSON."""
        return {}

    def with_resume_state(self, state: Mapping[str, Any]) -> Self:
        """Return the spec as it was when a run began, from a `state` that holds what `get_resume_state` returned."""
        return self

    @property
    def dataset_name(self) -> str | None:
        """The user's table that the problem needs: an id on a server, a path elsewhere."""
        return None

    @property
    def test_dataset_name(self) -> str | None:
        """The user's separate test table, if any: an id on a server, a path elsewhere."""
        return None

    def fill_defaults(self, table: "Table | None") -> Self:
        """Validate the spec, and return it with its own defaults filled in.

        Args:
            table: The user's table, or None if the problem has none.

        Raises:
            InputError: If the spec does not fit the table.
        """
        return self

    def check_run(self, run: "RunSpec") -> None:
        """Raise InputError if the rest of the spec `run` asks for something that this problem cannot do."""

    def warnings(self, table: "Table | None") -> list[str]:
        """List what would train but give misleading results, given the user's `table` if there is one."""
        return []

    def review(self, table: "Table | None") -> Review:
        """Validate the spec, fill in its defaults and collect its warnings.

        Args:
            table: The user's table, or None if the problem has none.

        Raises:
            InputError: If the spec does not fit the table.
        """
        spec = self.fill_defaults(table)
        return Review(spec, spec.warnings(table), {})

    def list_pretrained_models(self) -> list[str]:
        """List the pretrained models that the spec names, once its defaults are filled in."""
        return []

    def with_offered_models(self, offered: Sequence[str], table: "Table | None") -> Self:
        """Return the spec with any pretrained model that it leaves open chosen from a server's list.

        Args:
            offered: The names of the models that the server allows.
            table: The user's table, or None if the problem has none.

        Raises:
            InputError: If the spec names a model that is not in `offered`.
        """
        for model in self.list_pretrained_models():
            require_offered(model, offered, ("problem", self.pretrained_field))
        return self

    def estimate_pretrained_bytes(self, training: Training, table: "Table", on_gpu: bool) -> PretrainedBytes:
        """Estimate the least memory that one step takes for the pretrained models that are on this machine.

        Args:
            training: The run's training settings, with their defaults filled in.
            table: The user's table.
            on_gpu: Whether the run is on a CUDA GPU.
        """
        return PretrainedBytes()

    def check_pretrained_model(self, name: str, files: "ModelFiles") -> None:
        """Raise InputError if the model `name` is of no use, by the config in `files`. Its weights may be missing."""

    def advise_on_memory(self) -> str:
        """Say what to change so that a run takes less memory, as the end of a sentence."""
        return "lower `batch_size` or `solutions`, or on a GPU set `mixed_precision`"


class UploadSpec(ProblemSpec):
    """A problem on a user's file."""

    dataset: str = Field(min_length=1, max_length=4096, description="An upload's id; for `gmooar train`, a path.")
    read: ReadOptions | None = Field(None, description="How `gmooar train` reads the file. An upload has its own.")

    @property
    def dataset_name(self) -> str:
        """The user's table: an id on a server, a path elsewhere."""
        return self.dataset

    def read_table(self, data: "TableData | None" = None) -> "Table":
        """Read the table from the paths that the spec names, or from `data` in the place of its `dataset`.

        Raises:
            InputError: If a file is missing, or is not a table.
        """
        from gmooar.io.reading import read_tables, read_verbatim, to_table_file

        data = self.dataset if data is None else data
        if self.verbatim:
            return read_verbatim(to_table_file(data, self.read))
        return read_tables(data, self.test_dataset_name, self.read)


def require_unique_names(names: Iterable[str]) -> None:
    """Raise a validation error if two of the objectives' `names` are the same."""
    for name, count in Counter(names).items():
        if count > 1:
            raise invalid(f"two objectives are named {name!r}: give each its own name")


class MethodSpec(Spec):
    """A method as JSON. `implementations` names its `Method` for each preset."""

    model_config = ConfigDict(json_schema_extra=_mark_kind_required)
    implementations: ClassVar[dict[Preset, str]]
    """Names its `Method` for each preset, as "module:Name"."""
    title: ClassVar[str]
    """Its name on a page."""
    adapts_vectors: ClassVar[bool] = False
    """Whether it learns its reference vectors."""
    has_own_conditioner: ClassVar[bool] = False
    """Whether it replaces the problem's conditioner, so that a spec cannot choose `conditioning` or `rank`."""
    continuous: ClassVar[bool] = True
    """Whether there are solutions between those of its vectors."""
    kind: str

    @property
    def cannot_predict(self) -> str | None:
        """The reason why a model of this method cannot predict here, or None if the method's code is available."""
        return None

    @property
    def is_built_in(self) -> bool:
        """Whether the method is part of gmooar. A plug-in's method takes its own steps, whatever the recipe says."""
        return self.kind in METHODS.built_in

    def check_run(self, run: "RunSpec") -> None:
        """Raise InputError if the method's fields do not fit the rest of the spec `run`."""

    @classmethod
    def explain_unsupported(cls, problem: type[ProblemSpec]) -> str | None:
        """Return the reason why the method cannot train the kind of `problem`, or None if it can."""
        return f"{cls.title} cannot train this problem: choose GMOOAR" if problem.only_gmooar else None

    @property
    def region_of_interest(self) -> "Region | None":
        """The region that confines the reference vectors, or None if they are not confined."""
        return None

    def adjust_defaults(self, defaults: "Defaults", run: "RunSpec") -> "Defaults":
        """Return the problem's defaults as this method needs them.

        Args:
            defaults: The problem's defaults. They include GMOOAR's settings, which this implementation removes.
            run: The run's spec.
        """
        return replace(defaults, method=None)

    def training(self, preset: Preset, defaults: SpecDefaults) -> Training:
        """Choose the defaults for the run's `training`.

        Args:
            preset: The run's preset.
            defaults: The defaults that were chosen for the run's spec.
        """
        return defaults.training.model_copy(update={} if self.adapts_vectors else {"vector_learning_rate": None})

    def fill_defaults(self, preset: Preset, defaults: SpecDefaults, description: Description) -> Self:
        """Validate the spec, and return it with its own defaults filled in.

        Args:
            preset: The run's preset.
            defaults: The defaults that were chosen for the run's spec.
            description: The problem's description.

        Raises:
            InputError: If the method cannot run on the problem.
        """
        return self

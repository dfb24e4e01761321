"""What all specs share: strictness, names, and the interfaces of a problem's and a method's spec."""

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
    """Single values that override the preset's."""

    epochs: int | None = Field(None, ge=1, le=limits.EPOCHS, description="Passes over the training rows.")
    steps: int | None = Field(None, ge=1, le=limits.STEPS, description="Updates of the weights, in place of epochs.")
    batch_size: int | None = Field(None, ge=2, le=limits.BATCH_SIZE, description="Rows in one step.")
    learning_rate: float | None = Field(None, gt=0, description="How fast the weights move.")
    vector_learning_rate: float | None = Field(
        None, ge=0, le=10, description="How fast the reference vectors move. 0 freezes them."
    )
    mixed_precision: bool | None = Field(None, description="Learn in bfloat16: for large networks on a GPU.")
    compile: bool | None = Field(None, description="Learn through `torch.compile`: for small networks on a GPU.")
    optimizer: Literal["adamw", "adam", "sgd"] | None = Field(None, description="`sgd` has a momentum of 0.9.")
    weight_decay: float | None = Field(None, ge=0, description="On the plain network's matrices.")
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
    def _one_length(self) -> Self:
        if self.epochs is not None and self.steps is not None:
            raise invalid("give epochs or steps, not both")
        return self


class SpecDefaults(Spec):
    """What fills in the fields that a run's spec and its method's leave out."""

    training: Training
    solutions: int
    reference_point: list[float] | None = None
    start: Literal["random", "even"]
    penalty: float
    bandwidth: float
    concentration: list[float] | None = None
    """Of the Dirichlet that COSMOS draws its vectors from. Without one, it trains on its fixed vectors."""
    kernel: Literal["riesz", "gaussian", "exponential"]
    conditioning: Conditioning | None = None
    """None where there is no choice."""
    rank: int | None = None


def _kind_required(schema: dict[str, Any]) -> None:
    """It has a default for Python's sake, but in JSON it is what names the class."""
    schema["required"] = sorted({"kind", *schema.get("required", [])})


class Review(NamedTuple):
    """What there is to tell a person before a problem is trained."""

    checked: "ProblemSpec"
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
    """A problem as JSON. `implementation` names its `BaseProblem`, which is imported only to train or predict."""

    model_config = ConfigDict(json_schema_extra=_kind_required)
    implementation: ClassVar[str]
    defaults_function: ClassVar[str]
    """Names, as "module:name", a function from a `RunSpec` and its `DataFacts` to its `Defaults`."""
    model_class: ClassVar[str | None] = None
    """Names its subclass of `Model` as "module:Name". With None, `fit` and `load` give a `Model` itself."""
    title: ClassVar[str]
    remotes: ClassVar[tuple[Remote, ...]] = ()
    """The public files that it reads."""
    large_network: ClassVar[bool] = False
    only_gmooar: ClassVar[bool] = False
    data_fields: ClassVar[frozenset[str]] = frozenset()
    """The fields that choose its data and its split, and leave the meaning of its objectives alone."""
    verbatim: ClassVar[bool] = False
    """Whether it takes its table's cells exactly as the file has them, and not parsed."""
    pretrained_field: ClassVar[str] = "model"
    """The field that names its pretrained models, if it has any."""
    kind: str

    @property
    def cannot_predict(self) -> str | None:
        """The reason, if its code is not here."""
        return None

    @abstractmethod
    def describe(self) -> Description: ...

    @property
    def capabilities(self) -> Capabilities:
        """What a run's spec may ask of this kind of problem."""
        return Capabilities()

    def read_table(self) -> "Table | None":
        """Reads the user's table from the paths that the spec names, if the problem has one."""
        return None

    def get_model_class(self) -> str | None:
        """Gives `model_class`. A spec overrides this where its fields decide the class."""
        return self.model_class

    def get_definition(self) -> dict[str, Any]:
        """Gives what the objectives measure, by a name for people. Only runs with equal definitions can be compared."""
        return self.model_dump(mode="json", include=self.get_defining_fields())

    def get_defining_fields(self) -> set[str]:
        """Gives the fields that define the objectives. Runs that are compared may differ in the others."""
        return type(self).model_fields.keys() - self.data_fields

    def training_rows(self, table: "Table | None") -> float:
        """Roughly, before the data is loaded; 0 if that cannot be said."""
        return 0

    def choose_defaults(self, run: "RunSpec", facts: "DataFacts") -> "Defaults":
        """Gives this kind's defaults for a run, by calling the function that `defaults_function` names."""
        defaults: Defaults = pkgutil.resolve_name(self.defaults_function)(run, facts)
        return defaults

    def get_resume_state(self) -> dict[str, Any]:
        """Gives what a checkpoint must record of the spec beyond its fields, as JSON."""
        return {}

    def with_resume_state(self, state: Mapping[str, Any]) -> Self:
        """Gives the spec as it was when a run began, from a mapping that holds what `get_resume_state` gave then."""
        return self

    @property
    def dataset_name(self) -> str | None:
        """The user's table that the problem needs: an id on a server, a path elsewhere."""
        return None

    @property
    def test_dataset_name(self) -> str | None:
        return None

    def checked(self, table: "Table | None") -> Self:
        """The spec with its own defaults filled in. Raises InputError if it does not fit `table`."""
        return self

    def check_run(self, run: "RunSpec") -> None:
        """Raises InputError where the rest of a run's spec asks for what this problem cannot do."""

    def warnings(self, table: "Table | None") -> list[str]:
        """What would train, but mislead."""
        return []

    def review(self, table: "Table | None") -> Review:
        checked = self.checked(table)
        return Review(checked, checked.warnings(table), {})

    def pretrained_models(self) -> list[str]:
        """Lists the pretrained models that a checked spec names."""
        return []

    def with_offered_models(self, offered: Sequence[str], table: "Table | None") -> Self:
        """Gives the spec with any pretrained model that it leaves open chosen from a server's list.

        Raises:
            InputError: If the spec names a model that is not in `offered`.
        """
        for model in self.pretrained_models():
            require_offered(model, offered, ("problem", self.pretrained_field))
        return self

    def estimate_pretrained_bytes(self, training: Training, table: "Table", on_gpu: bool) -> PretrainedBytes:
        """Estimates the least memory that one step takes for the pretrained models that are on this machine."""
        return PretrainedBytes()

    def advise_on_memory(self) -> str:
        """Says what to change so that a run takes less memory, as the end of a sentence."""
        return "lower `batch_size` or `solutions`, or on a GPU set `mixed_precision`"


class UploadSpec(ProblemSpec):
    """A problem on a user's file."""

    dataset: str = Field(min_length=1, max_length=4096, description="An upload's id; for `gmooar train`, a path.")
    read: ReadOptions | None = Field(None, description="How `gmooar train` reads the file. An upload has its own.")

    @property
    def dataset_name(self) -> str:
        """The user's table: an id on a server, a path elsewhere."""
        return self.dataset

    def read_table(self) -> "Table":
        """Reads the table from the paths that the spec names.

        Raises:
            InputError: If a file is missing, or is no table.
        """
        from gmooar.io.reading import read_tables, read_verbatim
        from gmooar.io.table import TableFile
        from gmooar.io.table_data import file_bytes

        if self.verbatim:
            return read_verbatim(TableFile(file_bytes(self.dataset), self.read or ReadOptions()))
        return read_tables(self.dataset, self.test_dataset_name, self.read)


def require_unique_names(names: Iterable[str]) -> None:
    """Raises a validation error if two objectives have the same name."""
    for name, count in Counter(names).items():
        if count > 1:
            raise invalid(f"two objectives are named {name!r}: give each its own name")


class MethodSpec(Spec):
    """A method as JSON. `implementations` names its `Method` for each preset."""

    model_config = ConfigDict(json_schema_extra=_kind_required)
    implementations: ClassVar[dict[Preset, str]]
    title: ClassVar[str]
    adapts_vectors: ClassVar[bool] = False
    has_own_conditioner: ClassVar[bool] = False
    """Whether it replaces the problem's conditioner, so that a spec cannot choose `conditioning` or `rank`."""
    continuous: ClassVar[bool] = True
    """Whether there are solutions between those of its vectors."""
    kind: str

    @property
    def cannot_predict(self) -> str | None:
        """The reason, if its code is not here."""
        return None

    @property
    def is_built_in(self) -> bool:
        """Whether the method is one of ours. A plug-in's takes its own steps, whatever the recipe says."""
        return self.kind in METHODS.built_in

    def check_run(self, run: "RunSpec") -> None:
        """Raises InputError where the method's fields do not fit the rest of a run's spec."""

    @classmethod
    def why_not(cls, problem: type[ProblemSpec]) -> str | None:
        """The reason, if it cannot run on a kind of problem."""
        return f"{cls.title} cannot train this problem: choose GMOOAR" if problem.only_gmooar else None

    @property
    def region_of_interest(self) -> "Region | None":
        return None

    def adjust_defaults(self, defaults: "Defaults", run: "RunSpec") -> "Defaults":
        """Gives the problem's defaults as this method needs them. They come with GMOOAR's settings, which go here."""
        return replace(defaults, method=None)

    def training(self, preset: Preset, recipe: SpecDefaults) -> Training:
        """The defaults for the run's `training`."""
        return recipe.training.model_copy(update={} if self.adapts_vectors else {"vector_learning_rate": None})

    def checked(self, preset: Preset, recipe: SpecDefaults, description: Description) -> Self:
        """The spec with its own defaults filled in. Raises InputError if it cannot run on the problem."""
        return self

"""Specs of problems and methods whose code is not ours: a caller's, a plug-in's, or one that is not installed here."""

from typing import TYPE_CHECKING, Any, ClassVar, Literal

from pydantic import ConfigDict, Field
from pydantic.json_schema import SkipJsonSchema

from gmooar import limits
from gmooar.registry import OWN_KIND, USER_CODE_KINDS, USER_CODE_PROBLEM
from gmooar.schema.base import Capabilities, MethodSpec, Name, ProblemSpec, Spec
from gmooar.schema.defaults import DataFacts, Defaults
from gmooar.schema.description import Description, Metric, ObjectiveDescription
from gmooar.schema.loss_weights import Range

if TYPE_CHECKING:
    from gmooar.schema.run import RunSpec

_QUICK_ROWS = 1_024


class ObjectiveSignature(Spec):
    """One objective of a user's code: its name, its direction and the names of its metrics."""

    name: Name
    maximize: bool = False
    metrics: list[Name] = []
    weight: Range | None = None
    """The lowest and highest weight of a network's loss, if the user gave any."""

    @property
    def loss_key(self) -> str:
        """The key of the value that is minimised, which is the negated objective if that is to be maximised."""
        return f"{self.name}.negated" if self.maximize else self.name

    def describe(self, kind: Literal["function", "loss"]) -> ObjectiveDescription:
        """Describe the objective. Its `kind` is "function" for a function's output, and "loss" for a network's."""
        own = Metric(key=self.name, label=self.name, better="higher" if self.maximize else "lower")
        loss = Metric(key=self.loss_key, label=f"{self.name}, negated") if self.maximize else own
        metrics = [Metric(key=f"{self.name}.{key}", label=f"{self.name} {key}", better=None) for key in self.metrics]
        return ObjectiveDescription(
            name=self.name,
            type=kind,
            goal=f"{'Highest' if self.maximize else 'Lowest'} {self.name}",
            loss=loss,
            plotted=loss,
            headline=own,
            beside=metrics[0] if metrics else None,
            others=metrics[1:],
        )


class Signature(Spec):
    """Everything that is known of a user's problem without its code."""

    title: Name
    objectives: list[ObjectiveSignature] = Field(min_length=2, max_length=limits.OBJECTIVES)
    bounds: list[tuple[float, float]] | None = None
    """The lower and upper bound of each of a function's variables. None for a network."""
    constrained: bool = False
    validation_rows: int = 0
    training_batches: int | None = None
    """The length of a network's training loader, if it has one."""

    own_loop: bool = False
    """Whether the user's own loop trains it, and not `fit`."""
    metrics: list[Name] = []
    """The metrics that belong to no one objective, as those of a user's `evaluate` do. Their names are their keys."""

    @property
    def metric_keys(self) -> list[str]:
        """The keys of all the user's metrics."""
        return [f"{each.name}.{name}" for each in self.objectives for name in each.metrics] + self.metrics

    @property
    def form(self) -> str:
        """The code's key in `USER_CODE_KINDS`."""
        return "function" if self.bounds else "network"

    def describe(self) -> Description:
        """Describe the problem's objectives and inputs."""
        objectives = [objective.describe("function" if self.bounds else "loss") for objective in self.objectives]
        for name in self.metrics:  # the first few are quoted beside the objectives
            metric = Metric(key=name, label=name, better=None)
            free = next((objective for objective in objectives if objective.beside is None), None)
            if free is None:
                objectives[-1].others.append(metric)
            else:
                free.beside = metric
        return Description(
            title=self.title,
            objectives=objectives,
            inputs="none" if self.bounds else "tensors",
            bounds=self.bounds,
            own_loop=self.own_loop,
            quick_rows=_QUICK_ROWS if self.validation_rows > 2 * _QUICK_ROWS else None,
        )


class UserCodeKind(ProblemSpec):
    """The base of the specs in `USER_CODE_KINDS`, each of which holds the rules for one form of a user's code."""

    implementation: ClassVar[str] = USER_CODE_PROBLEM
    kind: str = OWN_KIND
    signature: Signature

    def describe(self) -> Description:
        """Describe the problem by its signature."""
        return self.signature.describe()


class SignatureSpec(ProblemSpec):
    """A problem that is made of a user's code. Its signature says which kind's rules hold for it."""

    implementation = USER_CODE_PROBLEM
    outline: SkipJsonSchema[Signature | None] = None
    """Its signature, under the name that stored specs have for it."""

    def describe(self) -> Description:
        """Describe the problem by its signature, which must be filled in."""
        assert self.outline is not None
        return self.outline.describe()

    @property
    def _delegate(self) -> ProblemSpec:
        assert self.outline is not None
        kind: type[UserCodeKind] = USER_CODE_KINDS[self.outline.form]
        return kind(signature=self.outline)

    @property
    def capabilities(self) -> Capabilities:
        """What a run's spec may ask of this form of code."""
        return self._delegate.capabilities

    def choose_defaults(self, run: "RunSpec", facts: DataFacts) -> Defaults:
        """Choose the defaults of this form of code."""
        return self._delegate.choose_defaults(run, facts)

    def advise_on_memory(self) -> str:
        """Say what to change so that a run of this form of code takes less memory."""
        return self._delegate.advise_on_memory()

    def get_model_class(self) -> str | None:
        """Return the class of a model that is trained on this form of code."""
        return self._delegate.get_model_class()

    def get_definition(self) -> dict[str, Any]:
        """Return the objectives' goals, which are all that is known of a user's code."""
        return {"goals": [objective.goal for objective in self.describe().objectives]}

    def get_defining_fields(self) -> set[str]:
        """Return the signature's field alone. A plug-in's arguments count as settings."""
        return {"outline"}


class OwnSpec(SignatureSpec):
    """A problem that was passed to `fit`, or that of a plug-in which is not installed here."""

    model_config = ConfigDict(extra="allow")
    title = "Your own problem"
    kind: Name = OWN_KIND
    outline: Signature

    @property
    def cannot_predict(self) -> str:
        """The reason why its model cannot predict here: the code was not saved, or the plug-in is missing."""
        if self.kind == OWN_KIND:
            return "Its network and losses are code that stayed where it was fitted, and only weights travel."
        return _describe_absence("problem", self.kind)


class AbsentProblemSpec(ProblemSpec):
    """A stored spec of a kind that a plug-in added, where that plug-in is not installed."""

    model_config = ConfigDict(extra="allow")
    title = "A plug-in's problem"
    kind: Name

    def describe(self) -> Description:
        """Return a title alone, since only the plug-in knows the objectives. A finished run's summary has them."""
        return Description(title=self.kind, objectives=[], inputs="none")

    @property
    def cannot_predict(self) -> str:
        """A message that names the missing plug-in."""
        return _describe_absence("problem", self.kind)


def _describe_absence(part: str, kind: str) -> str:
    return f"The plug-in with the {part} {kind!r} is not installed here, or takes other settings."


class AbsentMethodSpec(MethodSpec):
    """A stored spec of a plug-in's method, where that plug-in is not installed."""

    model_config = ConfigDict(extra="allow")
    title = "A plug-in's method"
    kind: Name

    @property
    def cannot_predict(self) -> str:
        """A message that names the missing plug-in."""
        return _describe_absence("method", self.kind)

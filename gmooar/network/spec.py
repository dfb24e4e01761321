"""The spec of a user's own network."""

from typing import ClassVar

from gmooar.network.defaults import choose_defaults
from gmooar.schema.base import Capabilities
from gmooar.schema.defaults import DataFacts, Defaults
from gmooar.schema.run import RunSpec
from gmooar.schema.user_code import UserCodeKind


class NetworkSpec(UserCodeKind):
    """What holds for every problem that is made of a user's module, loaders and losses."""

    model_class: ClassVar[str | None] = "gmooar.network.model:NetworkModel"

    def choose_defaults(self, run: RunSpec, facts: DataFacts) -> Defaults:
        """Choose the defaults, which also depend on the objectives' weights and on the training loader's length."""
        return choose_defaults(run, facts, self.signature)

    @property
    def capabilities(self) -> Capabilities:
        """The kind's capabilities: the loaders make the batches, and the network may be compiled or partly frozen."""
        return Capabilities(sets_batch_size=True, can_compile=True, offers_scalariser=True, may_freeze_layers=True)

    def advise_on_memory(self) -> str:
        """Say what to change so that a run takes less memory."""
        return "lower the loaders' `batch_size`, or on a GPU set `mixed_precision`"

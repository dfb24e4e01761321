"""Every kind of problem, method and conditioner, by name.

This is the only module that lists them. It does so by "module:Name" strings, so looking one up imports that one alone.
Installed packages add problems and methods through the entry points `gmooar.problems` and `gmooar.methods`.
"""

import functools
import logging
import pkgutil
from collections.abc import Iterator, Mapping
from importlib.metadata import entry_points
from typing import Any

logger = logging.getLogger(__name__)

OWN_KIND = "own"
"""The kind of a problem that is passed to `fit` as code. No plug-in may take this name."""


class Registry(Mapping[str, type[Any]]):
    """A mapping from names to classes, which imports each class when it is first looked up.

    Args:
        built_in: The library's own classes by name, each as "module:Name".
        group: The entry point group through which installed packages may add more.
        adapter: A function, as "module:name", that makes a class from an entry point's name and object.
    """

    def __init__(self, built_in: dict[str, str], group: str | None = None, adapter: str | None = None) -> None:
        self.built_in = built_in
        self._group = group
        self._adapter = adapter

    @functools.cached_property
    def _plugged_in(self) -> dict[str, type[Any]]:
        """The plug-ins' classes by name. They load on first use, since they import gmooar and torch themselves."""
        if self._group is None or self._adapter is None:
            return {}
        adapt = pkgutil.resolve_name(self._adapter)
        classes = {}
        for entry in entry_points(group=self._group):
            try:
                if entry.name in (*self.built_in, *SCRIPT_KINDS, OWN_KIND):
                    raise ValueError("the name is taken")
                classes[entry.name] = adapt(entry.name, entry.load())
            except Exception as error:  # one broken package must not take the others with it
                logger.warning("The plug-in %r (%s) is left out: %r", entry.name, entry.value, error)
        return classes

    def __getitem__(self, name: str) -> type[Any]:
        if name in self.built_in:
            found: type[Any] = pkgutil.resolve_name(self.built_in[name])
            return found
        return self._plugged_in[name]

    def __iter__(self) -> Iterator[str]:
        return iter([*self.built_in, *self._plugged_in])

    def __len__(self) -> int:
        return len(self.built_in) + len(self._plugged_in)


PROBLEMS = Registry(
    {
        "adult": "gmooar.paper.datasets.table_specs:AdultSpec",
        "adult-by-age": "gmooar.paper.datasets.table_specs:AdultByAgeSpec",
        "compas": "gmooar.paper.datasets.table_specs:CompasSpec",
        "default-credit": "gmooar.paper.datasets.table_specs:DefaultCreditSpec",
        "image-codec": "gmooar.network.codec.spec:CodecSpec",
        "dtlz2": "gmooar.function.spec:Dtlz2Spec",
        "scaled-dtlz2": "gmooar.function.spec:ScaledDtlz2Spec",
        "maf1": "gmooar.function.spec:Maf1Spec",
        "multi-digits": "gmooar.paper.datasets.image_specs:MultiDigitsSpec",
        "multi-mnist": "gmooar.paper.datasets.image_specs:MultiMnistSpec",
        "multi-fashion": "gmooar.paper.datasets.image_specs:MultiFashionSpec",
        "multi-fashion-mnist": "gmooar.paper.datasets.image_specs:MultiFashionMnistSpec",
        "celeba": "gmooar.paper.datasets.image_specs:CelebaSpec",
        "table": "gmooar.tabular.spec:TableSpec",
        "language-model": "gmooar.language.spec:LanguageModelSpec",
    },
    group="gmooar.problems",
    adapter="gmooar.schema.plugins:adapt_problem",
)
"""The `ProblemSpec` of each kind that a spec may name."""

USER_CODE_KINDS = Registry(
    {"network": "gmooar.network.spec:NetworkSpec", "function": "gmooar.function.spec:FunctionSpec"}
)
"""The `ProblemSpec` of each form that a user's code can take. No spec names these: the code's signature does."""

SCRIPT_KINDS = Registry({"rewards": "gmooar.language.reward_spec:RewardsSpec"})
"""The `ProblemSpec` of each kind that another library trains, in a user's script. Only a stored spec may name one."""

USER_CODE_PROBLEM = "gmooar.core.user_problem:OwnProblem"
"""The base class of problems that are made of a user's code."""

METHODS = Registry(
    {
        "gmooar-u": "gmooar.methods.spec:GmooarUSpec",
        "gmooar-hv": "gmooar.methods.spec:GmooarHvSpec",
        "cosmos": "gmooar.paper.baselines.spec:CosmosSpec",
        "phn-ls": "gmooar.paper.baselines.spec:PhnLsSpec",
        "phn-epo": "gmooar.paper.baselines.spec:PhnEpoSpec",
        "epo": "gmooar.paper.baselines.spec:EpoSpec",
        "moo-svgd": "gmooar.paper.baselines.spec:MooSvgdSpec",
    },
    group="gmooar.methods",
    adapter="gmooar.schema.plugins:adapt_method",
)
"""The `MethodSpec` of each method that a spec may name."""

DEFAULT_METHOD = "gmooar-u"

CONDITIONERS = Registry(
    {
        "film": "gmooar.conditioners.film:Film",
        "low-rank": "gmooar.conditioners.lora:LowRank",
        "offsets": "gmooar.conditioners.offsets:Offsets",
        "concat": "gmooar.paper.baselines.concat:Concat",
        "hypernetwork": "gmooar.paper.baselines.hypernetwork:Hypernetwork",
        "ensemble": "gmooar.paper.baselines.ensemble:Ensemble",
        "experts": "gmooar.function.experts:Experts",
        "multipliers": "gmooar.tabular.postprocessing.multipliers:Multipliers",
        "low-rank encoders": "gmooar.tabular.encoders.tuned:Tuned",
        "adapters": "gmooar.language.adapters:Adapters",
    }
)
"""The `Conditioner` of each kind that a recipe may name."""

STEP_STRATEGIES = Registry(
    {
        "joint": "gmooar.methods.joint:JointStrategy",
        "per-row": "gmooar.methods.per_row:PerRowStrategy",
        "experts": "gmooar.function.strategy:ExpertsStrategy",
        "per-text": "gmooar.language.strategy:PerTextStrategy",
        "paper": "gmooar.paper.strategies:PaperStrategy",
        "round-robin": "gmooar.paper.strategies:RoundRobinStrategy",
    }
)
"""The ways in which GMOOAR takes a step, by the name that a recipe gives."""

ALGORITHMS = Registry(
    {
        "fair-decision": "gmooar.tabular.postprocessing.method:FairDecisionMethod",
        "conditioned-loop": "gmooar.network.method:NetworkMethod",
    }
)
"""The methods that a recipe may name, to run in place of the class that the spec's method names."""

EXAMPLES: list[dict[str, Any]] = [
    {"problem": {"kind": "adult"}},
    {"problem": {"kind": "image-codec"}},
    {"problem": {"kind": "maf1", "objectives": 3}},
    {"problem": {"kind": "adult-by-age"}},
]
"""Specs that need no upload, which an empty server offers to run."""

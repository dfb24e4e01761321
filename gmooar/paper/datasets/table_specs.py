"""Specs of the built-in tables: fixed forms of the `table` problem, each a label against one gap."""

from typing import TYPE_CHECKING, ClassVar, Literal, Self

from pydantic import Field

from gmooar.errors import InputError
from gmooar.runtime.downloads import Remote
from gmooar.schema.base import Capabilities, ProblemSpec
from gmooar.schema.description import Description, Metric
from gmooar.tabular.objective_specs.classification import Classification
from gmooar.tabular.objective_specs.fairness import Criterion, Fairness
from gmooar.tabular.spec import SplitShares, TableSpec

if TYPE_CHECKING:
    from gmooar.io.table import Table
    from gmooar.tabular.preprocessing.design import Design
    from gmooar.tabular.provided_tables import ObjectiveOverrides

_COUNTED = Metric(
    key="fairness.count_difference",
    label="Count difference",
    unit="points",
    explanation="The paper's measure: how far the groups differ in their number of true positives, over all rows.",
)


class BuiltInTableSpec(ProblemSpec):
    """The base of the built-in tables, each of which sets one classification task against one fairness gap."""

    implementation: ClassVar[str] = TableSpec.implementation
    defaults_function: ClassVar[str] = "gmooar.paper.datasets.defaults:choose_built_in_table_defaults"
    model_class: ClassVar[str | None] = TableSpec.model_class
    data_fields: ClassVar[frozenset[str]] = frozenset({"split"})
    headline: ClassVar[str]
    """The title of a run under the default protocol."""
    rows: ClassVar[int]
    label: ClassVar[str]
    """The column to predict."""
    favourable: ClassVar[str]
    positive: ClassVar[str]
    """The class that the paper counts."""
    criterion: ClassVar[Criterion]
    paper_flaw: ClassVar[str | None] = None
    """A flaw in how the paper prepares this table, as a clause for the warning."""
    group: ClassVar[str] = "sex"
    bands: ClassVar[dict[str, list[float]]] = {}

    protocol: Literal["default", "paper"] = Field(
        "default", description="`paper` is the published data, split and measure, flaws included."
    )
    split: SplitShares = SplitShares()

    def as_table(self) -> TableSpec:
        """Build the equivalent spec of the `table` problem, with this table's task and gap."""
        published = self.protocol == "paper"
        favourable = self.positive if published else self.favourable
        criterion: Criterion = "equal_opportunity" if published else self.criterion
        return TableSpec(
            dataset=self.kind,
            split=SplitShares(**dict(self.split)),  # with every share given, so that none is chosen for the table
            objectives=[
                Classification(name=self.label, type="classification", column=self.label, favourable=favourable),
                Fairness(
                    name="fairness",
                    type="fairness",
                    of=self.label,
                    criterion=criterion,
                    groups=[self.group],
                    bands=self.bands,
                ),
            ],
        )

    def make_design(self) -> "Design":
        """Load the table, and choose its inputs, targets and split as the `protocol` says."""
        from gmooar.paper.datasets.tables import load_built_in_design  # which needs pandas

        return load_built_in_design(self)

    def get_objective_overrides(self) -> "ObjectiveOverrides":
        """Return the paper's own fairness measure under its protocol, and else nothing."""
        from gmooar.paper.datasets.counted_fairness import CountedFairness  # which needs torch
        from gmooar.tabular.objectives.fairness import FairnessObjective

        return {FairnessObjective: CountedFairness} if self.protocol == "paper" else {}

    def describe(self) -> Description:
        """Describe the task and the gap. Under the paper's protocol, its count difference takes the gap's place."""
        description = self.as_table().describe()
        if self.protocol == "default":
            return description.model_copy(update={"title": self.headline})
        task, fairness = description.objectives
        counted = {"loss": _COUNTED.model_copy(update={"key": "fairness"}), "plotted": _COUNTED, "headline": _COUNTED}
        fairness = fairness.model_copy(update=counted | {"goal": "Most equal counts", "beside": fairness.headline})
        return description.model_copy(
            update={"title": f"{self.title}, as in the paper", "objectives": [task, fairness]}
        )

    @property
    def capabilities(self) -> Capabilities:
        """The paper has run its baselines on tables."""
        return Capabilities(has_published_baselines=True)

    def estimate_training_rows(self, table: "Table | None") -> float:
        """Return the table's rows times the training split's share."""
        return self.rows * self.split.train

    def fill_defaults(self, table: "Table | None") -> Self:
        """Refuse a split by time or group, and under the paper's protocol any split but the default."""
        if self.protocol == "paper" and self.split != SplitShares():
            raise InputError(("problem", "split"), "`protocol: paper` has its own split: leave this out")
        if self.split.time or self.split.group:
            raise InputError(("problem", "split"), "`time` and `group` name columns of your own table: leave them out")
        return self

    def warnings(self, table: "Table | None") -> list[str]:
        """List the flaws of the paper's protocol, if the spec asks for it."""
        if self.protocol == "default":
            return []
        return [
            "The paper's measure compares counts of true positives, not rates. Lowering it can widen the true "
            "opportunity gap, which is shown beside it. Use this protocol only to compare with the paper.",
            "The paper scales the data before it splits it" + (f", and {self.paper_flaw}." if self.paper_flaw else "."),
        ]


class AdultSpec(BuiltInTableSpec):
    """Who earns over $50,000 in the 1994 US census: accuracy against demographic parity by sex."""

    title = "Adult"
    headline = "Adult: income against parity by sex"
    rows = 48_842
    label, favourable, positive, criterion = "income", ">50K", ">50K", "demographic_parity"
    kind: Literal["adult"] = "adult"


class AdultByAgeSpec(BuiltInTableSpec):
    """Who earns over $50,000 in the 1994 US census: accuracy against demographic parity in three bands of age."""

    title = "Income by age"
    headline = "Adult: income against parity by age"
    rows = AdultSpec.rows
    label, favourable, positive, criterion = "income", ">50K", ">50K", "demographic_parity"
    group, bands = "age", {"age": [35, 50]}
    kind: Literal["adult-by-age"] = "adult-by-age"
    protocol: Literal["default"] = "default"


class CompasSpec(BuiltInTableSpec):
    """Who is charged again within two years, in ProPublica's data: accuracy against equal opportunity by sex."""

    title = "COMPAS"
    headline = "COMPAS: recidivism against equal opportunity by sex"
    rows = 6_172
    label, favourable, positive, criterion = "two_year_recid", "no", "yes", "equal_opportunity"
    paper_flaw = "its input `is_recid` gives the label away on 97% of rows"
    remotes = (
        Remote(
            "compas/compas-scores-two-years.csv",
            "https://raw.githubusercontent.com/propublica/compas-analysis/"
            "bafff5da3f2e45eca6c2d5055faad269defd135a/compas-scores-two-years.csv",
            "sha256:c451db85908b2f7fef1d83203bedf6b71ecda0d5af468d82ae62178f91d0cc7d",
        ),
    )
    kind: Literal["compas"] = "compas"


class DefaultCreditSpec(BuiltInTableSpec):
    """Who misses a credit card payment, in Taiwan in 2005: accuracy against equal opportunity by sex."""

    title = "Default credit"
    headline = "Default credit: default against equal opportunity by sex"
    rows = 30_000
    label, favourable, positive, criterion = "default", "no", "yes", "equal_opportunity"
    paper_flaw = "it keeps the row's ID as an input"
    remotes = (
        Remote(
            "default/data.csv",
            "https://archive.ics.uci.edu/static/public/350/data.csv",
            "sha256:45bcf4df62ff2e237a74eb155cabfb4bbbc171219a0637daef44fdad07503dd0",
        ),
    )
    kind: Literal["default-credit"] = "default-credit"

"""The encoding of a table's input columns, which is learned from the training rows alone."""

from collections.abc import Callable, Collection, Mapping
from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel
from torch import Tensor

from gmooar.io.cells import category_key
from gmooar.io.datasets import Kind
from gmooar.io.matching import CategoryMatcher
from gmooar.schema.pretrained import UsedEncoder
from gmooar.tabular.preprocessing import binning
from gmooar.tabular.preprocessing.known_groups import KnownGroups
from gmooar.tabular.preprocessing.table_encoder import TableEncoder
from gmooar.tabular.spec import TableSpec


class NumberInput(BaseModel):
    """The encoding of one column of numbers or dates.

    Attributes:
        name: The column.
        kind: Its kind.
        edges: The edges of its bins.
        fill: The value for a missing cell.
        flagged: Whether a feature says that the cell is missing.
        knots: Set only where float32 would merge values that the bins tell apart, such as 999999998 and 999999999. A
            cell then holds a value's position among the knots, from 0, and `edges` and `fill` are such positions too.
    """

    name: str
    kind: Literal["number", "date"]
    edges: list[float]
    fill: float
    flagged: bool
    knots: list[float] = []

    def encode(self, values: np.ndarray) -> np.ndarray:
        """Turn float64 `values`, NaN where missing, into the float32 cells of encoded rows."""
        if self.knots:
            values = np.interp(values, self.knots, np.arange(len(self.knots)))
        return values.astype(np.float32)


class CategoryInput(BaseModel):
    """The encoding of one column of categories.

    Attributes:
        name: The column.
        keys: The `category_key` of each known category, where "" stands for a missing cell.
        shares: Each category's share of the training rows.
        respelt: Whether other spellings match too, so that 7 finds "007", and 1 finds "true".
    """

    name: str
    keys: list[str]
    shares: list[float]
    respelt: bool = False

    def build_matcher(self) -> CategoryMatcher:
        """Build the lookup of cells among the known categories."""
        return CategoryMatcher(self.keys, self.respelt)

    def build_code_finder(self) -> Callable[[str], int]:
        """Build a function from a cell's text to its code, which counts from 1 and is 0 for an unknown category."""
        matcher = self.build_matcher()

        def find_code(text: str) -> int:
            index = matcher.find(category_key(text))
            return 0 if index is None else index + 1

        return find_code

    def encode(self, values: pd.Series) -> np.ndarray:
        """Encode categorical `values` from 1, with 0 for one that training did not see, or saw too seldom to keep."""
        texts = [*values.cat.categories, ""]  # a missing cell's code, -1, picks the last
        return np.array(list(map(self.build_code_finder(), texts)))[values.cat.codes.to_numpy()]


class EmbeddedInput(BaseModel):
    """The encoding of one column of images or texts, whose features are `(embedding - means) * scale`.

    Attributes:
        name: The column.
        encoder: The pretrained model that embeds it.
        means: The mean of each embedding dimension in the training rows.
        scale: The factor on all dimensions.
    """

    name: str
    encoder: UsedEncoder
    means: list[float]
    scale: float

    @classmethod
    def fit(cls, name: str, encoder: UsedEncoder, embeddings: Tensor, length: float) -> Self:
        """Fit the centre and the scale of a column's embeddings. One scale for all keeps faint directions faint.

        Args:
            name: The column.
            encoder: The pretrained model that embedded it.
            embeddings: The training rows' embeddings, shape (rows, width).
            length: The norm that a typical row's features are to have.
        """
        variances, means = torch.var_mean(embeddings, dim=0)
        spread = float(variances.sum().sqrt()) or 1
        return cls(name=name, encoder=encoder, means=means.tolist(), scale=length / spread)


class Encoding(BaseModel):
    """The encoding of all input columns.

    An encoded row holds a float for each number and each category, which are its cells, and then its embeddings. After
    fine-tuning, the embeddings follow once for each of the conditioner's knots.

    Attributes:
        numbers: The columns of numbers and dates.
        categories: The columns of categories.
        standardised: Whether numbers and one-hot features are standardised, in place of binning the numbers.
        embedded: The columns of images and texts.
        rows_a_value: The fewest training rows that hold any value stored here or in the trees, if that was enforced.
        group_only: The columns among `numbers` and `categories` that only say a row's group, and give no feature.
        known_groups: By fairness objective, how its groups are found from those columns, if the decision is told them.
    """

    numbers: list[NumberInput]
    categories: list[CategoryInput]
    standardised: bool
    embedded: list[EmbeddedInput] = []
    rows_a_value: int | None = None
    group_only: list[str] = []
    known_groups: dict[str, KnownGroups] = {}

    @classmethod
    def fit(
        cls,
        rows: pd.DataFrame,
        kinds: dict[str, Kind],
        bins: int | None,
        features_a_kind: int,
        rows_a_value: int | None = None,
        unscaled: Collection[str] = (),
    ) -> Self:
        """Learn the encoding of the number, date and category columns.

        Args:
            rows: The parsed training rows.
            kinds: The columns to encode, with their kinds.
            bins: How many quantile bins a number gets, or None to standardise numbers and one-hot features.
            features_a_kind: How many features all number columns share, and likewise all category columns.
            rows_a_value: How many rows must hold a value for it to be stored, or None for no such rule.
            unscaled: The columns of numbers whose cells must hold their own values, and so get no knots.
        """
        numeric = {name: kind for name, kind in kinds.items() if kind in ("number", "date")}
        others = [name for name in kinds if name not in numeric]
        most_bins = max(features_a_kind // max(len(numeric), 1), 2)
        bins = bins and max(min(bins, most_bins), 2)
        return cls(
            numbers=[
                _fit_number(rows[name], kind, bins, most_bins + 1, rows_a_value, may_have_knots=name not in unscaled)
                for name, kind in numeric.items()
            ],
            categories=_fit_categories(rows[others], features_a_kind, rows_a_value),
            standardised=bins is None,
            rows_a_value=rows_a_value,
        )

    def with_known_groups(
        self, spec: TableSpec, rows: pd.DataFrame, kinds: Mapping[str, Kind], targets: pd.DataFrame
    ) -> Self:
        """Return a copy that also encodes the group columns, if the decision is told a row's group.

        Args:
            spec: The problem.
            rows: The parsed training rows.
            kinds: The kind of each of their columns.
            targets: Their groups, with a column for each objective.
        """
        names = spec.known_group_columns
        if not names:
            return self
        numbers, categories = list(self.numbers), list(self.categories)
        for name in names:
            kind = kinds[name]
            if kind == "number" or kind == "date":
                numbers.append(NumberInput(name=name, kind=kind, edges=[], fill=0, flagged=False))
            else:
                categories += _fit_categories(rows[[name]], len(rows), self.rows_a_value)
        encoding = self.model_copy(update={"numbers": numbers, "categories": categories, "group_only": names})
        encoded, order = encoding.encode_cells(rows), list(encoding.cell_kinds)
        encoding.known_groups = {
            each.name: KnownGroups.fit(
                encoded, targets[each.name], {order.index(name): cuts for name, cuts in each.grouping.items()}
            )
            for each in spec.secondary
            if each.grouping
        }
        return encoding

    @property
    def group_only_cells(self) -> list[int]:
        """The indices in an encoded row of the columns in `group_only`."""
        return [index for index, name in enumerate(self.cell_kinds) if name in self.group_only]

    def hide_groups(self, inputs: Tensor) -> Tensor:
        """Return encoded rows with 0 in each cell that only says the group, for a model that may not learn from it."""
        if not self.group_only:
            return inputs
        return inputs.index_fill(1, torch.tensor(self.group_only_cells, device=inputs.device), 0)

    @property
    def cell_kinds(self) -> dict[str, Kind]:
        """The kinds of the number, date and category columns, in the order of an encoded row."""
        kinds: dict[str, Kind] = {number.name: number.kind for number in self.numbers}
        for category in self.categories:
            kinds[category.name] = "category"
        return kinds

    @property
    def kinds(self) -> dict[str, Kind]:
        """The kinds of all input columns, in the order of an encoded row."""
        return self.cell_kinds | {each.name: each.encoder.kind for each in self.embedded}

    @property
    def cell_count(self) -> int:
        """The number of floats in an encoded row before its embeddings."""
        return len(self.numbers) + len(self.categories)

    def find_source_columns(self, rows: Tensor) -> Tensor:
        """Return, for each float of the encoded `rows`, the index in `kinds` of the column that it comes from."""
        embedding_columns = []
        for index, column in enumerate(self.embedded, self.cell_count):
            embedding_columns += [index] * len(column.means)
        knots = (rows.shape[1] - self.cell_count) // max(len(embedding_columns), 1)
        return torch.tensor(list(range(self.cell_count)) + embedding_columns * knots)

    def encode_cells(self, rows: pd.DataFrame) -> Tensor:
        """Encode the numbers and categories of parsed `rows`, without embeddings: shape (rows, cells)."""
        columns = [number.encode(rows[number.name].to_numpy(float)) for number in self.numbers]
        columns += [category.encode(rows[category.name]).astype(np.float32) for category in self.categories]
        return torch.from_numpy(np.stack(columns, axis=1)) if columns else torch.zeros(len(rows), 0)

    def build_encoder(self) -> TableEncoder:
        """Build the module that turns encoded rows into the network's features."""
        categories = [category for category in self.categories if category.name not in self.group_only]
        return TableEncoder(
            edges=[number.edges for number in self.numbers],
            fills=[number.fill for number in self.numbers],
            flagged=[index for index, number in enumerate(self.numbers) if number.flagged],
            categories=[len(category.keys) for category in categories],
            bounds=(-100, 100) if self.standardised else (0, 1),
            shares=[share for category in categories for share in category.shares if self.standardised],
            embedded=[(mean, each.scale) for each in self.embedded for mean in each.means],
            unused_codes=len(self.categories) - len(categories),
        )


def _fit_number(
    column: pd.Series,
    kind: Literal["number", "date"],
    bins: int | None,
    most_edges: int,
    rows_a_value: int | None,
    may_have_knots: bool,
) -> NumberInput:
    present = column.dropna().to_numpy(float)
    if rows_a_value is None:
        edges, fill = binning.fit_on_raw_values(present, bins)
    else:
        edges, fill = binning.fit_on_shared_values(present, bins, most_edges, rows_a_value)
    fitted = NumberInput(name=column.name, kind=kind, edges=[], fill=0, flagged=len(present) < len(column))
    if (
        may_have_knots
        and rows_a_value is not None
        and bins is not None
        and binning.needs_double_precision(present, edges)
    ):
        fitted.knots = edges.tolist()
    fitted.edges = np.unique(fitted.encode(edges)).tolist()
    fitted.fill = float(fitted.encode(np.array([fill]))[0])
    return fitted


def _fit_categories(rows: pd.DataFrame, features: int, rows_a_value: int | None) -> list[CategoryInput]:
    """Fit the category columns. Each keeps its commonest categories, up to its share of `features`."""
    counts = {name: column.value_counts(dropna=False) for name, column in rows.items()}
    common = {name: sizes[sizes >= (rows_a_value or 1)] for name, sizes in counts.items()}
    most = features // max(len(common), 1)
    if rows_a_value is not None:
        most = _find_largest_share([len(sizes) for sizes in common.values()], features)
    fitted = []
    for name, sizes in common.items():
        keys = ["" if pd.isna(value) else category_key(value) for value in sizes.index[:most]]
        shares = (sizes.head(most) / len(rows)).tolist()
        if not keys:  # the network needs a feature for each column
            keys, shares = [""], [0.0]
        fitted.append(CategoryInput(name=name, keys=keys, shares=shares, respelt=rows_a_value is not None))
    return fitted


def _find_largest_share(sizes: list[int], features: int) -> int:
    """Find how many features one column may have, when those that need less than an even share leave the rest."""
    for index, size in enumerate(sorted(sizes)):
        even_share = features // (len(sizes) - index)
        if size > even_share:
            return even_share
        features -= size
    return max(sizes, default=0)

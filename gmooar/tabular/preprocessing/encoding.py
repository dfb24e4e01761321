"""How a table's input columns are encoded, as learned from the training rows alone."""

from collections.abc import Callable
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
from gmooar.tabular.preprocessing.table_encoder import TableEncoder


class NumberInput(BaseModel):
    name: str
    kind: Literal["number", "date"]
    edges: list[float]
    fill: float
    flagged: bool
    knots: list[float] = []
    """Only where float32 would merge values that the bins tell apart, such as 999999998 and 999999999.

    A cell then holds a value's place among the knots, from 0, and `edges` and `fill` are such places too.
    """

    def cells(self, values: np.ndarray) -> np.ndarray:
        """Turn float64 values, NaN where missing, into the float32 cells of encoded rows."""
        if self.knots:
            values = np.interp(values, self.knots, np.arange(len(self.knots)))
        return values.astype(np.float32)


class CategoryInput(BaseModel):
    name: str
    keys: list[str]
    """Matched by `category_key`; "" stands for a missing cell."""
    shares: list[float]
    respelt: bool = False
    """Whether 7 finds "007", and 1 finds "true"."""

    def matcher(self) -> CategoryMatcher:
        return CategoryMatcher(self.keys, self.respelt)

    def code_finder(self) -> Callable[[str], int]:
        """Return a function from a cell's text to its code, as `codes` gives it."""
        matcher = self.matcher()

        def code_of(text: str) -> int:
            place = matcher.find(category_key(text))
            return 0 if place is None else place + 1

        return code_of

    def codes(self, values: pd.Series) -> np.ndarray:
        """From 1, or 0 for a category that training did not see, or saw too seldom to keep."""
        texts = [*values.cat.categories, ""]  # a missing cell's code, -1, picks the last
        return np.array(list(map(self.code_finder(), texts)))[values.cat.codes.to_numpy()]


class EmbeddedInput(BaseModel):
    """An image or a text, as the numbers that its encoder gives. Its features are `(numbers - means) * scale`."""

    name: str
    encoder: UsedEncoder
    means: list[float]
    scale: float

    @classmethod
    def fit(cls, name: str, encoder: UsedEncoder, embeddings: Tensor, length: float) -> Self:
        """One scale for all numbers keeps faint directions faint. A typical row's features have this `length`."""
        variances, means = torch.var_mean(embeddings, dim=0)
        return cls(
            name=name, encoder=encoder, means=means.tolist(), scale=length / (float(variances.sum().sqrt()) or 1)
        )


class Encoding(BaseModel):
    """An encoded row holds a float for each number and each category, which are its cells, and then its embeddings.

    After fine-tuning, the embeddings follow once for each of the conditioner's knots.
    """

    numbers: list[NumberInput]
    categories: list[CategoryInput]
    standardised: bool
    embedded: list[EmbeddedInput] = []
    rows_a_value: int | None = None
    """How many training rows hold each value that is stored here or in the trees, if that was seen to."""

    @classmethod
    def fit(
        cls,
        rows: pd.DataFrame,
        kinds: dict[str, Kind],
        bins: int | None,
        features_a_kind: int,
        rows_a_value: int | None = None,
    ) -> Self:
        """Learn the encoding of the columns in `kinds` from the training `rows`.

        With `bins` None, numbers and one-hot features are standardised. `EncodingSettings` describes the rest.
        """
        measured = {name: kind for name, kind in kinds.items() if kind in ("number", "date")}
        others = [name for name in kinds if name not in measured]
        most_bins = max(features_a_kind // max(len(measured), 1), 2)
        bins = bins and max(min(bins, most_bins), 2)
        return cls(
            numbers=[_number(rows[name], kind, bins, most_bins + 1, rows_a_value) for name, kind in measured.items()],
            categories=_categories(rows[others], features_a_kind, rows_a_value),
            standardised=bins is None,
            rows_a_value=rows_a_value,
        )

    @property
    def cell_kinds(self) -> dict[str, Kind]:
        return {**{n.name: n.kind for n in self.numbers}, **{c.name: "category" for c in self.categories}}

    @property
    def kinds(self) -> dict[str, Kind]:
        return self.cell_kinds | {each.name: each.encoder.kind for each in self.embedded}

    @property
    def cells(self) -> int:
        return len(self.numbers) + len(self.categories)

    def columns_of(self, rows: Tensor) -> Tensor:
        """For each float of an encoded row, the place in `kinds` of the column that it comes from."""
        once = [place for place, each in enumerate(self.embedded, self.cells) for _ in each.means]
        return torch.tensor([*range(self.cells), *once * ((rows.shape[1] - self.cells) // max(len(once), 1))])

    def tensor(self, rows: pd.DataFrame) -> Tensor:
        """Their cells alone."""
        columns = [number.cells(rows[number.name].to_numpy(float)) for number in self.numbers]
        columns += [category.codes(rows[category.name]).astype(np.float32) for category in self.categories]
        return torch.from_numpy(np.stack(columns, axis=1)) if columns else torch.zeros(len(rows), 0)

    def encoder(self) -> TableEncoder:
        return TableEncoder(
            edges=[number.edges for number in self.numbers],
            fills=[number.fill for number in self.numbers],
            flagged=[index for index, number in enumerate(self.numbers) if number.flagged],
            categories=[len(category.keys) for category in self.categories],
            bounds=(-100, 100) if self.standardised else (0, 1),
            shares=[share for category in self.categories for share in category.shares if self.standardised],
            embedded=[(mean, each.scale) for each in self.embedded for mean in each.means],
        )


def _number(
    column: pd.Series, kind: Literal["number", "date"], bins: int | None, most_edges: int, rows_a_value: int | None
) -> NumberInput:
    present = column.dropna().to_numpy(float)
    if rows_a_value is None:
        edges, fill = binning.fit_on_raw_values(present, bins)
    else:
        edges, fill = binning.fit_on_shared_values(present, bins, most_edges, rows_a_value)
    fitted = NumberInput(name=column.name, kind=kind, edges=[], fill=0, flagged=len(present) < len(column))
    if rows_a_value is not None and bins is not None and binning.needs_double_precision(present, edges):
        fitted.knots = edges.tolist()
    fitted.edges = np.unique(fitted.cells(edges)).tolist()
    fitted.fill = float(fitted.cells(np.array([fill]))[0])
    return fitted


def _categories(rows: pd.DataFrame, features: int, rows_a_value: int | None) -> list[CategoryInput]:
    """Each column keeps its commonest categories, up to its share of `features`."""
    counts = {name: column.value_counts(dropna=False) for name, column in rows.items()}
    common = {name: own[own >= (rows_a_value or 1)] for name, own in counts.items()}
    most = features // max(len(common), 1)
    if rows_a_value is not None:
        most = _largest_share([len(own) for own in common.values()], features)
    fitted = []
    for name, own in common.items():
        keys = ["" if pd.isna(value) else category_key(value) for value in own.index[:most]]
        shares = (own.head(most) / len(rows)).tolist()
        if not keys:  # the network needs a feature for each column
            keys, shares = [""], [0.0]
        fitted.append(CategoryInput(name=name, keys=keys, shares=shares, respelt=rows_a_value is not None))
    return fitted


def _largest_share(sizes: list[int], features: int) -> int:
    """Find how many features one column may have, when those that need less than an even share leave the rest."""
    for place, size in enumerate(sorted(sizes)):
        even_share = features // (len(sizes) - place)
        if size > even_share:
            return even_share
        features -= size
    return max(sizes, default=0)

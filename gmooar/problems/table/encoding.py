"""How a table's input columns are encoded, as learned from the training rows alone."""

from typing import Literal, Self

import numpy as np
import pandas as pd
import torch
from pydantic import BaseModel
from torch import Tensor

from gmooar.networks.table_encoder import TableEncoder
from gmooar.spec.datasets import Kind
from gmooar.spec.encoders import UsedEncoder
from gmooar.tables.cells import category_key


class NumberInput(BaseModel):
    name: str
    kind: Literal["number", "date"]
    edges: list[float]
    fill: float
    flagged: bool


class CategoryInput(BaseModel):
    name: str
    keys: list[str]
    """Matched by `category_key`; "" stands for a missing cell."""
    shares: list[float]

    def codes(self, values: pd.Series) -> np.ndarray:
        """From 1, or 0 for a category that training did not see."""
        keys = [*map(category_key, values.cat.categories), ""]  # a missing cell's code, -1, picks the last
        return pd.Index(self.keys, dtype=object).get_indexer(keys)[values.cat.codes.to_numpy()] + 1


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

    @classmethod
    def fit(cls, rows: pd.DataFrame, kinds: dict[str, Kind], bins: int | None, features_a_kind: int) -> Self:
        """With `bins` None, numbers and one-hot features are standardised."""
        measured = {name: kind for name, kind in kinds.items() if kind in ("number", "date")}
        others = [name for name in kinds if name not in measured]
        bins = bins and max(min(bins, features_a_kind // max(len(measured), 1)), 2)
        return cls(
            numbers=[_number(rows[name], kind, bins) for name, kind in measured.items()],
            categories=[_category(rows[name], features_a_kind // len(others)) for name in others],
            standardised=bins is None,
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
        columns = [rows[number.name].to_numpy(np.float32) for number in self.numbers]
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


def _number(column: pd.Series, kind: Literal["number", "date"], bins: int | None) -> NumberInput:
    present = column.dropna().to_numpy(np.float32)
    distinct = np.unique(present)
    if len(distinct) < 2:
        edges = distinct[:0]
    elif bins is None:
        edges = np.unique(np.float32(present.mean(dtype=float) + np.array([0, present.std(dtype=float)])))
    else:
        edges = _edges(present, distinct, bins)
    fill = float(np.median(present)) if len(present) else 0.0
    return NumberInput(name=column.name, kind=kind, edges=edges.tolist(), fill=fill, flagged=len(present) < len(column))


def _edges(present: np.ndarray, distinct: np.ndarray, bins: int) -> np.ndarray:
    """Quantiles of the rows; where one value swallows many of them, quantiles of the other rows take their place."""
    if len(distinct) <= bins + 1:
        return distinct
    values, counts = np.unique(present, return_counts=True)
    weights = counts.astype(float)
    for _ in range(10):
        weights = np.minimum(weights, weights.sum() / bins)
    places = np.searchsorted(weights.cumsum(), np.linspace(0, weights.sum(), bins + 1))
    return np.unique(values[places.clip(max=len(values) - 1)])


def _category(column: pd.Series, most: int) -> CategoryInput:
    counts = column.value_counts(dropna=False)
    common = counts[counts > 0].head(most)
    keys = ["" if pd.isna(value) else category_key(value) for value in common.index]
    return CategoryInput(name=column.name, keys=keys, shares=(common / len(column)).tolist())

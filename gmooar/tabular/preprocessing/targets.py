"""A table's columns as the targets of an objective: classes, numbers or groups."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import listed
from gmooar.io.cells import as_text, category_key, spelt
from gmooar.io.datasets import Column
from gmooar.io.reading import find_column
from gmooar.io.table import Table
from gmooar.tabular.preprocessing.disclosure import SharedValues
from gmooar.tabular.spec import DESIGN_VERSION

_VALUES_WITHOUT_BANDS = 6
_CODES_WITHOUT_BANDS = 20
_MISSING_GROUP = "(missing)"


@dataclass(frozen=True)
class TargetColumns:
    table: Table
    loc: tuple[str | int, ...]
    """Of the objective in the spec."""
    labelled: pd.Series | None = None
    """Which rows are used, once that is known."""
    bands_settled: bool = False
    """For later rows, whose values must not change how a column is cut."""
    design_version: int = DESIGN_VERSION

    def refusal(self, field: str, cause: str) -> InputError:
        return InputError((*self.loc, field), cause)

    def find(self, name: str, field: str = "column") -> Column:
        column = self.table.columns[find_column(name, self.table.columns, (*self.loc, field))]
        if column.kind == "image":
            raise self.refusal(field, f"{column.name!r} holds images, which can only be an input")
        return column

    def values(self, name: str) -> pd.Series:
        return self.table.frame[name]

    def classes(self, name: str) -> pd.Series:
        """A column of any kind as categories, in the order of their values."""
        distinct = sorted(self.values(name).dropna().unique())
        labels = [as_text(value) for value in spelt(distinct, self.table.columns[name].kind)]
        return pd.Series(
            pd.Categorical.from_codes(pd.Index(distinct).get_indexer(self.values(name)), labels), name=name
        )

    def find_class(self, label: str, labels: pd.Series, field: str) -> str:
        classes = {category_key(each): each for each in labels.cat.categories}
        if category_key(label) not in classes:
            raise self.refusal(field, f"{labels.name!r} never holds {label!r}, only {listed(list(classes.values()))}")
        return classes[category_key(label)]

    def groups(
        self, columns: Sequence[str], cuts: Mapping[str, list[float]]
    ) -> tuple[list[str], dict[str, list[float]], pd.Series]:
        """The columns as the table spells them, the cuts of those that are banded, and each labelled row's group."""
        assert self.labelled is not None
        names = list(dict.fromkeys(self.find(name, "groups").name for name in columns))
        bands = {find_column(name, names, (*self.loc, "bands")): own for name, own in cuts.items()}
        parts = {}
        for name in names:
            kind = self.table.columns[name].kind
            if kind != "number" and name in bands:
                raise self.refusal("bands", f"only numbers can be cut, and {name!r} is of kind {kind}")
            if kind == "number" and name not in bands and not (self.bands_settled or _has_few_values(self.table, name)):
                bands[name] = thirds(self.values(name), self.design_version)
            part = _banded(self.values(name), bands[name]) if name in bands else self.classes(name)
            if _MISSING_GROUP not in part.cat.categories:
                part = part.cat.add_categories(_MISSING_GROUP)
            parts[name] = part.fillna(_MISSING_GROUP)[self.labelled]
        grouped = pd.DataFrame(parts).groupby(names, observed=True)
        if grouped.ngroups > limits.GROUPS:
            cause = f"{listed(names)} make {grouped.ngroups:,} groups, and the limit is {limits.GROUPS}"
            raise self.refusal("groups", f"{cause}: merge some values, or cut numbers into `bands`")
        labels = [", ".join(mix) for mix in grouped.size().index.to_frame(index=False).itertuples(index=False)]
        if len(set(labels)) < len(labels):
            labels = [f"{label} ({number})" for number, label in enumerate(labels, 1)]
        rows = self.labelled.index[self.labelled]
        return names, bands, pd.Series(pd.Categorical.from_codes(grouped.ngroup(), labels), index=rows)


def require_weights(weights: pd.Series, loc: str | tuple[str, ...]) -> None:
    if len(wrong := weights[~(weights >= 0)]):
        first = "blank" if pd.isna(wrong.iloc[0]) else as_text(wrong.iloc[0])
        cause = f"{weights.name!r} is negative or blank in {len(wrong):,} of the rows, and the first is {first}"
        raise InputError(loc, f"{cause}: give each row a weight of 0 or more")


def _has_few_values(table: Table, name: str) -> bool:
    """Whole numbers are often codes, whose order means nothing."""
    whole = (table.frame[name].dropna() % 1 == 0).all()
    return table.columns[name].distinct <= (_CODES_WITHOUT_BANDS if whole else _VALUES_WITHOUT_BANDS)


def thirds(values: pd.Series, design_version: int) -> list[float]:
    """Cuts numbers into thirds. The cuts name the groups, so a round number stands in for one that few rows hold."""
    above_least = values[values > values.min()]
    cuts = values.quantile([1 / 3, 2 / 3], interpolation="higher").clip(lower=above_least.min())
    if design_version == 1:
        return sorted(set(cuts.tolist()))
    stand_ins = SharedValues(values.dropna().to_numpy(), limits.FEWEST_ROWS_NAMED).stand_ins(cuts.to_numpy())
    return sorted({float(f"{cut:.15g}") for cut in stand_ins})


def band_names(cuts: list[float]) -> list[str]:
    ends = [as_text(cut) for cut in cuts]
    between = [f"{low} to under {high}" for low, high in itertools.pairwise(ends)]
    return [f"under {ends[0]}", *between, f"{ends[-1]} and over"]


def _banded(values: pd.Series, cuts: list[float]) -> pd.Series:
    labels = [f"{values.name} {band}" for band in band_names(cuts)]
    return pd.cut(values, [-np.inf, *cuts, np.inf], right=False, labels=labels)

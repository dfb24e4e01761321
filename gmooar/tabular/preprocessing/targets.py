"""Read a table's columns as the targets of an objective: classes, numbers or groups."""

import itertools
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from gmooar import limits
from gmooar.errors import InputError
from gmooar.formatting import format_list
from gmooar.io.cells import as_text, category_key, format_cells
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
    """A table's columns, as one objective reads its targets from them.

    Attributes:
        table: The table.
        loc: The objective's path in the spec, which errors point to.
        labelled: A mask of the rows that are used, once that is known.
        bands_settled: Whether to cut only the columns that already have cuts. Later rows must not change the groups.
        design_version: The version of the rules by which default cuts are made, and blank groups are treated.
    """

    table: Table
    loc: tuple[str | int, ...]
    labelled: pd.Series | None = None
    bands_settled: bool = False
    design_version: int = DESIGN_VERSION

    def build_error(self, field: str, cause: str) -> InputError:
        """Build an error that points to the objective's `field` and gives `cause`."""
        return InputError((*self.loc, field), cause)

    def find(self, name: str, field: str = "column") -> Column:
        """Return the summary of the column that `name` means, ignoring letter case and extra whitespace.

        Raises:
            InputError: At the objective's `field`, if there is no such column or it holds images.
        """
        column = self.table.columns[find_column(name, self.table.columns, (*self.loc, field))]
        if column.kind == "image":
            raise self.build_error(field, f"{column.name!r} holds images, which can only be an input")
        return column

    def values(self, name: str) -> pd.Series:
        """Return the parsed cells of the column `name`."""
        return self.table.frame[name]

    def fits_float32(self, name: str) -> bool:
        """Tell whether float32 holds the numbers in the column `name`, each to a thousandth of their range."""
        values = self.values(name).dropna().to_numpy(float)
        with np.errstate(over="ignore"):
            return bool(np.abs(values.astype(np.float32) - values).max() <= np.ptp(values) / 1_000)

    def read_classes(self, name: str) -> pd.Series:
        """Return the column `name`, of any kind, as categories in the order of their values."""
        distinct = sorted(self.values(name).dropna().unique())
        labels = [as_text(value) for value in format_cells(distinct, self.table.columns[name].kind)]
        codes = pd.Index(distinct).get_indexer(self.values(name))
        return pd.Series(pd.Categorical.from_codes(codes, labels), name=name)

    def find_class(self, label: str, labels: pd.Series, field: str) -> str:
        """Return the class that a label means, as the table writes it.

        Args:
            label: The class as the user gave it.
            labels: A categorical column.
            field: The objective's field that an error points to.

        Raises:
            InputError: If the column has no such class.
        """
        classes = {category_key(each): each for each in labels.cat.categories}
        if category_key(label) not in classes:
            raise self.build_error(
                field, f"{labels.name!r} never holds {label!r}, only {format_list(list(classes.values()))}"
            )
        return classes[category_key(label)]

    def keep_classes(self, names: Sequence[str], labels: pd.Series) -> pd.Series:
        """Return the categorical `labels` with a blank in place of each that is none of `names`, in any spelling."""
        keys = set(map(category_key, names))
        return labels.cat.set_categories([label for label in labels.cat.categories if category_key(label) in keys])

    def read_groups(
        self, columns: Sequence[str], cuts: Mapping[str, list[float]]
    ) -> tuple[list[str], dict[str, list[float]], pd.Series]:
        """Group the used rows by the combination of their values in some columns. A row with a blank is in no group.

        Args:
            columns: The columns to group by.
            cuts: By column, where to cut its numbers into bands. Any other column of many numbers is cut into thirds.

        Returns:
            The columns as the table names them, the cuts of those that are banded, and each used row's group.

        Raises:
            InputError: If a column is unknown, `cuts` names one that holds no numbers, or there are too many groups.
        """
        assert self.labelled is not None
        names = list(dict.fromkeys(self.find(name, "groups").name for name in columns))
        bands = {find_column(name, names, (*self.loc, "bands")): column_cuts for name, column_cuts in cuts.items()}
        parts = {}
        for name in names:
            kind = self.table.columns[name].kind
            if kind != "number" and name in bands:
                raise self.build_error("bands", f"only numbers can be cut, and {name!r} is of kind {kind}")
            if kind == "number" and name not in bands and not (self.bands_settled or _has_few_values(self.table, name)):
                bands[name] = find_tertile_cuts(self.values(name), self.design_version)
            part = _cut_into_bands(self.values(name), bands[name]) if name in bands else self.read_classes(name)
            if self.design_version == 1:
                part = part.cat.set_categories(list(dict.fromkeys([*part.cat.categories, _MISSING_GROUP])))
                part = part.fillna(_MISSING_GROUP)
            parts[name] = part[self.labelled]
        grouped = pd.DataFrame(parts).groupby(names, observed=True)
        if grouped.ngroups > limits.GROUPS:
            cause = f"{format_list(names)} make {grouped.ngroups:,} groups, and the limit is {limits.GROUPS}"
            raise self.build_error(
                "groups", f"{cause}: give some values one name in the file, or cut numbers into `bands`"
            )
        combinations = grouped.size().index.to_frame(index=False)
        labels = [", ".join(combination) for combination in combinations.itertuples(index=False)]
        if len(set(labels)) < len(labels):
            labels = [f"{label} ({number})" for number, label in enumerate(labels, 1)]
        rows = self.labelled.index[self.labelled]
        codes = grouped.ngroup().fillna(-1).astype(int)
        return names, bands, pd.Series(pd.Categorical.from_codes(codes, labels), index=rows)


def require_weights(weights: pd.Series, loc: str | tuple[str, ...]) -> None:
    """Raise InputError at `loc` if any of the rows' `weights` is negative or blank."""
    wrong = weights[~(weights >= 0)]
    if len(wrong):
        first = "blank" if pd.isna(wrong.iloc[0]) else as_text(wrong.iloc[0])
        cause = f"{weights.name!r} is negative or blank in {len(wrong):,} of the rows, and the first is {first}"
        raise InputError(loc, f"{cause}: give each row a weight of 0 or more")


def _has_few_values(table: Table, name: str) -> bool:
    """Tell whether each number can be a group. Whole numbers may be more, as they are often unordered codes."""
    whole = (table.frame[name].dropna() % 1 == 0).all()
    return table.columns[name].distinct <= (_CODES_WITHOUT_BANDS if whole else _VALUES_WITHOUT_BANDS)


def find_tertile_cuts(values: pd.Series, design_version: int) -> list[float]:
    """Find up to two cuts that divide numbers into thirds.

    Args:
        values: The numbers.
        design_version: After version 1, a round number replaces a cut that few rows hold, since cuts name the groups.
    """
    above_least = values[values > values.min()]
    cuts = values.quantile([1 / 3, 2 / 3], interpolation="higher").clip(lower=above_least.min())
    if design_version == 1:
        return sorted(set(cuts.tolist()))
    safe_cuts = SharedValues(values.dropna().to_numpy(), limits.FEWEST_ROWS_NAMED).replace_rare(cuts.to_numpy())
    return sorted({float(f"{cut:.15g}") for cut in safe_cuts})


def format_band_names(cuts: list[float]) -> list[str]:
    """Name the bands that ascending `cuts` make, such as "under 30", "30 to under 50" and "50 and over"."""
    ends = [as_text(cut) for cut in cuts]
    between = [f"{low} to under {high}" for low, high in itertools.pairwise(ends)]
    return [f"under {ends[0]}", *between, f"{ends[-1]} and over"]


def _cut_into_bands(values: pd.Series, cuts: list[float]) -> pd.Series:
    labels = [f"{values.name} {band}" for band in format_band_names(cuts)]
    return pd.cut(values, [-np.inf, *cuts, np.inf], right=False, labels=labels)
